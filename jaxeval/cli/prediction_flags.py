"""The flags that say how to read a file of predictions."""

from typing import TYPE_CHECKING

from absl import flags

from jaxeval.data.records import ROW_ORDERS

if TYPE_CHECKING:
    from jaxeval.data.predictions.value import Predictions
    from jaxeval.data.store.dataset import Dataset


def define(values: flags.FlagValues) -> None:
    """Defines the flags, for every command that reads predictions."""
    as_given = "Take the predictions as they are, even if they seem to be in another frame, unit or type."
    flags.DEFINE_bool("as_given", False, as_given, values)
    row_order = f"For an .npz or .npy file with no ids, the loader that ordered it: {', '.join(ROW_ORDERS)}."
    flags.DEFINE_string("row_order", None, row_order, values)


def read(values: flags.FlagValues, path: str, data: "Dataset") -> "Predictions":
    from jaxeval.data.prediction_files import read_predictions

    return read_predictions(path, data, as_given=values.as_given, row_order=values.row_order)
