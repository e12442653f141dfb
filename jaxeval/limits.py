"""Bounds beyond which input is refused. Each size lies well above what any benchmark needs."""

import math

import numpy as np

from jaxeval.errors import InputError

MAX_AGENTS = 4096
MAX_MODES = 10_000
MAX_STEPS = 1000
MAX_ID_CHARACTERS = 256

# How far from 1 a sum of probabilities may be. For the 16-bit types it is two roundings.
SUM_TOLERANCE, FLOAT16_SUM_TOLERANCE, BFLOAT16_SUM_TOLERANCE = 1e-3, 2.0**-9, 2.0**-6


def check_limit(count: int, limit: int, what: str) -> None:
    """Refuses `count` above `limit`. `what` reads as a plural, such as "modes in preds.npz"."""
    if count > limit:
        raise InputError(f"{count:,} {what}: the limit is {limit:,}")


def coordinate_limit(dtype: np.dtype) -> float:
    """The distance from the origin beyond which positions of this type may be too coarse to score.

    Float32 holds any city's frame, and is refused from where UTM begins and it resolves 1.6 cm. The
    16-bit types hold a scene's own frame and no more.
    """
    return math.inf if dtype.kind in "iub" else {2: 2.0**10, 4: 2.0**17}.get(dtype.itemsize, math.inf)


def probability_tolerance(probs: np.ndarray) -> np.ndarray:
    """How far from 1 each sum of `probs [..., K]` may be, as an array `[...]`.

    A softmax in 16 bits is often cast to float32 afterwards, so the values decide and not their type. Set the
    modes that do not count to 0 first.

    Examples:
        >>> probability_tolerance(np.array([[0.3, 0.7], [0.30078125, 0.703125]])).tolist()
        [0.001, 0.015625]
    """
    return tolerance_of_bits(np.bitwise_or.reduce(probs.astype(np.float32).view(np.int32), axis=-1))


def tolerance_of_bits(bits: np.ndarray) -> np.ndarray:
    """The same tolerance, given the bitwise OR of the float32 values. JAX arrays work too."""
    where = bits.__array_namespace__().where
    wider = where(bits & 0x1FFF == 0, FLOAT16_SUM_TOLERANCE, SUM_TOLERANCE)  # float16 lacks the last 13 bits
    return where(bits & 0xFFFF == 0, BFLOAT16_SUM_TOLERANCE, wider)
