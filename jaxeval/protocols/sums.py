"""Sums and counts in two 32-bit words, which neither drift nor overflow.

Each stands for high plus low, so adding two of them word by word, as `psum` does, is still right.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeval.metrics.fusion import as_bits, reduce_together

_EXPONENT = 0x7F800000  # a float32's bits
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
        grid = jnp.clip(power_of_two, 2.0**-60, 2.0**126) * 2.0**-21
        steps = jnp.rint(values / grid[..., None])
        rests = values - steps * grid[..., None]
        whole, rest = lax.platform_dependent(steps, rests, cpu=_sums_on_cpu, default=_sums)
        return cls.of(whole * grid, rest), count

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


def _sums(steps: Array, rests: Array) -> tuple[Array, Array]:
    return steps.sum(axis=-1), rests.sum(axis=-1)


def _sums_on_cpu(steps: Array, rests: Array) -> tuple[Array, Array]:
    """In one loop, which XLA vectorises only if it has a single sum of floats."""
    whole, rest = reduce_together((steps.astype(jnp.int32), lax.add), (rests, lax.add))
    return whole.astype(jnp.float32), rest


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact rounding error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)
