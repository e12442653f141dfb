"""The flags that commands share, and the protocol and predictor that they name."""

import ast
import importlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxeval.errors import InputError

if TYPE_CHECKING:
    from jaxeval.data.store.dataset import Dataset

_EXTRA_METRICS = {
    "kde": "kde_nll",
    "collision": "collision_rate",
    "collisions": "collision_rate",
    "expected": "expected_error",
    "expectedade": "expected_error",
    "expectedfde": "expected_error",
}


def define_scoring(values: flags.FlagValues) -> None:
    metrics = "More metrics, as a list: kde_nll, collision_rate, expected_error, gaussian_nll, laplace_nll."
    flags.DEFINE_list("metrics", [], metrics, values)
    flags.DEFINE_spaceseplist(
        "rules", [], 'Changes to the protocol, such as "miss_threshold_m=1 top_k=1,3".', flag_values=values
    )
    flags.DEFINE_integer("batch_size", None, "Scenes in a step. It changes no result.", 1, flag_values=values)


def required(values: flags.FlagValues, name: str) -> Any:
    if not values[name].value:
        raise InputError(f"--{name} is required. {values[name].help}")
    return values[name].value


def scoring_options(values: flags.FlagValues, data: "Dataset") -> dict[str, Any]:
    """Keywords for `evaluate`."""
    from jaxeval.protocols.protocol import protocol

    chosen = values.protocol or data.info.protocol
    if values.rules:
        if chosen.startswith("waymo"):
            raise InputError("--rules does not apply to waymo: pass a configuration to jaxeval.evaluate")
        chosen = protocol(chosen, **dict(map(_rule, values.rules)))
    names = [name.strip().lower().replace("-", "_") for name in values.metrics]
    metrics = [_EXTRA_METRICS.get(name, name) for name in names]
    return {"protocol": chosen, "metrics": metrics, "seed": values.seed, "batch_size": values.batch_size}


def _rule(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or name in ("name", "slices", "dt", "unit"):
        raise InputError(f"--rules takes field=value for a field that the data does not fix, not {text!r}")
    try:
        return name, ast.literal_eval(value.capitalize() if value in ("true", "false", "none") else value)
    except (ValueError, SyntaxError):
        return name, tuple(value.split(",")) if "," in value else value


def load_predictor(name: str) -> Any:
    """A baseline, `module:function`, or `module:factory:ARGUMENT`, which calls `factory("ARGUMENT")`."""
    from jaxeval.baselines import BASELINES

    if name in BASELINES:
        return BASELINES[name]
    location, *parts = name.split(":", 2)
    if not parts:
        raise InputError(
            f"unknown predictor {name!r}: give module:function, or one of {', '.join(BASELINES)}"
        )
    is_file = location.endswith(".py")
    sys.path.insert(0, str(Path(location).absolute().parent) if is_file else os.getcwd())
    try:
        found = getattr(importlib.import_module(Path(location).stem if is_file else location), parts[0])
        predictor = found(parts[1]) if len(parts) > 1 else found
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot load predictor {name}: {type(error).__name__}: {error}") from error
    if not callable(predictor):
        raise InputError(f"predictor {name} is a {type(predictor).__name__}, not a function")
    return predictor
