"""The nearest polylines beside a plain float64 loop."""

import functools

import jax
import numpy as np
import pytest

from jaxeval import Map, nearest_polylines

SCENES, AGENTS, LINES = 3, 4, 7


@pytest.fixture
def inputs():
    random = np.random.default_rng(0)
    valid = np.arange(20) < random.integers(0, 21, (SCENES, LINES, 1))
    valid[0, 2:], valid[1, 3] = False, False
    points = np.where(valid[..., None], random.normal(0, 30, (*valid.shape, 2)), np.nan).astype(np.float32)
    width = np.where(valid.any(axis=-1), random.random((SCENES, LINES)), np.inf).astype(np.float32)
    road_map = Map(points, valid, random.integers(1, 21, (SCENES, LINES)), width=width)
    return road_map, random.normal(0, 30, (SCENES, AGENTS, 2)), random.uniform(-4, 4, (SCENES, AGENTS))


@pytest.mark.parametrize("count", [5, 9])
def test_agrees_with_a_loop(inputs, count):
    road_map, position, heading = inputs
    found = jax.device_get(jax.jit(functools.partial(nearest_polylines, count=count))(*inputs))
    for scene, agent in np.ndindex(SCENES, AGENTS):
        valid = road_map.valid[scene]
        offset = (road_map.points[scene] - position[scene, agent]) @ [1, 1j]
        distance = {line: abs(offset[line, valid[line]]).min() for line in range(LINES) if valid[line].any()}
        order = sorted(distance, key=distance.get)[:count]
        own, places = jax.tree.map(lambda array, at=(scene, agent): array[at], found), len(order)
        assert own.index.tolist() == order + [-1] * (count - places)
        local = np.where(valid, offset * np.exp(-1j * heading[scene, agent]), 0)[order]
        np.testing.assert_allclose(own.points[:places] @ [1, 1j], local, atol=1e-4)
        for name in ("valid", "type", "width"):
            np.testing.assert_array_equal(getattr(own, name)[:places], getattr(road_map, name)[scene, order])
        assert not any(array[places:].any() for array in (own.points, own.valid, own.type, own.width))


def test_any_leading_axes_give_the_same(inputs):
    road_map, position, heading = inputs
    whole = jax.jit(functools.partial(nearest_polylines, count=5))
    one_agent = whole(road_map, position[:, 1], heading[:, 1])
    one_scene = whole(jax.tree.map(lambda array: array[2], road_map), position[2], heading[2])
    np.testing.assert_allclose(one_agent.points[2], one_scene.points[1], atol=1e-5)
    np.testing.assert_allclose(one_scene.points, whole(*inputs).points[2], atol=1e-5)


def test_masked_and_broken_agents_get_nothing_and_gradients_stay_finite(inputs):
    road_map, position, heading = inputs
    position[1, 0], heading[1, 1], valid = np.nan, np.inf, np.tile(np.arange(AGENTS) < 3, (SCENES, 1))

    def total(points, position, heading):
        found = nearest_polylines(road_map._replace(points=points), position, heading, 5, valid=valid)
        return found.points.sum(), found.valid.any(axis=(-2, -1))

    gradients, has_any = jax.jit(jax.grad(total, (0, 1, 2), has_aux=True))(road_map.points, position, heading)
    assert has_any[1].tolist() == [False, False, True, False]
    assert all(np.isfinite(each).all() and each.any() for each in gradients)


def test_wrong_shapes_are_refused(inputs):
    road_map, position, heading = inputs
    with pytest.raises(ValueError, match=r"heading has shape \(1, 4\), expected \(3, 4\)"):
        nearest_polylines(road_map, position[:1], heading[:1], 5)
    with pytest.raises(ValueError, match="maps=True"):
        nearest_polylines(None, position, heading, 5)
