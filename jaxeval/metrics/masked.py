"""Values with a mask, and the masked reductions that every metric shares."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxeval.metrics.unrolled import entries, is_short, least

Axes = int | tuple[int, ...] | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Masked:
    """What a metric returns: its values, and which of them count. It is a pytree.

    Attributes:
        value: The metric's values. They are 0 where they are not valid.
        valid: A mask of the same shape. It is False where there was nothing to measure, as for padding.
    """

    value: Array
    valid: Array

    @classmethod
    def where(cls, valid: Array, value: Array) -> "Masked":
        """Makes a `Masked` whose value is 0 wherever `valid` is False."""
        return cls(jnp.where(valid, value, 0), valid)

    def count(self, axis: Axes = None) -> Array:
        """The number of valid values, along an axis or in all."""
        return jnp.sum(self.valid, axis)

    def mean(self, axis: Axes = None) -> Array:
        """The mean of the valid values; NaN if there are none."""
        return _mean(self, axis)

    def mean_over(self, axis: Axes) -> "Masked":
        """The mean along an axis, valid where any value is."""
        return _mean_over(self, axis)


@functools.partial(jax.jit, static_argnums=1)
def _mean_over(masked: Masked, axis: Axes) -> Masked:
    count = masked.count(axis)
    return Masked(jnp.where(masked.valid, masked.value, 0).sum(axis) / jnp.maximum(count, 1), count > 0)


@functools.partial(jax.jit, static_argnums=1)
def _mean(masked: Masked, axis: Axes) -> Array:
    mean = masked.mean_over(axis)
    return jnp.where(mean.valid, mean.value, jnp.nan)


def finite_or_nan(value: Array) -> Array:
    return jnp.where(jnp.isfinite(value), value, jnp.nan)


def shares(weights: Array) -> Array:
    """`weights [..., K]` divided by their sum, unless that is 0."""
    total = weights.sum(axis=-1, keepdims=True)
    return weights / jnp.where(total > 0, total, 1)


def expectation(errors: Array, weights: Array, counted: Array | None) -> Array:
    """The counted modes' `errors [..., K]`, averaged by `weights` that sum to 1."""
    return (weights * (errors if counted is None else jnp.where(counted, errors, 0))).sum(axis=-1)


def unsigned(index: Array) -> Array:
    """An index that cannot be negative, which spares a gather the steps that count from the end."""
    return index.astype(jnp.uint32)


def take_along(array: Array, index: Array, axis: int = -1) -> Array:
    """One entry along `axis` for each `index`, which has the shape of the axes before it."""
    index = index.reshape(index.shape + (1,) * (array.ndim - index.ndim))
    return jnp.take_along_axis(array, unsigned(index), axis, mode="promise_in_bounds").squeeze(axis)


@jax.jit
def at_mode(per_mode: Array, index: Array) -> Array:
    """`take_along` the last axis, with no gather if that is short."""
    if not is_short(per_mode):
        return take_along(per_mode, index)
    value, *others = entries(per_mode)
    for mode, other in enumerate(others, 1):
        value = jnp.where(index == mode, other, value)
    return value


def take_path(modes: Array, index: Array) -> Array:
    """`[..., T, D]` from `[..., K, T, D]`. Flat rows are much faster to copy, and to zero in a gradient."""
    *leading, count, steps, dimensions = modes.shape
    flat = take_along(modes.reshape(*leading, count, steps * dimensions), index, -2)
    return flat.reshape(*leading, steps, dimensions)


def _ordered(errors: Array, valid: Array | None) -> Array:
    # jnp.min can skip NaN on the CPU, so non-finite errors go below every real one instead.
    ordered = jnp.where(errors < jnp.inf, errors, -1)
    return ordered if valid is None else jnp.where(valid, ordered, jnp.inf)


def argminimum(errors: Array, valid: Array | None = None) -> Array:
    """The first smallest valid error along the last axis, or the first that is not finite."""
    return jnp.argmin(_ordered(lax.stop_gradient(errors), valid), axis=-1)


@jax.custom_jvp
def minimum(errors: Array, valid: Array | None = None) -> Array:
    """The smallest valid error along the last axis; NaN if one is not finite, or if none is valid.

    Errors must not be negative.
    """
    smallest = least(_ordered(errors, valid))
    return jnp.where((smallest >= 0) & (smallest < jnp.inf), smallest, jnp.nan)


@minimum.defjvp
def _minimum_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return minimum(*primals), take_along(tangents[0], argminimum(*primals))
