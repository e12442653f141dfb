"""Collisions among agents that lie end to end, each compared with those that follow it in its scene."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxeval.metrics import collision
from jaxeval.metrics.blocks import fold_chosen, map_chosen, rows
from jaxeval.metrics.distance import widen
from jaxeval.metrics.inputs import counted_modes
from jaxeval.metrics.masked import Masked

_BLOCK_POINTS = 2**15
_OFFSETS = 32  # of one turn on the CPU


def packed_collisions(
    pred: Array,
    valid: Array,
    mode_valid: Array | None,
    followers: Array,
    *,
    max_agents: int,
    threshold_m: float,
    between_steps: bool,
) -> Masked:
    """`collisions` for `pred [N, K, T, 2]`, where each agent's next `followers [N]` share its scene.

    An accelerator's search must have a known size, so it reads no further than `max_agents` entries.
    """
    counted = counted_modes(valid, mode_valid, pred.shape[:2])
    if len(pred) == 0:
        return Masked.where(counted, jnp.zeros(counted.shape, jnp.float32))
    threshold = jnp.asarray(threshold_m)
    hit, broken = lax.platform_dependent(
        lax.stop_gradient(pred),
        valid,
        counted,
        followers,
        cpu=functools.partial(_near_pairs, threshold=threshold, between_steps=between_steps),
        default=functools.partial(
            _all_pairs, max_agents=max_agents, threshold=threshold, between_steps=between_steps
        ),
    )
    return Masked.where(counted, jnp.where(broken, jnp.nan, widen(hit)))


def _all_pairs(
    pred: Array,
    valid: Array,
    counted: Array,
    followers: Array,
    max_agents: int,
    threshold: Array,
    between_steps: bool,
) -> tuple[Array, Array]:
    """The modes that collide, and those that are not finite.

    In blocks of `max_agents`, a scene lies within an agent's own block and the two beside it.
    """
    agents, size = len(pred), min(max_agents, len(pred))

    def own(array: Array, filler: float) -> Array:
        padding = [(0, -agents % size), *[(0, 0)] * (array.ndim - 1)]
        return jnp.pad(array, padding, constant_values=filler).reshape(-1, size, *array.shape[1:])

    place = jnp.arange(agents, dtype=jnp.int32)
    scene_end, (paths, broken) = own(place + followers, -1), collision.read_paths(pred, valid, counted)
    paths = [own(part, jnp.nan) for part in paths]
    is_pair = (scene_end[..., None] == scene_end[:, None]) & ~jnp.eye(size, dtype=bool)
    hit = collision.meets_any(paths, paths, is_pair, threshold, between_steps)
    for shift in (1, -1)[: len(scene_end) - 1]:
        *others, other_end = (jnp.roll(blocks, shift, axis=0) for blocks in (*paths, scene_end))
        is_pair = scene_end[..., None] == other_end[:, None]
        hit |= collision.meets_any(paths, others, is_pair, threshold, between_steps)
    return hit.reshape(-1, hit.shape[-1])[:agents], broken


def _near_pairs(
    pred: Array, valid: Array, counted: Array, followers: Array, threshold: Array, between_steps: bool
) -> tuple[Array, Array]:
    """As `_all_pairs`, comparing only real agents whose bounding boxes come within the threshold."""
    agents, modes, steps, _ = pred.shape
    real, size = counted.any(axis=-1), max(_BLOCK_POINTS // (modes * steps), 1)
    box, broken = map_chosen(collision._survey, (pred, valid, counted), real, size)
    box = jnp.where(real, box.T, jnp.nan)

    def meet_followers(turn: Array, hit: Array) -> Array:
        offsets = 1 + turn * _OFFSETS + jnp.arange(_OFFSETS, dtype=jnp.int32)
        other = jnp.minimum(jnp.arange(agents, dtype=jnp.int32)[:, None] + offsets, agents - 1)
        close = offsets <= followers[:, None]
        for low, high in ((box[0], box[2]), (box[1], box[3])):
            close &= (rows(low, other) - high[:, None] <= threshold) & (
                low[:, None] - rows(high, other) <= threshold
            )

        def meet(hit: Array, pair: Array) -> Array:
            i = pair // _OFFSETS
            j = i + offsets[0] + pair % _OFFSETS
            shared = rows(valid, i) & rows(valid, j)
            near = collision._comes_near(rows(pred, i), rows(pred, j), shared, threshold, between_steps)
            near &= rows(counted, i) & rows(counted, j)
            return hit.at[i].max(near).at[j].max(near)

        return fold_chosen(meet, hit, close, size)

    turns = -(-followers.max() // _OFFSETS)
    return lax.fori_loop(0, turns, meet_followers, jnp.zeros_like(broken)), broken
