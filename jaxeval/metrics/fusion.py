"""Forms that steer how XLA groups arithmetic into kernels. None of them changes a value.

XLA's CPU kernels have one result unless they are reductions of several arrays, and only their innermost
loop is vectorised, and only if it is long. These forms make few kernels, with long loops.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Operation = Callable[[Array, Array], Array]
Tree = TypeVar("Tree")


def reduce_together(*operands: tuple[Array, Operation], axis: int = -1) -> tuple[Array, ...]:
    """Reduces each array along an axis by its own operation, from 0, in a single loop."""
    arrays, operations = zip(*operands, strict=True)
    return lax.reduce(
        arrays,
        tuple(array.dtype.type(0) for array in arrays),
        lambda left, right: tuple(op(a, b) for op, a, b in zip(operations, left, right, strict=True)),
        (axis % arrays[0].ndim,),
    )


def in_one_loop(array: Array, operation: Operation, axis: int) -> Array:
    """XLA stores the input of a plain reduction, but fuses one of two arrays. Hence the second, of zeros."""
    unused = jnp.zeros_like(array, jnp.int32), lax.bitwise_or
    return lax.optimization_barrier(reduce_together((array, operation), unused, axis=axis))[0]


def as_bits(array: Array) -> Array:
    """A float's bits as an integer. Those of floats that are not negative order as the floats do."""
    return lax.bitcast_convert_type(array, f"int{8 * array.dtype.itemsize}")


@jax.custom_jvp
def stored(arrays: Tree) -> Tree:
    """Arrays of one shape, which a CPU computes in one loop and keeps for whatever reads them.

    Otherwise it repeats their arithmetic in each reader's kernel, as some versions do despite a barrier.
    """
    return lax.platform_dependent(arrays, cpu=_stored, default=lambda same: same)


@stored.defjvp
def _stored_jvp(primals: tuple[Tree], tangents: tuple[Tree]) -> tuple[Tree, Tree]:
    return stored(*primals), tangents[0]


def _stored(arrays: Tree) -> Tree:
    """A bitwise or of each entry with itself, as a reduction, which costs nothing once it is unrolled."""
    leaves, structure = jax.tree.flatten(arrays)
    words = [as_bits(leaf) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf for leaf in leaves]
    words += [jnp.zeros_like(words[0], bool)] if len(words) == 1 else []
    pairs = ((jnp.broadcast_to(word[..., None], (*word.shape, 2)), lax.bitwise_or) for word in words)
    results = lax.optimization_barrier(reduce_together(*pairs))
    return jax.tree.unflatten(
        structure, [bits.view(leaf.dtype) for leaf, bits in zip(leaves, results, strict=False)]
    )
