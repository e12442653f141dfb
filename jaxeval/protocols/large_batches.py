"""Scores a very large batch a block of scenes at a time.

Beyond about 32 MB, a CPU program's temporaries are fresh pages from the system at every call, which
takes longer than the arithmetic.
"""

import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxeval.metrics.inputs import as_mask
from jaxeval.metrics.masked import unsigned
from jaxeval.metrics.reduction import SHORT_HORIZON
from jaxeval.metrics.sharding import split_axes
from jaxeval.protocols.selection import Inputs
from jaxeval.protocols.tally import Tally

LARGE_BYTES, BLOCK_BYTES = 2**25, 2**22
_SCENES_MULTIPLE = 64  # a kernel is slower if its threads' shares end within an agent
Groups = dict[str, Array]


def in_blocks(
    tally: Callable[[Inputs, Groups], Tally], inputs: Inputs, groups: Groups, *, keeps_paths: bool
) -> Tally:
    """`tally(inputs, groups)`, in as many parts as suit the batch and whether it `keeps_paths`."""
    if (blocks := _block_count(inputs.pred, keeps_paths)) == 1:
        return tally(inputs, groups)
    return lax.platform_dependent(
        inputs, groups, cpu=functools.partial(_by_block, tally, blocks), default=tally
    )


def _by_block(tally: Callable[[Inputs, Groups], Tally], blocks: int, inputs: Inputs, groups: Groups) -> Tally:
    scenes = len(inputs.pred)
    size = math.ceil(scenes / blocks)
    if size > _SCENES_MULTIPLE:
        size += -size % _SCENES_MULTIPLE
        blocks = math.ceil(scenes / size)

    def is_copied(array: Array) -> bool:
        """The loop over short paths is not vectorised if it reads a moving slice in place.

        Arrays that hold no paths are cheap to copy, and then quicker to read.
        """
        return _has_short_paths(inputs.pred) or array.size < inputs.target.size

    def one_block(block: Array) -> Tally:
        start = jnp.minimum(block * size, scenes - size)  # the last may overlap the one before it
        part, labels = jax.tree.map(lambda a: _rows(a, start, size, copied=is_copied(a)), (inputs, groups))
        valid = as_mask(part.valid, part.target.shape[:-1])
        seen = jnp.minimum(block * size - start, size) * (valid.size // size)  # entries of the flat mask
        unseen = (valid.ravel() & (jnp.arange(valid.size, dtype=jnp.int32) >= seen)).reshape(valid.shape)
        return tally(part._replace(valid=unseen), labels)

    parts = lax.map(one_block, jnp.arange(blocks, dtype=jnp.int32))
    nothing = jax.tree.map(lambda stacked: jnp.zeros_like(stacked[0]), parts)
    return lax.scan(lambda total, part: (total.merge(part), None), nothing, parts)[0]


def _has_short_paths(pred: Array) -> bool:
    return pred.shape[-2] <= SHORT_HORIZON


def _rows(array: Array, start: Array, size: int, *, copied: bool) -> Array:
    """Cut from the flat array, so that a kernel which reads it flat still sees that it is contiguous."""
    if array.size >= 2**31:  # beyond a flat index
        return lax.dynamic_slice_in_dim(array, start, size)
    row = math.prod(array.shape[1:])
    ends = (0, size // 2, size) if copied else (0, size)  # XLA stores what it has to join
    pieces = [
        lax.dynamic_slice_in_dim(array.ravel(), unsigned((start + first) * row), (end - first) * row)
        for first, end in itertools.pairwise(ends)
    ]
    return jnp.concatenate(pieces).reshape(size, *array.shape[1:])


def _block_count(pred: Array, keeps_paths: bool) -> int:
    *agents, modes, steps, _ = pred.shape
    temporaries = math.prod(agents) * (16 * modes + 64 + (12 * steps if keeps_paths else 0))  # bytes, roughly
    # Slicing an axis that may be spread over devices would gather it.
    may_be_sharded = jax.device_count() > 1 or split_axes(pred)
    if len(agents) < 2 or temporaries < LARGE_BYTES or may_be_sharded:
        return 1
    if _has_short_paths(pred):  # their copy counts in part, or a block would be too small for two cores
        temporaries += pred.size * pred.dtype.itemsize // 4
    return min(agents[0], math.ceil(temporaries / BLOCK_BYTES))
