"""Adds up each row's agents, in a number of kernels that does not grow with the number of metrics."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeval.metrics.fusion import as_bits, reduce_together, stored
from jaxeval.metrics.masked import Masked
from jaxeval.protocols.sums import Sum

_NO_VALUE = np.int32(-(2**31))  # the bits of -0.0, which adds nothing and can still be told from 0


def totals(
    means: Sequence[Masked],
    by_step: Masked | None,
    counters: Sequence[Array],
    *,
    agent_rows: Array,
    scene_rows: Array,
    over_scenes: Sequence[bool],
) -> tuple[Sum, Array]:
    """The sums `[rows, means + steps]`, and the counts of these, of the scenes and of the `counters`.

    Args:
        means: Each is `[*agents]`.
        by_step: `[*agents, steps]`.
        counters: Whole numbers or flags, each `[*agents]`.
        agent_rows: `[rows, *agents]` who is in each row.
        scene_rows: The same, for one agent of each scene.
        over_scenes: Which of the `means` take the `scene_rows`.
    """
    marked, counters = stored(jax.tree.map(jnp.ravel, ([_marked(mean) for mean in means], counters)))
    stack = [entry[None] for entry in marked]
    if by_step is not None:
        stack.append(_marked(by_step).reshape(-1, by_step.value.shape[-1]).T)
    bits = lax.optimization_barrier(jnp.concatenate(stack))  # or a GPU would store what follows from it
    agent_rows, scene_rows = (rows.reshape(len(rows), -1) for rows in (agent_rows, scene_rows))
    members = agent_rows[:, None]
    if any(over_scenes):
        is_over_scenes = np.pad(over_scenes, (0, len(bits) - len(over_scenes)))[:, None]
        members = jnp.where(is_over_scenes, scene_rows[:, None], members)
    sums, count = Sum.over(lax.bitcast_convert_type(bits, jnp.float32), members, bits != _NO_VALUE)
    flags = [scene_rows, *(jnp.where(agent_rows, counter.astype(jnp.int32), 0) for counter in counters)]
    counted = reduce_together(*((flag.astype(jnp.int32), lax.add) for flag in flags))
    return sums, jnp.concatenate([count, *(number[:, None] for number in counted)], axis=1)


def _marked(metric: Masked) -> Array:
    """The values' bits, with the mask among them."""
    bits = as_bits(metric.value.astype(jnp.float32))
    return jnp.where(metric.valid, jnp.where(bits == _NO_VALUE, 0, bits), _NO_VALUE)
