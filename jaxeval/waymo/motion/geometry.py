"""Plane geometry on separate x and y arrays, which XLA fuses into single passes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Boxes(NamedTuple):
    """Rectangles: centre, half sizes, and the unit vector along the length."""

    x: Array
    y: Array
    half_length: Array
    half_width: Array
    cos: Array
    sin: Array


def into_frame(dx: Array, dy: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    """Returns an offset's components along a heading and to the left of it."""
    return dx * cos + dy * sin, dy * cos - dx * sin


def path_direction(path: Array) -> tuple[Array, Array]:
    """The unit vector, up to its sign, that bisects the steps around each point of [..., P, 2].

    An end point has one step, and a step of no length faces +x.
    """
    step = jnp.diff(path, axis=-2)
    step = jnp.concatenate([step[..., :1, :], step, step[..., -1:, :]], axis=-2)
    x, y = _unit(step[..., 0], step[..., 1])
    x0, y0, x1, y1 = x[..., :-1], y[..., :-1], x[..., 1:], y[..., 1:]
    # The sum of two unit vectors cancels in a sharp turn. Their difference is at a right angle to
    # the sum, and is long exactly then.
    gentle = x0 * x1 + y0 * y1 >= 0
    return _unit(jnp.where(gentle, x0 + x1, y0 - y1), jnp.where(gentle, y0 + y1, x1 - x0))


def _unit(x: Array, y: Array) -> tuple[Array, Array]:
    length = jnp.hypot(x, y)
    standing = length == 0
    length = jnp.where(standing, 1, length)
    return jnp.where(standing, 1, x / length), y / length


def intersect(a: Boxes, b: Boxes) -> Array:
    """Whether no side of either box separates the two. Boxes that only touch are apart."""
    # Subtracting first is exact for nearby float32 points, however far they are from the origin.
    dx, dy = b.x - a.x, b.y - a.y
    cos, sin = map(jnp.abs, into_frame(b.cos, b.sin, a.cos, a.sin))

    def within_sides(box: Boxes, other: Boxes) -> Array:
        along, across = into_frame(dx, dy, box.cos, box.sin)
        reach_along = box.half_length + other.half_length * cos + other.half_width * sin
        reach_across = box.half_width + other.half_length * sin + other.half_width * cos
        return (jnp.abs(along) < reach_along) & (jnp.abs(across) < reach_across)

    return within_sides(a, b) & within_sides(b, a)
