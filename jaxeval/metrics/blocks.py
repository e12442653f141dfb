"""Loops over the True entries of a mask, a block at a time.

Shapes stay fixed, yet padding costs next to nothing and temporaries are the size of a block. The number
of turns depends on the data, so these loops have no reverse-mode derivative. They are for the CPU alone:
an accelerator would stop for the host at every turn.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxeval.metrics.masked import unsigned

Tree = TypeVar("Tree")

_WORD = 32


class _Bits(NamedTuple):
    """A mask as words of bits, with the running count of its True entries before and after each word.

    That count is far cheaper than `nonzero` over the entries.
    """

    words: Array
    starts: Array
    ends: Array


def block_size(item_size: int, budget: int) -> int:
    """How many items make a block, for a `budget` that suits a CPU's cache."""
    return max(budget // item_size, 1)


def rows(array: Array, index: Array) -> Array:
    return array.at[unsigned(index)].get(mode="promise_in_bounds")


def fold_chosen(step: Callable[[Tree, Array], Tree], state: Tree, chosen: Array, size: int) -> Tree:
    """Applies `step(state, index)` to the flat indices of the True entries of `chosen`, `size` at a time.

    The last index repeats to fill the last block, so a repeat must do no harm.
    """
    if chosen.size == 0:
        return state
    size = min(size, chosen.size)
    bits = _as_bits(chosen.ravel())

    def turn(block: Array, state: Tree) -> Tree:
        return step(state, _indices(bits, block, size))

    return lax.fori_loop(0, -(-bits.ends[-1] // size), turn, state)


def map_chosen(kernel: Callable[..., Tree], arrays: tuple[Array, ...], chosen: Array, size: int) -> Tree:
    """`kernel(*arrays)` at the `chosen` entries of their first axis, and zeros at the others."""

    @functools.partial(jax.jit, inline=True)  # so that one trace gives both the shapes and the loop's body
    def block(index: Array) -> Tree:
        return kernel(*(rows(array, index) for array in arrays))

    def step(results: Tree, index: Array) -> Tree:
        return jax.tree.map(lambda result, part: result.at[index].set(part), results, block(index))

    # `zeros_like`, so that under `shard_map` the state varies over the same axes as the input.
    empty = jax.tree.map(
        lambda part: jnp.zeros_like(arrays[0], part.dtype, (chosen.size, *part.shape[1:])),
        jax.eval_shape(block, jnp.zeros_like(chosen, jnp.int32, (min(size, chosen.size),))),
    )
    return fold_chosen(step, empty, chosen, size)


# These are jitted so that loops over the same agents trace and lower them once.
@jax.jit
def _as_bits(chosen: Array) -> _Bits:
    bits = jnp.pad(chosen, (0, -chosen.size % _WORD)).reshape(-1, _WORD).astype(jnp.uint32)
    words = (bits << jnp.arange(_WORD, dtype=jnp.uint32)).sum(axis=1, dtype=jnp.uint32)
    counts = lax.population_count(words).astype(jnp.int32)
    ends = jnp.cumsum(counts)
    return _Bits(words, ends - counts, ends)


@functools.partial(jax.jit, static_argnums=2)
def _indices(bits: _Bits, block: Array, size: int) -> Array:
    rank = jnp.minimum(block * size + jnp.arange(size, dtype=jnp.int32), bits.ends[-1] - 1)
    word = jnp.searchsorted(bits.ends, rank, side="right")
    return word * _WORD + _set_bit(rows(bits.words, word), rank - rows(bits.starts, word))


@jax.jit
def _set_bit(words: Array, rank: Array) -> Array:
    """The position of each word's set bit number `rank`, from 0, by bisection."""
    position = jnp.zeros_like(words)
    for width in (16, 8, 4, 2, 1):
        below = lax.population_count(words & ((1 << (position + width)) - 1)).astype(jnp.int32)
        position = jnp.where(below <= rank, position + width, position)
    return position.astype(jnp.int32)
