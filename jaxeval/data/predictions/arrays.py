"""Predictions as NumPy's files: an .npz of named arrays, or an .npy of positions alone."""

import contextlib
import dataclasses
import functools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from jaxeval import registry
from jaxeval.data.predictions.row_order import view_with, with_ids
from jaxeval.data.predictions.tables import MAX_PREDICTION_BYTES, only_recording
from jaxeval.data.predictions.value import RANKS, Predictions
from jaxeval.data.records import ProtocolRecord
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.subsets import FIRST
from jaxeval.errors import InputError
from jaxeval.limits import MAX_ID_CHARACTERS, check_limit

SUFFIXES = (".npz", ".npy")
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
SETTINGS = {"stride": 1, "joint": False}  # single values, with what they are if the file leaves them out
_SMALL_BYTES = 2**20  # a file of this size is read even if it is wrong, so that a message can name the agent
_ROW_KEYS = ("recording", "frame", "agent_id")


class _Member(NamedTuple):
    """One array's bytes."""

    open: Callable[[], IO[bytes]]
    size: int


def read_arrays(path: Path, data: Dataset, *, as_given: bool, row_order: str | None) -> Predictions:
    """Reads the file by its ids, or by `row_order` if it has none."""
    with _members_of(path) as members:
        _check_names(path, members, row_order)
        # Shapes and sizes are checked on stand-ins that take no memory, before anything is unpacked.
        arrays = {name: _stand_in(member, name, path) for name, member in members.items()}
        if many := [name for name in SETTINGS if name in arrays and arrays[name].ndim]:
            raise InputError(f"{path}: {many[0]} must be a single value")
        arrays |= {name: _unpack(members[name], name) for name in SETTINGS if name in members}
        declared, scored = _assemble(path, arrays), registry.find(ProtocolRecord, data.info.protocol)
        if scored and declared.positions.shape[2] * scored.stride == data.info.pred_len:
            declared = _assemble(path, arrays := {"stride": np.asarray(scored.stride), **arrays})
        steps = declared.positions.shape[2] * declared.stride
        ordered = None if "agent_id" in members else view_with(declared, data, str(row_order))
        _check_size(declared, sum(array.nbytes for array in arrays.values()), data.whole)
        # With a wrong length, only what names the agent in the message is needed.
        for name in members.keys() if steps == data.info.pred_len else members.keys() & set(_ROW_KEYS):
            arrays[name] = _unpack(members[name], name)
    if "recording" not in arrays and ordered is None:
        arrays["recording"] = np.asarray(only_recording(data, str(path)))
    predictions = dataclasses.replace(_assemble(path, arrays), as_given=as_given)
    if steps != data.info.pred_len:
        raise InputError(
            f"{path}: {predictions.name_row(0)} has {steps} steps, expected {data.info.pred_len}"
        )
    return predictions if ordered is None else with_ids(predictions, ordered)


@contextlib.contextmanager
def _members_of(path: Path) -> Iterator[dict[str, _Member]]:
    """The arrays by name. A lone array holds the positions, whatever it is called."""
    try:
        if path.suffix.lower() == ".npy":
            yield {"positions": _Member(lambda: path.open("rb"), path.stat().st_size)}
            return
        with zipfile.ZipFile(path) as archive:
            members = {
                info.filename.removesuffix(".npy"): _Member(
                    functools.partial(archive.open, info), info.file_size
                )
                for info in archive.infolist()
            }
            is_lone = len(members) == 1 and members.keys().isdisjoint(_KINDS)
            yield {"positions": members.popitem()[1]} if is_lone else members
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is cut off or is not an {path.suffix.lower()} file ({error})") from error


def _check_names(path: Path, members: Mapping[str, _Member], row_order: str | None) -> None:
    if unknown := [name for name in members if name not in _KINDS]:
        raise InputError(f"{path} holds {unknown[0]!r}, which is none of {', '.join(_KINDS)}")
    if "positions" not in members:
        raise InputError(f"{path} has no positions")
    if "agent_id" in members:
        return
    if not members.keys().isdisjoint(_ROW_KEYS):
        raise InputError(f"{path} has no agent_id")
    if row_order is None:
        raise InputError(
            f"{path} has no agent_id: save the ids beside the positions in an .npz file or, if the rows "
            "are in the order of Social-GAN's loader, say so with --row_order=social_gan or row_order"
        )


def _check_size(declared: Predictions, size: int, data: Dataset) -> None:
    check_limit(size, MAX_PREDICTION_BYTES, f"bytes in {declared.source}")
    rows, slots = len(declared.agent_id), data.select(context=True).widths
    is_cut = FIRST in data.info.options
    if size > _SMALL_BYTES and not is_cut and rows > sum(width * scenes for width, scenes in slots.items()):
        raise InputError(
            f"{declared.source} predicts {rows:,} agents, and the data scores {data.agent_count:,}: "
            "check the split and --windows"
        )


def _unpack(member: _Member, name: str) -> np.ndarray:
    with member.open() as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.kind == "S":
        return np.strings.decode(array)
    return array.astype(bool) if name == "mode_valid" else array


def _stand_in(member: _Member, name: str, path: Path) -> np.ndarray:
    with member.open() as file:
        if np.lib.format.read_magic(file) != (1, 0):
            raise InputError(f"{path}: {name} is not a plain array")
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.hasobject:
        raise InputError(
            f"{path}: {name} holds Python objects, which are never loaded. Save it as numbers or str"
        )
    if dtype.kind not in _KINDS[name] or dtype.itemsize > 4 * MAX_ID_CHARACTERS:
        raise InputError(f"{path}: {name} cannot have the type {dtype}")
    if math.prod(shape) * dtype.itemsize > member.size:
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
        arrays.get("agent_id", np.broadcast_to(0, positions.shape[:1])),
        arrays["positions"],
        arrays.get("probs"),
        arrays.get("mode_valid"),
        arrays.get("headings"),
        arrays.get("scales"),
        stride=max(1, int(arrays.get("stride", 1))),
        joint=bool(arrays.get("joint", False)),
    )
