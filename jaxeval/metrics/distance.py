"""The Euclidean distance, written once."""

import functools
import operator

import jax
import jax.numpy as jnp
from jax import Array


def widen(array: Array) -> Array:
    """The array as float32, unless it is float64."""
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def squared_distance(pred: Array, target: Array) -> Array:
    """Over the last axis, broadcasting the others. Slices fuse, where a sum over that axis would not."""
    offsets = (widen(pred[..., axis]) - widen(target[..., axis]) for axis in range(pred.shape[-1]))
    return functools.reduce(operator.add, (offset * offset for offset in offsets))


@jax.custom_jvp
def distance(pred: Array, target: Array) -> Array:
    """Over the last axis, broadcasting the others.

    The gradient is 0 where the distance is 0 or not finite, so selecting afterwards masks it safely.
    """
    return jnp.sqrt(squared_distance(pred, target))


@distance.defjvp
def _distance_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    length = distance(*primals)
    sound = ((length > 0) & (length < jnp.inf))[..., None]
    direction = jnp.where(sound, widen(primals[0]) - widen(primals[1]), 0) / jnp.where(
        sound, length[..., None], 1
    )
    return length, (direction * (widen(tangents[0]) - widen(tangents[1]))).sum(axis=-1)
