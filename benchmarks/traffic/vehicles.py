"""Vehicles that follow a town's lanes, choose among branches at random and keep their distance.

Speeds follow the intelligent driver model (Treiber, Hennecke and Helbing, 2000). A vehicle slows for curves,
and a junction admits one at a time: the nearest.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.traffic.roads import Town
from jaxeval.av2.scenarios import DT

LENGTH_M = 4.5
_STANDING_GAP_M, _HEADWAY_S = 2.0, 1.2
_ACCELERATION, _BRAKING, _SIDEWAYS_ACCELERATION = 1.8, 2.0, 2.5
_WISHED_SPEEDS = (7.0, 14.0)
_OFF_CENTRE_M = 0.3
_LANES_AHEAD = 4  # a vehicle looks along its own lane and the next three
_SETTLING_STEPS = 80


class Traffic(NamedTuple):
    """`[vehicles, steps]`. Positions are complex numbers."""

    position: np.ndarray
    heading: np.ndarray
    speed: np.ndarray


class _Route(NamedTuple):
    """The `lanes [R]` that one vehicle takes and where each `starts [R + 1]`, then its points."""

    lanes: np.ndarray
    starts: np.ndarray
    distance: np.ndarray
    points: np.ndarray
    heading: np.ndarray

    def speed_limits(self, metres: int, wished: float) -> np.ndarray:
        """At each metre, the speed from which it can brake gently for every curve ahead."""
        along = np.arange(metres)
        curvature = np.abs(np.gradient(np.interp(along, self.distance, self.heading)))
        squared = _SIDEWAYS_ACCELERATION / np.maximum(curvature, _SIDEWAYS_ACCELERATION / wished**2)
        return np.sqrt(np.minimum.accumulate((squared + _BRAKING * along)[::-1])[::-1] - _BRAKING * along)


def simulate(town: Town, vehicles: int, steps: int, random: np.random.Generator) -> Traffic:
    metres = int((steps + _SETTLING_STEPS) * DT * _WISHED_SPEEDS[1]) + 100
    # Each starts at the beginning of a road of its own, far from the next junction.
    firsts = random.choice(town.road_starts, vehicles, replace=False)
    routes = [_route(town, first, metres, random) for first in firsts.tolist()]
    limits = np.array([route.speed_limits(metres, random.uniform(*_WISHED_SPEEDS)) for route in routes])
    longest = max(len(route.lanes) for route in routes)
    lanes = np.array([np.pad(route.lanes, (0, longest - len(route.lanes)), "edge") for route in routes])
    starts = np.array([np.pad(route.starts, (0, longest - len(route.lanes)), "edge") for route in routes])
    junctions = np.array([lane.junction for lane in town.lanes])

    each = np.arange(vehicles)
    place, speed, leg = np.full(vehicles, LENGTH_M), np.full(vehicles, 3.0), np.zeros(vehicles, int)
    places, speeds = np.empty((2, vehicles, _SETTLING_STEPS + steps))
    for step in range(_SETTLING_STEPS + steps):
        leg += place >= starts[each, leg + 1]
        ahead = each[:, None], leg[:, None] + np.arange(_LANES_AHEAD)
        coming, to_start = lanes[ahead], starts[ahead] - place[:, None]
        to_leader, leader = _leaders(coming, to_start)
        crowding = np.maximum(
            _crowding(to_leader - LENGTH_M, speed, speed[leader]),
            _crowding(_to_closed_junction(junctions[coming], to_start) - LENGTH_M / 2, speed, 0),
        )
        change = _ACCELERATION * (1 - (speed / limits[each, place.astype(int)]) ** 4 - crowding**2)
        speed = np.maximum(speed + DT * change, 0)
        place = place + DT * speed
        places[:, step], speeds[:, step] = place, speed

    along = list(zip(routes, places[:, _SETTLING_STEPS:], strict=True))
    heading = np.array([np.interp(path, route.distance, route.heading) for route, path in along])
    centre = np.array([np.interp(path, route.distance, route.points) for route, path in along])
    sideways = 1j * np.exp(1j * heading) * random.uniform(-_OFF_CENTRE_M, _OFF_CENTRE_M, (vehicles, 1))
    return Traffic(centre + sideways, np.angle(np.exp(1j * heading)), speeds[:, _SETTLING_STEPS:])


def _route(town: Town, first: int, metres: int, random: np.random.Generator) -> _Route:
    lanes, starts = [first], [0.0]
    while len(starts) <= _LANES_AHEAD or starts[-_LANES_AHEAD] < metres:
        lane = town.lanes[lanes[-1]]
        starts.append(starts[-1] + np.abs(np.diff(lane.points)).sum())
        lanes.append(lane.successors[random.integers(len(lane.successors))])
    taken = [town.lanes[number] for number in lanes[:-1]]
    points = np.concatenate([lane.points[:-1] for lane in taken])
    heading = np.unwrap(np.angle(np.concatenate([lane.directions[:-1] for lane in taken])))
    distance = np.concatenate([[0], np.abs(np.diff(points)).cumsum()])
    return _Route(np.array(lanes[:-1]), np.array(starts), distance, points, heading)


def _leaders(coming: np.ndarray, to_start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distance along each vehicle's `coming [vehicles, lanes]` to the next vehicle, and which that is."""
    distance = to_start[:, :, None] - to_start[:, 0]
    distance = np.where((coming[:, :, None] == coming[:, 0]) & (distance > 0), distance, np.inf).min(axis=1)
    return distance.min(axis=1), distance.argmin(axis=1)


def _to_closed_junction(junctions: np.ndarray, to_start: np.ndarray) -> np.ndarray:
    """The distance to each vehicle's next junction if another is nearer to it or in it, and otherwise inf."""
    each, first = np.arange(len(junctions)), (junctions >= 0).argmax(axis=1)
    junction, distance = junctions[each, first], to_start[each, first]
    is_later = (junction[:, None] == junction) & (distance[:, None] > distance)
    return np.where((junction >= 0) & is_later.any(axis=1), distance, np.inf)


def _crowding(gap: np.ndarray, speed: np.ndarray, speed_ahead: np.ndarray | float) -> np.ndarray:
    """The gap that a driver wants, over the gap that there is."""
    closing = speed * (speed - speed_ahead) / (2 * np.sqrt(_ACCELERATION * _BRAKING))
    return (_STANDING_GAP_M + np.maximum(speed * _HEADWAY_S + closing, 0)) / np.maximum(gap, 0.1)
