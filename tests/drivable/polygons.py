"""Random polygons, and shapely's answers for them."""

import itertools

import numpy as np
import shapely

import jaxeval


def star(random, centre, smallest, largest, vertices):
    """A simple ring on a lattice of eighths, which float32 holds exactly, in either direction."""
    angles = (np.arange(vertices) + random.uniform(0, 0.5, vertices)) * 2 * np.pi / vertices
    ring = random.uniform(smallest, largest, (vertices, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
    return (np.round((centre + ring) * 8) / 8)[:: random.choice([1, -1])]


def random_polygons(random, stars=3, reach=30):
    """Stars with holes that overlap, a fan of triangles with shared edges, and squares that meet in a T."""
    polygons = []
    for centre in random.integers(-reach, reach, (stars, 2)):
        polygons.append(shapely.Polygon(star(random, centre, 12, 25, 17), [star(random, centre, 3, 8, 7)]))
    centre = random.integers(-reach, reach, 2)
    rim = star(random, centre, 9, 20, 9)
    polygons += [shapely.Polygon([centre, *pair]) for pair in itertools.pairwise(rim[:-1])]
    x, y = random.integers(-reach, reach, 2)
    return [
        *polygons,
        shapely.box(x, y, x + 16, y + 16),
        shapely.box(x + 16, y + 4, x + 24, y + 12, ccw=False),
    ]


def edges_of(polygons):
    return jaxeval.ring_edges(
        [polygon.exterior.coords for polygon in polygons],
        [hole.coords for polygon in polygons for hole in polygon.interiors],
    )


def awkward_points(random, polygons, count, reach=55):
    """Vertices, points on edges, points level with vertices, 1 mm from edges, and anywhere."""
    start, end = random.choice(edges_of(polygons), count).swapaxes(0, 1)
    anywhere = np.round(random.uniform(-reach, reach, (count, 2)) * 8) / 8
    normal = (end - start)[:, ::-1] * [1, -1] / np.linalg.norm(end - start, axis=1, keepdims=True)
    kinds = [
        start,
        start + (end - start) * random.integers(1, 8, (count, 1)) / 8,
        np.stack([anywhere[:, 0], start[:, 1]], 1),
        (start + end) / 2 + normal * random.choice([-1e-3, 1e-3], (count, 1)),
        anywhere,
    ]
    return np.stack(kinds)[random.integers(len(kinds), size=count), np.arange(count)]


def is_outside(polygons, points):
    return ~np.any(
        [shapely.intersects_xy(polygon, points[..., 0], points[..., 1]) for polygon in polygons], 0
    )


def padded(edges, filler=0.0):
    """One `Drivable` for the scenes with these edges."""
    valid = np.arange(123) < np.array([len(own) for own in edges])[:, None]
    stacked = np.full((*valid.shape, 2, 2), filler)
    stacked[valid] = np.concatenate(edges)
    return jaxeval.Drivable(stacked, valid)
