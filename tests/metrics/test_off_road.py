"""Off-road against shapely. test_rules.py holds it to the rules that every metric keeps."""

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval import Drivable, InputError, off_road, ring_edges
from jaxeval.drivable.districts import Districts
from tests.drivable.polygons import awkward_points, edges_of, is_outside, padded, random_polygons, shapely

SQUARE = [[0, 0], [10, 0], [10, 10], [0, 10]]


def random_scenes(seed, scenes=5, shape=(301, 2, 1)):
    random = np.random.default_rng(seed)
    polygons = [random_polygons(random, stars=1 + scene % 3) for scene in range(scenes)]
    pred = np.stack([awkward_points(random, own, np.prod(shape)).reshape(*shape, 2) for own in polygons])
    outside = np.stack([is_outside(*scene) for scene in zip(polygons, pred, strict=True)])
    return pred, [edges_of(own) for own in polygons], outside


def in_districts(edges, origin=(0.0, 0.0)):
    districts = Districts([own + origin for own in edges])
    return districts.around(np.arange(len(edges)), np.broadcast_to(origin, (len(edges), 2)))


def test_each_point_agrees_with_shapely(each_form):
    for seed in range(12):
        pred, edges, outside = random_scenes(seed)
        assert 0.1 < outside.mean() < 0.5
        np.testing.assert_array_equal(off_road(pred, padded(edges, np.nan)).value, outside[..., 0])


def test_an_index_of_cells_agrees_with_shapely_however_far_the_point(each_form):
    random = np.random.default_rng(0)
    # The long strip's edges pass through many cells, and lie on the borders of others.
    strip = shapely.Polygon([(-500, -504), (400, -504), (404, 300), (396, 300), (396, -496), (-500, -490)])
    districts = [[*random_polygons(random, stars, reach=300), strip] for stars in (150, 40)]
    origin = np.array([[7.25, -3.5], [-100.0, 20.125], [0.0, 0.0]])
    district = np.array([1, 0, 0])
    points = np.stack([awkward_points(random, districts[d], 6000, reach=520) for d in district])
    points[:, :5] = [[1e5, 0], [-1e5, 0], [0, 3e38], [-3e38, -3e38], [398, -1e4]]
    expected = [is_outside(districts[d], own) for d, own in zip(district, points, strict=True)]
    far = np.array([4e6, -5e5])
    area = Districts([edges_of(own) + far for own in districts]).around(district, origin + far)
    pred = (points - origin[:, None]).reshape(3, 3000, 2, 1, 2)
    np.testing.assert_array_equal(off_road(pred, area).value.reshape(3, -1), expected)


@pytest.mark.parametrize("area_of", [padded, in_districts])
def test_a_mode_is_off_road_if_any_point_that_counts_is(area_of, each_form):
    pred, edges, outside = random_scenes(1, scenes=4, shape=(37, 3, 5))
    random = np.random.default_rng(2)
    valid = (random.random((4, 37, 5)) < 0.6) & (random.random((4, 37, 1)) < 0.7)
    mode_valid = random.random((4, 37, 3)) < 0.8
    read = valid[:, :, None] & mode_valid[..., None]
    expected = (outside & read).any(axis=-1).astype(float)
    pred[~read] = np.nan
    for index, fault in zip(np.argwhere(read)[::40], [np.nan, np.inf, -np.inf], strict=False):
        pred[(*index, 1)], expected[tuple(index[:3])] = fault, np.nan
    result = off_road(pred, area_of(edges), valid, mode_valid=mode_valid)
    np.testing.assert_array_equal(result.value, expected)
    np.testing.assert_array_equal(result.valid, read.any(axis=-1))


def test_an_index_of_cells_passes_through_every_transformation():
    pred, edges, outside = random_scenes(3, scenes=2, shape=(7, 3, 4))
    mesh, spec = jax.sharding.Mesh(np.array(jax.devices()[:1]), "scenes"), jax.P("scenes")

    @jax.jit
    def transformed(*inputs):
        return (
            jax.vmap(off_road)(*inputs),
            jax.lax.map(lambda scene: off_road(*scene), inputs),
            jax.shard_map(off_road, mesh=mesh, in_specs=spec, out_specs=spec)(*inputs),
        ), jax.grad(lambda pred: off_road(pred, inputs[1]).mean())(inputs[0])

    results, gradient = transformed(pred, in_districts(edges, (2500.3, 1200.7)))
    assert not np.any(gradient)
    for result in results:
        np.testing.assert_array_equal(result.value, outside.any(axis=-1))


@pytest.mark.parametrize("area_of", [padded, in_districts])
def test_every_loop_on_an_accelerator_has_a_constant_bound(area_of):
    pred, edges, _ = random_scenes(0, scenes=2, shape=(7, 3, 4))
    traced = jax.jit(off_road).trace(pred, area_of(edges))
    on_gpu, on_cpu = (traced.lower(lowering_platforms=(name,)).as_text() for name in ("cuda", "cpu"))
    conditions = [text.split("cond {")[1:] for text in (on_gpu, on_cpu)]
    bounded = [["stablehlo.constant" in loop.split("} do {")[0] for loop in own] for own in conditions]
    assert all(bounded[0])
    assert not all(bounded[1])


def test_rounding_opens_no_gap_along_a_seam_whose_sides_have_other_vertices():
    random = np.random.default_rng(0)
    start, along = np.array([4e6 + 0.1, 5e5 + 0.3]), np.array([153.3, 91.7])
    seam = start + np.linspace(0, 1, 8)[:, None] * along
    edges = ring_edges([[seam[0], seam[-1], seam[0] + [0, 9]], [*seam, seam[-1] - [0, 9]]])
    pred = start + random.random((500, 1, 1, 1)) * along
    assert not off_road(pred, Drivable(edges)).value.any()


def test_a_wild_first_point_costs_the_others_no_precision():
    far = np.array([4e6, 5e5])
    pred = np.array([[1e12, 1e12], [9.999, 5], [10.001, 5]]).reshape(3, 1, 1, 2) + far
    assert off_road(pred, Drivable(ring_edges([SQUARE + far]))).value.tolist() == [[1], [0], [1]]


def test_a_mirrored_scene_has_the_same_flags():
    pred, edges, outside = random_scenes(0)
    mirrored = padded([own * [1, -1] for own in edges], np.nan)
    np.testing.assert_array_equal(off_road(pred * [1, -1], mirrored).value, outside[..., 0])


def test_a_scene_whose_polygons_are_missing_not_finite_or_too_coarse_has_no_value(each_form):
    square = ring_edges([SQUARE])
    broken = np.where(np.arange(16).reshape(4, 2, 2) == 5, np.nan, square)
    area = padded([square, square[:0], broken, square + 4e6])
    pred = np.array([5, 5, 5, 4e6 + 5]).repeat(2).reshape(4, 1, 1, 1, 2)
    np.testing.assert_array_equal(jax.jit(off_road)(pred, area).value.ravel(), [0, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    ("area", "message"),
    [
        (Drivable(np.zeros((4, 2, 2))), r"edges has shape \(4, 2, 2\), expected \(3, 4, 2, 2\)"),
        (Drivable(np.zeros((1, 4, 2, 2))), r"edges has shape \(1, 4, 2, 2\), expected \(3, 4, 2, 2\)"),
        (Drivable(np.zeros((3, 4, 2, 2)), np.ones((3, 1))), r"valid has shape \(3, 1\), expected \(3, 4\)"),
        (Drivable(np.zeros((3, 0, 2, 2))), "holds no edge"),
        (None, "prepared with maps"),
    ],
)
def test_refuses_an_area_that_does_not_fit(area, message):
    with pytest.raises(InputError, match=message):
        off_road(np.zeros((3, 5, 6, 7, 2)), area)


@pytest.mark.parametrize(
    ("outlines", "message"),
    [
        (SQUARE, r"outline 0 has shape \(2,\)"),
        ([SQUARE, [[0, 0], [1, np.nan], [2, 2]]], "outline 1 .* finite"),
    ],
)
def test_refuses_what_is_no_ring(outlines, message):
    with pytest.raises(InputError, match=message):
        jaxeval.ring_edges(outlines)
