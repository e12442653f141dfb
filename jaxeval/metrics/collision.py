"""Collisions between agents' centres. The results are counts, so their gradient is 0."""

import functools
import itertools
import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float

from jaxeval.errors import InputError
from jaxeval.metrics.blocks import block_size, fold_chosen, map_chosen, rows
from jaxeval.metrics.distance import squared_distance, widen
from jaxeval.metrics.fusion import stored
from jaxeval.metrics.inputs import as_array, as_mask, broadcasting, check_shape, counted_modes, narrowed
from jaxeval.metrics.masked import Masked
from jaxeval.metrics.reduction import SHORT_HORIZON, any_step
from jaxeval.metrics.sharding import on_each_shard

_BLOCK_POINTS = 2**15
_BLOCK_PAIRS = 2**16
_FEW_AGENTS = 32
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
    """Flags each agent that comes closer than a threshold to another agent in the same mode.

    Between two consecutive steps that both agents have, each moves straight and evenly, and their exact
    closest approach counts. Argoverse reads the steps only: `threshold_m=1.0, between_steps=False`.

    A mode with a point that is not finite is NaN for that agent. Others can still hit its finite points.

    Args:
        pred: `[..., A, K, T, 2]` the forecasts of each scene's A agents.
        valid: `[..., A, T]`, True at the steps that count.
        mode_valid: `[..., A, K]`, True for the modes that exist.
        threshold_m: The distance between centres. A distance equal to it is not a collision.
        between_steps: False compares the positions at the steps only.

    Returns:
        `[..., A, K]` 1 for a collision, and otherwise 0.

    Examples:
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

    Args:
        path: `[..., T, 2]` one agent's path.
        valid: `[..., T]`, True at its steps that count, or None.
        others: `[..., A, T, 2]` the other agents' paths.
        others_valid: `[..., A, T]`, or None.
        threshold_m: The distance between centres.

    Examples:
        >>> walk = [[0.0, 0.7], [1.0, 0.7]]
        >>> float(path_collision(walk, None, [[[1.0, 0.9], [0.0, 0.9]]], None).value)
        1.0
    """
    path, others = as_array(path), as_array(others)
    valid, others_valid = as_array(valid), as_array(others_valid)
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


def _recentred(pred: Array, valid: Array | None, mode_valid: Array | None) -> Array:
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


@functools.partial(jax.jit, static_argnums=4)
@broadcasting
def _collisions(
    pred: Array, valid: Array | None, mode_valid: Array | None, threshold: Array, between_steps: bool
) -> Masked:
    valid = as_mask(valid, pred.shape[:-3] + pred.shape[-2:-1])
    counted = counted_modes(valid, mode_valid, pred.shape[:-2])
    pred, threshold = lax.stop_gradient((pred, threshold))
    if pred.shape[-4] <= _FEW_AGENTS and not between_steps:
        on_cpu = functools.partial(_few_pairs, threshold=threshold)
    else:
        on_cpu = functools.partial(_near_pairs, threshold=threshold, between_steps=between_steps)
    elsewhere = functools.partial(_all_pairs, threshold=threshold, between_steps=between_steps)
    search = functools.partial(lax.platform_dependent, cpu=on_cpu, default=elsewhere)
    hit, broken = on_each_shard(search, (pred, valid, counted), independent_axes=pred.ndim - 4)
    return Masked.where(counted, jnp.where(broken, jnp.nan, widen(hit)))


def _all_pairs(
    pred: Array, valid: Array, counted: Array, threshold: Array, between_steps: bool
) -> tuple[Array, Array]:
    """The modes that collide, and those that are not finite."""
    paths, broken = read_paths(pred, valid, counted)
    return meets_any(paths, paths, ~jnp.eye(pred.shape[-4], dtype=bool), threshold, between_steps), broken


def read_paths(pred: Array, valid: Array, counted: Array) -> tuple[list[Array], Array]:
    """x and y as `[..., A, K, T]`, NaN where they do not count, and the modes that are not finite."""
    read = valid[..., None, :] & counted[..., None]
    paths = [jnp.where(read, widen(pred[..., axis]), jnp.nan) for axis in range(2)]
    return paths, (read & ~_is_finite(pred)).any(axis=-1)


def meets_any(
    paths: list[Array], others: list[Array], is_pair: Array, threshold: Array, between_steps: bool
) -> Array:
    """`[..., A, K]` where a path comes near that of one of B others, for the pairs of `is_pair [..., A, B]`.

    An accelerator fuses the pairs into one reduction, so it stores none of them and needs no loop.
    """
    # As `[..., K, A, T]`, so that the reduction is over the last axes. NaN fails every comparison.
    sides = [(own.swapaxes(-2, -3), other.swapaxes(-2, -3)) for own, other in zip(paths, others, strict=True)]

    def offsets(steps: slice) -> list[Array]:
        return [own[..., :, None, steps] - other[..., None, :, steps] for own, other in sides]

    if between_steps and paths[0].shape[-1] > 1:
        start, end = offsets(np.s_[:-1]), offsets(np.s_[1:])
        near = _is_inside(*start, threshold) | _is_inside(*end, threshold) | _passes(*start, *end, threshold)
    else:
        near = _is_inside(*offsets(np.s_[:]), threshold)
    return (near & is_pair[..., None, :, :, None]).any(axis=(-2, -1)).swapaxes(-1, -2)


@jax.jit  # so that the unrolled steps are traced once
def _is_inside(x: Array, y: Array, threshold: Array) -> Array:
    return x * x + y * y < threshold * threshold


@jax.jit
def _passes(x: Array, y: Array, next_x: Array, next_y: Array, threshold: Array) -> Array:
    """Whether an offset's closest approach to zero lies between two steps, and is close."""
    vx, vy = next_x - x, next_y - y
    along, across, length = x * vx + y * vy, x * vy - y * vx, vx * vx + vy * vy
    return (along < 0) & (-along < length) & (across * across < threshold * threshold * length)


def _few_pairs(pred: Array, valid: Array, counted: Array, threshold: Array) -> tuple[Array, Array]:
    """As `_all_pairs` at the steps alone, in the CPU's form. For few agents, no search pays."""
    read = valid[..., None, :] & counted[..., None]
    # NaN fails every comparison. Each coordinate is stored, so that the loop over pairs reads it in order.
    x, y = stored([jnp.where(read, widen(pred[..., axis]), jnp.nan) for axis in range(2)])
    agents = np.arange(pred.shape[-4])
    first, second = np.triu_indices(len(agents), 1)
    dx, dy = (part[..., first, :, :] - part[..., second, :, :] for part in (x, y))
    is_in_pair = ((agents[:, None] == first) | (agents[:, None] == second))[..., None]
    hit = (any_step(_is_inside(dx, dy, threshold))[..., None, :, :] & is_in_pair).any(axis=-2)
    return hit, any_step(read & ~(jnp.isfinite(x) & jnp.isfinite(y)))


def _near_pairs(
    pred: Array, valid: Array, counted: Array, threshold: Array, between_steps: bool
) -> tuple[Array, Array]:
    """As `_all_pairs`, comparing only real agents whose bounding boxes come within the threshold."""
    shape, (agents, modes, steps) = counted.shape, pred.shape[-4:-1]
    pred, valid, counted = (
        pred.reshape(-1, modes, steps, 2),
        valid.reshape(-1, steps),
        counted.reshape(-1, modes),
    )
    real = counted.any(axis=-1)
    size = block_size(modes * steps, _BLOCK_POINTS)
    box, broken = map_chosen(_survey, (pred, valid, counted), real, size)
    box = jnp.where(real[:, None], box, jnp.nan)

    def meet_neighbours(hit: Array, agent: Array) -> Array:
        scene, slot = jnp.divmod(agent, agents)
        own, other = rows(box, agent).T[..., None], box.T.reshape(4, -1, agents)[:, scene]
        close = (other[:2] - own[2:] <= threshold) & (own[:2] - other[2:] <= threshold)

        def meet(hit: Array, pair: Array) -> Array:
            row, other_slot = jnp.divmod(pair, agents)
            i, j = rows(agent, row), rows(scene, row) * agents + other_slot
            shared = rows(valid, i) & rows(valid, j)
            near = _comes_near(rows(pred, i), rows(pred, j), shared, threshold, between_steps)
            near &= rows(counted, i) & rows(counted, j)
            return hit.at[i].max(near).at[j].max(near)

        return fold_chosen(meet, hit, close[0] & close[1] & (jnp.arange(agents) > slot[:, None]), size)

    hit = fold_chosen(meet_neighbours, jnp.zeros_like(broken), real, block_size(agents or 1, _BLOCK_PAIRS))
    return hit.reshape(shape), broken.reshape(shape)


def _survey(pred: Array, valid: Array, counted: Array) -> tuple[Array, Array]:
    """The box `[N, 4]` around each agent's points, and the modes `[N, K]` with one that is not finite."""
    points = widen(pred).reshape(*counted.shape, math.prod(pred.shape[2:]))
    broken = counted & (_per_coordinate(valid) & ~jnp.isfinite(points)).any(axis=-1)
    low, high = lax.reduce(
        (jnp.where(counted[..., None], points, jnp.inf), jnp.where(counted[..., None], points, -jnp.inf)),
        (points.dtype.type(jnp.inf), points.dtype.type(-jnp.inf)),
        lambda a, b: (lax.min(a[0], b[0]), lax.max(a[1], b[1])),
        (1,),
    )
    low = jnp.where(valid[..., None], low.reshape(*valid.shape, 2), jnp.inf).min(axis=1)
    high = jnp.where(valid[..., None], high.reshape(*valid.shape, 2), -jnp.inf).max(axis=1)
    everywhere = jnp.array([-jnp.inf, -jnp.inf, jnp.inf, jnp.inf], points.dtype)
    box = jnp.where(broken.any(axis=-1, keepdims=True), everywhere, jnp.concatenate([low, high], axis=-1))
    return box, broken


def _comes_near(first: Array, second: Array, shared: Array, threshold: Array, between_steps: bool) -> Array:
    """`[N, K]` for two sets of paths `[N, K, T, 2]`, read at their `shared [N, T]` steps."""
    pairs, modes, steps, _ = first.shape
    offset = (widen(first) - widen(second)).reshape(pairs, modes, -1)
    offset = jnp.where(_per_coordinate(shared), offset, jnp.nan)  # which fails every comparison
    offset = lax.optimization_barrier(offset).reshape(pairs * modes, steps, 2)
    if steps <= SHORT_HORIZON:  # unrolled, the steps let XLA vectorise across the paths
        points = [(offset[:, step, 0], offset[:, step, 1]) for step in range(steps)]
        tests = [_is_inside(*point, threshold) for point in points]
        if between_steps:
            tests += [_passes(*start, *end, threshold) for start, end in itertools.pairwise(points)]
    else:
        x, y = offset[..., 0], offset[..., 1]
        tests = [_is_inside(x, y, threshold).any(axis=-1)]
        if between_steps:
            starts, ends = ((part[..., 0], part[..., 1]) for part in (offset[:, :-1], offset[:, 1:]))
            tests.append(_passes(*starts, *ends, threshold).any(axis=-1))
    return lax.optimization_barrier(functools.reduce(operator.or_, tests)).reshape(pairs, modes)


def _per_coordinate(steps: Array) -> Array:
    """A mask `[N, T]` as `[N, 1, 2T]`. The barrier keeps the repeat out of the loop that reads it."""
    return lax.optimization_barrier(jnp.repeat(steps, 2, axis=-1))[:, None]


@jax.jit
@broadcasting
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
