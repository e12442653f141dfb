"""`python -m tests.waymo.motion.test_resampling` prints the rates that the manual quotes."""

import dataclasses

import numpy as np
import pytest

import jaxeval
from jaxeval.waymo.motion.config import MotionConfig
from jaxeval.waymo.motion.groups import GroupScores
from jaxeval.waymo.motion.report import motion_report
from jaxeval.waymo.motion.state import MotionState
from jaxeval.waymo.motion.tables import PRECISIONS

GROUPS, MODES, STEPS = 4, 6, 3


def simulated(data_seed, model_seed, scenarios, skill=0.0):
    """Scored groups, whose matches go with their scores and with their scenario's difficulty."""
    data, model = np.random.default_rng([0, data_seed]), np.random.default_rng([1, data_seed, model_seed])
    shape = scenarios, GROUPS
    kind, bucket = (
        data.choice(4, shape, p=[0.1, 0.5, 0.25, 0.15]),
        data.choice([-1, 0, 1, 5], shape, p=[0.05, 0.25, 0.5, 0.2]),
    )
    ease, has_fde = data.normal(-2, 1, (scenarios, 1, 1, 1)), data.random((*shape, STEPS)) < 0.9
    score, counted = model.random((*shape, MODES)).round(2), model.random((*shape, MODES)) < 0.9
    matched = (
        ease + skill + 2 * score[:, :, None] + model.normal(size=(*shape, STEPS, MODES)) > 0
    ) & counted[:, :, None]
    is_true = matched & (np.where(matched, score[:, :, None], -1).argmax(-1)[..., None] == np.arange(MODES))
    no, zero = np.zeros(shape, bool), np.zeros((*shape, STEPS))
    return GroupScores(
        object_type=kind,
        bucket=bucket,
        bad_index=no,
        coarse=no,
        non_finite=no,
        min_ade=zero,
        has_ade=has_fde,
        min_fde=zero,
        has_fde=has_fde,
        overlap=zero,
        score=score,
        counted=counted,
        matched=matched,
        is_true=is_true,
    )


def report_of(groups, index=None):
    index = np.arange(len(groups.bucket)) if index is None else index
    state = MotionState((groups,), None, MotionConfig())
    report = motion_report(state, [np.ones(groups.bucket.shape, int)], [index], "waymo")
    scene = np.repeat(index, GROUPS)
    per_agent = {"scene": scene, "row": np.full(len(scene), "all"), "recording": scene.astype(str)}
    per_agent |= {"frame": 0 * scene, "agent_id": 0 * scene, "group_type": groups.object_type.ravel()}
    return dataclasses.replace(
        report, columns=[c for c in report.columns if not c.is_mean], per_agent=per_agent
    )


@pytest.mark.parametrize("scenarios", [5, 70])
def test_weights_give_what_the_resampled_scenarios_score(scenarios):
    random, groups = np.random.default_rng(2), simulated(0, 0, scenarios)
    index, draws = random.permutation(scenarios), random.integers(scenarios, size=(7, scenarios))
    weights = np.stack([np.bincount(index[drawn], minlength=scenarios) for drawn in draws], axis=1)
    found = report_of(groups, index).reweighable.under(weights)
    for column, drawn in enumerate(draws):
        for name, row in report_of(GroupScores(*(field[drawn] for field in groups))).rows.items():
            for key in PRECISIONS:
                value = found[name, key][column] if (name, key) in found else np.nan
                assert value == pytest.approx(row.metrics[key], abs=1e-6, nan_ok=True)


def rates(scenarios, trials, resamples):
    """How often the mean's and the cells' intervals hold the truth, and equal models are called different."""
    truth, held, different = report_of(simulated(10**6, 0, 40_000)).rows, {}, []
    for trial in range(trials):
        reports = {name: report_of(simulated(trial, seed, scenarios)) for seed, name in enumerate("ab")}
        result = jaxeval.compare(reports, resamples=resamples, seed=trial)
        for name, row in result.intervals["a"].items():
            found = [row[key].low <= truth[name].metrics[key] <= row[key].high for key in PRECISIONS]
            held.setdefault(name == "all", []).extend(found)
            different += [result.differences["b"][name][key].significant for key in PRECISIONS]
    return np.mean(held[True]), np.mean(held[False]), np.mean(different)


def test_the_intervals_cover_and_the_tests_hold_their_level():
    mean, cells, different = rates(200, 40, 100)
    assert mean >= 0.9 and 0.93 <= cells <= 0.995 and 0.015 <= different <= 0.08


def test_a_better_model_is_found_over_runs():
    models = {
        name: [report_of(simulated(0, seed + 9 * better, 200, 0.5 * better)) for seed in range(3)]
        for better, name in enumerate("ab")
    }
    result = jaxeval.compare(models, resamples=100)
    assert all(difference.low > 0 for difference in result.differences["b"]["all"].values())
    assert "b: Against a, better in mean_average_precision" in str(result)
    assert [number.is_best for _, *numbers in result.tables()[0].lines for number in numbers] == [
        False
    ] * 2 + [True] * 2


if __name__ == "__main__":
    for size in (100, 1000):
        print(size, rates(size, 200, 400), flush=True)
