"""Collisions between agents' centres. The results are counts, so their gradient is 0."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float

from jaxeval.errors import InputError
from jaxeval.metrics.blocks import in_blocks
from jaxeval.metrics.distance import squared_distance, widen
from jaxeval.metrics.inputs import as_array, as_mask, check_shape, narrowed
from jaxeval.metrics.masked import Masked

_BLOCK_POINTS = 2**17
# At 0.2 m this is 0.02 mm: above float32's rounding within 100 m of the origin, and below the 0.06 mm
# by which centimetre data, midpoints included, can exceed the threshold.
_ROUNDING_SLACK = 1e-4


def collisions(
    pred: Float[ArrayLike, "*batch A K T 2"],
    valid: Bool[ArrayLike, "*batch A T"] | None = None,
    *,
    mode_valid: Bool[ArrayLike, "*batch A K"] | None = None,
    threshold_m: float = 0.2,
    between_steps: bool = True,
) -> Masked:
    """1 where an agent comes strictly closer than the threshold to another in the same mode; `[..., A, K]`.

    Between two consecutive steps that both agents have, each moves straight and evenly, and their exact
    closest approach counts. Argoverse reads the steps only: `threshold_m=1.0, between_steps=False`.

    A mode with a point that is not finite is NaN for that agent. Others can still hit its finite points.

    >>> head_on = [[[[-1.0, 0.0], [1.0, 0.0]]], [[[1.0, 0.0], [-1.0, 0.0]]]]
    >>> collisions(head_on).value.tolist(), collisions(head_on, between_steps=False).value.tolist()
    ([[1.0], [1.0]], [[0.0], [0.0]])
    """
    pred, valid, mode_valid = as_array(pred), as_array(valid), as_array(mode_valid)
    if pred.ndim < 4 or pred.shape[-1] != 2 or 0 in pred.shape[-3:]:
        raise InputError(f"pred has shape {pred.shape}, expected [..., agents, modes, steps, 2]")
    check_shape("valid", valid, pred.shape[:-3] + pred.shape[-2:-1], f"pred of shape {pred.shape}")
    check_shape("mode_valid", mode_valid, pred.shape[:-2], f"pred of shape {pred.shape}")
    return _collisions(_recentred(pred, valid, mode_valid), valid, mode_valid, threshold_m, between_steps)


def path_collision(
    path: Float[ArrayLike, "*batch T 2"],
    valid: Bool[ArrayLike, "*batch T"] | None,
    others: Float[ArrayLike, "*batch A T 2"],
    others_valid: Bool[ArrayLike, "*batch A T"] | None,
    *,
    threshold_m: float = 0.2,
) -> Masked:
    """TrajNet++'s rule: 1 where `path` comes within the threshold, inclusive, of any of `others`; `[...]`.

    Each pair is cut down to the steps that both have, and read at the ends and midpoints of the segments
    that join those, across gaps too. So a pair that shares a single step never collides. As in TrajNet++,
    a segment is skipped if the other agent is not finite at one of its ends. If `path` is not finite, the
    result is NaN.

    A distance within 0.01% of the threshold is on it, so rounding does not decide centimetre data.

    >>> walk = [[0.0, 0.7], [1.0, 0.7]]
    >>> float(path_collision(walk, None, [[[1.0, 0.9], [0.0, 0.9]]], None).value)
    1.0
    """
    path, valid, others, others_valid = map(as_array, (path, valid, others, others_valid))
    fits = path.ndim >= 2 and others.ndim == path.ndim + 1 and path.shape[-1] == 2 and path.shape[-2] > 0
    if not fits or others.shape[:-3] + others.shape[-2:] != path.shape:
        raise InputError(
            f"path has shape {path.shape} and others has shape {others.shape}, expected [..., steps, 2] "
            "and [..., agents, steps, 2]"
        )
    check_shape("valid", valid, path.shape[:-1], f"path of shape {path.shape}")
    check_shape("others_valid", others_valid, others.shape[:-1], f"others of shape {others.shape}")
    path, others = narrowed([path, others], path, valid, own_axes=path.ndim - 2)
    return _path_collision(path, valid, others, others_valid, threshold_m)


def _recentred(pred: Any, valid: Any, mode_valid: Any) -> Any:
    """Moves each scene of a float64 host array to its first counted point that is finite."""
    if not isinstance(pred, np.ndarray) or pred.dtype.itemsize <= 4:
        return pred
    usable = np.isfinite(pred[..., 0]) & np.isfinite(pred[..., 1])
    if valid is not None:
        usable = usable & valid.astype(bool)[..., None, :]
    if mode_valid is not None:
        usable = usable & mode_valid.astype(bool)[..., None]
    return narrowed([pred], pred, usable, own_axes=pred.ndim - 4)[0]


def _is_finite(points: Array) -> Array:
    return jnp.isfinite(points[..., 0]) & jnp.isfinite(points[..., 1])


@jax.jit(static_argnums=4)
def _collisions(
    pred: Array, valid: Array | None, mode_valid: Array | None, threshold: Array, between_steps: bool
) -> Masked:
    masks = as_mask(valid, pred.shape[:-3] + pred.shape[-2:-1]), as_mask(mode_valid, pred.shape[:-2])
    kernel = functools.partial(_collide_scenes, threshold=threshold, between_steps=between_steps)
    scenes = _BLOCK_POINTS // max(math.prod(pred.shape[-4:-1]), 1)
    return in_blocks(kernel, (lax.stop_gradient(pred), *masks), pred.shape[:-4], scenes)


def _collide_scenes(
    pred: Array, valid: Array, mode_valid: Array, threshold: Array, between_steps: bool
) -> Masked:
    read = valid[:, :, None] & mode_valid[..., None]
    finite = _is_finite(pred)
    x, y = (jnp.where(read & finite, widen(pred[..., i]), jnp.nan).transpose(3, 1, 0, 2) for i in range(2))
    limit = threshold * threshold

    def meet(hit: Array, shift: Array) -> tuple[Array, None]:
        px, py = x - jnp.roll(x, -shift, 1), y - jnp.roll(y, -shift, 1)
        near = (px * px + py * py < limit).any(axis=0)
        if between_steps:
            vx, vy, px, py = px[1:] - px[:-1], py[1:] - py[:-1], px[:-1], py[:-1]
            along, across, length = px * vx + py * vy, px * vy - py * vx, vx * vx + vy * vy
            near |= ((along < 0) & (-along < length) & (across * across < limit * length)).any(axis=0)
        return hit | near | jnp.roll(near, shift, 0), None

    hit = jnp.zeros_like(x[0], bool)
    if len(hit) > 1:
        hit, _ = lax.scan(meet, hit, jnp.arange(1, len(hit) // 2 + 1))
    value = jnp.where((read & ~finite).any(axis=-1), jnp.nan, hit.swapaxes(0, 1).astype(x.dtype))
    return Masked.where(read.any(axis=-1), value)


@jax.jit
def _path_collision(
    path: Array, valid: Array | None, others: Array, others_valid: Array | None, threshold: Array
) -> Masked:
    valid = as_mask(valid, path.shape[:-1])
    shared = valid[..., None, :] & as_mask(others_valid, others.shape[:-1])
    latest = lax.cummax(jnp.where(shared, jnp.arange(shared.shape[-1]), -1), axis=shared.ndim - 1)[..., :-1]
    offset = lax.stop_gradient(widen(others) - widen(path)[..., None, :, :])
    start, end = jnp.take_along_axis(offset, jnp.maximum(latest, 0)[..., None], axis=-2), offset[..., 1:, :]
    limit = (threshold * (1 + _ROUNDING_SLACK)) ** 2
    near = [squared_distance(point, jnp.zeros(2)) <= limit for point in (start, (start + end) / 2, end)]
    segment = shared[..., 1:] & (latest >= 0) & _is_finite(start) & _is_finite(end)
    hit = (segment & (near[0] | near[1] | near[2])).any(axis=(-2, -1))
    broken = (valid & ~_is_finite(path)).any(axis=-1)
    return Masked.where(valid.any(axis=-1), jnp.where(broken, jnp.nan, hit.astype(offset.dtype)))
