"""Faults that people report in other evaluators. The target is at the origin, and numbers are errors.

Those that concern files, windows and Waymo's mAP are tested beside those features.
"""

import importlib
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from tests.compiled import jitted_tally

ETH, AV2, NUSCENES = map(jaxeval.protocol, ("eth_ucy", "av2", "nuscenes"))


def points(errors):
    errors = np.asarray(errors, np.float32)
    return np.stack([errors, np.zeros_like(errors)], axis=-1)


def tally(protocol, errors, valid=None, **arrays):
    """`errors` is [agents, modes, steps] of one scene."""
    pred = points(errors)[None]
    arrays = {
        name: np.asarray(array)[None]
        for name, array in {"valid": valid, **arrays}.items()
        if array is not None
    }
    return protocol.tally(pred, np.zeros_like(pred[:, :, 0]), **arrays)


def means(*arguments, **arrays):
    return tally(*arguments, **arrays).compute()


def test_per_agent_and_per_scene_minima_have_their_own_names():
    result = means(ETH, [[[0], [4]], [[4], [0]]])
    assert (result["minADE_2"], result["JADE_2"], result["sceneADE_2"]) == (0, 2, 2)


def test_which_mode_ade_is_read_from():
    result = means(AV2, [[[0, 3], [2, 2]]], probs=[[0.5, 0.5]])
    assert (result["minADE_6"], result["ADE_at_minFDE_6"]) == (1.5, 2)


def test_more_unranked_modes_than_allowed_are_refused():
    with pytest.raises(ValueError, match=r"21 modes .* allows 20"):
        tally(ETH, np.ones((1, 21, 1)))


def test_top_k_is_the_most_probable_and_needs_probabilities():
    assert means(AV2, [[[5], [1]]], probs=[[0.1, 0.9]])["minADE_1"] == 1
    with pytest.raises(ValueError, match="probabilities"):
        tally(NUSCENES, [[[5], [1]]])


def test_padded_modes_do_not_win():
    assert means(ETH, [[[3], [0]]], mode_valid=[[True, False]])["minADE_2"] == 3


def test_axes_of_size_one_stay():
    result = jaxeval.min_ade(np.float32([3, 4]).reshape(1, 1, 1, 1, 2), np.zeros((1, 1, 1, 2)))
    assert result.value.tolist() == [[5]]
    assert result.valid.shape == (1, 1)


def test_brier_is_not_minimised_jointly_unless_asked():
    case = {"errors": [[[1.0], [1.2]]], "probs": [[0.1, 0.9]]}
    assert means(AV2, **case)["brier-minFDE_6"] == pytest.approx(1.81)
    assert means(AV2.replace(brier_mode="joint_minimum"), **case)["brier-minFDE_6"] == pytest.approx(1.21)


@pytest.mark.parametrize("probs", [(2.0, -1.0), (1.0, 1.0), (np.nan, 1.0)])
def test_logits_are_refused_or_counted(probs):
    with pytest.raises(ValueError, match="sum to 1"):
        tally(AV2, [[[1], [2]]], probs=[probs])
    pred = points([[[1], [2]]])
    result = jitted_tally(AV2)(pred, 0 * pred[:, 0], probs=np.float32([probs])).scalars()
    assert result["agents_with_invalid_probabilities"] == 1
    assert math.isnan(result["MR_6"])
    assert math.isnan(result["brier-minFDE_6"])


@pytest.mark.parametrize("errors", [[3, 0], [0, 2]])
def test_miss_rules_differ(errors):
    assert (means(NUSCENES, [[errors]])["MissRate_1"], means(AV2, [[errors]])["MR_1"]) == (1, 0)


def test_error_at_a_time_against_up_to_it():
    result = tally(ETH.replace(horizons=(2,)), [[[1, 2, 3]]])
    assert [result.compute()[key] for key in ("FDE", "ADE", "FDE@2", "ADE@2")] == [3, 2, 2, 1.5]
    assert result.report().rows["all"].error_by_step == [1, 2, 3]


def test_padded_agents_are_not_counted():
    row = tally(ETH, [[[2, 2]], [[0, 0]]], [[True, True], [False, False]]).report().rows["all"]
    assert (row.metrics["ADE"], row.counts["ADE"], row.agents) == (2, 1, 1)


@pytest.mark.parametrize("filler", [99, -1, np.nan, np.inf])
@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_filler_under_the_mask(filler, transform):
    assert (
        transform(jaxeval.ade)(points([1, filler, 3]), points([0, 0, 0]), np.array([True, False, True])).value
        == 2
    )


def test_a_missing_last_step():
    case = [[[1, 2, 99]]], [[True, True, False]]
    assert means(ETH, *case)["FDE"] == 2
    row = tally(ETH.replace(final_step="required"), *case).report().rows["all"]
    assert (row.counts["FDE"], row.counters["agents_not_valid_at_the_horizon"]) == (0, 1)


def test_padding_does_not_collide():
    assert (
        means(ETH.with_metrics("collision_rate"), [[[0, 0]], [[0, 0]]], [[True] * 2, [False] * 2])[
            "collision_rate"
        ]
        == 0
    )


def test_collisions_read_every_mode():
    result = means(ETH.with_metrics("collision_rate"), [[[0, 0], [5, 5]], [[9, 9], [5, 5]]])
    assert result["collision_rate"] == 0.5


def test_a_mask_that_broadcasts_is_refused():
    with pytest.raises(ValueError, match=r"\(2, 1\).*\(2, 3\)"):
        jaxeval.ade(np.zeros((2, 3, 2)), np.zeros((2, 3, 2)), np.ones((2, 1), bool))


def test_nothing_to_score():
    for nothing in (tally(AV2, [[[1]]], [[False]]), AV2.empty(modes=6, steps=60)):
        row = nothing.report().rows["all"]
        assert all(map(math.isnan, row.metrics.values()))
        assert set(row.counts.values()) == {0}


def test_the_mean_is_not_a_mean_of_batch_means():
    assert tally(ETH, [[[1]]] * 3).merge(tally(ETH, [[[5]]])).compute()["ADE"] == 2


def test_the_gradient_of_a_norm_at_zero():
    for metric, pred in ((jaxeval.ade, points([0, 0])), (jaxeval.min_fde, points([[0, 0]]))):
        value, gradient = jax.value_and_grad(lambda p, metric=metric: metric(p, points([0, 0])).mean())(pred)
        assert value == 0
        assert (gradient == 0).all()


def test_a_masked_nan_stays_out_of_the_gradient():
    pred = np.float32([[3, 4], [np.nan, np.nan]])
    gradient = jax.grad(lambda p: jaxeval.ade(p, np.zeros_like(pred), [True, False]).mean())(pred)
    np.testing.assert_allclose(gradient, [[0.6, 0.8], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize("agents", [1, 2000])
def test_nan_is_nan_a_miss_and_counted(agents):
    errors = np.ones((agents, 6, 3))
    errors[0, 4, 0] = np.nan  # not the last step, and not the most probable mode
    result = tally(AV2, errors, probs=np.full((agents, 6), 1 / 6)).scalars()
    assert all(math.isnan(result[key]) for key in ("minADE_6", "minFDE_6", "minFDE_1", "brier-minFDE_6"))
    assert (result["MR_6"], result["MR_1"], result["non_finite_agents"]) == (1 / agents, 1 / agents, 1)


def test_float32_at_map_magnitudes():
    pred, target = np.full((1, 1, 1, 1, 2), [4_000_000.1, 0]), np.full((1, 1, 1, 2), [4_000_000.0, 0])
    assert ETH.tally(pred, target).compute()["ADE"] == pytest.approx(0.1, abs=1e-6)


def test_low_precision_sums_do_not_stall():
    pred = jnp.bfloat16([1, 0]).reshape(1, 1, 1, 1, 2)
    one, total = ETH.tally(pred, 0 * pred[0]), ETH.empty(modes=1, steps=1)
    for _ in range(1000):
        total = total.merge(one)
    assert (total.compute()["ADE"], total.scalars()["agents"]) == (1, 1000)


def test_ids_are_not_truncated():
    table = {"frame": np.arange(20), "id": np.full(20, 2**32 + 5), "x": np.arange(20.0), "y": np.zeros(20)}
    report = jaxeval.evaluate("constant_velocity", jaxeval.prepare("tracks", table, dt=0.4), per_agent=True)
    assert report.per_agent["agent_id"].tolist() == [2**32 + 5]


def test_reloading_raises_no_flag_error():
    for name in ("jaxeval", "jaxeval.cli.options", "jaxeval.cli.benchmark"):
        importlib.reload(importlib.import_module(name))
    assert jaxeval.ade(points([2]), points([0])).value == 2
