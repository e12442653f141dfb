"""Sums and counts in two 32-bit words, which neither drift nor overflow.

Each stands for high plus low, so adding two of them word by word, as `psum` does, is still right.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeval.metrics.fusion import as_bits, reduce_together

_EXPONENT = 0x7F800000  # a float32's bits
_ONE_LOOP_VALUES = 2**19  # up to here, a vectorised loop's error stays below a float32's rounding
_LOW_BITS = 16  # leaves room to add the low words of 32,768 devices, and counts to 2**47


class Sum(NamedTuple):
    """`high + low`, where `low` collects what rounding drops from `high`."""

    high: Array
    low: Array

    @classmethod
    def over(cls, values: Array, members: Array, counted: Array) -> tuple["Sum", Array]:
        """The sums of `values [entries, N]` over `members [rows, entries, N]`, and how many are `counted`.

        Each value is split into whole steps of a grid as coarse as the rounding of the total, which add
        exactly, and a small rest. Only that feels a batch's size and order, and how XLA groups additions.
        """
        values = jnp.where(members, values, 0)
        size, count = reduce_together(
            (jnp.where(jnp.isfinite(values), jnp.abs(values), 0), lax.add),
            ((members & counted).astype(jnp.int32), lax.add),
        )
        power_of_two = lax.bitcast_convert_type(as_bits(size) & _EXPONENT, jnp.float32)
        power_of_two = jnp.clip(power_of_two, 2.0**-60, 2.0**126)
        on_cpu = _in_one_loop if values.shape[-1] <= _ONE_LOOP_VALUES else _in_trees
        coarse, rest = lax.platform_dependent(values, power_of_two, cpu=on_cpu, default=_in_trees)
        return cls.of(coarse, rest), count

    @classmethod
    def of(cls, coarse: Array, fine: Array) -> "Sum":
        return cls(*_two_sum(coarse, fine))

    def plus(self, other: "Sum") -> "Sum":
        high, dropped = _two_sum(self.high, other.high)
        return Sum.of(high, dropped + (self.low + other.low))

    def total(self) -> np.ndarray:
        return np.asarray(self.high, np.float64) + np.asarray(self.low, np.float64)


class Count(NamedTuple):
    """`high * 2**16 + low`."""

    high: Array
    low: Array

    @classmethod
    def of(cls, count: Array) -> "Count":
        return cls(count >> _LOW_BITS, count & (2**_LOW_BITS - 1))

    def plus(self, other: "Count") -> "Count":
        carry, low = Count.of(self.low + other.low)
        return Count(self.high + other.high + carry, low)

    def total(self) -> np.ndarray:
        return (np.asarray(self.high, np.int64) << _LOW_BITS) + np.asarray(self.low, np.int64)


def _split(values: Array, grid: Array) -> tuple[Array, Array]:
    steps = jnp.rint(values / grid[..., None])
    return steps, values - steps * grid[..., None]


def _in_trees(values: Array, size: Array) -> tuple[Array, Array]:
    """By plain sums, which XLA takes in small groups."""
    grid = size * 2.0**-21
    steps, rests = _split(values, grid)
    return steps.sum(axis=-1) * grid, rests.sum(axis=-1)


def _in_one_loop(values: Array, size: Array) -> tuple[Array, Array]:
    """With the steps as integers, since XLA vectorises a loop only if it has a single sum of floats.

    Their range allows a finer grid, which makes up for adding the rests one after another.
    """
    grid = size * 2.0**-28
    steps, rests = _split(values, grid)
    whole, rest = reduce_together((steps.astype(jnp.int32), lax.add), (rests, lax.add))
    rounded = whole.astype(jnp.float32)
    return rounded * grid, (whole - rounded.astype(jnp.int32)).astype(jnp.float32) * grid + rest


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact rounding error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)
