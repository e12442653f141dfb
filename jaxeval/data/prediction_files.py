"""Prediction files for any data set: the .npz layout, a long table, or the data set's own format."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxeval import registry
from jaxeval.data.predictions.rows import Predictions
from jaxeval.data.predictions.tables import MAX_PREDICTION_BYTES, only_recording, read_prediction_table
from jaxeval.data.records import DatasetRecord
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing
from jaxeval.limits import MAX_ID_CHARACTERS, check_limit

# For each array of the .npz layout, the NumPy kinds that it may have.
_KINDS = {
    "recording": "iuSU",
    "frame": "iuf",
    "agent_id": "iufSU",
    "positions": "iuf",
    "probs": "iuf",
    "mode_valid": "biu",
    "headings": "iuf",
    "scales": "iuf",
}
_ROW_KEYS = ("recording", "frame", "agent_id")


def read_predictions(path: StrPath, data: Dataset) -> Predictions:
    """Reads forecasts for `data`, in its files' own coordinates.

    An .npz file holds arrays named as the fields of `Predictions`. One mode may leave out the mode axis,
    and data with one recording needs no `recording`. Any other file is in the data set's own submission
    format if it has one, and otherwise, or if it ends in .csv or .tsv, a table with a row per point.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return _read_npz(path, data)
    record = registry.find(DatasetRecord, data.info.dataset)
    if record and record.read_submission and suffix not in (".csv", ".tsv"):
        return record.read_submission(path, data)
    if path.is_dir():
        raise InputError(f"{path} is a folder: give one file of predictions")
    return read_prediction_table(path, data)


def write_predictions(path: StrPath, predictions: Predictions) -> None:
    """Writes the .npz layout that `read_predictions` reads."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"cannot write {path}: predictions are written as .npz")
    arrays = {name: array for name in _KINDS if (array := getattr(predictions, name)) is not None}
    arrays = {name: np.array(a.tolist()) if a.dtype.kind in "OT" else a for name, a in arrays.items()}
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def _read_npz(path: Path, data: Dataset) -> Predictions:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            if unknown := [name for name in members if name not in _KINDS]:
                raise InputError(f"{path} holds {unknown[0]!r}, which is none of {', '.join(_KINDS)}")
            if missing := [name for name in ("agent_id", "positions") if name not in members]:
                raise InputError(f"{path} has no {missing[0]}")
            # Shapes and sizes are checked on stand-ins that take no memory, before anything is unpacked.
            arrays = {name: _stand_in(archive, member, name, path) for name, member in members.items()}
            _assemble(path, arrays)
            check_limit(sum(a.nbytes for a in arrays.values()), MAX_PREDICTION_BYTES, f"bytes in {path}")
            rows, steps = len(arrays["positions"]), arrays["positions"].shape[-2]
            if rows > max(2**16, sum(width * scenes for width, scenes in data.widths.items())):
                raise InputError(
                    f"{path} predicts {rows:,} agents, and the data scores {data.agent_count:,}: "
                    "check the split and the windows"
                )
            # With a wrong length, only what names the agent in the message is needed.
            for name in members.keys() if steps == data.info.pred_len else members.keys() & set(_ROW_KEYS):
                with archive.open(members[name]) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
                if arrays[name].dtype.kind == "S":
                    arrays[name] = np.strings.decode(arrays[name])
                elif name == "mode_valid":
                    arrays[name] = arrays[name].astype(bool)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is cut off or is not an .npz file ({error})") from error
    if "recording" not in arrays:
        arrays["recording"] = np.asarray(only_recording(data, str(path)))
    predictions = _assemble(path, arrays)
    if steps != data.info.pred_len:
        raise InputError(
            f"{path}: {predictions.name_row(0)} has {steps} steps, expected {data.info.pred_len}"
        )
    return predictions


def _stand_in(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str, path: Path) -> np.ndarray:
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) != (1, 0):
            raise InputError(f"{path}: {name} is not a plain array")
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.hasobject:
        raise InputError(
            f"{path}: {name} holds Python objects, which are never loaded. Save it as numbers or str"
        )
    if dtype.kind not in _KINDS[name] or dtype.itemsize > 4 * MAX_ID_CHARACTERS:
        raise InputError(f"{path}: {name} cannot have the type {dtype}")
    if math.prod(shape) * dtype.itemsize > member.file_size:
        raise InputError(f"{path} is cut off: {name} declares the shape {shape}, but holds less")
    return np.broadcast_to(np.zeros((), dtype), shape)


def _assemble(path: Path, arrays: dict[str, np.ndarray]) -> Predictions:
    positions = arrays["positions"]
    if positions.ndim == 3 and positions.shape[-1] == 2:
        ranks = {"positions": 3, "scales": 3, "headings": 2, "probs": 1, "mode_valid": 1}
        arrays = {name: a[:, None] if a.ndim == ranks.get(name) else a for name, a in arrays.items()}
    fields: dict[str, Any] = {"recording": np.asarray(""), **arrays}
    if fields["recording"].ndim == 0:
        fields["recording"] = np.broadcast_to(fields["recording"], positions.shape[:1])
    return Predictions(str(path), frame=fields.pop("frame", None), **fields)
