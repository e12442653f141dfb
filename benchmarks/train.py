"""Trains a reference model with one scene left out, and scores it on that scene.

python -m benchmarks.train --model=demo --test_scene=zara1 --save=demo.npz
jaxeval benchmark --dataset=eth_ucy --test_scene=zara1 --predictor=benchmarks.train:load:demo.npz
"""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

from absl import flags

import jaxeval
from jaxeval.cli.script import run_script
from jaxeval.data.readers.eth_ucy import SPLITS, TEST_RECORDINGS
from jaxeval.files import check_writable

if TYPE_CHECKING:
    from jaxeval.forecast import Predictor

SCHEDULES: dict[str, dict[str, Any]] = {
    "demo": {"steps": 16_000, "agents": 32, "learning_rate": 2e-3},
    "ia_tcnn": {"steps": 6_000, "agents": 64, "learning_rate": 2e-3},
}
SETTINGS = (
    "width",
    "depth",
    "modes",
    "state_queries",
    "mixer",
    "auxiliary_losses",
    "beta",
    "classification_weight",
)

FLAGS = flags.FLAGS


def define_flags() -> None:
    flags.DEFINE_enum("model", "demo", list(SCHEDULES), "The model to train.")
    flags.DEFINE_string("data", None, "The data's folder, or one that holds it. The default is the download.")
    flags.DEFINE_enum(
        "test_scene",
        "zara1",
        [*TEST_RECORDINGS, "lcas"],
        "The scene left out. lcas is split in time instead.",
    )
    flags.DEFINE_integer("seed", 0, "Seeds the weights and the batches.", lower_bound=0)
    flags.DEFINE_integer("steps", None, "Training steps. The default is the model's own.", lower_bound=1)
    flags.DEFINE_float("max_seconds", None, "Bounds the time in training steps. The schedule shrinks to fit.")
    flags.DEFINE_integer("agents", None, "Agents predicted in a step.", lower_bound=1)
    flags.DEFINE_float("learning_rate", None, "The peak rate.")
    flags.DEFINE_integer("width", None, "Features of a token.", lower_bound=1)
    flags.DEFINE_integer("depth", None, "Layers in each group.", lower_bound=1)
    flags.DEFINE_integer("modes", None, "demo: K.", lower_bound=1)
    flags.DEFINE_integer("state_queries", None, "demo: a divisor of the 12 predicted steps.", lower_bound=1)
    flags.DEFINE_enum("mixer", None, ["mamba", "gru"], "demo: what mixes the state queries along time.")
    flags.DEFINE_boolean("auxiliary_losses", None, "demo: train the state and mode heads too.")
    flags.DEFINE_float("beta", None, "demo: where SmoothL1 turns linear, in metres.", lower_bound=0)
    flags.DEFINE_float("classification_weight", None, "demo: the cross-entropy's weight.", lower_bound=0)
    flags.DEFINE_boolean("heads", False, "demo: also score the state head and the mode head.")
    flags.DEFINE_string("save", None, "Write the chosen checkpoint to this .npz file.")
    flags.DEFINE_string("json", None, "Write the results to this file.")


def load(path: str) -> "Predictor":
    """A saved model, for `--predictor=benchmarks.train:load:PATH`."""
    from benchmarks.models import saved

    return saved.load(path)


def splits(data: str | None, test_scene: str) -> list[jaxeval.Dataset]:
    """Train, val and test."""
    if test_scene == "lcas":
        return [jaxeval.prepare("lcas", data, split=split) for split in SPLITS]
    return [jaxeval.prepare("eth_ucy", data, split=split, test_scene=test_scene) for split in SPLITS]


def training_rows(test_scene: str) -> tuple[str, ...]:
    """The rows whose recordings the train and val splits draw on."""
    return ("lcas",) if test_scene == "lcas" else tuple(row for row in TEST_RECORDINGS if row != test_scene)


def scored(model: Any, test: jaxeval.Dataset, heads: bool) -> jaxeval.Report:
    """At all K modes and at the most probable one. The other heads' reports go in `extras`."""
    import jax

    def score(predictor: "Predictor", modes: int) -> jaxeval.Report:
        return jaxeval.evaluate(predictor, test, _protocol(modes))

    modes = getattr(model.settings, "modes", 1)
    report = score(model, modes)
    if not heads:
        return report
    others = {}
    for head, count in (("state", 1), ("mode", modes)):
        other = score(jax.tree_util.Partial(functools.partial(type(model).__call__, head=head), model), count)
        print(f"The {head} head:\n{other}\n")
        others[head] = other.to_dict()
    return dataclasses.replace(report, extras={"heads": others})


def _protocol(modes: int) -> "jaxeval.Protocol":
    protocol = jaxeval.protocol("eth_ucy")
    return protocol if modes == 1 else protocol.replace(top_k=(modes, 1), max_modes=max(modes, 20))


def _given(*names: str) -> dict[str, Any]:
    return {name: FLAGS[name].value for name in names if FLAGS[name].value is not None}


def main() -> None:
    import jax
    import numpy as np

    from benchmarks.models import saved
    from benchmarks.models.examples import Crops
    from benchmarks.models.fit import Schedule, fit

    for path in _given("save", "json").values():
        check_writable(path)
    if FLAGS.heads and FLAGS.model != "demo":
        raise jaxeval.InputError("--heads needs --model=demo")
    schedule = Schedule(**SCHEDULES[FLAGS.model] | _given("steps", "agents", "learning_rate", "max_seconds"))
    random = np.random.default_rng(FLAGS.seed)
    model = saved.build(
        FLAGS.model, _given(*SETTINGS) | {"trained_on": training_rows(FLAGS.test_scene)}, random
    )
    train, val, test = splits(FLAGS.data, FLAGS.test_scene)

    model, chosen, checks = fit(model, Crops(train), Crops(val), schedule, random)
    if FLAGS.save:
        saved.save(model, FLAGS.save)
    report = scored(model, test, FLAGS.heads)
    parameters, device = sum(leaf.size for leaf in jax.tree.leaves(model)), jax.devices()[0].device_kind
    note = (
        f"{FLAGS.model}: {parameters:,} parameters; {checks[-1].step:,} steps in {checks[-1].seconds:.0f} s "
        f"on {device} with seed {FLAGS.seed}; val chose step {chosen.step:,}."
    )
    training = {
        "model": FLAGS.model,
        "settings": dataclasses.asdict(model.settings),
        "schedule": dataclasses.asdict(schedule),
        "seed": FLAGS.seed,
        "parameters": parameters,
        "device": device,
        "chosen": chosen._asdict(),
        "checks": [check._asdict() for check in checks],
    }
    report = dataclasses.replace(
        report, notes=[*report.notes, note], extras={**report.extras, "training": training}
    )
    print(report)
    if FLAGS.json:
        report.save(FLAGS.json)


if __name__ == "__main__":
    define_flags()
    run_script(main)
