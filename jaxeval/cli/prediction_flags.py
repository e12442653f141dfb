"""The flags that say how to read a file of predictions."""

from typing import TYPE_CHECKING

from absl import flags

if TYPE_CHECKING:
    from jaxeval.data.predictions.rows import Predictions
    from jaxeval.data.store.dataset import Dataset


def define(values: flags.FlagValues) -> None:
    """Every command that reads predictions calls this."""


def read(values: flags.FlagValues, path: str, data: "Dataset") -> "Predictions":
    from jaxeval.data.prediction_files import read_predictions

    return read_predictions(path, data)
