"""The order of modes by score."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxeval.metrics.fusion import stored
from jaxeval.metrics.unrolled import index_of_least

_FEW_MODES = 12  # up to here, comparing all pairs is several times faster than sorting


def largest(scores: Array, count: int, *, last_wins: bool = False) -> Array:
    """Indices `[..., count]` of the largest `scores [..., K]`, largest first."""
    modes = scores.shape[-1]
    if modes > _FEW_MODES:
        order = lax.top_k(scores[..., ::-1] if last_wins else scores, count)[1]
        return modes - 1 - order if last_wins else order
    if count == 1 and not last_wins:
        return index_of_least(-scores)[..., None]
    return _by_comparison(scores, count, last_wins)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _by_comparison(scores: Array, count: int, last_wins: bool) -> Array:
    """Unrolled, so that the one loop runs along the agents."""
    each = jnp.unstack(scores.reshape(math.prod(scores.shape[:-1]), scores.shape[-1]), axis=1)
    ranks = [jnp.full_like(each[0], len(each) - 1 - mode, jnp.int32) for mode in range(len(each))]
    for first, second in itertools.combinations(range(len(each)), 2):  # each starts behind those after it
        wins = each[first] > each[second] if last_wins else each[first] >= each[second]
        ranks[first], ranks[second] = (
            ranks[first] - wins.astype(jnp.int32),
            ranks[second] + wins.astype(jnp.int32),
        )
    places = jnp.arange(count, dtype=jnp.int32)[:, None]
    order = functools.reduce(
        jnp.maximum, (jnp.where(rank[None] == places, mode, 0) for mode, rank in enumerate(stored(ranks)))
    )
    return stored(order).T.reshape(*scores.shape[:-1], count)
