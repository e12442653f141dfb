"""Reads Scenario and tf.Example records into the same arrays."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxeval.data.discovery import Found, named, search
from jaxeval.data.road_maps import LARGEST_COORDINATE, RoadMap
from jaxeval.errors import InputError
from jaxeval.files import StrPath
from jaxeval.limits import MAX_AGENTS, MAX_STEPS, check_limit
from jaxeval.waymo.files.maps import example_map, scenario_map
from jaxeval.waymo.files.messages import parse, text
from jaxeval.waymo.files.records import DamagedRecord, Place, read_record, record_places
from jaxeval.waymo.files.states import COLUMNS, decode_states
from jaxeval.waymo.repeats import first_repeated

MAX_SCENARIO_ID_CHARACTERS = 64  # Waymo's have 16, and matching holds one for each agent

_EXAMPLE_MAP_KEYS = ("roadgraph_samples/xyz", "traffic_light_state/current/valid")
_EXAMPLE_COLUMNS = ("x", "y", "length", "width", "bbox_yaw", "velocity_x", "velocity_y")


@dataclasses.dataclass(frozen=True)
class Scenario:
    """Every track of one record. Invalid states keep what the record holds, which metrics read."""

    scenario_id: str
    object_id: np.ndarray  # [A]
    object_type: np.ndarray  # [A] 1 vehicle, 2 pedestrian, 3 cyclist, 4 other
    states: np.ndarray  # [A, T, 7] float64: x, y, length, width, heading, velocity x and y
    valid: np.ndarray  # [A, T]
    to_predict: np.ndarray  # rows of the tracks to predict
    where: str  # the file and the scenario, for messages
    ego: int = -1  # the row of the recording vehicle's track
    map: RoadMap | None = None


def record_files(path: StrPath) -> Found:
    """`path` itself, or the files under it whose names hold "tfrecord", in order. See `Found.notes`."""
    files = search(Path(path), "waymo", named("*tfrecord*"))
    if not files:
        raise InputError(f"{path} holds no *.tfrecord* file. Give the folder of one split")
    return files


def scenario_places(files: Iterable[str]) -> Iterator[Place]:
    """Where each of these files' scenarios starts."""
    for file in files:
        place = None
        for place in record_places(file):
            yield place
        if place is None:
            raise InputError(f"{file} is empty")


def read_scenarios(path: StrPath) -> Iterator[Scenario]:
    """Yields the scenarios of a TFRecord file or a folder of them, holding one at a time.

    Each has its `scenario_id` and NumPy arrays in the layout of the official op: `object_id [A]`,
    `object_type [A]`, `states [A, T, 7]`, `valid [A, T]`, and in `to_predict` the rows of the tracks to
    predict. A state holds x, y, length, width, heading and the velocity's x and y.
    """
    first_seen: dict[str, Path] = {}
    for place in scenario_places(record_files(path)):
        scenario = scenario_at(place)
        check_not_repeated(scenario.scenario_id, place.file, first_seen)
        yield scenario


def check_not_repeated(scenario_id: str, file: Path, first_seen: dict[str, Path]) -> None:
    """Adds the scenario to `first_seen`, unless it is there."""
    if scenario_id in first_seen:
        raise InputError(
            f"{file}: scenario {scenario_id!r} is repeated; it is also in {first_seen[scenario_id]}"
        )
    first_seen[scenario_id] = file


def scenario_at(place: Place, map_steps: int | None = None) -> Scenario:
    """Reads one Scenario or tf.Example. With `map_steps` it has its map, and that many steps of signals."""
    try:
        payload = read_record(place)
    except DamagedRecord as damage:
        if not place.number:
            raise
        last_good = _parsed(read_record(place.previous), place.previous, None)
        raise InputError(f"{damage} (the last good scenario is {last_good.scenario_id!r})") from None
    return _parsed(payload, place, map_steps)


def _parsed(payload: bytes, place: Place, map_steps: int | None) -> Scenario:
    file, record = place.file, f"{place.file}: record {place.number}"
    message = parse("Scenario", payload, record)
    # A tf.Example has the one field, 1, that a Scenario uses for its timestamps.
    if message.tracks or message.scenario_id:
        scenario = _from_scenario(message, file, record)
        if map_steps is not None:
            scenario = dataclasses.replace(scenario, map=scenario_map(payload, map_steps, scenario.where))
    else:
        scenario = _from_example(parse("Example", payload, record), file, record, map_steps)
    check_limit(len(scenario.scenario_id), MAX_SCENARIO_ID_CHARACTERS, f"characters in the id of {record}")
    _check(scenario)
    return scenario


def _from_scenario(message: Any, file: Path, record: str) -> Scenario:
    if not (name := text(message.scenario_id)):
        raise InputError(f"{record} has no scenario_id")
    where = f"{file}: scenario {name!r}"
    agents = len(message.tracks)
    steps = len(message.tracks[0].states) if agents else 0
    _check_size(agents, steps, where)
    states: list[bytes] = []
    ids, types = [], []
    for track in message.tracks:
        serialized = track.states
        if len(serialized) != steps:
            raise InputError(
                f"{where}: object {track.id} has {len(serialized)} states, "
                f"but object {message.tracks[0].id} has {steps}"
            )
        states += serialized[:]
        ids.append(track.id)
        types.append(track.object_type)
    columns, valid = decode_states(states, where)
    return Scenario(
        scenario_id=name,
        object_id=np.array(ids, np.int64),
        object_type=np.array(types, np.int64),
        states=columns.reshape(agents, steps, len(COLUMNS)),
        valid=valid.reshape(agents, steps),
        to_predict=np.array([t.track_index for t in message.tracks_to_predict], np.int64),
        where=where,
        ego=message.sdc_track_index if message.HasField("sdc_track_index") else -1,
    )


def _from_example(message: Any, file: Path, record: str, map_steps: int | None) -> Scenario:
    features = {text(entry.key): entry for entry in message.features.feature}
    where = record

    def values(key: str) -> Any:
        if key not in features:
            raise InputError(f"{where} is neither a Scenario nor a Waymo tf.Example: no {key}")
        feature = parse("Feature", features[key].value, f"{where}: {key}")
        if key == "scenario/id":
            return b"".join(feature.bytes_list.value)
        return np.asarray(feature.float_list.value or feature.int64_list.value)

    name = text(values("scenario/id"))
    where = f"{file}: scenario {name!r}"
    ids = values("state/id")
    agents = len(ids)

    def by_agent(key: str, steps: int | None = None) -> np.ndarray:
        flat = values(key)
        width = len(flat) // max(agents, 1) if steps is None else steps
        if len(flat) != agents * width:
            raise InputError(f"{where}: {key} has {len(flat)} values for {agents} agents")
        return np.reshape(flat, (agents, width))

    # The test split has no future.
    parts = ["past", "current", "future"] if "state/future/valid" in features else ["past", "current"]
    flags = {part: by_agent(f"state/{part}/valid") > 0 for part in parts}
    valid = np.concatenate(list(flags.values()), axis=1)
    _check_size(agents, valid.shape[1], where)
    states = np.empty((len(COLUMNS), *valid.shape))
    for column, key in zip(states, _EXAMPLE_COLUMNS, strict=True):
        pieces = [by_agent(f"state/{part}/{key}", flags[part].shape[1]) for part in parts]
        np.concatenate(pieces, axis=1, out=column)
    types = by_agent("state/type", 1)[:, 0]
    if not (np.abs(np.concatenate([ids, types])) < 2**31).all():
        raise InputError(f"{where}: state/id and state/type must hold 32-bit whole numbers")
    wanted = by_agent("state/tracks_to_predict", 1)[:, 0] > 0
    real = valid.any(1) | wanted
    is_ego = by_agent("state/is_sdc", 1)[real, 0] > 0 if "state/is_sdc" in features else np.zeros(0, bool)
    _check_size(int(real.sum()), valid.shape[1], where)
    road_map = None
    if map_steps is not None:
        if lacking := [key for key in _EXAMPLE_MAP_KEYS if key not in features]:
            raise InputError(f"{where} has no map: it lacks {lacking[0]}. Leave out --maps")
        has_enough = flags["past"].shape[1] + 1 >= map_steps
        road_map = example_map(values, parts[:2] if has_enough else parts, where)
    return Scenario(
        scenario_id=name,
        object_id=ids[real].astype(np.int64),
        object_type=types[real].astype(np.int64),
        states=states[:, real].transpose(1, 2, 0),
        valid=valid[real],
        to_predict=np.flatnonzero(wanted[real]),
        where=where,
        ego=int(is_ego.argmax()) if is_ego.any() else -1,
        map=road_map,
    )


def _check_size(agents: int, steps: int, where: str) -> None:
    if not (0 < agents <= MAX_AGENTS and 0 < steps <= MAX_STEPS):
        raise InputError(
            f"{where} has {agents} tracks of {steps} states; expected 1 to {MAX_AGENTS} tracks "
            f"of 1 to {MAX_STEPS}"
        )


def _check(scenario: Scenario) -> None:
    where, ids, rows = scenario.where, scenario.object_id, scenario.to_predict
    if (repeated := first_repeated(ids.tolist())) is not None:
        raise InputError(f"{where} holds object {repeated} more than once")
    if len(outside := rows[(rows < 0) | (rows >= len(ids))]):
        raise InputError(
            f"{where}: tracks_to_predict has track_index {outside[0]}, which points to no object "
            f"(there are {len(ids)} tracks)"
        )
    if (repeated := first_repeated(ids[rows].tolist())) is not None:
        raise InputError(f"{where}: tracks_to_predict names object {repeated} more than once")
    if len(unseen := rows[~scenario.valid[rows].any(1)]):
        raise InputError(f"{where}: object {ids[unseen[0]]} is to be predicted but is never valid")
    if not -LARGEST_COORDINATE < scenario.states.min() <= scenario.states.max() < LARGEST_COORDINATE:
        broken = np.argwhere(scenario.valid & ~(np.abs(scenario.states) < LARGEST_COORDINATE).all(-1))
        if len(broken):
            row, step = broken[0]
            raise InputError(f"{where}: object {ids[row]} has NaN or an impossible value in state {step}")
