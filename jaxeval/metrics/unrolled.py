"""Reductions along the last axis. A short one, such as the modes', is unrolled and so needs no kernel."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxeval.metrics.fusion import Operation
from jaxeval.metrics.sharding import split_axes

_SHORT = 20


def is_short(array: Array) -> bool:
    return 0 < array.shape[-1] <= _SHORT and array.ndim - 1 not in split_axes(array)


def entries(array: Array) -> list[Array]:
    return [lax.index_in_dim(array, index, -1, keepdims=False) for index in range(array.shape[-1])]


@functools.partial(jax.jit, static_argnums=1)
def folded(array: Array, operation: Operation) -> Array:
    """For a sum or a bitwise or, whose identity is 0."""
    if is_short(array):
        return functools.reduce(operation, entries(array))
    return lax.reduce(array, array.dtype.type(0), operation, (array.ndim - 1,))


def any_of(flags: Array) -> Array:
    return folded(flags, lax.bitwise_or)


@jax.jit
def least(errors: Array) -> Array:
    """The smallest. It has no meaning if one is NaN."""
    if is_short(errors):
        return functools.reduce(lambda best, other: lax.select(other < best, other, best), entries(errors))
    return errors.min(axis=-1)


@jax.jit
def index_of_least(errors: Array) -> Array:
    """That of the first smallest. It is some entry's index if one is NaN."""
    if not is_short(errors):
        return errors.argmin(axis=-1)
    best, *others = entries(errors)
    index = jnp.zeros_like(best, jnp.int32)
    for place, other in enumerate(others, 1):
        is_better = other < best
        best, index = lax.select(is_better, other, best), jnp.where(is_better, place, index)
    return index
