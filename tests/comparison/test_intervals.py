import dataclasses
import math
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import jaxeval
from jaxeval.comparison.bootstrap import contributions, resample
from jaxeval.results.report import Column
from tests.comparison.reports import JADE, UNEQUAL, independent, report_of, tracks


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def errors(track, random):
    """Skewed, with a mean of 1, and mostly shared by a track's windows."""
    return random.gamma(4, 0.2, track.max() + 1)[track] + random.exponential(0.2, len(track))


def test_44_unequal_tracks_are_covered_and_equal_models_seldom_differ():
    random, covered, called, naive = np.random.default_rng(0), [], [], []
    for _ in range(600):
        track, frame = tracks(UNEQUAL, random)
        values = errors(track, random)
        reports = {"a": report_of(values, track, frame), "b": report_of(errors(track, random), track, frame)}
        result = jaxeval.compare(reports, resamples=399)
        difference = result.differences["b"]["all"]["ADE"]
        assert difference.significant == (not covers(difference, 0)) == (difference.p <= 0.05)
        covered.append(covers(result.intervals["a"]["all"]["ADE"], 1))
        called.append(difference.significant)
        naive.append(abs(values.mean() - 1) <= 1.96 * stats.sem(values))
    assert 0.925 <= np.mean(covered) <= 0.975
    assert 0.025 <= np.mean(called) <= 0.075
    assert np.mean(naive) < 0.5


def test_the_plain_mean_of_rows_is_covered():
    random, covered = np.random.default_rng(1), []
    for _ in range(300):
        (small, early), (large, late) = tracks(UNEQUAL, random), tracks(np.full(100, 8), random)
        values = np.concatenate([3 * errors(small, random), errors(large, random)])
        row = np.repeat(["small", "large"], [len(small), len(large)])
        report = report_of(values, np.r_[small, large], np.r_[early, late], row=row, recording=row)
        covered.append(covers(jaxeval.intervals(report, resamples=399)["average"]["ADE"], 2))
    assert 0.92 <= np.mean(covered) <= 0.985


def test_a_mean_over_overlapping_scenes_is_covered():
    random, covered = np.random.default_rng(2), []
    for _ in range(300):
        track, frame = tracks(random.integers(5, 30, 120), random)
        scene = np.unique(frame, return_inverse=True)[1]
        values = (np.bincount(scene, errors(track, random)) / np.bincount(scene))[scene]
        found = jaxeval.intervals(report_of(values, track, frame, column=JADE), resamples=399)["all"][
            "JADE_20"
        ]
        covered.append(covers(found, 1))
    assert found.unit == "blocks of time"
    assert 0.92 <= np.mean(covered) <= 0.985


@pytest.mark.parametrize("count", [600, 5000])
@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_independent_data_agrees_with_scipy(count, confidence):
    random = np.random.default_rng(3)
    first = random.gamma(3, 0.5, count)
    second = first + random.normal(0.4 / count**0.5, 0.3, count)
    result = jaxeval.compare({"a": independent(first), "b": independent(second)}, confidence=confidence)
    difference = result.differences["b"]["all"]["ADE"]
    for ours, values in ((result.intervals["a"]["all"]["ADE"], first), (difference, second - first)):
        options = {"confidence_level": confidence, "n_resamples": 5000, "batch": 200, "method": "percentile"}
        low, high = stats.bootstrap((values,), np.mean, rng=0, **options).confidence_interval
        assert (ours.low, ours.high) == pytest.approx((low, high), abs=0.05 * (high - low))
    assert difference.p == pytest.approx(stats.ttest_rel(second, first).pvalue, abs=0.02)


def test_the_products_equal_a_loop_over_resamples():
    counts = UNEQUAL.astype(float)
    sums = counts * np.random.default_rng(4).gamma(2, size=44)
    found = resample(contributions(sums, counts)[None], np.zeros(1), 50, np.random.default_rng(5))
    mean = sums.sum() / counts.sum()
    left_out = (sums.sum() - sums) / (counts.sum() - counts)
    assert found.variance[0] == pytest.approx(43 / 44 * ((left_out - mean) ** 2).sum())
    for index, drawn in enumerate(np.random.default_rng(5).integers(44, size=(50, 44))):
        total = counts[drawn].sum()
        resampled = sums[drawn].sum() / total
        residuals = (sums - resampled * counts) / total / (1 - counts / counts.sum())
        assert found.shifts[0, index] == pytest.approx(resampled - mean)
        assert found.variances[0, index] == pytest.approx(43 / 44 * (residuals[drawn] ** 2).sum())


def test_a_slice_is_resampled_from_its_own_agents():
    random = np.random.default_rng(6)
    kind = np.repeat(["near", "far", "rare"], [200, 200, 4])
    values = np.where(kind == "far", 50, 5) + random.normal(size=404) * np.where(kind == "far", 4, 0.5)
    found = jaxeval.intervals(independent(values, kind=kind))
    for label in ("near", "far"):
        estimate, own = found[f"kind/{label}"]["ADE"], values[kind == label]
        assert estimate.units == 200
        assert estimate.high - estimate.low == pytest.approx(2 * 1.97 * stats.sem(own), rel=0.06)
    assert math.isnan(found["kind/rare"]["ADE"].low)


def test_a_scene_counts_once_however_many_agents_it_has():
    values, agents = np.random.default_rng(7).gamma(2, size=60), np.tile([1, 9], 30)
    scene = np.repeat(np.arange(60), agents)
    crowded = report_of(values[scene], np.arange(len(scene)), 0, recording=scene.astype(str), column=JADE)
    found, alone = (
        jaxeval.intervals(r)["all"]["JADE_20"] for r in (crowded, independent(values, column=JADE))
    )
    assert (found.low, found.high) == pytest.approx((alone.low, alone.high))


@pytest.mark.parametrize(
    ("dataset", "recording", "frame", "unit", "units"),
    [
        ("tracks", ["a", "a", "b", "b"], [0, 1, 0, 1], "tracks", 2),  # the same id in two recordings
        ("av2", ["a", "b", "c", "d"], 49, "scenarios or recordings", 4),
        ("trajnetpp", ["a/0", "a/1", "a/2", "b/0"], [0, 2, 4, 0], "tracks", 2),
        ("nuscenes", ["s1", "s2", "s3", "s4"], 0, "tracks", 1),
    ],
)
def test_the_unit_suits_the_data(dataset, recording, frame, unit, units):
    found = jaxeval.intervals(report_of([1, 2, 3, 4], 7, frame, recording=recording, dataset=dataset))
    assert (found["all"]["ADE"].unit, found["all"]["ADE"].units) == (unit, units)


def test_blocks_do_not_depend_on_how_a_recording_numbers_its_frames():
    random = np.random.default_rng(11)
    track, frame = tracks(np.full(100, 10), random)
    row = np.repeat(["tens", "ones"], len(track))
    frames, ids = np.r_[frame, frame // 10], np.r_[track, track]
    found = jaxeval.intervals(report_of(frames, ids, frames, row=row, recording=row, column=JADE))
    assert found["tens"]["JADE_20"].units == found["ones"]["JADE_20"].units == 12  # 1,000 steps by 3 x 29


def test_the_unit_can_be_chosen():
    random = np.random.default_rng(8)
    track, frame = tracks(UNEQUAL, random)
    report = report_of(errors(track, random), track, frame, recording=(track % 6).astype(str))
    assert jaxeval.intervals(report, unit="recording")["all"]["ADE"].units == 6


def test_rates_that_are_rare_or_nil_claim_no_certainty():
    rate, misses = Column("MR_6", "", "agents", "a miss", bounds=(0, 1)), np.zeros(44)
    assert math.isnan(jaxeval.intervals(independent(misses, column=rate))["all"]["MR_6"].high)
    misses[0] = 1
    found = jaxeval.intervals(independent(misses, column=rate))["all"]["MR_6"]
    assert found.low == 0
    assert found.high == pytest.approx(stats.binomtest(1, 44).proportion_ci().high, abs=0.02)


def test_a_number_that_the_agents_do_not_add_up_to_gets_no_interval():
    report = independent(np.arange(30.0))
    for stated in (99.0, math.nan):
        rows = {"all": dataclasses.replace(report.rows["all"], metrics={"ADE": stated})}
        assert math.isnan(jaxeval.intervals(dataclasses.replace(report, rows=rows))["all"]["ADE"].low)


def test_the_seed_decides_and_other_models_do_not():
    first, second = (independent(values) for values in np.random.default_rng(9).gamma(2, size=(2, 50)))
    alone = jaxeval.intervals(first)["all"]["ADE"]
    assert alone == jaxeval.intervals(first)["all"]["ADE"] != jaxeval.intervals(first, seed=1)["all"]["ADE"]
    beside = jaxeval.compare({"b": second, "a": first}).intervals["a"]["all"]["ADE"]
    assert (beside.low, beside.high) == pytest.approx((alone.low, alone.high))


def test_memory_does_not_grow_with_resamples_times_units():
    report = independent(np.random.default_rng(10).gamma(2, size=25_000))
    tracemalloc.start()
    jaxeval.intervals(report)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25e6  # all the draws would take 2 GB


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 95}, "between 0 and 1"),
        ({"resamples": 10}, "at least 40 resamples"),
        ({"resamples": 10**9}, "the limit is"),
        ({"unit": "people"}, "choose from track"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(jaxeval.InputError, match=message):
        jaxeval.intervals(independent([1, 2, 3]), **options)


def test_every_number_on_eth_ucy_has_an_interval(real_data):
    data = jaxeval.prepare("eth_ucy", real_data / "eth_ucy")
    found = jaxeval.intervals(jaxeval.evaluate("sampled_constant_velocity", data, per_agent=True))
    assert found["eth"]["minADE_20"].units == 44
    assert found["univ"]["minADE_20"].units == 722  # two recordings, whose ids overlap
    assert found["eth"]["sceneADE_20"].unit == found["eth"]["JADE_20"].unit == "blocks of time"
    assert all(e.low < e.value < e.high for row in found.values() for e in row.values())


def test_a_root_mean_square_has_the_spread_of_leaving_out_units():
    values = np.abs(np.random.default_rng(6).normal(0, 3, 400))
    report, root = independent(values), np.sqrt(np.mean(values**2))
    row = dataclasses.replace(report.rows["all"], metrics={"ADE": root})
    column = dataclasses.replace(report.columns[0], is_root_mean_square=True)
    found = jaxeval.intervals(dataclasses.replace(report, rows={"all": row}, columns=[column]))["all"]["ADE"]
    error = np.sqrt(399) * np.std([np.sqrt(np.mean(np.delete(values, i) ** 2)) for i in range(400)])
    assert found.low < root < found.high and 1.9 < (found.high - found.low) / 2 / error < 2.3
