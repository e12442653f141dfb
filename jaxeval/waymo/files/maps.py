"""Reads the map of a Scenario or a tf.Example, with no Python step for each point."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxeval.data.map_types import MapType, SignalState
from jaxeval.data.road_maps import RoadMap, Signals, check_coordinates
from jaxeval.errors import InputError
from jaxeval.waymo.files.messages import SCHEMA, parse

_METRES_A_SECOND_IN_MPH = 0.44704
# For each kind of feature, its first code, and how many subtypes count from it.
_CODES = {
    "lane": (MapType.LANE_UNKNOWN, 4),
    "road_line": (MapType.LINE_UNKNOWN, 9),
    "road_edge": (MapType.EDGE_UNKNOWN, 3),
    "stop_sign": (MapType.STOP_SIGN, 1),
    "crosswalk": (MapType.CROSSWALK, 1),
    "speed_bump": (MapType.SPEED_BUMP, 1),
    "driveway": (MapType.DRIVEWAY, 1),
}
_STATES = len(SignalState)
_KIND_OF_FIELD = {SCHEMA["MapFeature"][kind][0]: kind for kind in _CODES}


class _Sighting(NamedTuple):
    """One signal at one step."""

    place: tuple[int, float, float]  # the lane's id and the stop point, which together name the signal
    state: int


def scenario_map(payload: bytes, steps: int, where: str) -> RoadMap:
    """A Scenario's features, kind by kind, and its signals at the first `steps` steps."""
    message = parse("ScenarioMap", payload, f"{where}: the map")
    of_kind: dict[int, list] = {number: [] for number in _KIND_OF_FIELD}
    for feature in message.map_features:
        for field, body in feature.ListFields():
            if (number := field.number) in of_kind:
                of_kind[number].append((feature, body))
    bodies = {kind: [body for _, body in of_kind[number]] for number, kind in _KIND_OF_FIELD.items()}
    lines = [body.points for body in itertools.chain(*bodies.values())]
    counts = np.fromiter(map(len, lines), np.intp, len(lines))
    types = []
    for kind, (first, subtypes) in _CODES.items():
        codes = [body.type for body in bodies[kind]] if subtypes > 1 else [0] * len(bodies[kind])
        types += [first + code if 0 <= code < subtypes else first for code in codes]
    speed_limit = np.zeros(len(lines))
    speed_limit[: len(bodies["lane"])] = [lane.speed_limit_mph for lane in bodies["lane"]]

    points = _merged_points(payload, int(counts.sum()), where)
    if points is None:
        parsed = (parse("MapPoint", point, f"{where}: a map point") for line in lines for point in line)
        points = np.array([(point.x, point.y) for point in parsed]).reshape(-1, 2)
    _check(points, where)
    check_coordinates(speed_limit, where)

    @functools.cache  # a signal mostly repeats its bytes from step to step
    def sighting(serialized: bytes) -> _Sighting:
        signal = parse("LaneState", serialized, f"{where}: a signal")
        stop = signal.stop_point
        return _Sighting((signal.lane, stop.x, stop.y), signal.state)

    seen = [list(map(sighting, step.lane_states[:])) for step in message.dynamic_map_states[:steps]]
    lane_ids = [feature.id for feature, _ in of_kind[SCHEMA["MapFeature"]["lane"][0]]]
    return RoadMap(
        points=points,
        point_count=counts,
        type=np.array(types, np.int8),
        speed_limit=speed_limit * _METRES_A_SECOND_IN_MPH,
        signals=_signals(seen, lane_ids, where),
    )


def _merged_points(payload: bytes, count: int, where: str) -> np.ndarray | None:
    """All `[count, 2]` points, kind by kind. None if a writer left out a coordinate, as it may for 0."""
    merged = parse("MergedMap", payload, f"{where}: the map").map_features
    columns = [getattr(merged, kind).points for kind in _CODES]
    x, y = (
        np.concatenate([np.asarray(getattr(each, axis), np.float64) for each in columns]) for axis in "xy"
    )
    return np.stack([x, y], axis=1) if len(x) == len(y) == count else None


def example_map(values: Callable[[str], np.ndarray], parts: Iterable[str], where: str) -> RoadMap:
    """A tf.Example's features, and its signals in these parts of time. `values` gives a key's numbers."""

    def table(key: str, rows: int, width: int = 1) -> np.ndarray:
        if len(flat := values(key)) != rows * width:
            raise InputError(f"{where}: {key} has {len(flat)} values, not {rows * width}: its map is cut off")
        return flat.reshape(rows, width)

    valid = values("roadgraph_samples/valid") > 0
    points = table("roadgraph_samples/xyz", len(valid), 3)[:, :2].compress(valid, axis=0).astype(np.float64)
    ids, types = (table(f"roadgraph_samples/{key}", len(valid))[:, 0][valid] for key in ("id", "type"))
    _check(points, where)
    starts = np.flatnonzero(np.concatenate([[True], (ids[1:] != ids[:-1]) | (types[1:] != types[:-1])]))
    if len(unknown := np.setdiff1d(types[starts], list(MapType))):
        raise InputError(
            f"{where}: roadgraph_samples/type holds {unknown[0]}, which is none of Waymo's codes"
        )

    seen: list[list[_Sighting]] = []
    slots = len(values("traffic_light_state/current/valid"))
    for part in parts if slots else ():
        prefix = f"traffic_light_state/{part}/"
        steps = len(values(prefix + "valid")) // slots
        columns = (table(prefix + key, steps, slots).tolist() for key in ("valid", "id", "x", "y", "state"))
        for step in zip(*columns, strict=True):
            signals = zip(*step, strict=True)
            seen.append([_Sighting((lane, x, y), state) for known, lane, x, y, state in signals if known > 0])
    return RoadMap(
        points=points,
        point_count=np.diff(starts, append=len(points)),
        type=types[starts].astype(np.int8),
        speed_limit=np.zeros(len(starts)),  # a folder may mix both forms, and they must store the same arrays
        signals=_signals(seen, ids[starts].tolist(), where),
        is_full=bool(valid.all()),
    )


def _check(points: np.ndarray, where: str) -> None:
    if not len(points):
        raise InputError(f"{where} has an empty map or none: download it again, or leave out --maps")
    check_coordinates(points, where)


def _signals(seen: Sequence[Sequence[_Sighting]], feature_ids: Sequence[int], where: str) -> Signals:
    """From each step's sightings. They are in order of lane, which no later step can change."""
    places = sorted({sighting.place for step in seen for sighting in step})
    row_of = {place: row for row, place in enumerate(places)}
    state = np.full((len(places), len(seen)), -1, np.int8)
    for step, sightings in enumerate(seen):
        for place, code in sightings:
            state[row_of[place], step] = code if 0 <= code < _STATES else SignalState.UNKNOWN
    position = np.array([(x, y) for _, x, y in places], np.float64).reshape(-1, 2)
    check_coordinates(position, where)
    feature_of = dict(zip(feature_ids, itertools.count(1)))
    return Signals(np.array([feature_of.get(lane, 0) for lane, _, _ in places]), position, state, state >= 0)
