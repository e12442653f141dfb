"""Reads a scenario's log_map_archive_*.json: its lanes, crossings and drivable areas."""

import itertools
import os
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np

from jaxeval.data.map_types import POLYLINE_POINTS, MapType
from jaxeval.data.road_maps import RoadMap, check_coordinates
from jaxeval.errors import InputError
from jaxeval.limits import check_limit

MAX_MAP_BYTES = 64 << 20  # a real map has 40 to 200 kB

_LANE_TYPES = {"VEHICLE": MapType.LANE_STREET, "BIKE": MapType.LANE_BIKE, "BUS": MapType.LANE_BUS}
_FRACTIONS = np.linspace(0, 1, POLYLINE_POINTS)


class _Point(msgspec.Struct, gc=False):
    x: float
    y: float
    z: float


_Line = Annotated[list[_Point], msgspec.Meta(min_length=1)]


class _Lane(msgspec.Struct, gc=False):
    left_lane_boundary: _Line
    right_lane_boundary: _Line
    lane_type: Literal["VEHICLE", "BIKE", "BUS"]
    is_intersection: bool


class _Crossing(msgspec.Struct, gc=False):
    edge1: _Line
    edge2: _Line


class _Area(msgspec.Struct, gc=False):
    area_boundary: Annotated[list[_Point], msgspec.Meta(min_length=3)]


class _Archive(msgspec.Struct, gc=False):
    lane_segments: dict[str, _Lane]
    drivable_areas: dict[str, _Area]
    pedestrian_crossings: dict[str, _Crossing] = msgspec.field(default_factory=dict)


_DECODER = msgspec.json.Decoder(_Archive)


def read_map(scenario_file: str, scenario_id: str) -> RoadMap:
    """The map that lies beside a scenario: its lanes, then its crossings and its drivable areas."""
    path = os.path.join(os.path.dirname(scenario_file), f"log_map_archive_{scenario_id}.json")
    archive = _decoded(path, scenario_id)
    lanes = list(archive.lane_segments.values())
    boundaries = [lane.left_lane_boundary for lane in lanes] + [lane.right_lane_boundary for lane in lanes]
    crossings = [each.edge1 + each.edge2[::-1] for each in archive.pedestrian_crossings.values()]
    areas = [area.area_boundary for area in archive.drivable_areas.values()]
    xyz, counts = _coordinates([*boundaries, *crossings, *areas])
    check_coordinates(xyz, f"{path}: scenario {scenario_id}")
    ends, first_area = np.cumsum(counts), len(boundaries) + len(crossings)
    on_lanes = ends[len(boundaries) - 1]

    sides = _resampled(xyz[:, :on_lanes], counts[: len(boundaries)])
    left, right = sides[:, : len(lanes)], sides[:, len(lanes) :]
    rings = [
        _anticlockwise(xyz[:2, start:end].T) for start, end in itertools.pairwise(ends[first_area - 1 :])
    ]
    centres = ((left[:2] + right[:2]) / 2).reshape(2, -1)
    others = [MapType.CROSSWALK] * len(crossings) + [MapType.EDGE_BOUNDARY] * len(areas)
    edge_ends = np.concatenate([part for ring in rings for part in (ring[1:], ring[:1])])
    return RoadMap(
        points=np.concatenate([centres.T, xyz[:2, on_lanes : ends[first_area - 1]].T, *rings]),
        point_count=np.concatenate([np.full(len(lanes), POLYLINE_POINTS), counts[len(boundaries) :]]),
        type=np.array([_LANE_TYPES[lane.lane_type] for lane in lanes] + others, np.int8),
        width=np.concatenate([_lengths(left - right).mean(axis=1), np.zeros(len(others))]),
        is_intersection=np.array([lane.is_intersection for lane in lanes] + [False] * len(others)),
        drivable_edges=np.stack([np.concatenate(rings), edge_ends], axis=1),
    )


def _decoded(path: str, scenario_id: str) -> _Archive:
    try:
        with open(path, "rb") as file:
            check_limit(os.fstat(file.fileno()).st_size, MAX_MAP_BYTES, f"bytes in {path}")
            content = file.read()
    except OSError as error:
        raise InputError(
            f"scenario {scenario_id} has no map: {path}: {error.strerror}. Download it again"
        ) from None
    try:
        archive = _DECODER.decode(content) if content.strip() else _Archive({}, {})
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f"the map of scenario {scenario_id} is cut off or damaged: {path}: {error}. Download it again"
        ) from None
    if not (archive.lane_segments and archive.drivable_areas):
        lacking = "drivable area" if archive.lane_segments else "lane"
        raise InputError(
            f"the map of scenario {scenario_id} is empty: {path} has no {lacking}. Download it again"
        )
    return archive


def _coordinates(lines: Sequence[list[_Point]]) -> tuple[np.ndarray, np.ndarray]:
    """All the lines' points as `[3, P]`, and each line's count of them."""
    points = list(itertools.chain.from_iterable(lines))
    values = [p.x for p in points] + [p.y for p in points] + [p.z for p in points]
    return np.fromiter(values, np.float64, len(values)).reshape(3, -1), np.fromiter(map(len, lines), np.intp)


def _lengths(xyz: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(xyz).sum(axis=0))


def _resampled(xyz: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each line at even steps of its length in 3-D, with both ends, as av2 does: `[3, lines, 20]`."""
    # The lines are measured end to end as one path, so that one interpolation serves them all.
    distance = np.concatenate([[0], np.cumsum(_lengths(xyz[:, 1:] - xyz[:, :-1]))])
    ends = np.cumsum(counts)
    start, stop = distance[ends - counts, None], distance[ends - 1, None]
    wanted = start + (stop - start) * _FRACTIONS
    return np.array([np.interp(wanted, distance, values) for values in xyz])


def _anticlockwise(ring: np.ndarray) -> np.ndarray:
    x, y = (ring - ring[0]).T
    return ring if x[:-1] @ y[1:] >= x[1:] @ y[:-1] else ring[::-1]
