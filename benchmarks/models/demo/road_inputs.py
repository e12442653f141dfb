"""A driving scene as DeMo is fed it: agents and lanes in one agent's frame."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxeval
from benchmarks.models.demo.encoding import Axes
from benchmarks.models.demo.settings import DeMoSettings
from jaxeval import AgentType, MapType

AGENT_KINDS, LANE_KINDS, HISTORY_FEATURES = 4, 3, 4
INANIMATE = 3  # the kind of every agent that is not named below

_KIND_OF_AGENT = {
    AgentType.VEHICLE: 0,
    AgentType.BUS: 0,
    AgentType.PEDESTRIAN: 1,
    AgentType.CYCLIST: 2,
    AgentType.MOTORCYCLIST: 2,
}
_KIND_OF_LANE = {MapType.LANE_BIKE: 1, MapType.LANE_BUS: 2}
_RADIUS_M, _NEAR_LANE_M = 150.0, 5.0
_AHEAD_M = np.array([30, 0], np.float32)  # where there are too many lanes, those nearest to here are kept


class Tokens(NamedTuple):
    """M agents or lanes.

    Attributes:
        features: `[M, H, 4]` an agent's displacement, change of speed and validity at each step; or
            `[M, 20, 3]` a lane's points about its centre, and their validity.
        position: `[M, 2]` an agent's at the present, or a lane's centre.
        angle: `[M]`.
        kind: `[M]`.
        present: `[M]`.
        slots: `[M]` the places in the scene's arrays.
    """

    features: Array
    position: Array
    angle: Array
    kind: Array
    present: Array
    slots: Array


class RoadInputs(NamedTuple):
    """The targets come first among the `agents`, then the others by distance. `velocity` is theirs."""

    axes: Axes
    agents: Tokens
    velocity: Array
    lanes: Tokens | None


def road_inputs(observed: jaxeval.Observed, targets: Array, settings: DeMoSettings) -> RoadInputs:
    """The inputs for `targets [scenes, N]`, which are slots or -1, with a leading axis of frames."""
    if settings.lanes and observed.map is None:
        raise jaxeval.InputError("this model reads lanes: prepare the data with maps=True")
    centres, targets = targets, jnp.asarray(targets)
    if settings.frame == "ego":
        is_ego = jnp.asarray(observed.is_ego) & observed.valid[..., -1]
        centres = jnp.where(is_ego.any(axis=1), is_ego.argmax(axis=1), targets[:, 0])[:, None]
    seen_from = functools.partial(_seen_from, settings=settings)
    inputs = jax.vmap(jax.vmap(seen_from, in_axes=(None, 0, 0)))(
        observed, centres, targets.reshape(*centres.shape, -1)
    )
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), inputs)


def _seen_from(scene: jaxeval.Observed, centre: Array, targets: Array, settings: DeMoSettings) -> RoadInputs:
    is_here = scene.valid[:, -1]
    now = jnp.where(is_here[:, None], scene.position[:, -1], 0)
    facing = jnp.where(is_here, scene.heading[:, -1], 0)
    axes = Axes(now[centre], facing[centre])
    places = axes.local(now)
    distance = jnp.hypot(places[:, 0], places[:, 1])
    is_other = is_here & (distance < _RADIUS_M) & (jnp.arange(len(now))[:, None] != targets).all(axis=1)
    lanes = None
    if settings.lanes:
        assert scene.map is not None
        lanes, is_near_lane = _lanes(scene.map, axes, places, settings.max_lanes)
        is_other &= is_near_lane
    nearness, others = jax.lax.top_k(
        jnp.where(is_other, -distance, -jnp.inf), min(settings.max_agents, len(now)) - 1
    )
    slots = jnp.concatenate([targets, others])
    present = jnp.concatenate([targets >= 0, nearness > -jnp.inf])

    valid = scene.valid[slots] & present[:, None]
    position, velocity = (jnp.where(valid[..., None], a[slots], 0) for a in (scene.position, scene.velocity))
    turned = Axes(jnp.zeros(2), axes.heading).local
    state = jnp.concatenate([turned(position), jnp.linalg.norm(velocity, axis=-1, keepdims=True)], axis=-1)
    change = jnp.where((valid[:, 1:] & valid[:, :-1])[..., None], state[:, 1:] - state[:, :-1], 0)
    history = jnp.concatenate([jnp.pad(change, ((0, 0), (1, 0), (0, 0))), valid[..., None]], axis=-1)
    kinds = jnp.array([_KIND_OF_AGENT.get(code, INANIMATE) for code in AgentType])
    kind = jnp.where(present, kinds[jnp.asarray(scene.agent_type)[slots]], INANIMATE)
    agents = Tokens(history, places[slots], facing[slots] - axes.heading, kind, present, slots)
    return RoadInputs(axes, agents, turned(velocity[:, -1]), lanes)


def _lanes(road_map: jaxeval.Map, axes: Axes, places: Array, count: int) -> tuple[Tokens, Array]:
    """The lanes, and which of the agents at `places` are near to one."""
    only_lanes = road_map._replace(valid=road_map.valid & (road_map.type <= MapType.LANE_BUS)[:, None])
    ahead = axes.in_scene(jnp.asarray(_AHEAD_M))
    lines = jaxeval.nearest_polylines(only_lanes, ahead, axes.heading, min(count, len(road_map.valid)))
    points = lines.points + _AHEAD_M

    # The middle two points: the tenth and the eleventh, unless the polyline is a short last piece.
    length = lines.valid.sum(axis=1, keepdims=True)
    middle = jnp.clip(length // 2 + jnp.array([-1, 0]), 0)
    before, after = jnp.unstack(jnp.take_along_axis(points, middle[..., None], axis=1), axis=1)
    centre, step = (before + after) / 2, after - before

    valid = lines.valid & (jnp.abs(points) < _RADIUS_M).all(axis=-1)
    present = valid.any(axis=1)
    features = jnp.concatenate([points - centre[:, None], valid[..., None]], axis=-1)
    kinds = jnp.array([_KIND_OF_LANE.get(code, 0) for code in MapType])
    angle = jnp.arctan2(step[:, 1], step[:, 0])
    lanes = Tokens(
        jnp.where(valid[..., None], features, 0), centre, angle, kinds[lines.type], present, lines.index
    )
    # The authors' loader moves a kept lane's far points to the origin, where they still count as near.
    x, y = jnp.unstack(jnp.where(valid[..., None], points, 0).reshape(-1, 2), axis=-1)
    is_near = (places[:, :1] - x) ** 2 + (places[:, 1:] - y) ** 2 < _NEAR_LANE_M**2
    return lanes, (is_near & (lines.valid & present[:, None]).reshape(-1)).any(axis=1)
