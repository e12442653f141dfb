"""Sums and counts in two 32-bit words, which neither drift nor overflow.

Each stands for high plus low, so adding two of them word by word, as `psum` does, is still right.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

_LOW_BITS = 16  # leaves room to add the low words of 32,768 devices, and counts to 2**47


class Sum(NamedTuple):
    """`high + low`, where `low` collects what rounding drops from `high`."""

    high: Array
    low: Array

    def plus(self, other: "Sum") -> "Sum":
        high, dropped = _two_sum(self.high, other.high)
        return Sum(*_two_sum(high, dropped + (self.low + other.low)))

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


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact rounding error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)
