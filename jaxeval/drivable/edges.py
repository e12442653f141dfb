"""A scene's drivable polygons as directed edges."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.arrays import to_numpy
from jaxeval.errors import InputError

MAX_DISTRICT_SIZE_M = 20_000  # nuScenes' largest is 3,687 m across


class Drivable(NamedTuple):
    """Each scene's drivable polygons, as a pytree. They may touch, overlap and have holes.

    Attributes:
        edges: `[..., E, 2, 2]` the start and the end of each edge, as `ring_edges` gives them.
        valid: `[..., E]`, False for padding. None means that all are valid.
    """

    edges: ArrayLike
    valid: ArrayLike | None = None


def ring_edges(outlines: Iterable[ArrayLike], holes: Iterable[ArrayLike] = ()) -> np.ndarray:
    """Turns polygons into the directed edges that `Drivable` holds.

    Args:
        outlines: Each polygon's outer ring `[V, 2]`, in either direction, closed or not.
        holes: The rings of all their holes, in the same form.

    Returns:
        `[E, 2, 2]` the start and the end of each edge, in float64. The road lies to the left of every edge.

    Examples:
        >>> ring_edges([[[0, 0], [0, 3], [4, 0]]]).tolist()
        [[[0.0, 3.0], [0.0, 0.0]], [[4.0, 0.0], [0.0, 3.0]], [[0.0, 0.0], [4.0, 0.0]]]
    """
    outer = [_counter_clockwise(ring, f"outline {number}") for number, ring in enumerate(outlines)]
    inner = [_counter_clockwise(ring, f"hole {number}")[:, ::-1] for number, ring in enumerate(holes)]
    return np.concatenate([np.empty((0, 2, 2)), *outer, *inner])


def _counter_clockwise(ring: ArrayLike, name: str) -> np.ndarray:
    starts = to_numpy(ring).astype(np.float64)
    if starts.ndim != 2 or starts.shape[1] != 2 or len(starts) < 3:
        raise InputError(f"{name} has shape {starts.shape}, expected [vertices, 2] with 3 vertices or more")
    if not np.isfinite(starts).all():
        raise InputError(f"{name} has a vertex that is not finite")
    edges = np.stack([starts, np.roll(starts, -1, axis=0)], axis=1)
    edges = edges[(edges[:, 0] != edges[:, 1]).any(axis=-1)]
    (x0, y0), (x1, y1) = (edges - starts[0]).transpose(1, 2, 0)
    return edges if (x0 * y1 - x1 * y0).sum() >= 0 else edges[:, ::-1]
