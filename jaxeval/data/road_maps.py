"""A driving scenario's map as every reader gives it, and the part of it that a scene stores."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxeval.data.map_types import POLYLINE_POINTS
from jaxeval.data.scenes import Ragged, ragged_range
from jaxeval.errors import InputError

if TYPE_CHECKING:
    from jaxeval.data.scenarios import Window

LARGEST_COORDINATE = 1e15  # float32 holds its square


class Signals(NamedTuple):
    """The traffic signals of G lanes over a scenario's first L steps. Where not `valid`, nothing is read."""

    feature: np.ndarray  # [G] as `Map.signal_feature`
    position: np.ndarray  # [G, 2]
    state: np.ndarray  # [G, L]
    valid: np.ndarray  # [G, L]


@dataclasses.dataclass(frozen=True)
class RoadMap:
    """A map of F features with P points in all, in the files' coordinates as float64.

    A field that the data lacks is None.

    Attributes:
        points: `[P, 2]` each feature's points in consecutive rows.
        point_count: `[F]` the number of points in each feature.
        type: `[F]` a `MapType`.
        width: `[F]`, as in `Map`.
        is_intersection: `[F]`.
        speed_limit: `[F]`.
        drivable_edges: `[E, 2, 2]`, with the road to the left of each.
        signals: At least up to the present.
        is_full: Whether the file had no room for more points, so that its writer may have left some out.
    """

    points: np.ndarray
    point_count: np.ndarray
    type: np.ndarray
    width: np.ndarray | None = None
    is_intersection: np.ndarray | None = None
    speed_limit: np.ndarray | None = None
    drivable_edges: np.ndarray | None = None
    signals: Signals | None = None
    is_full: bool = False


def check_coordinates(points: np.ndarray, where: str) -> None:
    """Refuses what a map cannot hold. `where` names the scenario."""
    if not -LARGEST_COORDINATE < points.min(initial=0) <= points.max(initial=0) < LARGEST_COORDINATE:
        raise InputError(f"{where} has NaN or an impossible value in its map: download it again")


def stored_maps(maps: Sequence[RoadMap], origins: np.ndarray, observed: "Window") -> dict[str, Ragged]:
    """`Scenes.map` for one scene of each map, given their `[S, 2]` origins and their observed steps."""
    axes: dict[str, list[dict[str, np.ndarray]]] = {}
    for road_map, origin in zip(maps, origins, strict=True):
        axes.setdefault("polyline", []).append(_polylines(road_map, origin))
        if (edges := road_map.drivable_edges) is not None:
            arrays = {
                "drivable_edges": _recentred(edges, origin),
                "drivable_valid": np.ones(len(edges), bool),
            }
            axes.setdefault("edge", []).append(arrays)
        if road_map.signals is not None:
            axes.setdefault("signal", []).append(_observed_signals(road_map.signals, origin, observed))
    return {axis: Ragged.joined([Ragged.of_one(rows) for rows in scenes]) for axis, scenes in axes.items()}


def _recentred(points: np.ndarray, origin: np.ndarray) -> np.ndarray:
    # As complex numbers, the points subtract as single items, several times faster.
    shifted = np.ascontiguousarray(points, np.float64).view(np.complex128) - complex(*origin)
    return shifted.astype(np.complex64).view(np.float32)


def _polylines(road_map: RoadMap, origin: np.ndarray) -> dict[str, np.ndarray]:
    """Each feature in pieces, of which only the last may be short. Every point is in one piece."""
    pieces = -(-road_map.point_count // POLYLINE_POINTS)
    feature = np.repeat(np.arange(len(pieces), dtype=np.int32), pieces)
    earlier_pieces = ragged_range(np.zeros_like(pieces), pieces)
    points_left = road_map.point_count[feature] - earlier_pieces * POLYLINE_POINTS
    valid = np.arange(POLYLINE_POINTS) < points_left[:, None]
    points = np.zeros((*valid.shape, 2), np.float32)
    points.view(np.complex64)[..., 0][valid] = _recentred(road_map.points, origin).view(np.complex64)[:, 0]
    dtypes = {"type": np.int8, "width": np.float32, "is_intersection": np.bool_, "speed_limit": np.float32}
    attributes = {
        name: array[feature].astype(dtype)
        for name, dtype in dtypes.items()
        if (array := getattr(road_map, name)) is not None
    }
    return {"points": points, "valid": valid, "feature": feature + 1, **attributes}


def _observed_signals(signals: Signals, origin: np.ndarray, observed: "Window") -> dict[str, np.ndarray]:
    """A signal that appears only in the future is left out."""
    rows = np.flatnonzero(observed.of(signals.valid).any(axis=1))
    valid = observed.of(signals.valid, rows)
    return {
        "signal_position": _recentred(signals.position[rows], origin),
        "signal_state": np.where(valid, observed.of(signals.state, rows), 0).astype(np.int8),
        "signal_valid": valid,
        "signal_feature": signals.feature[rows].astype(np.int32),
    }
