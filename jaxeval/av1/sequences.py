"""Turns the rows of Argoverse 1's sequences into whole tracks, and refuses a damaged sequence."""

import os
from collections.abc import Sequence

import numpy as np
import xxhash

from jaxeval.av1.rows import Rows, read_rows
from jaxeval.data.agent_types import AgentType
from jaxeval.data.scenarios import LARGEST_VALUE, Scenarios, tracks_of_rows
from jaxeval.data.scenes import Role
from jaxeval.data.tables.table import Labels
from jaxeval.data.tables.text_files import unpacked_name
from jaxeval.errors import InputError

OBS_LEN, PRED_LEN, DT = 20, 30, 0.1
STEPS, PRESENT = OBS_LEN + PRED_LEN, OBS_LEN - 1
CITIES = ("MIA", "PIT")

_OBJECT_TYPES = ("AGENT", "AV", "OTHERS")
_AGENT, _AV = _OBJECT_TYPES.index("AGENT"), _OBJECT_TYPES.index("AV")
_ROLE_OF_TYPE = np.array([Role.SCORED, Role.CONTEXT, Role.CONTEXT])


def sequence_id(file: str) -> str:
    return os.path.splitext(unpacked_name(os.path.basename(file)))[0]


def has_future(file: str) -> bool:
    return len(np.unique(read_rows([file]).time)) > OBS_LEN


def read_tracks(files: Sequence[str], *, future: bool) -> tuple[Scenarios, np.ndarray]:
    """Reads the sequences, each with its AGENT first. Also returns each track's city, or -1."""
    rows = read_rows(files)
    for name, values in (("TIMESTAMP", rows.time), ("X", rows.x), ("Y", rows.y)):
        rows.refuse(~(np.abs(values) < LARGEST_VALUE), f"has an empty or infinite {name}")
    rows.refuse((rows.track.names == "")[rows.track.codes], "cannot be told from the others")
    object_type = _index_in(_OBJECT_TYPES, rows.object_type)
    rows.refuse(object_type < 0, f"has an OBJECT_TYPE that is none of {', '.join(_OBJECT_TYPES)}")
    steps = STEPS if future else OBS_LEN
    step = _steps(rows, steps)
    role = _ROLE_OF_TYPE.take(object_type)
    track, first, counts = tracks_of_rows(files, rows.file, rows.track.codes, role)
    rows.refuse(object_type != object_type[first][track], "changes its OBJECT_TYPE")
    is_agent = object_type[first] == _AGENT
    agents = np.bincount(rows.file[first[is_agent]], minlength=len(files))
    if len(wrong := np.flatnonzero(agents != 1)):
        raise InputError(f"{files[wrong[0]]} has {agents[wrong[0]]} AGENT tracks, where a sequence has one")

    cell, points = track * STEPS + step, rows.x + 1j * rows.y
    valid, position = np.zeros((len(first), STEPS), bool), np.zeros(len(first) * STEPS, np.complex128)
    valid.reshape(-1)[cell], position[cell] = True, points
    if np.count_nonzero(valid) < len(cell):
        rows.refuse(position[cell] != points, "is in two places at one TIMESTAMP")

    # The official metrics take no mask, so an AGENT with a gap means a damaged file.
    if len(gaps := np.argwhere(~valid[is_agent, :steps])):
        file, gap = gaps[0]
        row = np.argmax((rows.file == file) & (step == gap))
        raise InputError(
            f"{files[file]}, line {rows.line[row]}: the AGENT has no row at TIMESTAMP {rows.time[row]}"
        )
    is_ego, grid = object_type[first] == _AV, position.view(np.float64).reshape(-1, STEPS, 2)
    tracks = Scenarios(
        recording=np.array([sequence_id(file) for file in files]),
        agent_count=counts,
        agent_id=rows.track.names[rows.track.codes[first]],
        agent_type=np.where(is_ego, AgentType.VEHICLE, AgentType.UNKNOWN),
        asked=role[first],
        position=grid,
        valid=valid,
        is_ego=is_ego,
        content=_content([grid, valid, is_ego], counts),
    )
    return tracks, _index_in(CITIES, rows.city)[first]


def _index_in(names: Sequence[str], labels: Labels) -> np.ndarray:
    known = [names.index(name) if name in names else -1 for name in np.strings.upper(labels.names).tolist()]
    return np.array(known, np.int8)[labels.codes]


def _steps(rows: Rows, expected: int) -> np.ndarray:
    """Each row's rank among its file's timestamps. Rows come in runs, and only the runs are sorted."""
    starts = np.flatnonzero((np.diff(rows.time, prepend=np.nan) != 0) | (np.diff(rows.file, prepend=-1) != 0))
    # Complex numbers sort by their real part first.
    moments, moment_of_run = np.unique(rows.file[starts] + 1j * rows.time[starts], return_inverse=True)
    counts = np.bincount(moments.real.astype(np.intp))
    if len(wrong := np.flatnonzero(counts != expected)):
        file, count = rows.files[wrong[0]], counts[wrong[0]]
        if count in (OBS_LEN, STEPS):
            raise InputError(
                f"{file} has {count} timestamps, and the split's first sequence {expected}: "
                "one of them is cut off, or comes from another split"
            )
        raise InputError(
            f"{file} has {count} distinct timestamps, where a sequence has {STEPS}, or {OBS_LEN} in the test "
            "split: it is cut off or altered, so download it again"
        )
    return np.repeat(moment_of_run % expected, np.diff(starts, append=len(rows.time)))


def _content(arrays: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    """A hash of each sequence's rows of these arrays."""
    hashes = []
    for end, count in zip(np.cumsum(counts).tolist(), counts.tolist(), strict=True):
        digest = xxhash.xxh3_64()
        for array in arrays:
            digest.update(array[end - count : end].data)
        hashes.append(digest.intdigest())
    return np.array(hashes, np.uint64)
