"""Whether forecasts leave the drivable area. The results are flags, so their gradient is 0."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float

from jaxeval.drivable.districts import InDistricts
from jaxeval.drivable.edges import Drivable
from jaxeval.errors import InputError
from jaxeval.limits import coordinate_limit
from jaxeval.metrics import winding
from jaxeval.metrics.blocks import fold_chosen, rows
from jaxeval.metrics.distance import widen
from jaxeval.metrics.inputs import as_array, as_mask, broadcasting, check_shape, counted_modes, narrowed
from jaxeval.metrics.masked import Masked
from jaxeval.metrics.reduction import any_step
from jaxeval.metrics.sharding import on_each_shard

Area = Drivable | InDistricts

_BLOCK_POINTS = 2**15
_ACCELERATOR_POINTS = 2**18  # each takes a copy of its cell's edges: about 100 MB in all


def off_road(
    pred: Float[ArrayLike, "*batch A K T 2"],
    drivable: Area,
    valid: Bool[ArrayLike, "*batch A T"] | None = None,
    *,
    mode_valid: Bool[ArrayLike, "*batch A K"] | None = None,
) -> Masked:
    """Flags each mode that has a valid point outside its scene's drivable polygons, as `[..., A, K]`.

    A point on an edge, or within 0.05 mm of one, is on the road. The way between two points is not read.
    A mode with a point that is not finite is NaN. So is a scene with no edge, or with one that is not finite.

    Args:
        pred: `[..., A, K, T, 2]` the forecasts of each scene's A agents.
        drivable: A prepared batch's `drivable`, or `Drivable(edges [..., E, 2, 2], valid [..., E])`.
        valid: `[..., A, T]`, True at the steps that count.
        mode_valid: `[..., A, K]`, True for the modes that exist.

    Examples:
        >>> from jaxeval import ring_edges
        >>> road = Drivable(ring_edges([[[0, 0], [9, 0], [9, 4], [0, 4]]]))
        >>> off_road([[[[1.0, 2.0], [9.0, 2.0]], [[1.0, 2.0], [5.0, 4.5]]]], road).value.tolist()
        [[0.0, 1.0]]
    """
    pred, valid, mode_valid = as_array(pred), as_array(valid), as_array(mode_valid)
    if pred.ndim < 4 or pred.shape[-1] != 2 or 0 in pred.shape[-3:]:
        raise InputError(f"pred has shape {pred.shape}, expected [..., agents, modes, steps, 2]")
    check_shape("valid", valid, pred.shape[:-3] + pred.shape[-2:-1], f"pred of shape {pred.shape}")
    check_shape("mode_valid", mode_valid, pred.shape[:-2], f"pred of shape {pred.shape}")
    pred, drivable = _recentred(pred, checked_area(drivable, pred.shape), valid, mode_valid)
    return _off_road(pred, drivable, valid, mode_valid)


def checked_area(area: Area, pred_shape: tuple[int, ...]) -> Area:
    """The area as arrays, with one entry for each scene of a forecast of this shape."""
    scenes, reason = pred_shape[:-4], f"pred of shape {pred_shape}"
    if isinstance(area, InDistricts):
        check_shape("drivable.district", as_array(area.district), scenes, reason)
        return area
    if not isinstance(area, Drivable):
        raise InputError(
            "drivable must be jaxeval.Drivable(edges, valid), or the `drivable` of a batch that was prepared "
            f"with maps, not {type(area).__name__}"
        )
    edges, valid = as_array(area.edges), as_array(area.valid)
    count = edges.shape[-3] if edges.ndim >= 3 else 0
    check_shape("drivable.edges", edges, (*scenes, count, 2, 2), reason)
    check_shape("drivable.valid", valid, (*scenes, count), f"edges of shape {edges.shape}")
    if count == 0:
        raise InputError(f"drivable.edges has shape {edges.shape}, which holds no edge")
    return Drivable(edges, valid)


def area_positions(area: Area) -> Array:
    """The array that must move with the forecasts when they are recentred."""
    return as_array(area.edges if isinstance(area, Drivable) else area.corner)


def with_positions(area: Area, positions: Array) -> Area:
    return area._replace(edges=positions) if isinstance(area, Drivable) else area._replace(corner=positions)


def _recentred(pred: Array, area: Area, valid: Array | None, mode_valid: Array | None) -> tuple[Array, Area]:
    """Moves each scene of float64 host arrays to its first counted point, or as near as its edges reach."""
    arrays = [pred, area_positions(area)]
    is_wide = any(isinstance(array, np.ndarray) and array.dtype.itemsize > 4 for array in arrays)
    is_traced = any(isinstance(a, jax.core.Tracer) for a in jax.tree.leaves((pred, area, valid, mode_valid)))
    if not is_wide or is_traced or isinstance(area, InDistricts) or pred.size == 0:
        return pred, area
    scenes, points = pred.shape[:-4], np.asarray(pred)
    usable = np.isfinite(points[..., 0]) & np.isfinite(points[..., 1])
    if valid is not None:
        usable &= np.asarray(valid, bool)[..., None, :]
    if mode_valid is not None:
        usable &= np.asarray(mode_valid, bool)[..., None]
    first = usable.reshape(*scenes, -1).argmax(axis=-1)[..., None, None]
    point = np.take_along_axis(points.reshape(*scenes, -1, 2), first, axis=-2)
    starts = np.asarray(arrays[1][..., 0, :], np.float64)
    if area.valid is not None:
        starts = np.where(np.asarray(area.valid, bool)[..., None], starts, np.nan)
    low, high = (extreme.reduce(starts, axis=-2, keepdims=True) for extreme in (np.fmin, np.fmax))
    origin = as_array(np.fmin(np.fmax(point, low), high))
    pred, edges = narrowed(arrays, origin, None, own_axes=len(scenes))
    return pred, with_positions(area, edges)


@jax.jit
@broadcasting
def _off_road(pred: Array, area: Area, valid: Array | None, mode_valid: Array | None) -> Masked:
    valid = as_mask(valid, pred.shape[:-3] + pred.shape[-2:-1])
    counted = counted_modes(valid, mode_valid, pred.shape[:-2])
    if pred.size == 0:
        return Masked.where(counted, jnp.zeros(counted.shape, jnp.float32))
    arrays: tuple = lax.stop_gradient((pred, valid, counted, area))
    return Masked.where(counted, on_each_shard(_flags, arrays, independent_axes=pred.ndim - 4))


def _flags(pred: Array, valid: Array, counted: Array, area: Area) -> Array:
    shape, axes = counted.shape, pred.ndim - 4
    arrays = jax.tree.map(lambda array: array.reshape(-1, *array.shape[axes:]), (pred, valid, counted, area))
    in_area = _in_polygons if isinstance(area, Drivable) else _in_districts
    return in_area(*arrays).reshape(shape)


def _in_polygons(pred: Array, valid: Array, counted: Array, area: Drivable) -> Array:
    edges = as_array(area.edges)
    limit = min(coordinate_limit(pred.dtype), coordinate_limit(edges.dtype))
    dtype = jnp.result_type(widen(pred), widen(edges))
    runs = winding.Runs.of(edges, as_mask(as_array(area.valid), edges.shape[:2]))
    boxes = winding.boxes(runs)
    low, high = boxes[:, :2].min(axis=-1), boxes[:, 2:].max(axis=-1)
    from_origin = jnp.maximum(low, -high).max(axis=-1)  # infinite with no edge
    is_sound = (from_origin < limit) & (low[:, 0] > -jnp.inf)

    def on_cpu() -> Array:
        by_near_runs = functools.partial(winding.winding_by_near_runs, runs=runs, run_boxes=boxes)
        return _real_agents(by_near_runs, pred, valid, counted, dtype)

    def on_accelerator() -> Array:
        return _judge(lambda x, y: winding.winding_by_all_runs(x, y, runs), pred, valid, counted, dtype)

    return jnp.where(
        is_sound[:, None, None], lax.platform_dependent(cpu=on_cpu, default=on_accelerator), jnp.nan
    )


def _in_districts(pred: Array, valid: Array, counted: Array, area: InDistricts) -> Array:
    districts, dtype = area.districts, widen(pred).dtype
    grid, cell, corner = rows(jnp.asarray(districts.grids), as_array(area.district)), *map(as_array, area[2:])

    def by_cells(x: Array, y: Array, scene: Array, turns: Callable[[Array], Array | int]) -> Array:
        at = rows(corner, scene).astype(dtype)
        x, y = x - at[:, :1], y - at[:, 1:]
        return winding.winding_by_cells(x, y, districts, rows(grid, scene), rows(cell, scene), turns)

    def on_cpu() -> Array:
        return _real_agents(functools.partial(by_cells, turns=jnp.max), pred, valid, counted, dtype)

    def one_scene(scene: Array) -> Array:
        every_row = functools.partial(by_cells, scene=scene[None], turns=lambda _: districts.most_rows)
        paths, steps, modes = (rows(array, scene[None]) for array in (pred, valid, counted))
        return _judge(every_row, paths, steps, modes, dtype)[0]

    def on_accelerator() -> Array:
        scenes = max(_ACCELERATOR_POINTS // math.prod(pred.shape[1:4]), 1)
        return lax.map(one_scene, jnp.arange(len(pred)), batch_size=min(scenes, len(pred)))

    return lax.platform_dependent(cpu=on_cpu, default=on_accelerator)


def _judge(
    windings: Callable[[Array, Array], Array], pred: Array, valid: Array, counted: Array, dtype: np.dtype
) -> Array:
    """The flags `[N, ..., K]`, from a function that gives the winding numbers of points `[N, P]`."""
    read = valid[..., None, :] & counted[..., None]
    is_finite = jnp.isfinite(pred[..., 0]) & jnp.isfinite(pred[..., 1])
    x, y = lax.optimization_barrier(
        [jnp.where(read & is_finite, pred[..., axis].astype(dtype), jnp.nan) for axis in range(2)]
    )
    numbers = windings(x.reshape(len(x), -1), y.reshape(len(y), -1)).reshape(x.shape)
    return jnp.where(any_step(read & ~is_finite), jnp.nan, any_step(read & (numbers == 0)).astype(dtype))


def _real_agents(
    windings: Callable[[Array, Array, Array], Array],
    pred: Array,
    valid: Array,
    counted: Array,
    dtype: np.dtype,
) -> Array:
    """`_judge` for the agents that are not padding, a block at a time. `windings` also takes their scenes."""
    shape, points = counted.shape, math.prod(pred.shape[2:4])
    pred, valid, counted = (array.reshape(-1, *array.shape[2:]) for array in (pred, valid, counted))

    def step(flags: Array, agent: Array) -> Array:
        is_repeat = jnp.diff(agent, prepend=-1) == 0
        modes = rows(counted, agent) & ~is_repeat[:, None]
        block = _judge(
            lambda x, y: windings(x, y, agent // shape[1]),
            rows(pred, agent),
            rows(valid, agent),
            modes,
            dtype,
        )
        return flags.at[agent].add(block)

    empty = jnp.zeros_like(pred, dtype, counted.shape)
    return fold_chosen(step, empty, counted.any(axis=-1), max(_BLOCK_POINTS // points, 1)).reshape(shape)
