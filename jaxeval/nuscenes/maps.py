"""Reads a district's drivable polygons from the map expansion."""

from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from jaxeval.drivable.edges import MAX_DISTRICT_SIZE_M, ring_edges
from jaxeval.errors import InputError
from jaxeval.nuscenes.tables import decode_file

_Coordinate = Annotated[float, msgspec.Meta(gt=-1e9, lt=1e9)]
_Size = Annotated[float, msgspec.Meta(gt=0, le=MAX_DISTRICT_SIZE_M)]


class _Node(msgspec.Struct, gc=False):
    token: str | None
    x: _Coordinate
    y: _Coordinate


class _Hole(msgspec.Struct, gc=False):
    node_tokens: list[str | None]


class _Polygon(msgspec.Struct, gc=False):
    token: str | None  # a few of the published ones are null
    exterior_node_tokens: list[str | None]
    holes: list[_Hole]


class _Area(msgspec.Struct, gc=False):
    polygon_tokens: list[str | None]


class _Expansion(msgspec.Struct, gc=False):
    canvas_edge: tuple[_Size, _Size]
    node: list[_Node]
    polygon: list[_Polygon]
    drivable_area: list[_Area]


def read_district(root: Path, location: str) -> np.ndarray:
    """The edges `[E, 2, 2]` of a district's drivable area, cut to the map's canvas as in the devkit."""
    folder = root / "maps" / "expansion"
    path = folder / f"{Path(location).name}.json"
    if not path.is_file():
        raise InputError(
            f"district {location} has no map: there is no file {path}. "
            f"Unpack the map expansion, version 1.3, into {folder.parent}"
        )
    expansion = decode_file(path, _Expansion)
    try:
        edges = _drivable_edges(expansion)
    except KeyError as error:
        raise InputError(f"{path} lacks the record {str(error)[:80]}: download it again") from None
    for axis, size in enumerate(expansion.canvas_edge):
        edges = _cut(_cut(edges, axis, 0, side=-1), axis, size, side=1)
    if not len(edges):
        raise InputError(
            f"the map of district {location} is empty: {path} has no drivable area. Download it again"
        )
    return edges


def _drivable_edges(expansion: _Expansion) -> np.ndarray:
    points = {node.token: (node.x, node.y) for node in expansion.node}
    by_token = {None: _Polygon(None, [], [])} | {polygon.token: polygon for polygon in expansion.polygon}
    tokens = dict.fromkeys(token for area in expansion.drivable_area for token in area.polygon_tokens)
    polygons = [by_token[token] for token in tokens if len(by_token[token].exterior_node_tokens) >= 3]
    outlines = [polygon.exterior_node_tokens for polygon in polygons]
    holes = [hole.node_tokens for polygon in polygons for hole in polygon.holes if len(hole.node_tokens) >= 3]
    return ring_edges(*([[points[token] for token in ring] for ring in rings] for rings in (outlines, holes)))


def _cut(edges: np.ndarray, axis: int, limit: float, *, side: int) -> np.ndarray:
    """Cuts off what lies on one side of a line, and closes the polygons with new edges along it."""
    is_beyond = side * (edges[..., axis] - limit) > 0
    edges, is_beyond = edges[~is_beyond.all(axis=1)], is_beyond[~is_beyond.all(axis=1)]
    edge, end = np.nonzero(is_beyond)
    inner, outer = edges[edge, 1 - end], edges[edge, end]
    met = inner + (outer - inner) * ((limit - inner[:, axis]) / (outer - inner)[:, axis])[:, None]
    met[:, axis] = limit
    edges[edge, end] = met
    exits, entries = (np.sort(met[end == which], axis=0) for which in (1, 0))
    return np.concatenate([edges, np.stack([exits, entries], axis=1)])
