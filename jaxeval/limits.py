"""Bounds beyond which input is refused. Each size lies well above what any benchmark needs."""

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


def probability_tolerance(probs: np.ndarray) -> np.ndarray:
    """What each sum of `probs [..., K]` must differ from 1 by less than, `[...]`. JAX arrays work too.

    A softmax in 16 bits is often cast to float32 afterwards, so the values decide and not their type:
    such a softmax leaves the last bits of every one at 0. Set the modes that do not count to 0 first.

    >>> probability_tolerance(np.array([[0.3, 0.7], [0.30078125, 0.703125]])).tolist()
    [0.001, 0.015625]
    """
    xp, bits = probs.__array_namespace__(), probs.astype(np.float32).view(np.int32)
    # The 13 bits that float16 lacks go above the 3 more that bfloat16 lacks, so one maximum tells both.
    used = ((bits & 0x1FFF) << 3 | (bits >> 13) & 7).max(axis=-1)
    return xp.where(
        used == 0, BFLOAT16_SUM_TOLERANCE, xp.where(used < 8, FLOAT16_SUM_TOLERANCE, SUM_TOLERANCE)
    )
