import dataclasses

import jax
import numpy as np
import pytest

from benchmarks.waymo import synthetic
from jaxeval.errors import InputError
from jaxeval.waymo import MotionConfig, StepConfig, motion_metrics, motion_state
from jaxeval.waymo.motion.buckets import trajectory_shape
from jaxeval.waymo.motion.geometry import path_direction
from tests.waymo import reference
from tests.waymo.helpers import (
    EDGE_RULES,
    INDICES,
    MASK,
    PRED,
    SCORE,
    TRACKS,
    TYPES,
    VALID,
    assert_official,
    assert_tables,
    load_case,
    rough_arrays,
    straight_road,
)

CASES = [
    "cases/joint_pairs",
    "cases/marginal_basic",
    "cases/marginal_gaps_ties",
    "real/real_tracks_to_predict",
]
OTHER_CONFIGS = [
    (MotionConfig(10, 10, 0, 12, 3, 0.5, 6.0, 1.5, 0.7, [StepConfig(11, 1, 2), StepConfig(0, 0.2, 0.3)]), 1),
    (MotionConfig(20, 5, 7, 38, 9, step_configurations=[StepConfig(6, 2.5, 3.1)]), 3),
]  # fmt: skip


def check_case(path):
    arrays, config, expected = load_case(path)
    state = motion_state(**arrays, config=config)
    assert_official(state.compute(), state.counts(), expected)
    groups, case = state.groups(), np.load(path)
    size = arrays[MASK][..., 0].size
    for name, value, measured in [
        ("min_ade", groups.min_ade, groups.has_ade),
        ("min_fde", groups.min_fde, groups.has_fde),
        ("miss_rate", ~groups.matched.any(-1), groups.has_fde),
    ]:
        found = np.where(groups.object_type[:, None] > 0, np.where(measured, value, 0), -1)
        official = case[f"expected_group_{name}"].reshape(size, -1)
        np.testing.assert_allclose(found[:size], official, rtol=0, atol=1e-5)


def test_each_edge_rule_matches_the_official_code():
    check_case(EDGE_RULES)


@pytest.mark.parametrize("name", CASES)
def test_official_cases(real_data, name):
    path = real_data / "waymo" / f"{name}.npz"
    check_case(path)
    arrays, config, expected = load_case(path)
    wide = arrays | {TRACKS: arrays[TRACKS].astype(float)}
    state = motion_state(**wide, config=config)
    assert_official(state.compute(), state.counts(), expected)

    official = np.load(path)["expected_trajectory_class"]
    classed = official >= 0
    tracks, valid = arrays[TRACKS][classed], arrays[VALID][classed]
    last = tracks[np.arange(len(tracks)), 90 - valid[:, ::-1].argmax(1)]
    codes = np.array([0, 1, 3, 2, 7, 5, 4, 6])[jax.jit(trajectory_shape)(tracks[:, 10], last)]
    np.testing.assert_array_equal(codes, official[classed])


@pytest.mark.parametrize(("config", "members"), [(MotionConfig(), 1), *OTHER_CONFIGS])
def test_matches_a_float64_loop(config, members):
    for seed in range(2):
        arrays = rough_arrays(seed, 16, members=members, config=config)
        expected = reference.motion_metrics(arrays, config)
        assert 0 < np.nanmean(expected["overlap_rate"]) < 1
        assert 0 < np.nanmean(expected["miss_rate"]) < 1
        assert_tables(motion_metrics(**arrays, config=dataclasses.asdict(config)), expected)


def test_the_loop_itself_matches_the_official_code():
    arrays, _, expected = load_case(EDGE_RULES)
    tables = reference.motion_metrics(arrays, MotionConfig())
    assert_official(tables, {name: np.isfinite(table) for name, table in tables.items()}, expected)


def test_what_is_masked_changes_nothing():
    arrays = rough_arrays(0, 16)
    expected = motion_metrics(**arrays)
    arrays[PRED][:, :, 6:] = arrays[SCORE][:, :, 6:] = np.nan
    arrays[PRED][~arrays[MASK][..., 0]] = np.inf
    arrays[INDICES][~arrays[MASK]] = 2**40
    for column in (0, 1, 4):
        arrays[TRACKS][..., column][~arrays[VALID]] = np.nan
    assert_tables(motion_metrics(**arrays), expected, atol=0)


def test_masked_modes_do_not_win():
    arrays = straight_road()
    arrays[PRED][:, :, 1, ..., 1] = 4
    tables = motion_metrics(**arrays, mode_valid=np.array([[[False, True]]]))
    assert tables["min_ade"][0].tolist() == [4, 4, 4]
    assert tables["miss_rate"][0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("where", [np.s_[:], np.s_[1, 0, 7, 0]])
def test_a_non_finite_prediction_is_a_miss(value, where):
    arrays = straight_road()
    arrays[PRED][0, 0][where] = value
    state = motion_state(**arrays)
    tables = state.compute()
    for name in ("min_ade", "min_fde", "overlap_rate"):
        assert np.isnan(tables[name][0]).all()
        assert (state.counts()[name][0] == 1).all()
        assert np.isnan(state.leaderboard()[name])
    assert (tables["miss_rate"][0] == 1).all()
    assert not tables["mean_average_precision"][0].any()
    assert not tables["soft_mean_average_precision"][0].any()
    assert state.non_finite() == 1


def test_one_nan_among_many_elements_is_kept():
    arrays = straight_road(2000, modes=6)
    arrays[PRED][1234, 0, 3, 0, 2, 1] = np.nan
    state = jax.jit(motion_state)(**arrays)
    assert np.isnan(state.compute()["min_ade"][0]).all()
    assert state.compute()["miss_rate"][0].tolist() == [1 / 2000] * 3
    assert state.non_finite() == 1


def test_a_nan_score_has_no_rank_but_minus_infinity_has():
    arrays = straight_road()
    arrays[SCORE][..., 1] = -np.inf
    assert (motion_metrics(**arrays)["mean_average_precision"][0] == 1).all()
    arrays[SCORE][..., 1] = np.nan
    tables = motion_metrics(**arrays)
    assert np.isnan(tables["mean_average_precision"]).all()
    assert not tables["min_ade"][0].any()


def test_log_probabilities_score_as_probabilities():
    arrays = synthetic.op_arrays(1, 16, agents=11, groups=3, modes=7)
    expected = motion_metrics(**arrays)
    assert_tables(motion_metrics(**arrays | {SCORE: np.log(arrays[SCORE])}), expected, atol=0)


@pytest.mark.parametrize("scenarios", [0, 1])
def test_nothing_to_score_is_nan_with_count_zero(scenarios):
    arrays = straight_road(scenarios)
    arrays[MASK][:] = False
    state = motion_state(**arrays)
    assert all(np.isnan(table).all() and table.shape == (3, 3) for table in state.compute().values())
    assert not any(count.any() for count in state.counts().values())
    assert np.isnan(list(state.leaderboard().values())).all()


def test_float64_positions_are_recentred():
    arrays = straight_road()
    arrays[TRACKS], arrays[PRED] = arrays[TRACKS].astype(float), arrays[PRED].astype(float)
    arrays[TRACKS][..., 1], arrays[PRED][..., 1] = 4_000_000.0, 4_000_000.1
    np.testing.assert_allclose(motion_metrics(**arrays)["min_ade"][0], 0.1, atol=1e-6)


def test_a_path_that_turns_back_stands_across_itself():
    cos, sin = path_direction(np.array([[0, 0], [1, 0], [0, 0], [0, 0]], np.float32))
    np.testing.assert_array_equal(np.abs([cos, sin]), [[1, 0, 0, 1], [0, 1, 1, 0]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({PRED: np.zeros((2, 1, 2, 1, 15, 2))}, "15 points .* expected 16"),
        ({PRED: np.zeros((2, 1, 2, 16, 2))}, r"got \(2, 1, 2, 16, 2\)"),
        ({SCORE: np.zeros((2, 1, 1))}, r"prediction_score .*\(2, 1, 1\), expected \(2, 1, 2\)"),
        ({TRACKS: np.zeros((2, 1, 80, 7))}, r"\(2, 1, 80, 7\), expected \(2, 1, 91, 7\)"),
        ({TYPES: np.ones((1, 1))}, "object_type has shape"),
        ({INDICES: np.zeros((2, 1, 1))}, "must hold integers"),
        ({INDICES: [[[0]], [[2**32]]], "scenario_id": ["a", "b"]}, "'b', group 0.* 4294967296"),
        ({INDICES: [[[-1]], [[0]]]}, "Scenario 0, group 0.* object -1"),
        ({VALID: np.zeros((2, 1, 91), bool)}, "object 0, which has no valid state"),
        ({"scenario_id": ["a", "a"]}, "scenario 'a' more than once"),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(InputError, match=message):
        motion_metrics(**straight_road(2) | change)


def test_repeated_object_ids_are_refused():
    with pytest.raises(InputError, match="Scenario 0 holds object 5 more than once"):
        motion_metrics(**rough_arrays(0, 1), object_id=np.full((1, 11), 5))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"prediction_steps_per_second": 3}, "must divide"),
        ({"prediction_steps_per_second": 0}, "must divide"),
        ({"track_future_samples": 5}, "two predicted points"),
        ({"track_future_samples": 40}, "from 0 to 7"),
        ({"max_predictions": 0}, "max_predictions"),
        ({"max_predictions": 2.5}, "whole number"),
        ({"speed_lower_bound": 11}, "less than"),
        ({"speed_scale_lower": float("nan")}, "finite number"),
        ({"max_prediction": 6}, "Unknown .*max_prediction'"),
        ({"step_configurations": []}, "one or more"),
        ({"step_configurations": [StepConfig(1, 1, 1)] * 2}, "distinct"),
        ({"step_configurations": [{"measurement_step": 1}]}, "lack .*lateral_miss_threshold"),
        ("challenge", "Expected a mapping"),
    ],
)
def test_bad_configurations_are_named(config, message):
    with pytest.raises(InputError, match=message):
        MotionConfig.of(config)


def test_the_official_configuration_is_the_default():
    assert MotionConfig.of(load_case(EDGE_RULES)[1]) == MotionConfig()
    assert MotionConfig(speed_lower_bound=float(np.float32(1.4))) == MotionConfig()
