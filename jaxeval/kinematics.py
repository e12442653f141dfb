"""Velocity and heading from positions. Serves NumPy preprocessing and the jitted buffer alike."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

from jaxeval.arrays import jitted_for_jax

if TYPE_CHECKING:
    import jax

Array = TypeVar("Array", np.ndarray, "jax.Array")


def backward_differences(position: Array, valid: Array, dt: float) -> tuple[Array, Array]:
    """Computes velocity and heading from each position and the one before it.

    Args:
        position: `[..., T, 2]`, as a NumPy or a JAX array.
        valid: `[..., T]`, True where the position is known.
        dt: The seconds between steps.

    Returns:
        The velocity `[..., T, 2]` per second and the heading `[..., T]` in radians. Both are 0 at the first
        step, and wherever a step or the one before it is missing.
    """
    return _differences(position, valid, dt)


@jitted_for_jax
def _differences(position: Array, valid: Array, dt: float) -> tuple[Array, Array]:
    xp = position.__array_namespace__()
    known = xp.concatenate([xp.zeros_like(valid[..., :1]), valid[..., 1:] & valid[..., :-1]], axis=-1)
    previous = xp.concatenate([position[..., :1, :], position[..., :-1, :]], axis=-2)
    moved = position - previous
    x, y = (xp.where(known, moved[..., axis], 0) / dt for axis in range(2))  # apart, for NumPy's long loops
    return xp.stack([x, y], axis=-1), xp.atan2(y, x)
