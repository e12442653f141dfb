"""Which points lie outside polygons, by their winding numbers.

A point that is NaN is never outside, and an edge that is NaN changes nothing, so NaN serves as the mask.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxeval.drivable.districts import CELL_M, Districts
from jaxeval.metrics.blocks import fold_chosen, rows
from jaxeval.metrics.distance import widen

# Above float32's rounding within 500 m of the origin, so that it opens no gap along a seam.
EDGE_WIDTH_M = 5e-5
RUN_EDGES = 8
_BLOCK_POINTS = 2**15


class Runs(NamedTuple):
    """Each scene's edges in runs of `RUN_EDGES`. Neighbours in a ring lie close, so a run's box is small."""

    edges: Array  # [S, runs, RUN_EDGES * 4]
    valid: Array  # [S, runs, RUN_EDGES]

    @classmethod
    def of(cls, edges: Array, valid: Array) -> "Runs":
        padding = [(0, 0), (0, -valid.shape[1] % RUN_EDGES)]
        edges, valid = jnp.pad(edges, [*padding, (0, 0), (0, 0)]), jnp.pad(valid, padding)
        return cls(edges.reshape(len(edges), -1, RUN_EDGES * 4), valid.reshape(len(valid), -1, RUN_EDGES))

    def coordinates(self) -> Array:
        """`[..., 4, RUN_EDGES]` x and y of the starts and of the ends, and NaN for padding."""
        edges = widen(self.edges).reshape(*self.valid.shape, 4)
        return jnp.where(self.valid[..., None], edges, jnp.nan).swapaxes(-1, -2)


def boxes(runs: Runs) -> Array:
    """`[S, 4, runs]` each run's left, bottom, right and top. The left is -inf if an edge is not finite."""
    edges = widen(runs.edges)
    sides = []
    for edge in range(RUN_EDGES):
        x0, y0, x1, y1 = (edges[..., 4 * edge + part] for part in range(4))
        left = jnp.where(jnp.isfinite(x0 + y0 + x1 + y1), jnp.minimum(x0, x1), -jnp.inf)
        own = (left, jnp.minimum(y0, y1), -jnp.maximum(x0, x1), -jnp.maximum(y0, y1))
        sides.append([jnp.where(runs.valid[..., edge], side, jnp.inf) for side in own])
    left, bottom, right, top = (functools.reduce(jnp.minimum, side) for side in zip(*sides, strict=True))
    return jnp.stack([left, bottom, -right, -top], axis=1)


def _extent(values: Array) -> tuple[Array, Array]:
    """The least and the greatest along the last axis, passing over NaN."""
    is_number = values == values
    return lax.reduce(
        (jnp.where(is_number, values, jnp.inf), jnp.where(is_number, values, -jnp.inf)),
        (values.dtype.type(jnp.inf), values.dtype.type(-jnp.inf)),
        lambda a, b: (lax.min(a[0], b[0]), lax.max(a[1], b[1])),
        (values.ndim - 1,),
    )


def _lines(edges: Array) -> Array:
    """`[7, N, E]` what `_crossing` reads of each of `edges [N, 4, E]`."""
    x0, y0, x1, y1 = (edges[:, part] for part in range(4))
    # Every edge is taken from its lower end, so the two sides of a seam cancel exactly.
    rises = y0 < y1
    left, bottom, top = jnp.where(rises, x0, x1), jnp.minimum(y0, y1), jnp.maximum(y0, y1)
    dx, dy = jnp.where(rises, x1, x0) - left, top - bottom
    length = jnp.sqrt(dx * dx + dy * dy)
    sign = jnp.where(rises, 1, -1).astype(length.dtype)
    return lax.optimization_barrier(jnp.stack([left, bottom, top, dx / length, dy / length, length, sign]))


def _crossing(x: Array, y: Array, line: Array) -> Array:
    """What an edge adds to a point's winding number; inf if the point is on it."""
    left, bottom, top, cos, sin, length, sign = line
    u, v = x - left, y - bottom
    across, along = cos * v - sin * u, cos * u + sin * v
    touches = (jnp.abs(across) <= EDGE_WIDTH_M) & (along >= -EDGE_WIDTH_M) & (along <= length + EDGE_WIDTH_M)
    crosses = (y >= bottom) & (y < top) & (across > 0)
    return jnp.where(touches, jnp.inf, jnp.where(crosses, sign, 0)).astype(x.dtype)


def _winding(x: Array, y: Array, run: Array) -> Array:
    """What the few edges `run [N, 4, edges]` add to the winding numbers of points `[N, P]`."""
    lines = _lines(run)
    crossings = (_crossing(x, y, lines[:, :, edge, None]) for edge in range(run.shape[-1]))
    return functools.reduce(operator.add, crossings)


def winding_by_all_runs(x: Array, y: Array, runs: Runs) -> Array:
    """For points `[S, P]`, as one reduction over the edges, which an accelerator fuses."""
    lines = _lines(runs.coordinates().swapaxes(1, 2).reshape(len(x), 4, -1))
    return _crossing(x[..., None], y[..., None], lines[:, :, None]).sum(axis=-1)


def winding_by_near_runs(x: Array, y: Array, scene: Array, runs: Runs, run_boxes: Array) -> Array:
    """For agents' points `[N, P]`, reading only the runs that a ray from the box around them can meet."""
    (left, _), (bottom, top), box = _extent(x), _extent(y), rows(run_boxes, scene)
    near = (box[:, 1] - EDGE_WIDTH_M <= top[:, None]) & (box[:, 3] + EDGE_WIDTH_M >= bottom[:, None])
    near &= box[:, 2] + EDGE_WIDTH_M >= left[:, None]
    count = near.shape[1]
    edges, valid = (array.reshape(-1, array.shape[-1]) for array in runs)

    def add(total: Array, pair: Array) -> Array:
        agent, run = jnp.divmod(pair, count)
        run += rows(scene, agent) * count
        is_new = jnp.diff(pair, prepend=-1) != 0
        chosen = Runs(rows(edges, run), rows(valid, run) & is_new[:, None])
        own_x, own_y = lax.optimization_barrier((rows(x, agent), rows(y, agent)))
        return total.at[agent].add(_winding(own_x, own_y, chosen.coordinates()), mode="promise_in_bounds")

    return fold_chosen(add, jnp.zeros_like(x), near, max(_BLOCK_POINTS // x.shape[1], 1))


def winding_by_cells(
    x: Array, y: Array, districts: Districts, grid: Array, cell: Array, turns: Callable[[Array], Array | int]
) -> Array:
    """For points `[N, P]` that are relative to the corners of `cell [N, 2]`, in the grids `grid [N, 3]`.

    `turns` gives the length of the loop from each point's number of rows of edges.
    """
    steps_x, steps_y = jnp.floor(x / CELL_M), jnp.floor(y / CELL_M)
    column, band = steps_x + cell[:, :1].astype(x.dtype), steps_y + cell[:, 1:].astype(x.dtype)
    columns, bands = grid[:, 1:2], grid[:, 2:]
    in_grid = (
        (column >= 0) & (column < columns.astype(x.dtype)) & (band >= 0) & (band < bands.astype(x.dtype))
    )
    # No edge crosses the first cell's bottom, so with no rows it stands for all that is outside the grid.
    index = jnp.where(in_grid, grid[:, :1] + band.astype(jnp.int32) * columns + column.astype(jnp.int32), 0)
    first_row, table = jnp.asarray(districts.first_row), jnp.asarray(districts.rows)
    first = rows(first_row, index.ravel())
    count = jnp.where(in_grid.ravel(), rows(first_row, index.ravel() + 1) - first, 0)
    u, v = (x - steps_x * CELL_M).reshape(-1, 1), (y - steps_y * CELL_M).reshape(-1, 1)

    def add(turn: Array, total: Array) -> Array:
        edges = rows(table, jnp.where(turn < count, first + turn, len(table) - 1))
        return total + _winding(u, v, edges.astype(x.dtype)).reshape(x.shape)

    return lax.fori_loop(0, turns(count), add, rows(jnp.asarray(districts.winding), index).astype(x.dtype))
