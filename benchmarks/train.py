"""Trains a reference model, and scores it on data that it has not seen.

python -m benchmarks.train --model=demo --test_scene=zara1 --save=demo.npz
jaxeval benchmark --dataset=eth_ucy --test_scene=zara1 --predictor=benchmarks.train:load:demo.npz

python -m benchmarks.train --model=demo --size=paper --dataset=av2 --data=ROOT --checkpoint=run.npz
"""

from typing import TYPE_CHECKING

from absl import flags

from benchmarks.training.flags import check, define
from jaxeval.cli.script import run_script

if TYPE_CHECKING:
    from jaxeval.forecast import Predictor


def load(path: str) -> "Predictor":
    """A saved model, for `--predictor=benchmarks.train:load:PATH`."""
    from benchmarks.models import saved

    return saved.load(path)


def main(values: flags.FlagValues = flags.FLAGS) -> None:
    check(values)
    from benchmarks.training.run import run

    run(values)


if __name__ == "__main__":
    define(flags.FLAGS)
    run_script(main)
