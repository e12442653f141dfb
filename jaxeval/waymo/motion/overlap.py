"""Whether a predicted trajectory runs into another agent's true box."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxeval.waymo.motion.geometry import Boxes, intersect, path_direction
from jaxeval.waymo.motion.truth import HEADING, POSITION, SIZE, Truth


def overlaps(path: Array, truth: Truth) -> Array:
    """For one mode of each group, `path` [B, M, N, P, 2], returns an overlap flag [B, M, P]."""
    own = _boxes(path, truth.future[..., SIZE], *path_direction(path), truth.is_member[..., None])
    states = truth.obstacles
    heading = states[..., HEADING]
    others = _boxes(
        states[..., POSITION],
        states[..., SIZE],
        jnp.cos(heading),
        jnp.sin(heading),
        truth.obstacle_valid,
    )

    def of_group(group: tuple[Boxes, Array]) -> Array:
        boxes, index = group
        hit = intersect(  # [B, N, A, P]
            Boxes(*(field[:, :, None] for field in boxes)),
            Boxes(*(field[:, None] for field in others)),
        )
        is_other = index[..., None] != jnp.arange(states.shape[1])
        return (hit & is_other[..., None]).any(2).any(1)

    # In one fused pass, JAX 0.10 takes an obstacle's sine and cosine anew for each pair that it is
    # in, barrier or not, and is five times slower. A loop makes it keep them.
    by_group = jax.tree.map(lambda array: array.swapaxes(0, 1), (own, truth.index))
    return jax.lax.map(of_group, by_group).swapaxes(0, 1)


def _boxes(centre: Array, size: Array, cos: Array, sin: Array, present: Array) -> Boxes:
    half_length, half_width = jnp.abs(size[..., 0]) / 2, jnp.abs(size[..., 1]) / 2
    # A box that is absent or has no area reaches nothing, which spares a mask over all pairs.
    solid = present & (half_length > 0) & (half_width > 0)
    half_length = jnp.where(solid, half_length, -jnp.inf)
    return Boxes(centre[..., 0], centre[..., 1], half_length, half_width, cos, sin)
