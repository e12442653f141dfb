"""The reduction over time behind every displacement metric, in the form that each platform runs fastest.

The work is bound by memory, so the aim is one read of the predictions and no temporary of their size.
A test holds the compiled program to that.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxeval.metrics.distance import distance, squared_distance
from jaxeval.metrics.fusion import as_bits, in_one_loop, reduce_together, stored
from jaxeval.metrics.masked import at_mode, take_along
from jaxeval.metrics.sharding import split_axes
from jaxeval.metrics.unrolled import entries, folded

SHORT_HORIZON = 16  # up to here a GPU is faster with the fused form too
_PIECE = 4  # steps, or eight numbers: the widest stride that LLVM reads with whole vectors
_FEW_MODES = 12  # too few to fill a CPU's vectors


class PathErrors(NamedTuple):
    """Each mode's distances, reduced over the valid steps. Non-finite distances pass through.

    Attributes:
        total: `[..., K]` their sum.
        final: `[..., K]` the one at the last valid step.
        peak: `[..., K]` the largest, if asked for. It has no meaning where `total` is not finite.
        steps: `[...]` the number of valid steps.
    """

    total: Array
    final: Array
    peak: Array | None
    steps: Array

    @property
    def average(self) -> Array:
        return self.total / jnp.maximum(self.steps, 1)[..., None]


def count_and_last(valid: Array) -> tuple[Array, Array]:
    """The number of valid steps along the last axis, and the index of the last (0 if none)."""
    if valid.shape[-1] <= SHORT_HORIZON:
        word = _as_word(valid)
        return lax.population_count(word), 31 - lax.clz(word | 1)
    step = lax.broadcasted_iota(jnp.int32, valid.shape, valid.ndim - 1)
    count, last = reduce_together((valid.astype(jnp.int32), lax.add), (jnp.where(valid, step, 0), lax.max))
    return count, last


def _as_word(valid: Array) -> Array:
    """A short horizon's mask as the bits of one integer, which a vector loads at once."""
    if 0 < valid.shape[-1] <= _PIECE:  # which then needs no kernel
        bits = (flag.astype(jnp.int32) << step for step, flag in enumerate(entries(valid)))
        return functools.reduce(lax.bitwise_or, bits)
    step = lax.broadcasted_iota(jnp.int32, valid.shape, valid.ndim - 1)
    return in_one_loop(valid.astype(jnp.int32) << step, lax.bitwise_or, -1)


def _through_word(valid: Array) -> Array:
    step = lax.broadcasted_iota(jnp.int32, valid.shape, valid.ndim - 1)
    return (_as_word(valid)[..., None] >> step) & 1 != 0


def quick_to_read(valid: Array) -> Array:
    """The same mask, for a loop that runs across agents."""
    if valid.shape[-1] > SHORT_HORIZON:
        return valid
    # A GPU would store the distances if it read the word.
    return lax.platform_dependent(valid, cpu=_through_word, default=lambda same: same)


def any_step(flags: Array) -> Array:
    """`flags.any(axis=-1)`, in one vectorised loop with whatever computes the flags."""
    return in_one_loop(flags.astype(jnp.int32), lax.bitwise_or, -1) > 0


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def fused_sum(values: Array, axis: int = -1) -> Array:
    """`values.sum(axis)` over steps, modes or agents, in one loop with whatever computes the values."""
    return in_one_loop(values, lax.add, axis)


@fused_sum.defjvp
def _fused_sum_jvp(axis: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return fused_sum(primals[0], axis), tangents[0].sum(axis)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def path_errors(pred: Array, target: Array, valid: Array, peak: bool = False) -> PathErrors:
    """For `pred [..., K, T, D]`, `target [..., T, D]` and `valid [..., T]`."""
    fused, separate = functools.partial(_fused, peak=peak), functools.partial(_separate, peak=peak)
    # Paths of 8 or 16 steps are as fast whole.
    if pred.shape[-3:] == (1, 3 * _PIECE, 2) and not any(map(split_axes, (pred, target, valid))):
        in_pieces = functools.partial(_in_pieces, peak=peak)
        return lax.platform_dependent(pred, target, valid, cpu=in_pieces, default=fused)
    if valid.shape[-1] <= SHORT_HORIZON:
        return fused(pred, target, valid)
    return lax.platform_dependent(pred, target, valid, cpu=fused, default=separate)


@path_errors.defjvp
def _path_errors_jvp(
    peak: bool, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[PathErrors, PathErrors]:
    # The fused form is slow to differentiate, and its bit tricks have no derivative.
    return jax.jvp(functools.partial(_separate, valid=primals[2], peak=peak), primals[:2], tangents[:2])


def _distances(pred: Array, target: Array, valid: Array) -> Array:
    return jnp.where(valid[..., None, :], distance(pred, target[..., None, :, :]), 0)


def _separate(pred: Array, target: Array, valid: Array, peak: bool) -> PathErrors:
    """A plain sum, and a gather of the last valid step."""
    steps, last = count_and_last(valid)
    distances = _distances(pred, target, valid)
    final = distance(take_along(pred, last, -2), take_along(target, last, -2)[..., None, :])
    return PathErrors(distances.sum(axis=-1), final, distances.max(axis=-1) if peak else None, steps)


def _fused(pred: Array, target: Array, valid: Array, peak: bool) -> PathErrors:
    return reduced_distances(_distances(pred, target, quick_to_read(valid)), valid, peak)


def _in_pieces(pred: Array, target: Array, valid: Array, peak: bool) -> PathErrors:
    """One mode, a few steps at a time. A CPU vectorises a loop over such pieces, but not over whole paths."""
    shape = (*valid.shape[:-1], valid.shape[-1] // _PIECE)
    read = valid.reshape(*shape, _PIECE)
    pred, target = (points.reshape(*shape, _PIECE, 2) for points in (pred[..., 0, :, :], target))
    pieces = reduced_distances(_distances(pred[..., None, :, :], target, read), read, peak)
    steps, last = count_and_last(valid)
    return PathErrors(
        folded(pieces.total[..., 0], lax.add)[..., None],
        at_mode(pieces.final[..., 0], last // _PIECE)[..., None],
        None if pieces.peak is None else pieces.peak.max(axis=-2),
        steps,
    )


@jax.custom_jvp
def step_distances(path: Array, target: Array, valid: Array) -> Array:
    """One mode's distances, `[..., T]` and 0 where not valid, from one long loop.

    The root comes last, since XLA would give it a kernel of its own before storing it.
    """
    points = (array.reshape(valid.size, path.shape[-1]) for array in (path, target))
    return jnp.sqrt(stored(jnp.where(valid.ravel(), squared_distance(*points), 0))).reshape(valid.shape)


@step_distances.defjvp
def _step_distances_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return jax.jvp(lambda *points: jnp.where(primals[2], distance(*points), 0), primals[:2], tangents[:2])


def reduced_distances(distances: Array, valid: Array, peak: bool) -> PathErrors:
    """One loop for everything, from `distances [..., K, T]` that are 0 where not valid.

    XLA vectorises a loop with one floating-point accumulator but not with two, so the final and the
    largest distance travel as their bits. Distances are not negative, so their bits order as they do.
    """
    steps, last = count_and_last(valid)
    bits = as_bits(distances)
    is_last = lax.broadcasted_iota(jnp.int32, bits.shape, bits.ndim - 1) == last[..., None, None]
    operands = [(distances, lax.add), (jnp.where(is_last, bits, 0), lax.bitwise_or)]
    operands += [(bits, lax.max)] if peak else []
    *paths, modes, horizon = distances.shape
    if horizon <= SHORT_HORIZON and modes <= _FEW_MODES and split_axes(distances) <= {0}:
        # A short loop is unrolled, and the one around it vectorised: make that one long.
        operands = [(array.reshape(math.prod(paths) * modes, horizon), op) for array, op in operands]
    # The barrier keeps outputs that a caller drops. Without it `min_ade` alone would lose the fused
    # loop, and `min_ade` with `min_fde` would not be seen to be the same loop.
    reduced = lax.optimization_barrier(reduce_together(*operands))
    total, *others = (array.reshape(*paths, modes) for array in reduced)
    final, *largest = (lax.bitcast_convert_type(other, total.dtype) for other in others)
    return PathErrors(total, final, largest[0] if peak else None, steps)
