"""Lets kernels with loops of their own run on arrays that are sharded over an explicit mesh."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

Tree = TypeVar("Tree")


def split_axes(array: Array) -> set[int]:
    """The axes that are sharded over an explicit mesh."""
    return {axis for axis, names in enumerate(jax.typeof(array).sharding.spec) if names}


def on_each_shard(kernel: Callable[..., Tree], arrays: tuple[Array, ...], *, independent_axes: int) -> Tree:
    """`kernel(*arrays)`, with each device taking its own share of the leading axes.

    JAX cannot infer how a data-dependent gather is sharded. Entries along the first `independent_axes`
    axes of every argument and result do not affect each other, so it does not have to.
    """
    sharding = jax.typeof(arrays[0]).sharding
    if not split_axes(arrays[0]):
        return kernel(*arrays)
    spec = PartitionSpec(*tuple(sharding.spec)[:independent_axes])
    shared_alike = jax.sharding.reshard(arrays, NamedSharding(sharding.mesh, spec))
    return jax.shard_map(kernel, mesh=sharding.mesh, in_specs=spec, out_specs=spec)(*shared_alike)


def by_first_axis(arrays: Tree) -> Tree:
    """The arrays, sharded along their first axis at most, so that the others can be joined to it."""

    def moved(array: Array) -> Array:
        if split_axes(array) <= {0}:
            return array
        sharding = jax.typeof(array).sharding
        return jax.sharding.reshard(array, NamedSharding(sharding.mesh, PartitionSpec(sharding.spec[0])))

    return jax.tree.map(moved, arrays)
