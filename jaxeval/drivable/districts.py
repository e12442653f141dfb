"""Drivable areas that are too large for one scene, indexed by square cells.

To test a point, follow a ray from it to the right, and count the edges that it crosses: +1 for one direction
and -1 for the other. The point is on the road unless the count is 0. The edges wholly to the right of a cell
add a count that changes only at the heights where they join the cell's own edges. So each cell stores its own
edges, one vertical edge from each such joint, and the count along its bottom. That gives the same answer as
all the edges of the district.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import xxhash
from numpy.typing import ArrayLike

from jaxeval.drivable.edges import MAX_DISTRICT_SIZE_M
from jaxeval.limits import check_limit

CELL_M = 8.0  # a power of two, so that dividing by it is exact
ROW_EDGES = 8
_MARGIN_M = 0.01  # a cell is also exact this far outside itself, so rounding may pick either neighbour


class _Cells(NamedTuple):
    """One district's cells, row by row from the bottom left, and their edges in each cell's own frame."""

    corner: np.ndarray
    shape: tuple[int, int]
    winding: np.ndarray
    cell_of_edge: np.ndarray
    edges: np.ndarray


@jax.tree_util.register_static
class Districts:
    """The drivable areas of some districts, each given as `[E, 2, 2]` edges with the road on their left.

    It is a static part of a pytree: a compiled function holds one copy, whatever the batch.

    Attributes:
        grids: `[districts, 3]` each one's first cell, and its numbers of columns and rows.
        winding: `[cells]` the count along each cell's bottom, of the edges wholly to its right.
        first_row: `[cells + 1]` where each cell's edges start in `rows`.
        rows: `[rows, 4, ROW_EDGES]` x and y of the edges' starts and ends. NaN pads them, and the last row.
        most_rows: The largest number of rows that one cell has.
    """

    def __init__(self, districts: Sequence[np.ndarray]) -> None:
        indexed = [_cells(np.asarray(edges, np.float64)) for edges in districts]
        sizes = [len(cells.winding) for cells in indexed]
        firsts = np.cumsum(sizes) - sizes
        self._corners = np.array([cells.corner for cells in indexed])
        self.grids = np.column_stack([firsts, [cells.shape for cells in indexed]]).astype(np.int32)
        self.winding = np.concatenate([cells.winding for cells in indexed]).astype(np.int16)

        cell = np.concatenate([c.cell_of_edge + first for c, first in zip(indexed, firsts, strict=True)])
        counts = np.bincount(cell, minlength=sum(sizes))
        row_counts = -(-counts // ROW_EDGES)
        self.most_rows = int(row_counts.max())
        self.first_row = np.concatenate([[0], np.cumsum(row_counts)]).astype(np.int32)
        slots = np.full(((self.first_row[-1] + 1) * ROW_EDGES, 4), np.nan, np.float32)
        edges = np.concatenate([cells.edges for cells in indexed])[np.argsort(cell, kind="stable")]
        slots[_ranges(self.first_row[:-1] * ROW_EDGES, counts)[1]] = edges.reshape(-1, 4)
        self.rows = np.ascontiguousarray(slots.reshape(-1, ROW_EDGES, 4).swapaxes(1, 2))
        arrays = (self.grids, self.winding, self.first_row, self.rows)
        self._digest = xxhash.xxh3_128_intdigest(b"".join(array.tobytes() for array in arrays))

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Districts) and self._digest == other._digest

    def around(self, district: np.ndarray, origin: np.ndarray) -> "InDistricts":
        """Locates scenes that lie in the districts `[...]` and have the origins `[..., 2]`."""
        offset = np.asarray(origin, np.float64) - self._corners[district]
        cell = np.clip(np.floor(offset / CELL_M), -(2**20), 2**20)
        corner = (cell * CELL_M - offset).astype(np.float32)
        return InDistricts(self, np.asarray(district, np.int32), cell.astype(np.int32), corner)


class InDistricts(NamedTuple):
    """Where each scene lies among the cells of `districts`, as a pytree.

    Attributes:
        districts: The index, which all scenes share.
        district: `[...]`.
        cell: `[..., 2]` the column and the row of a cell near the scene.
        corner: `[..., 2]` that cell's bottom left corner, in the scene's frame.
    """

    districts: Districts
    district: ArrayLike
    cell: ArrayLike
    corner: ArrayLike


def _ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For all ranges end to end: which range each entry belongs to, and its value."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts - (np.cumsum(counts) - counts))[owner]


def _cells_between(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first cell along an axis that each interval comes near, and how many it does."""
    first = ((np.minimum(a, b) - 2 * _MARGIN_M) // CELL_M).astype(np.int64)
    return first, ((np.maximum(a, b) + 2 * _MARGIN_M) // CELL_M).astype(np.int64) - first + 1


def _cells(edges: np.ndarray) -> _Cells:
    check_limit(int(np.ptp(edges, axis=(0, 1)).max()), MAX_DISTRICT_SIZE_M, "metres across a district")
    corner = edges.min(axis=(0, 1)) - CELL_M / 2
    edges = edges - corner
    columns, bands = (edges.max(axis=(0, 1)) // CELL_M).astype(int) + 2

    # One entry for each edge in each band of cells, with the columns that it passes there.
    edge, band = _ranges(*_cells_between(edges[:, 0, 1], edges[:, 1, 1]))
    (x0, y0), (x1, y1) = edges[edge].transpose(1, 2, 0)
    bottom, top = band * CELL_M - _MARGIN_M, (band + 1) * CELL_M + _MARGIN_M
    is_level = y0 == y1
    shares = np.clip((np.stack([bottom, top]) - y0) / np.where(is_level, 1, y1 - y0), 0, 1)
    first, count = _cells_between(*(x0 + np.where(is_level, [[0], [1]], shares) * (x1 - x0)))

    crossings = np.zeros((bands, columns), np.int64)
    np.add.at(crossings, (band, first), (y0 <= bottom).astype(int) - (y1 <= bottom))
    winding = crossings.sum(axis=1, keepdims=True) - crossings.cumsum(axis=1)

    entry, column = _ranges(first, count)
    cell = band[entry] * columns + column
    own = edges[edge[entry]] - CELL_M * np.column_stack([column, band[entry]])[:, None]
    height = edges[edge[entry], :, 1]
    in_band = (bottom[entry, None] < height) & (height <= top[entry, None])
    which, end = np.nonzero(in_band & (own[..., 0] > CELL_M + _MARGIN_M))
    # A chain that leaves to the right goes on upwards, and one that arrives from there comes from above.
    upright = np.full((len(which), 2, 2), 2 * CELL_M)
    upright[np.arange(len(which)), 1 - end, 1] = own[which, end, 1]
    cell = np.concatenate([cell, cell[which]])
    return _Cells(corner, (columns, bands), winding.ravel(), cell, np.concatenate([own, upright]))
