"""Prediction files for any data set: the .npz layout, a long table, or the data set's own format."""

import dataclasses
import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from jaxeval import registry
from jaxeval.data.predictions.leaderboard import COMMON_SUFFIXES
from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.data.predictions.tables import MAX_PREDICTION_BYTES, only_recording, read_prediction_table
from jaxeval.data.predictions.value import RANKS, Predictions
from jaxeval.data.records import DatasetRecord, ProtocolRecord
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
    "stride": "iu",
    "joint": "b",
}
_SETTINGS = {"stride": 1, "joint": False}  # single values, with what they are if the file leaves them out
_SMALL_BYTES = 2**20  # a file of this size is read even if it is wrong, so that a message can name the agent
_ROW_KEYS = ("recording", "frame", "agent_id")


def read_predictions(path: StrPath, data: Dataset, *, as_given: bool = False) -> Predictions:
    """Reads forecasts for `data`, in its files' own coordinates.

    An .npz file holds arrays named as the fields of `Predictions`. One mode may leave out the mode axis,
    and data with one recording needs no `recording`. Any other file is in the data set's own submission
    format if it has one, and otherwise, or if it ends in .csv or .tsv, a table with a row per point.

    `as_given` takes the numbers as they are, even if they seem to be in another frame, unit or type.
    """
    predictions = _read(Path(path).expanduser(), data)
    return dataclasses.replace(predictions, as_given=True) if as_given else predictions


def _read(path: Path, data: Dataset) -> Predictions:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return _read_npz(path, data)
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
    """Writes the .npz layout that `read_predictions` reads."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"cannot write {path}: predictions are written as .npz")
    arrays = {name: array for name in RANKS if (array := getattr(predictions, name)) is not None}
    arrays = {name: np.array(a.tolist()) if a.dtype.kind in "OT" else a for name, a in arrays.items()}
    for name, usual in _SETTINGS.items():
        if getattr(predictions, name) != usual:
            arrays[name] = np.asarray(getattr(predictions, name))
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
            if many := [name for name in _SETTINGS if name in arrays and arrays[name].ndim]:
                raise InputError(f"{path}: {many[0]} must be a single value")
            arrays |= {name: _unpack(archive, members[name], name) for name in _SETTINGS if name in members}
            declared, scored = _assemble(path, arrays), registry.find(ProtocolRecord, data.info.protocol)
            if scored and declared.positions.shape[2] * scored.stride == data.info.pred_len:
                declared = _assemble(path, arrays := {"stride": np.asarray(scored.stride), **arrays})
            _check_size(declared, sum(array.nbytes for array in arrays.values()), data)
            steps = declared.positions.shape[2] * declared.stride
            # With a wrong length, only what names the agent in the message is needed.
            for name in members.keys() if steps == data.info.pred_len else members.keys() & set(_ROW_KEYS):
                arrays[name] = _unpack(archive, members[name], name)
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


def _check_size(declared: Predictions, size: int, data: Dataset) -> None:
    check_limit(size, MAX_PREDICTION_BYTES, f"bytes in {declared.source}")
    rows, slots = len(declared.agent_id), data.select(context=True).widths
    if size > _SMALL_BYTES and rows > sum(width * scenes for width, scenes in slots.items()):
        raise InputError(
            f"{declared.source} predicts {rows:,} agents, and the data scores {data.agent_count:,}: "
            "check the split and --windows"
        )


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> np.ndarray:
    with archive.open(member) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.kind == "S":
        return np.strings.decode(array)
    return array.astype(bool) if name == "mode_valid" else array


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
        modeless = {name: rank - 1 for name, rank in RANKS.items() if rank > 1}
        arrays = {name: a[:, None] if a.ndim == modeless.get(name) else a for name, a in arrays.items()}
    recording = arrays.get("recording", np.asarray(""))
    return Predictions(
        str(path),
        np.broadcast_to(recording, positions.shape[:1]) if recording.ndim == 0 else recording,
        arrays.get("frame"),
        arrays["agent_id"],
        arrays["positions"],
        arrays.get("probs"),
        arrays.get("mode_valid"),
        arrays.get("headings"),
        arrays.get("scales"),
        stride=max(1, int(arrays.get("stride", 1))),
        joint=bool(arrays.get("joint", False)),
    )
