"""Prediction files for any data set: the .npz layout, a long table, or the data set's own format."""

import dataclasses
from pathlib import Path

import numpy as np

from jaxeval import registry
from jaxeval.data.predictions.arrays import SETTINGS, SUFFIXES, read_arrays
from jaxeval.data.predictions.leaderboard import COMMON_SUFFIXES
from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.data.predictions.tables import read_prediction_table
from jaxeval.data.predictions.value import RANKS, Predictions
from jaxeval.data.records import ROW_ORDERS, DatasetRecord, ProtocolRecord
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.files import StrPath, existing_path, replacing


def read_predictions(
    path: StrPath, data: Dataset, *, as_given: bool = False, row_order: str | None = None
) -> Predictions:
    """Reads a file of forecasts, whose positions are in the data files' own coordinates.

    An .npz file holds arrays named as the fields of `Predictions`. A .csv or .tsv file is a table with a row
    for each point. Any other file is read in the data set's own submission format, or as a table if the data
    set has none.

    Args:
        path: The file.
        data: The data that the forecasts are for.
        as_given: Accept numbers that seem to be in another frame, unit or type.
        row_order: "social_gan" says that an .npz or .npy file with no ids has its rows in that loader's
            order.
    """
    path = existing_path(path)
    if row_order not in (None, *ROW_ORDERS):
        raise InputError(f"unknown row order {row_order!r}: choose from {', '.join(ROW_ORDERS)}")
    if path.suffix.lower() in SUFFIXES:
        return read_arrays(path, data, as_given=as_given, row_order=row_order)
    predictions = _read(path, data)
    return dataclasses.replace(predictions, as_given=True) if as_given else predictions


def _read(path: Path, data: Dataset) -> Predictions:
    suffix = path.suffix.lower()
    record = registry.find(DatasetRecord, data.info.dataset)
    if record and record.read_submission and suffix not in COMMON_SUFFIXES:
        return record.read_submission(path, data)
    if path.is_dir():
        raise InputError(f"{path} is a folder: give one file of predictions")
    return read_prediction_table(path, data)


def check_predictions(
    path: StrPath, predictions: Predictions, data: Dataset, protocol: str | None
) -> list[str]:
    """Raises unless the file, read as `predictions`, is fit for upload. Returns any remarks on it."""
    if data.subset:
        raise InputError("a submission is checked against a whole split, and this data is a subset")
    chosen = registry.get(ProtocolRecord, protocol or data.info.protocol)
    if protocol is None and predictions.joint and chosen.joint_form:
        chosen = registry.get(ProtocolRecord, chosen.joint_form)
    view = data.select(multi_agent=chosen.multi_agent)
    matched = MatchedPredictions(predictions, view, neighbours=chosen.neighbours)
    record = registry.find(DatasetRecord, data.info.dataset)
    if record and record.check_submission:
        record.check_submission(Path(path).expanduser(), data, chosen.name)
    if not len(left_out := np.flatnonzero(matched.left_out)):
        return []
    return [
        f"Col-I will have no value: {len(left_out):,} neighbours have no forecast, such as "
        f"{matched.name(left_out[0])}. Forecast every neighbour, with NaN where it is absent."
    ]


def write_predictions(path: StrPath, predictions: Predictions) -> None:
    """Writes predictions to an .npz file, which `read_predictions` and `jaxeval score` read."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"cannot write {path}: predictions are written as .npz")
    arrays = {name: array for name in RANKS if (array := getattr(predictions, name)) is not None}
    arrays = {name: np.array(a.tolist()) if a.dtype.kind in "OT" else a for name, a in arrays.items()}
    for name, usual in SETTINGS.items():
        if getattr(predictions, name) != usual:
            arrays[name] = np.asarray(getattr(predictions, name))
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)
