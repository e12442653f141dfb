"""Mirrors, turns and scales whole scenes, maps included."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxeval.data.store.batch import Map, Observed
from jaxeval.metrics.distance import widen
from jaxeval.metrics.inputs import as_array


class Augmented(NamedTuple):
    """The arguments of `augment`, after the transform.

    Attributes:
        observed: The history and the map.
        target: None if it was not given.
        target_heading: None if it was not given.
    """

    observed: Observed
    target: Array | None
    target_heading: Array | None


def augment(
    observed: Observed,
    target: ArrayLike | None = None,
    target_heading: ArrayLike | None = None,
    *,
    mirror: ArrayLike = False,
    angle: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
) -> Augmented:
    """Mirrors each scene, then turns and scales it about its origin. Invalid observed entries stay 0.

    Args:
        observed: The history and the map, with any leading axes, here called `*scenes`.
        target: `[*scenes, ..., 2]`, such as the true future or a forecast.
        target_heading: `[*scenes, ...]` in radians.
        mirror: `[*scenes]`, or one value for all. True turns y into -y. The drivable edges are then reversed,
            so that the road stays to their left. Polylines keep their order.
        angle: `[*scenes]`, or one value for all, in radians counter-clockwise. Headings are wrapped into the
            range from -pi to pi.
        scale: `[*scenes]`, or one value for all. It is a positive factor for positions, velocities, sizes,
            lane widths and speed limits.
    """
    arrays = [as_array(array) for array in (target, target_heading, mirror, angle, scale)]
    return _augmented(jax.tree.map(as_array, observed), *arrays)


@jax.jit
def _augmented(
    observed: Observed, target: Array | None, target_heading: Array | None, *transform: Array
) -> Augmented:
    move = _Move(observed.valid.shape[:-2], *transform)
    moved = observed._replace(
        position=move.vectors(observed.position, observed.valid),
        velocity=move.vectors(observed.velocity, observed.valid),
        heading=move.headings(observed.heading, observed.valid),
        size=move.lengths(observed.size),
        map=None if observed.map is None else _moved_map(observed.map, move),
    )
    return Augmented(moved, move.vectors(target), move.headings(target_heading))


class _Move:
    """Each scene's transform, for arrays that start with the scenes' axes. None stays None."""

    def __init__(self, scenes: tuple[int, ...], mirror: Array, angle: Array, scale: Array) -> None:
        for name, value in {"mirror": mirror, "angle": angle, "scale": scale}.items():
            if value.shape not in (scenes, ()):
                raise ValueError(f"{name} has shape {value.shape}, expected {scenes} or a single value")
        self._scenes, self._mirror = scenes, mirror.astype(bool)
        self._angle, self._scale = widen(angle), widen(scale)

    def vectors(self, array: Array | None, valid: Array | None = None) -> Array | None:
        if array is None:
            return None
        array = widen(array)
        if array.shape[-1:] != (2,):
            raise ValueError(f"positions have shape {array.shape}, expected [*{self._scenes}, ..., 2]")
        if valid is not None:
            array = jnp.where(valid[..., None], array, 0)
        x, y = array[..., 0], array[..., 1]
        angle, scale = self._along(self._angle, x), self._along(self._scale, x)
        cos, sin, y = scale * jnp.cos(angle), scale * jnp.sin(angle), jnp.where(self.is_mirrored(y), -y, y)
        return jnp.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)

    def headings(self, array: Array | None, valid: Array | bool = True) -> Array | None:
        if array is None:
            return None
        array = jnp.where(valid, widen(array), 0)
        turned = jnp.where(self.is_mirrored(array), -array, array) + self._along(self._angle, array)
        return jnp.where(valid, turned - 2 * jnp.pi * jnp.round(turned / (2 * jnp.pi)), 0)

    def lengths(self, array: Array | None) -> Array | None:
        return None if array is None else widen(array) * self._along(self._scale, array)

    def is_mirrored(self, array: Array) -> Array:
        return self._along(self._mirror, array)

    def _along(self, value: Array, array: Array) -> Array:
        if (shape := array.shape)[: len(self._scenes)] != self._scenes:
            raise ValueError(f"an array of shape {shape} does not start with the scenes' {self._scenes}")
        return value.reshape(value.shape + (1,) * (len(shape) - value.ndim))


def _moved_map(road_map: Map, move: _Move) -> Map:
    has_signal = None if road_map.signal_valid is None else road_map.signal_valid.any(axis=-1)
    has_edge = None if road_map.drivable_valid is None else road_map.drivable_valid[..., None]
    if (edges := move.vectors(road_map.drivable_edges, has_edge)) is not None:
        edges = jnp.where(move.is_mirrored(edges), edges[..., ::-1, :], edges)
    return road_map._replace(
        points=move.vectors(road_map.points, road_map.valid),
        width=move.lengths(road_map.width),
        speed_limit=move.lengths(road_map.speed_limit),
        signal_position=move.vectors(road_map.signal_position, has_signal),
        drivable_edges=edges,
    )
