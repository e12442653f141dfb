"""Runs a kernel on a few items at a time, so that its temporaries stay small and in the cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def in_blocks(kernel: Callable[..., Any], arrays: Any, leading: tuple[int, ...], most: int) -> Any:
    """`kernel(*arrays)`, with the `leading` axes of all arrays flattened and cut into blocks of `most` or less.

    The kernel takes and returns pytrees with one leading axis, and must treat its entries independently.
    """
    items, most = math.prod(leading), max(most, 1)
    flat = jax.tree.map(lambda a: a.reshape(items, *a.shape[len(leading) :]), arrays)
    if items <= most:
        return jax.tree.map(lambda a: a.reshape(*leading, *a.shape[1:]), kernel(*flat))
    # Padding copies the input, so a size that divides it is worth a smaller block.
    size = next((size for size in range(most, most // 4, -1) if items % size == 0), most)
    blocks = -(-items // size)

    def cut(array: Any) -> Any:
        padding = [(0, blocks * size - items)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(blocks, size, *array.shape[1:])

    def join(array: Any) -> Any:
        return array.reshape(blocks * size, *array.shape[2:])[:items].reshape(*leading, *array.shape[2:])

    return jax.tree.map(join, lax.map(jax.checkpoint(lambda block: kernel(*block)), jax.tree.map(cut, flat)))
