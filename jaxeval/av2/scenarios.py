"""Finds scenario files and reads them into whole tracks."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxeval.data.agent_types import types_of_labels
from jaxeval.data.discovery import Found, named, search
from jaxeval.data.scenarios import LARGEST_VALUE, Scenarios, tracks_of_rows
from jaxeval.data.scenes import Role
from jaxeval.data.tables.parquet import arrow, codes, numbers, read_columns
from jaxeval.errors import InputError
from jaxeval.limits import MAX_AGENTS

if TYPE_CHECKING:
    from pyarrow import Schema, Table

OBS_LEN, PRED_LEN, DT = 50, 60, 0.1
STEPS, PRESENT = OBS_LEN + PRED_LEN, OBS_LEN - 1
SPLITS = ("train", "val", "test")
SCORED, FOCAL = 2, 3  # values of object_category
OBJECT_TYPES = (
    "vehicle",
    "pedestrian",
    "motorcyclist",
    "cyclist",
    "bus",
    "static",
    "background",
    "construction",
    "riderless_bicycle",
    "unknown",
)

_TEXT = ("scenario_id", "focal_track_id", "track_id", "object_type")
_WHOLE = ("object_category", "timestep")
_STATE = ("position_x", "position_y", "velocity_x", "velocity_y", "heading")
_ROLE_OF_CATEGORY = np.array([Role.CONTEXT, Role.CONTEXT, Role.SECONDARY, Role.SCORED])
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying loses no bit
_CACHED_ROWS = 2**14
_EGO_ID = "AV"


def scenario_files(data: Path) -> Found:
    """`data` itself, or the scenario_*.parquet files under it, in order of name. See `Found.notes`."""
    files = search(data, "av2", named("scenario_*.parquet"))
    folders, is_map = {path.rpartition(os.sep)[0] for path in files}, named("log_map_archive_*")
    others = []
    for path in files.others:
        folder, _, name = path.rpartition(os.sep)
        if not is_map(name.lower()):
            others.append(path)
        elif folder not in folders:
            raise InputError(f"{folder} has a map but no scenario_*.parquet: download it again")
    if not files:
        raise InputError(f"{data} holds no scenario_*.parquet: give the folder of an Argoverse 2 split")
    files.others = others
    files.sort(key=lambda path: path.rpartition(os.sep)[2])
    return files


def has_future(file: str) -> bool:
    return bool(numbers(_read_table(file)["timestep"].combine_chunks()).max() > PRESENT)


def read_tracks(files: Sequence[str], *, future: bool, context: bool) -> tuple[Scenarios, np.ndarray]:
    """The files' scenarios, and each track's index into `OBJECT_TYPES`.

    A scenario's focal track comes first, then its other scored tracks and the rest, each in order of id.
    Without `context`, only the scored tracks are kept and checked.
    """
    tables = [_read_table(file) for file in files]
    table = arrow().concat_tables(tables)
    file = np.repeat(np.arange(len(files)), [part.num_rows for part in tables])
    category = numbers(table["object_category"].combine_chunks())
    rows = np.s_[:] if context else np.flatnonzero(category >= SCORED)
    scenario_id, focal_id = (_one_per_file(table, name, file, files) for name in _TEXT[:2])
    ids, code = _codes(table, "track_id", file, files)
    type_names, type_code = _codes(table, "object_type", file, files)
    known = [OBJECT_TYPES.index(n if n in OBJECT_TYPES else "unknown") for n in np.strings.lower(type_names)]
    object_type = np.array(known, np.int8)[type_code]
    columns = [numbers(table[name].combine_chunks()) for name in ("timestep", *_STATE)]
    identity = _text_hashes(ids)[code] + (category << 8) + object_type
    content = _content([identity, *columns], np.searchsorted(file, np.arange(len(files))))
    file, category, code = file[rows], category[rows], code[rows]
    step, *state = (column[rows] for column in columns)

    def refuse_rows(bad: np.ndarray, fault: str) -> None:
        if bad.any():
            row = bad.argmax()
            raise InputError(
                f"{files[int(file[row])]}: track {ids[code[row]]} {fault} at timestep {step[row]}"
            )

    refuse_rows((category < 0) | (category > FOCAL), "has an object_category outside 0 to 3")
    refuse_rows((step < 0) | (step >= STEPS), f"has a state outside 0 to {STEPS - 1},")
    refuse_rows((step > PRESENT) & (not future), "has a future, unlike the split's first scenario,")
    for name, values in zip(_STATE, state, strict=True):
        refuse_rows(~(np.abs(values) < LARGEST_VALUE), f"has a {name} that is not finite")

    role = _ROLE_OF_CATEGORY[category]
    track, first, counts = tracks_of_rows(files, file, code, role)
    refuse_rows(category != category[first][track], "changes its object_category")

    cell = track * STEPS + step
    valid = np.zeros((len(first), STEPS), bool)
    valid.reshape(-1)[cell] = True
    if np.count_nonzero(valid) < len(cell):
        refuse_rows(np.bincount(cell)[cell] > 1, "has more than one state")

    def grid(columns: Sequence[np.ndarray], dtype: type) -> np.ndarray:
        filled: np.ndarray = np.zeros((valid.size, len(columns)), dtype)
        for axis, values in enumerate(columns):
            filled[:, axis][cell] = values
        return filled.reshape(*valid.shape, len(columns))

    # Each track's earliest type, so that a later label never reaches a predictor.
    earliest = np.flatnonzero(step == valid.argmax(axis=1)[track])
    object_type = object_type[rows][earliest[np.argsort(track[earliest])]]
    tracks = Scenarios(
        recording=scenario_id,
        agent_count=counts,
        agent_id=ids[code[first]],
        agent_type=types_of_labels(OBJECT_TYPES, object_type),
        asked=role[first],
        position=grid(state[:2], np.float64),
        valid=valid,
        velocity=grid(state[2:4], np.float32),
        heading=grid(state[4:], np.float32)[..., 0],
        is_ego=(ids == _EGO_ID)[code[first]],
        content=content,
    )
    _check_scored(tracks, focal_id, files, STEPS if future else OBS_LEN)
    return tracks, object_type


def _text_hashes(texts: np.ndarray) -> np.ndarray:
    """As int64. They do not depend on the array's width, since the padding is 0."""
    characters = texts[:, None].view(np.uint32)
    return (characters @ np.cumprod(np.full(characters.shape[1], _MIXER))).view(np.int64)


def _content(columns: Sequence[np.ndarray], starts: np.ndarray) -> np.ndarray:
    """A hash of each file's rows, in any order. The columns hold 64 bits a row; `starts` are the files'."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for start in range(0, len(mixed), _CACHED_ROWS):
        block = mixed[start : start + _CACHED_ROWS]
        for column in columns:
            block += column[start : start + _CACHED_ROWS].view(np.uint64)
            block *= _MIXER
            block ^= block >> np.uint64(32)
    return np.add.reduceat(mixed, starts)


@functools.cache
def _schema() -> "Schema":
    pa = arrow()
    types = {_TEXT: pa.dictionary(pa.int32(), pa.string()), _WHOLE: pa.int64(), _STATE: pa.float64()}
    return pa.schema([(name, kind) for names, kind in types.items() for name in names])


def _read_table(file: str) -> "Table":
    pa, schema = arrow(), _schema()
    table = read_columns(
        file, _TEXT, _WHOLE + _STATE, kind="an Argoverse 2 scenario", max_rows=MAX_AGENTS * STEPS
    )
    if table.schema.equals(schema):
        return table
    columns = []
    for field in schema:
        try:
            column = table[field.name]
            columns.append((column.cast(pa.string()) if field.name in _TEXT else column).cast(field.type))
        except pa.ArrowException:
            raise InputError(f"{file}: {field.name} cannot be read from {column.type} values") from None
    return pa.Table.from_arrays(columns, schema=schema)


def _codes(
    table: "Table", name: str, file: np.ndarray, files: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    try:
        return codes(table[name])
    except InputError as error:  # a text is too long
        row = np.argmax([len(text) for text in table[name].to_pylist()])
        raise InputError(f"{files[file[row]]}: {error}") from None


def _one_per_file(table: "Table", name: str, file: np.ndarray, files: Sequence[str]) -> np.ndarray:
    names, code = _codes(table, name, file, files)
    if len(changes := np.flatnonzero((code[1:] != code[:-1]) & (file[1:] == file[:-1]))):
        raise InputError(f"{files[file[changes[0]]]} has more than one {name}: a file is one scenario")
    return names[code[np.searchsorted(file, np.arange(len(files)))]]


def _check_scored(tracks: Scenarios, focal_id: np.ndarray, files: Sequence[str], steps: int) -> None:
    file, is_asked = tracks.scenario_of_agent, tracks.asked == Role.SCORED
    is_focal = tracks.agent_id == focal_id[file]
    if len(bare := np.setdiff1d(np.arange(len(files)), file[is_focal & is_asked])):
        raise InputError(
            f"{files[bare[0]]} has no rows of object_category {FOCAL} for its focal track {focal_id[bare[0]]}"
        )
    if len(second := np.flatnonzero(is_asked & ~is_focal)):
        raise InputError(f"{files[file[second[0]]]} has a second focal track, {tracks.agent_id[second[0]]}")
    # The official metrics take no mask, so a scored track with a gap cannot be scored as they would.
    if len(gaps := np.argwhere((tracks.asked >= Role.SECONDARY)[:, None] & ~tracks.valid[:, PRESENT:steps])):
        track, step = gaps[0]
        raise InputError(
            f"{files[file[track]]}: scored track {tracks.agent_id[track]} has no state at timestep "
            f"{PRESENT + step}. Scenario {tracks.recording[file[track]]} has a gap in a scored track, "
            "as some in the April 2022 release have: download the current release, or remove its folder"
        )
