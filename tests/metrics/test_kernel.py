"""The displacement kernel: its forms, its memory, and the inputs that it takes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from jaxeval.metrics import reduction
from jaxeval.metrics.ranking import largest
from tests import reference
from tests.reference import random_case


def minima(pred, target, valid):
    return jaxeval.min_ade(pred, target, valid).mean(), jaxeval.min_fde(pred, target, valid).mean()


def inputs(**sizes):
    case = random_case(**sizes)
    return case["pred"], case["target"], case["valid"]


@pytest.mark.parametrize(("modes", "steps"), [(20, 12), (6, 60), (6, 80), (10, 12), (7, 37)])
@pytest.mark.parametrize("used", [slice(0, 1), slice(1, 2), slice(0, 2)], ids=["ade", "fde", "both"])
def test_temporaries_stay_under_a_quarter_of_the_input(modes, steps, used):
    arrays = inputs(scenes=64, agents=32, modes=modes, steps=steps)
    compiled = (
        jax.jit(lambda *arrays: minima(*arrays)[used])
        .lower(*jax.device_put(arrays, jax.devices("cpu")[0]))
        .compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < sum(array.nbytes for array in arrays) / 4


@pytest.mark.parametrize("steps", [1, 12, 33])
@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_every_platforms_form_agrees_with_the_loop(steps, dimensions):
    pred, target, valid = inputs(steps=steps, dimensions=dimensions)
    for form in (reduction._fused, reduction._separate):
        errors = jax.device_get(jax.jit(form, static_argnums=3)(pred, target, valid, True))
        for scene, agent in np.argwhere(valid.any(axis=-1)):
            distances = np.array(
                [
                    reference.distances(p, target[scene, agent], valid[scene, agent])
                    for p in pred[scene, agent]
                ]
            )
            expected = distances.sum(axis=1), distances[:, -1], distances.max(axis=1)
            np.testing.assert_allclose([error[scene, agent] for error in errors[:3]], expected, rtol=1e-5)


def test_one_mode_of_twelve_steps_is_the_same_in_pieces():
    pred, target, valid = inputs(scenes=40, modes=1, steps=12)
    valid[1, :, 3:], valid[2, :, 8:], pred[0, 0, 0, 5] = False, False, np.nan
    pred[:, :, 0][~valid] = np.inf
    whole, in_pieces = (
        jax.jit(form, static_argnums=3)(pred, target, valid, True)
        for form in (reduction._fused, reduction._in_pieces)
    )
    assert np.isnan(in_pieces.total).sum() == 1
    for name in ("total", "final", "steps"):
        np.testing.assert_allclose(getattr(in_pieces, name), getattr(whole, name), rtol=1e-6)
    np.testing.assert_allclose(in_pieces.peak[1:], whole.peak[1:], rtol=1e-6)  # it has no meaning beside NaN
    assert jaxeval.ade(pred[:0, :, 0], target[:0]).count() == 0


def test_fde_reads_only_the_last_valid_step():
    pred = np.float32([[np.nan, 0], [3, 4]])
    assert jaxeval.fde(pred, np.zeros_like(pred)).value == 5
    assert jaxeval.min_fde(pred[None], np.zeros_like(pred)).value == 5


def test_an_agent_with_no_mode_has_no_value():
    result = jaxeval.min_ade(np.ones((2, 3, 2)), np.zeros((3, 2)), mode_valid=[False, False])
    assert (result.value, result.valid) == (0, False)


def test_no_agents_at_all():
    assert np.isnan(jaxeval.min_ade(np.zeros((0, 3, 4, 2)), np.zeros((0, 4, 2))).mean())


def test_recentre_serves_users_who_jit():
    pred, target, valid = inputs()
    offset = np.array([4e6, 5e5]) * np.arange(1, 4)[:, None, None, None]
    far_target = np.where(valid[..., None], target + offset, np.nan)
    near_pred, near_target, start = jaxeval.recentre(
        pred + offset[:, None], far_target, valid, also=[offset[:, 0]]
    )
    np.testing.assert_allclose(
        jax.jit(minima)(near_pred, near_target, valid), minima(pred, target, valid), rtol=1e-5
    )
    np.testing.assert_allclose((near_target - start[:, None])[valid], target[valid], atol=1e-5)


def test_a_device_prediction_meets_a_float64_target():
    error = jaxeval.ade(jnp.float32([[4_000_000, 0]]), np.array([[4_000_000.1, 0]]))
    assert error.value == pytest.approx(0.1, abs=1e-6)


@pytest.mark.may_skip  # torch is large, and no dependency
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_takes_torch_tensors(dtype):
    torch = pytest.importorskip("torch")
    pred, target, valid = map(torch.from_numpy, inputs())
    pred = pred.to(getattr(torch, dtype)).requires_grad_()
    expected = minima(pred.detach().float().numpy(), target.numpy(), valid.numpy())
    np.testing.assert_allclose(minima(pred, target, valid), expected, rtol=1e-5)


@pytest.mark.parametrize("modes", [2, 6, 25])
@pytest.mark.parametrize("last_wins", [False, True])
def test_ranking_is_a_stable_sort(modes, last_wins):
    scores = np.random.default_rng(0).integers(0, 4, (5, 7, modes)).astype(np.float32)
    expected = (
        np.argsort(scores, kind="stable")[..., ::-1] if last_wins else np.argsort(-scores, kind="stable")
    )
    for count in (1, modes):
        ranked = jax.jit(largest, static_argnums=1, static_argnames="last_wins")(
            scores, count, last_wins=last_wins
        )
        np.testing.assert_array_equal(ranked, expected[..., :count])


def test_heading_prefers_orientations():
    standing, options = np.zeros((2, 2)), {"last_position": np.zeros(2), "dt": 0.4}
    walking, facing = np.array([[1.0, 0], [2, 0]]), np.radians([350.0, 180.0])
    assert not jaxeval.heading_error(walking, standing, **options).valid.any()
    assert jaxeval.heading_error(standing, walking, **options).value.tolist() == [90, 90]
    own = jaxeval.heading_error(standing, walking, headings=facing, **options)
    np.testing.assert_allclose(own.value, [10, 180], atol=1e-3)
    both = jaxeval.heading_error(
        standing, standing, headings=facing, target_headings=np.radians([20.0, -170]), **options
    )
    np.testing.assert_allclose(both.value, [30, 10], atol=1e-3)


@pytest.mark.may_skip
@pytest.mark.parametrize(("modes", "steps"), [(20, 12), (6, 60)])
def test_an_accelerator_agrees_with_the_cpu(modes, steps):
    if jax.default_backend() == "cpu":
        pytest.skip("needs a GPU or a TPU")
    case = random_case(scenes=200, agents=9, modes=modes, steps=steps)
    case["pred"][0, 0, 0, 0, 0] = np.nan
    tallies = [
        jaxeval.protocol("av2").tally(**jax.device_put(case, jax.devices(backend)[0])).scalars()
        for backend in (None, "cpu")
    ]
    assert tallies[0] == pytest.approx(tallies[1], rel=1e-5, nan_ok=True)
    assert tallies[0]["non_finite_agents"] == 1


def test_heading_errors_are_right_to_float32s_rounding_all_around():
    turns = np.linspace(-np.pi, np.pi, 4001)
    steps = np.stack([np.cos(turns), np.sin(turns)], axis=-1).astype(np.float32)[:, None]
    ahead = np.broadcast_to(np.float32([1, 0]), steps.shape)
    error = jaxeval.heading_error(steps, ahead, last_position=0 * steps[:, 0], dt=1).value
    exact = np.degrees(np.abs(np.arctan2(*steps.astype(float).T[::-1]))).T
    np.testing.assert_allclose(error, exact, rtol=3e-7, atol=0)
