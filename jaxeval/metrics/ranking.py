"""The order of modes by score."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_FEW_MODES = 12  # up to here, comparing all pairs is several times faster than sorting


def largest(scores: Array, count: int, *, last_wins: bool = False) -> Array:
    """Indices `[..., count]` of the largest `scores [..., K]`, largest first."""
    modes = scores.shape[-1]
    if modes > _FEW_MODES:
        order = lax.top_k(scores[..., ::-1] if last_wins else scores, count)[1]
        return modes - 1 - order if last_wins else order
    if count == 1 and not last_wins:
        return scores.argmax(axis=-1, keepdims=True)
    # With the modes first, each loop runs along the agents.
    by_mode = lax.optimization_barrier(jnp.moveaxis(scores, -1, 0))
    index = np.arange(modes, dtype=np.int32).reshape(-1, *[1] * (scores.ndim - 1))
    ahead = (
        (by_mode[k] > by_mode) | ((by_mode[k] == by_mode) & (k > index if last_wins else k < index))
        for k in range(modes)
    )
    rank = lax.optimization_barrier(sum(one.astype(jnp.int32) for one in ahead))
    order = functools.reduce(jnp.maximum, (jnp.where(rank[k] == index[:count], k, 0) for k in range(modes)))
    return jnp.moveaxis(lax.optimization_barrier(order), 0, -1)
