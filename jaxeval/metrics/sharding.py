"""Lets kernels with loops of their own run on arrays that are sharded over an explicit mesh."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

Tree = TypeVar("Tree")


def on_each_shard(kernel: Callable[..., Tree], arrays: tuple[Array, ...], *, independent_axes: int) -> Tree:
    """`kernel(*arrays)`, with each device taking its own share of the leading axes.

    JAX cannot infer how a data-dependent gather is sharded. Entries along the first `independent_axes`
    axes of every argument and result do not affect each other, so it does not have to.
    """
    sharding = jax.typeof(arrays[0]).sharding
    if all(axis is None for axis in sharding.spec):
        return kernel(*arrays)
    spec = PartitionSpec(*tuple(sharding.spec)[:independent_axes])
    shared_alike = jax.sharding.reshard(arrays, NamedSharding(sharding.mesh, spec))
    return jax.shard_map(kernel, mesh=sharding.mesh, in_specs=spec, out_specs=spec)(*shared_alike)


def by_first_axis(arrays: Tree) -> Tree:
    """The arrays, sharded along their first axis at most, so that the others can be joined to it."""

    def moved(array: Array) -> Array:
        sharding = jax.typeof(array).sharding
        first, others = tuple(sharding.spec)[:1], tuple(sharding.spec)[1:]
        if all(axis is None for axis in others):
            return array
        return jax.sharding.reshard(array, NamedSharding(sharding.mesh, PartitionSpec(*first)))

    return jax.tree.map(moved, arrays)
