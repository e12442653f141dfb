"""Generates a small town's roads. Points of the plane are complex numbers."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

LANE_WIDTH_M = 3.7
_ROAD_HALF_WIDTH_M = LANE_WIDTH_M + 1.5  # a lane and its shoulder
_SIDE = 3  # nodes along each side of the grid
_SPACING_M, _SHIFT_M = 100.0, 18.0
_MOUTH_M = 13.0  # from a node's centre to where its roads start
_NODE_TURN_RAD, _ARM_TURN_RAD = 0.45, 0.15
_CURVE_POINTS = 41
_FARTHEST_TOWN_M = 3000.0

_Node = tuple[int, int]


class _Pose(NamedTuple):
    point: complex
    direction: complex  # of length 1

    def shifted(self, right: float) -> "_Pose":
        return _Pose(self.point - 1j * right * self.direction, self.direction)

    def reversed(self) -> "_Pose":
        return _Pose(self.point, -self.direction)


@dataclasses.dataclass
class Lane:
    """`junction` numbers the junction that the lane crosses, and is -1 on a road or a mere bend."""

    points: np.ndarray
    directions: np.ndarray
    junction: int = -1
    successors: list[int] = dataclasses.field(default_factory=list)


class Town(NamedTuple):
    """Every lane has a successor. The drivable `areas` are clockwise rings that abut and do not overlap.

    `road_starts` are the first lanes of the roads, in each direction.
    """

    lanes: list[Lane]
    areas: list[np.ndarray]
    road_starts: list[int]


def generate_town(random: np.random.Generator) -> Town:
    """A warped grid of curved two-way roads, with traffic on the right and a lane for each turn."""
    mouths = _mouths(random)
    lanes, areas = list[Lane](), list[np.ndarray]()
    leaving, arriving = dict[tuple[_Node, _Node], int](), dict[tuple[_Node, _Node], int]()
    for (node, other), mouth in mouths.items():
        points, directions = _curve(mouth, mouths[other, node].reversed())
        right = -1j * directions
        middle, centres = _CURVE_POINTS // 2, points + right * LANE_WIDTH_M / 2
        leaving[node, other], arriving[other, node] = len(lanes), len(lanes) + 1
        lanes.append(Lane(centres[: middle + 1], directions[: middle + 1], successors=[len(lanes) + 1]))
        lanes.append(Lane(centres[middle:], directions[middle:]))
        if node < other:
            edge = (right * _ROAD_HALF_WIDTH_M)[::4]
            areas.append(np.concatenate([points[::4] - edge, (points[::4] + edge)[::-1]]))

    for number, node in enumerate(sorted({node for node, _ in mouths})):
        arms = [arm for arm in mouths if arm[0] == node]
        for start, end in itertools.permutations(arms, 2):
            lanes[arriving[start]].successors.append(len(lanes))
            curve = _curve(
                mouths[start].reversed().shifted(LANE_WIDTH_M / 2), mouths[end].shifted(LANE_WIDTH_M / 2)
            )
            lanes.append(Lane(*curve, number if len(arms) > 2 else -1, [leaving[end]]))
        around = sorted((mouths[arm] for arm in arms), key=lambda mouth: np.angle(mouth.direction))
        kerbs = [
            _curve(start.reversed().shifted(_ROAD_HALF_WIDTH_M), end.shifted(_ROAD_HALF_WIDTH_M))[0][::5]
            for start, end in itertools.pairwise([*around, around[0]])
        ]
        areas.append(np.concatenate(kerbs)[::-1])
    return Town(lanes, areas, list(leaving.values()))


def _mouths(random: np.random.Generator) -> dict[tuple[_Node, _Node], _Pose]:
    """Where each road leaves each of its two nodes. The middle node keeps two to four of its roads."""
    nodes = list(itertools.product(range(_SIDE), range(_SIDE)))
    roads = [(a, b) for a, b in itertools.combinations(nodes, 2) if abs(complex(*a) - complex(*b)) == 1]
    inner = [road for road in roads if (1, 1) in road]
    for closed in random.permutation(len(inner))[: random.integers(3)]:
        roads.remove(inner[closed])
    corner, north = (
        complex(*random.uniform(-1, 1, 2)) * _FARTHEST_TOWN_M,
        np.exp(2j * np.pi * random.random()),
    )
    centres = {n: _SPACING_M * complex(*n) + complex(*random.uniform(-1, 1, 2)) * _SHIFT_M for n in nodes}
    turns = dict(zip(nodes, random.uniform(-1, 1, len(nodes)) * _NODE_TURN_RAD, strict=True))
    mouths = {}
    for node, other in itertools.chain(roads, (road[::-1] for road in roads)):
        turn = turns[node] + random.uniform(-1, 1) * _ARM_TURN_RAD
        direction = north * (complex(*other) - complex(*node)) * np.exp(1j * turn)
        mouths[node, other] = _Pose(corner + north * centres[node] + _MOUTH_M * direction, direction)
    return mouths


def _curve(start: _Pose, end: _Pose) -> tuple[np.ndarray, np.ndarray]:
    """The points and directions of a cubic Bezier curve, which is close to an arc where one fits."""
    pull = 0.39 * abs(end.point - start.point)
    a, b, c, d = (
        start.point,
        start.point + pull * start.direction,
        end.point - pull * end.direction,
        end.point,
    )
    t = np.linspace(0, 1, _CURVE_POINTS)
    s = 1 - t
    tangent = s * s * (b - a) + 2 * s * t * (c - b) + t * t * (d - c)
    return s**3 * a + 3 * s * s * t * b + 3 * s * t * t * c + t**3 * d, tangent / np.abs(tangent)
