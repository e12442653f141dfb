"""What lies under and around a scene's paths: the map, and the agents' boxes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from jaxeval.data.agent_types import AgentType
from jaxeval.data.map_types import MapType
from jaxeval.data.store.batch import Batch
from jaxeval.pictures.style import Style

# Length and width in metres, for data that records which way an agent faces but not its size.
USUAL_SIZES = {
    AgentType.VEHICLE: (4.5, 2.0),
    AgentType.BUS: (12.0, 2.5),
    AgentType.MOTORCYCLIST: (2.0, 0.8),
    AgentType.CYCLIST: (1.8, 0.6),
    AgentType.PEDESTRIAN: (0.6, 0.6),
}
LANES: Style = {"color": "#c5d0dc", "linewidth": 0.8}
_ROAD = "#f3f4f6"
# From the first type to the last.
_LAYERS: dict[tuple[MapType, MapType], Style] = {
    (MapType.LANE_UNKNOWN, MapType.LANE_BUS): LANES,
    (MapType.EDGE_UNKNOWN, MapType.EDGE_MEDIAN): {"color": "0.62", "linewidth": 0.7},
    (MapType.CROSSWALK, MapType.CROSSWALK): {"color": "#dccb9c", "linewidth": 0.8},
}
_CORNERS = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) / 2


def draw_map(ax: Axes, batch: Batch) -> None:
    """The drivable area, the lanes' centre lines, the edges and the crossings of a batch of one scene."""
    if (road := batch.observed.map) is None:
        return
    ax.grid(False)
    origin = batch.origin[0]
    if road.drivable_edges is not None and road.drivable_valid is not None and road.drivable_valid.any():
        edges = road.drivable_edges[0, road.drivable_valid[0]] + origin
        # A ring's edges follow each other, and a hole's run the other way round.
        starts = np.flatnonzero((edges[1:, 0] != edges[:-1, 1]).any(axis=1)) + 1
        rings = (Path(np.concatenate([ring[:, 0], ring[-1:, 1]])) for ring in np.split(edges, starts))
        ax.add_artist(PathPatch(Path.make_compound_path(*rings), color=_ROAD, linewidth=0, zorder=0.6))
    (left, right), (bottom, top) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
    points = np.where(road.valid[0, ..., None], road.points[0] + origin, np.nan)
    # A piece ends a step short of the next one of its feature.
    joined = np.full_like(points[:, :1], np.nan)
    if road.feature is not None:
        continues = np.flatnonzero(road.feature[0, :-1] == road.feature[0, 1:])
        joined[continues] = points[continues + 1, :1]
    points = np.concatenate([points, joined], axis=1)
    # Only what is in view, or a city's lanes would fill the page's file.
    low, high = np.fmin.reduce(points, axis=1), np.fmax.reduce(points, axis=1)
    in_view = (low <= (right, top)).all(axis=1) & (high >= (left, bottom)).all(axis=1)
    for (first, last), style in _LAYERS.items():
        chosen = in_view & (first.value <= road.type[0]) & (road.type[0] <= last.value)
        ax.add_collection(LineCollection(list(points[chosen]), zorder=0.8, **style), autolim=False)


def uses_usual_sizes(batch: Batch, unit: str) -> bool:
    """Whether the data records which way its agents face, and their types, but not their sizes."""
    observed = batch.observed
    has_types = np.isin(np.asarray(observed.agent_type), list(USUAL_SIZES)).any()
    return bool(unit == "m" and batch.target_heading is not None and has_types and not np.any(observed.size))


def box_sizes(batch: Batch, unit: str) -> np.ndarray:
    """`[agents, 2]` the recorded length and width, or else the usual ones; 0 for no box."""
    observed = batch.observed
    assert observed.size is not None and observed.agent_type is not None
    sizes = observed.size[0]
    if uses_usual_sizes(batch, unit):
        sizes = np.array([USUAL_SIZES.get(kind, (0, 0)) for kind in observed.agent_type[0].tolist()])
    return np.where(observed.valid[0, :, -1:], sizes, 0)


def draw_boxes(ax: Axes, batch: Batch, sizes: np.ndarray, agents: np.ndarray, **style: object) -> None:
    """The boxes of some `agents`, at the present."""
    if (agents := agents & sizes.all(axis=1)).any():
        centre = (batch.last_position[0, agents] + batch.origin[0]) @ [1, 1j]
        turn = np.exp(1j * batch.observed.heading[0, agents, -1])
        corners = centre[:, None] + turn[:, None] * (sizes[agents, None] * _CORNERS @ [1, 1j])
        boxes = PolyCollection(list(np.stack([corners.real, corners.imag], axis=-1)))
        ax.add_collection(boxes, autolim=False).set(**style)
