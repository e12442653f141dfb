"""From a caller's `scene` array to packed scenes. Ids on the host are read there, whatever their size."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxeval.errors import InputError
from jaxeval.metrics.inputs import check_shape, on_host
from jaxeval.protocols.scenes import Packed

DEFAULT_MAX_AGENTS = 256
NUMBERING_RULE = (
    "scene must not decrease, so sort the agents by scene or number the scenes in their order. "
    "An array with a row for each scene is indexed by it, or has one row for each number in it"
)


class _Numbering(NamedTuple):
    rank: Array
    row: Array
    misnumbered: Array


def packed(
    scene: Array, pred_shape: tuple[int, ...], row_count: int | None, max_agents: int | None
) -> tuple[Packed, Array]:
    """The scenes, and each agent's row in the arrays that have one for each scene, `row_count` in all."""
    if len(pred_shape) != 4:
        raise InputError(f"pred has shape {pred_shape}, expected [agents, modes, steps, D] with scene")
    check_shape("scene", scene, pred_shape[:1], "one number for each agent")
    if scene.dtype.kind not in "iu" and scene.size:
        raise InputError(f"scene must hold integers, not {scene.dtype}")
    if max_agents is not None and not (isinstance(max_agents, int | np.integer) and max_agents > 0):
        raise InputError(
            f"max_agents must be a whole number above 0, and static under jit, not {max_agents!r}"
        )
    if row_count == 0 and len(scene):
        raise InputError(f"an array has no row for any scene: {NUMBERING_RULE}")
    if not on_host(scene):
        index, row, misnumbered = _traced_numbering(scene, row_count)
        return Packed(index, misnumbered, int(max_agents or DEFAULT_MAX_AGENTS)), row
    index, row, misnumbered = _numbering(np.asarray(scene), row_count)
    if misnumbered.any():
        agent = misnumbered.argmax()
        rows = "" if row_count is None else f", of {row_count} rows"
        raise InputError(f"agent {agent} has scene {scene[agent]}{rows}: {NUMBERING_RULE}")
    return Packed(index, misnumbered, int(max_agents or _bound(index))), row


def _numbering(scene: Array | np.ndarray, row_count: int | None) -> _Numbering:
    """For NumPy's arrays and JAX's alike."""
    xp = scene.__array_namespace__()
    before = xp.concat([scene[:1], scene[:-1]])
    index = xp.cumsum(scene != before, dtype=np.int32)
    if row_count is None or len(scene) == 0:
        return _Numbering(index, index, scene < before)
    is_row = (scene >= 0) & (scene.astype(float) < row_count)
    by_number, in_order = is_row.all(), index[-1] + 1 == row_count
    row = xp.where(by_number, scene.astype(np.int32), xp.minimum(index, row_count - 1))
    return _Numbering(index, row, (scene < before) | ~(is_row | in_order))


_traced_numbering = jax.jit(_numbering, static_argnums=1)


def _bound(index: Array) -> int:
    """A power of two, so that it seldom changes and compiles again."""
    largest = int(np.bincount(index, minlength=1).max())
    return max(DEFAULT_MAX_AGENTS, 1 << (largest - 1).bit_length())
