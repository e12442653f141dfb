import functools
import itertools
import json
from fractions import Fraction

import jax
import numpy as np
import pytest

import jaxeval
from benchmarks.cases.pedestrian_metrics import spiral


def crowd(seed, scenes, agents, modes, steps):
    random = np.random.default_rng(seed)
    start = random.uniform(0, (agents * steps) ** 0.5 / 2, (scenes, agents, 1, 1, 2))
    pred = start + random.normal(0, 0.3, (scenes, agents, modes, steps, 2)).cumsum(-2)
    valid = (random.random((scenes, agents, steps)) < 0.8) & (random.random((scenes, agents, 1)) < 0.9)
    return pred.astype(np.float32), valid, random.random((scenes, agents, modes)) < 0.9


def plain_collisions(pred, valid, mode_valid, threshold, between_steps):
    hit = np.zeros(mode_valid.shape, bool)
    for scene in range(len(pred)):
        for i, j in itertools.combinations(range(pred.shape[1]), 2):
            offset, shared = pred[scene, i].astype(float) - pred[scene, j], valid[scene, i] & valid[scene, j]
            points = [offset[:, shared]]
            if between_steps:
                both = shared[1:] & shared[:-1]
                start, move = offset[:, :-1][:, both], np.diff(offset, axis=1)[:, both]
                share = np.clip(-(start * move).sum(-1) / (move * move).sum(-1), 0, 1)
                points.append(start + share[..., None] * move)
            near = (np.linalg.norm(np.concatenate(points, axis=1), axis=-1) < threshold).any(axis=1)
            hit[scene, [i, j]] |= near & mode_valid[scene, i] & mode_valid[scene, j]
    return hit


@functools.cache
def crowds_collisions(shape, between_steps):
    return plain_collisions(*crowd(0, *shape), 0.3, between_steps)


def one_mode(*paths):
    return np.array(paths, np.float32)[:, None]


@pytest.mark.parametrize(
    ("shape", "between_steps"),
    [
        ((3, 5, 4, 6), False),
        ((4, 45, 50, 7), True),
        ((2, 9, 3, 19), True),
        ((2, 9, 3, 19), False),
        ((2, 9, 3, 1), True),
        ((1, 270, 2, 3), True),
    ],
)
@pytest.mark.usefixtures("each_form")
def test_collisions_agree_with_a_plain_loop(shape, between_steps):
    pred, valid, mode_valid = crowd(0, *shape)
    expected = crowds_collisions(shape, between_steps)
    assert 0.05 < expected.mean() < 0.9
    unread = ~(valid[:, :, None] & mode_valid[..., None])
    for filler in (0, np.nan, np.inf):
        pred[unread] = filler
        result = jaxeval.collisions(
            pred, valid, mode_valid=mode_valid, threshold_m=0.3, between_steps=between_steps
        )
        np.testing.assert_array_equal(result.value, expected)
        np.testing.assert_array_equal(result.valid, mode_valid & valid.any(-1, keepdims=True))


@pytest.mark.usefixtures("each_form")
def test_the_threshold_itself_is_no_collision():
    side_by_side = one_mode([[0, 0], [1, 0]], [[0, 0.25], [1, 0.25]])
    passing = one_mode([[0, 0], [1, 0]], [[1, 0.25], [0, 0.25]])
    for pred in (side_by_side, passing):
        assert jaxeval.collisions(pred, threshold_m=0.25).mean() == 0
        assert jaxeval.collisions(pred, threshold_m=0.2501).mean() == 1


def test_crossing_the_same_place_at_another_time_is_no_collision():
    assert jaxeval.collisions(one_mode([[0, 0], [4, 0]], [[1, -3], [1, 1]])).mean() == 0


def test_each_mode_is_its_own_world():
    pred = np.array([[0, 5], [5, 5]], np.float32)[..., None, None] * np.ones(2, np.float32)
    assert jaxeval.collisions(pred).value.tolist() == [[0, 1], [0, 1]]


def test_padding_does_not_collide():
    result = jaxeval.collisions(np.zeros((2, 1, 1, 2)), [[True], [False]])
    assert (result.mean(), result.count()) == (0, 1)
    assert jaxeval.collisions(np.zeros((1, 1, 1, 2))).mean() == 0
    assert jaxeval.collisions(np.zeros((2, 1, 1, 2)), [[False], [False]]).count() == 0


@pytest.mark.usefixtures("each_form")
@pytest.mark.parametrize("shape", [(0, 3, 4, 5, 2), (3, 0, 4, 5, 2)])
def test_no_scenes_or_no_agents(shape):
    assert jaxeval.collisions(np.zeros(shape)).value.shape == shape[:3]


@pytest.mark.usefixtures("each_form")
def test_a_broken_forecast_erases_no_collision():
    for bad in (np.nan, np.inf, -np.inf):
        pred = one_mode(
            [[bad, 0], [0, 0]], [[9, 9], [0, 0.1]], [[5, 5], [6, 6]], [[5, 5], [7, 7]], [[-5, 0], [-5, 0]]
        )
        np.testing.assert_array_equal(jaxeval.collisions(pred).value[:, 0], [np.nan, 1, 1, 1, 0])


def test_each_scene_is_recentred_on_a_real_finite_point():
    scene = np.array([0, np.nan, 4e6, 4e6 + 0.19, 4e6 + 0.4])[:, None, None, None] * [1, 0]
    valid = np.array([[[False]] + [[True]] * 4] * 2)
    result = jaxeval.collisions(np.stack([scene, -scene]), valid)
    np.testing.assert_array_equal(result.value[..., 0], [[0, np.nan, 1, 1, 0]] * 2)


def test_collisions_of_1000_agents_need_little_memory():
    pred = jax.ShapeDtypeStruct((16, 1000, 20, 12, 2), np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        memory = jax.jit(jaxeval.collisions).lower(pred).compile().memory_analysis()
    assert memory.temp_size_in_bytes < memory.argument_size_in_bytes / 4


def test_collisions_under_vmap_and_grad():
    pred, valid, _ = crowd(0, 3, 5, 4, 6)
    np.testing.assert_array_equal(
        jax.vmap(jaxeval.collisions)(pred, valid).value, jaxeval.collisions(pred, valid).value
    )
    assert not jax.grad(lambda pred: jaxeval.collisions(pred, valid).mean())(pred).any()


def test_wrong_shapes_are_refused():
    pred = np.zeros((3, 4, 5, 2))
    with pytest.raises(jaxeval.InputError, match=r"\(4, 5, 2\), expected"):
        jaxeval.collisions(pred[0])
    with pytest.raises(jaxeval.InputError, match=r"\(3, 1\), expected \(3, 5\)"):
        jaxeval.collisions(pred, np.ones((3, 1), bool))
    with pytest.raises(jaxeval.InputError, match=r"\(4,\), expected \(3, 4\)"):
        jaxeval.collisions(pred, mode_valid=np.ones(4, bool))
    with pytest.raises(jaxeval.InputError, match=r"\(3, 5, 2\) and others has shape \(1, 4, 5, 2\)"):
        jaxeval.path_collision(pred[:, 0], None, pred[:1], None)


def test_path_collision_agrees_with_trajnetplusplustools():
    tools = pytest.importorskip("trajnetplusplustools")
    pred, valid, _ = crowd(1, 300, 4, 1, 5)
    paths = pred[:, :, 0].astype(float)
    paths[:, 1:][np.random.default_rng(0).random((300, 3, 5)) < 0.1] = np.nan
    expected = []
    for scene, known in zip(paths, valid, strict=True):
        path, *others = (
            [tools.TrackRow(int(step), agent, *scene[agent, step]) for step in np.flatnonzero(known[agent])]
            for agent in range(4)
        )
        expected.append(any(tools.metrics.collision(path, other, len(path)) for other in others))
    assert 10 < sum(expected) < 290
    result = jaxeval.path_collision(paths[:, 0], valid[:, 0], paths[:, 1:], valid[:, 1:])
    np.testing.assert_array_equal(result.value, expected)
    np.testing.assert_array_equal(result.valid, valid[:, 0].any(-1))


@pytest.mark.parametrize(
    ("other", "other_valid", "expected"),
    [
        ([[1, 0], [0, 0], [9, 9]], [1, 1, 1], 1),  # at a midpoint
        ([[1, 0], [-2, 0], [-9, 0]], [1, 1, 1], 0),  # only between the points that are read
        ([[2, 0], [9, 9], [0, 0]], [1, 0, 1], 1),  # at the midpoint of a gap
        ([[0, 0], [1, 0], [2, 0]], [0, 1, 0], 0),  # at the only shared step
        ([[0, 0], [np.nan, np.nan], [2, 0]], [1, 1, 1], 0),
        ([[9, 9], [9, 9], [2, 0]], [1, 1, 1], 1),
    ],
)
def test_path_collision_reads_ends_and_midpoints(other, other_valid, expected):
    path = [[0.0, 0.0], [1.0, 0.0], [2.0, 0.0]]
    assert jaxeval.path_collision(path, None, [other], [other_valid]).value == expected


def test_path_collision_of_a_broken_or_lone_path():
    assert np.isnan(jaxeval.path_collision([[0, 0], [np.nan, 0]], None, np.zeros((1, 2, 2)), None).value)
    assert jaxeval.path_collision(np.zeros((2, 2)), None, np.zeros((0, 2, 2)), None).value == 0
    assert jaxeval.path_collision(np.zeros((1, 2)), None, np.zeros((1, 1, 2)), None).value == 0


@pytest.mark.parametrize(("dtype", "reach_cm"), [(np.float32, 10_000), (np.float64, 4 * 10**8)])
def test_path_collision_is_exact_on_centimetre_data(dtype, reach_cm):
    """The midpoint's offset takes every half centimetre around the threshold."""
    half_cm = np.array([(x, y) for x in range(42) for y in range(42) if 39**2 < x * x + y * y < 41**2] * 20)
    start = np.random.default_rng(0).integers(-reach_cm, reach_cm, (len(half_cm), 1, 2))
    path = start + np.array([[0, 0], [30, 7]])
    sideways = half_cm[:, ::-1] * [1, -1]
    other = path + np.stack([sideways, half_cm - sideways], axis=1)
    result = jaxeval.path_collision(
        (path / 100).astype(dtype), None, (other[:, None] / 100).astype(dtype), None
    )
    expected = [Fraction(x * x + y * y, 200**2) <= Fraction(1, 5) ** 2 for x, y in half_cm.tolist()]
    np.testing.assert_array_equal(result.value, expected)


def test_collision_rate_of_the_spiral_on_eth_ucy(real_data):
    expected = json.loads((real_data / "eth_ucy/expected.json").read_text())["spiral_20"]["complete"]
    data = jaxeval.prepare("eth_ucy", real_data / "eth_ucy").select(context=False)
    totals = np.zeros((5, 2))
    for batch in data.batches(64, one_shape=True):
        rate = jaxeval.collisions(spiral(batch), batch.valid).mean_over((1, 2))
        np.add.at(totals, batch.row, np.stack([rate.value, rate.valid], axis=1))
    wanted = [expected[row]["collision_rate"] for row in data.info.rows]
    np.testing.assert_allclose(totals[:, 0] / totals[:, 1], wanted, atol=1e-3)
