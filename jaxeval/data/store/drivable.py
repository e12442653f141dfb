"""A batch's drivable area: each scene's own polygons, or its place in a district that is stored once."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxeval.data.store.arrays import StoredArray
from jaxeval.data.store.batch import Batch
from jaxeval.data.store.manifest import MAP
from jaxeval.drivable.edges import Drivable

if TYPE_CHECKING:
    from jaxeval.drivable.districts import Districts, InDistricts

DISTRICT = "district"  # the extra that gives each agent's district, by its place in `shared_districts`
_EDGES, _EDGE_COUNT = "district_edges", "district_edge_count"


def shared_districts(edges: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """`Source.shared` for districts with these `[E, 2, 2]` edges, in the files' coordinates."""
    return {_EDGES: np.concatenate(edges), _EDGE_COUNT: np.array([len(own) for own in edges], np.int64)}


class DrivableReader:
    """Indexes a folder's districts when they are first needed."""

    def __init__(self, shared: Mapping[str, StoredArray]) -> None:
        self._shared = shared

    def of(self, batch: Batch) -> "Drivable | InDistricts | None":
        if MAP + _EDGES in self._shared:
            return self._districts.around(batch.extras[DISTRICT][:, 0], batch.origin)
        scene_map = batch.observed.map
        if scene_map is None or scene_map.drivable_edges is None or not scene_map.drivable_edges.size:
            return None
        return Drivable(scene_map.drivable_edges, scene_map.drivable_valid)

    @functools.cached_property
    def _districts(self) -> "Districts":
        from jaxeval.drivable.districts import Districts  # it imports JAX, which preparing data does not need

        edges, counts = (self._shared[MAP + name].read() for name in (_EDGES, _EDGE_COUNT))
        return Districts(np.split(edges, np.cumsum(counts)[:-1]))
