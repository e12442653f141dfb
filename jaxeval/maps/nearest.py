"""The part of a map that lies nearest to each agent, in that agent's frame."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxeval.data.frames import to_agent_frame
from jaxeval.data.store.batch import Map
from jaxeval.metrics.distance import widen
from jaxeval.metrics.fusion import as_bits, in_one_loop
from jaxeval.metrics.inputs import as_array

_ATTRIBUTES = ("type", "feature", "width", "is_intersection", "speed_limit")


class Polylines(NamedTuple):
    """Each agent's polylines, nearest first. The fields are those of `Map`, and empty places hold 0.

    Attributes:
        points: `[*agents, count, 20, 2]` in the agent's frame: x ahead, and y to its left.
        valid: `[*agents, count, 20]`.
        index: `[*agents, count]` the polyline's place in the map, or -1 for an empty place.
        type: `[*agents, count]`. So are `feature`, `width`, `is_intersection` and `speed_limit`.
    """

    points: jax.Array
    valid: jax.Array
    index: jax.Array  # type: ignore[assignment]
    type: jax.Array
    feature: jax.Array | None = None
    width: jax.Array | None = None
    is_intersection: jax.Array | None = None
    speed_limit: jax.Array | None = None


def nearest_polylines(
    road_map: Map, position: ArrayLike, heading: ArrayLike, count: int, *, valid: ArrayLike | None = None
) -> Polylines:
    """Finds the polylines nearest to each agent, and returns them in that agent's frame.

    A polyline's distance is that of its nearest valid point. Ties keep the map's order.

    Args:
        road_map: A map with any leading axes, here called `*scenes`.
        position: `[*scenes, ..., 2]`, with any axes of agents after the scenes'.
        heading: `[*scenes, ...]` in radians.
        count: How many to return. It must be static under `jit`, and may exceed the number of polylines.
        valid: `[*scenes, ...]`. An agent that is not valid gets no polyline, nor does one that is not finite.

    Examples:
        >>> lines = Map(jnp.array([[[9.0, 0]], [[1, 2]]]), jnp.ones((2, 1), bool), jnp.array([2, 3]))
        >>> nearest_polylines(lines, jnp.zeros(2), 0.0, 3).index.tolist()
        [1, 0, -1]
    """
    if road_map is None:
        raise ValueError(
            "the data has no map: prepare it with maps=True or --maps, or give the predictor the attribute "
            "needs_maps = True, and the command line reads the maps of raw files itself"
        )
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    fields = ("points", "valid", *_ATTRIBUTES)
    lines = {name: as_array(array) for name in fields if (array := getattr(road_map, name)) is not None}
    return _for_each_agent(lines, as_array(position), as_array(heading), as_array(valid), count)


@functools.partial(jax.jit, static_argnums=4)
def _for_each_agent(
    lines: dict[str, jax.Array], position: jax.Array, heading: jax.Array, valid: jax.Array | None, count: int
) -> Polylines:
    lines = jax.tree.map(jnp.asarray, lines)  # they are still NumPy's if `jit` is disabled
    points, has_point = widen(lines.pop("points")), lines.pop("valid").astype(bool)
    is_agent = jnp.ones_like(heading, bool) if valid is None else valid.astype(bool)
    scenes = has_point.shape[:-2]
    agents = (*scenes, *heading.shape[len(scenes) :])
    expected = {
        "the map's points": (points, (*has_point.shape, 2)),
        **{f"the map's {name}": (array, has_point.shape[:-1]) for name, array in lines.items()},
        "heading": (heading, agents),
        "position": (position, (*agents, 2)),
        "valid": (is_agent, agents),
    }
    for name, (array, shape) in expected.items():
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, expected {shape}")

    function: Callable[..., Polylines] = functools.partial(_nearest, count=count)
    for _ in agents[len(scenes) :]:
        function = jax.vmap(function, in_axes=(None, 0, 0, 0))
    for _ in scenes:
        function = jax.vmap(function)
    return function({"points": points, "valid": has_point, **lines}, position, heading, is_agent)


def _nearest(
    lines: dict[str, jax.Array], position: jax.Array, heading: jax.Array, is_agent: jax.Array, *, count: int
) -> Polylines:
    """The nearest polylines of one map to one agent."""
    if (lacking := count - len(lines["valid"])) > 0:
        lines = {name: jnp.pad(a, [(0, lacking), *[(0, 0)] * (a.ndim - 1)]) for name, a in lines.items()}
    is_agent &= jnp.isfinite(position).all() & jnp.isfinite(heading)
    position, heading = jnp.where(is_agent, position, 0), jnp.where(is_agent, heading, 0)
    offset = jax.lax.stop_gradient(lines["points"] - position)
    squares = offset[..., 0] ** 2 + offset[..., 1] ** 2
    nearest = _least(jnp.where(lines["valid"] & ~jnp.isnan(squares), squares, jnp.inf))
    closeness, index = jax.lax.top_k(-nearest, count)
    is_found = is_agent & (closeness > -jnp.inf)

    chosen = {name: array[index] for name, array in lines.items()}
    valid = chosen.pop("valid") & is_found[:, None]
    points = to_agent_frame(jnp.where(valid[..., None], chosen.pop("points"), 0), position, heading)
    return Polylines(
        points=jnp.where(valid[..., None], points, 0),
        valid=valid,
        index=jnp.where(is_found, index, -1),
        **{name: jnp.where(is_found, array, jnp.zeros_like(array)) for name, array in chosen.items()},
    )


def _least(squares: jax.Array) -> jax.Array:
    """The minimum along the last axis. A plain one would store the distance from each agent to each point."""
    infinity = as_bits(jnp.array(jnp.inf, squares.dtype))
    return (infinity - in_one_loop(infinity - as_bits(squares), jax.lax.max, -1)).view(squares.dtype)
