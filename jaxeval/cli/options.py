"""The flags that commands share, and the protocol that they name."""

import ast
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxeval import registry
from jaxeval.data.records import ProtocolRecord
from jaxeval.errors import InputError

if TYPE_CHECKING:
    from jaxeval.data.store.dataset import Dataset

_EXTRA_METRICS = {
    "kde": "kde_nll",
    "collision": "collision_rate",
    "collisions": "collision_rate",
    "offroad": "off_road",
    "off_road_rate": "off_road",
    "expected": "expected_error",
    "expectedade": "expected_error",
    "expectedfde": "expected_error",
}


def define_scoring(values: flags.FlagValues) -> None:
    metrics = (
        "More metrics: kde_nll, collision_rate, off_road, rmse, expected_error, gaussian_nll, laplace_nll."
    )
    flags.DEFINE_list("metrics", [], metrics, values)
    flags.DEFINE_spaceseplist(
        "rules", [], 'Changes to the protocol, such as "miss_threshold_m=1 top_k=1,3".', flag_values=values
    )
    batch_size = "The most scenes in a step, to save memory. It changes no result."
    flags.DEFINE_integer("batch_size", None, batch_size, 1, flag_values=values)
    trained_on = "The rows that the model was fitted on, or none. It is never scored on one of them."
    flags.DEFINE_list("trained_on", None, trained_on, values)
    flags.DEFINE_integer(
        "first", None, "Score only the first N scenes, in the order of reading.", 1, flag_values=values
    )
    ids = "Score only these recordings or scenarios: their ids with commas, or a file of them."
    flags.DEFINE_string("ids", None, ids, values)
    labels = "A table of your own labels, by recording or by agent. Each label gets a row of results."
    flags.DEFINE_string("labels", None, labels, values)


def required(values: flags.FlagValues, name: str) -> Any:
    if not values[name].value:
        raise InputError(f"--{name} is required. {values[name].help}")
    return values[name].value


def chosen_protocol(values: flags.FlagValues, data: "Dataset") -> object:
    """The protocol's name, or the protocol itself if --rules changes it."""
    from jaxeval.protocols.protocol import protocol

    name = values.protocol or data.info.protocol
    if not values.rules:
        return name
    if registry.get(ProtocolRecord, name).scorer:
        raise InputError(f"--rules does not apply to {name}: pass a configuration to jaxeval.evaluate")
    return protocol(name, **dict(map(_rule, values.rules)))


def metric_names(values: flags.FlagValues) -> list[str]:
    """The names in --metrics, as the protocols spell them."""
    names = [name.strip().lower().replace("-", "_") for name in values.metrics]
    return [_EXTRA_METRICS.get(name, name) for name in names]


def _rule(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or name in ("name", "slices", "dt", "unit"):
        raise InputError(f"--rules takes field=value for a field that the data does not fix, not {text!r}")
    try:
        return name, ast.literal_eval(value.capitalize() if value in ("true", "false", "none") else value)
    except (ValueError, SyntaxError, TypeError):
        return name, tuple(value.split(",")) if "," in value else value
