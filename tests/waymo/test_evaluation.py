"""From files to a report: the reader, the store, the evaluation loop and the command line."""

import dataclasses
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxeval
from benchmarks.waymo import synthetic
from jaxeval.errors import InputError
from jaxeval.waymo import (
    OBJECT_TYPES,
    Method,
    MotionConfig,
    motion_metrics,
    read_predictions,
    read_scenarios,
    write_submission,
)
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
    example_message,
    load_case,
    rough_arrays,
    straight_road,
)
from tests.waymo.reference import NAMES

METHOD = Method("me@example.com", "test", "1K")
ROOT = Path(__file__).parents[2]


def write_files(folder, arrays, *, as_example=False):
    """A submission holds the six modes that count."""
    arrays = arrays | {name: arrays[name][:, :, :6] for name in (PRED, SCORE)}
    messages = synthetic.scenario_messages(arrays)
    if as_example:
        messages = (example_message(arrays, number) for number in range(len(arrays[PRED])))
    write_submission(folder / "s.tar.gz", synthetic.scenario_predictions(arrays), METHOD)
    return synthetic.write_records(folder / "val.tfrecord", messages), folder / "s.tar.gz"


def score(records, submission, **options):
    data = jaxeval.prepare("waymo", records)
    return jaxeval.evaluate(read_predictions(submission, data), data, **options)


def cells(report, field="metrics"):
    results = json.loads(report.to_json())["results"] if hasattr(report, "rows") else report["results"]
    rows = [[results[f"{kind}/{seconds}s"][field] for seconds in (3, 5, 8)] for kind in OBJECT_TYPES]
    return {name: np.array([[cell[name] for cell in row] for row in rows], float) for name in NAMES}


def assert_report(report, expected):
    assert_official(cells(report), cells(report, "counts"), expected)


def run(*command, devices=1):
    flags = {"JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-m", *map(str, command)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | flags, capture_output=True, text=True)


def test_edge_rules_through_files(tmp_path):
    arrays, _, expected = load_case(EDGE_RULES)
    report = score(*write_files(tmp_path, arrays))
    assert_report(report, expected)
    overall = report.rows["all"]
    assert (overall.agents, overall.counters["agents_of_unreported_types"]) == (29, 1)
    assert overall.metrics["min_ade"] == pytest.approx(np.nanmean(cells(report)["min_ade"]))
    assert "leaves out cells with no measurement" in str(report)


@pytest.mark.parametrize(
    "name",
    ["cases/joint_pairs", "cases/marginal_basic", "cases/marginal_gaps_ties", "real/real_tracks_to_predict"],
)
def test_official_cases_through_files(real_data, tmp_path, name):
    arrays, _, expected = load_case(real_data / f"waymo/{name}.npz")
    assert_report(score(*write_files(tmp_path, arrays, as_example=True)), expected)


@pytest.mark.parametrize(
    ("records", "name"),
    [
        ("formats/motion_scenarios.tfrecord", "formats/motion"),
        ("formats/interaction_scenarios.tfrecord", "formats/interaction"),
        ("real/scenarios", "real/two_scenarios"),
    ],
)
def test_official_files(real_data, records, name):
    folder = real_data / "waymo"
    report = score(folder / records, folder / f"{name}_submission.binproto")
    assert_report(report, json.loads((folder / f"{name}_expected.json").read_text()))


def test_a_real_example_holds_its_known_tracks(real_data):
    (scenario,) = read_scenarios(real_data / "waymo/real/tf_example")
    case = np.load(real_data / "waymo/real/real_tracks_to_predict.npz")
    (number,) = np.flatnonzero(case["scenario_id"].astype(str) == scenario.scenario_id)
    rows = case[INDICES][number][case[MASK][number]]
    np.testing.assert_array_equal(scenario.object_id[scenario.to_predict], case["object_id"][number, rows])
    np.testing.assert_array_equal(scenario.states[scenario.to_predict], case[TRACKS][number, rows])


@pytest.mark.parametrize(("members", "groups"), [(1, 9), (2, 1)])
def test_the_command_line_on_three_devices_matches_the_arrays(tmp_path, members, groups):
    arrays = rough_arrays(4, 10, groups=groups, members=members)
    arrays[MASK][:] = True
    records, submission = write_files(tmp_path, arrays)
    flags = [f"--data={records}", f"--predictions={submission}", f"--json={tmp_path / 'r.json'}"]
    done = run("jaxeval", "score", "--dataset=waymo", *flags, devices=3)
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "r.json").read_text())
    assert_tables(cells(report), motion_metrics(**arrays))
    assert ("protocol:waymo_interaction" in report["signature"]) == (members == 2)


def test_batch_size_and_settings(tmp_path):
    arrays = rough_arrays(6, 10)
    arrays[SCORE] = -np.sort(-arrays[SCORE])
    config = MotionConfig(max_predictions=2)
    report = score(*write_files(tmp_path, arrays), protocol=config, batch_size=3)
    assert_tables(cells(report), motion_metrics(**arrays, config=config))
    assert "protocol:waymo(max_predictions=2)" in report.signature
    with pytest.raises(InputError, match="track_history_samples is 10 for prepared data"):
        score(*write_files(tmp_path, arrays), protocol={"track_history_samples": 3})


def test_the_last_of_200_tracks_is_still_an_obstacle(tmp_path):
    arrays = straight_road()
    for name in (TRACKS, VALID, TYPES):
        arrays[name] = arrays[name].repeat(200, axis=1)
    arrays[TRACKS][0, 1:199, :, 1] += 10
    arrays[VALID][0, 100, :11] = False
    records, submission = write_files(tmp_path, arrays)
    assert score(records, submission).rows["all"].metrics["overlap_rate"] == 1
    batch = next(jaxeval.prepare("waymo", records).batches(1))
    assert np.count_nonzero(batch.agent_id) == 199  # less the one that only the future knows of


def test_a_predictor_is_read_at_2_hz_and_can_be_submitted(tmp_path):
    def late(observed, steps, key):
        """Its error is the elapsed seconds."""
        ahead = np.arange(1, steps + 1)[:, None] * np.array([1.25, 0.1], np.float32)
        return observed.position[:, :, -1:] + ahead

    records, submission = write_files(tmp_path, straight_road(2))
    data = jaxeval.prepare("waymo", records)
    report = jaxeval.evaluate(late, data, per_agent=True)
    assert report.rows["vehicle/3s"].metrics["min_ade"] == pytest.approx(1.75)
    np.testing.assert_allclose(report.per_agent["min_fde"], [16 / 3] * 2, rtol=1e-6)
    write_submission(submission, jaxeval.predict(late, data), METHOD)
    assert_tables(cells(score(records, submission)), cells(report))


def test_a_pair_is_scored_and_submitted_together(tmp_path):
    arrays = synthetic.op_arrays(0, 4, agents=3, groups=1, members=2)
    records, submission = write_files(tmp_path, arrays)
    data = jaxeval.prepare("waymo", records)
    report = jaxeval.evaluate("constant_velocity", data, "waymo_interaction")
    write_submission(submission, jaxeval.predict("constant_velocity", data, "waymo_interaction"), METHOD)
    assert jaxeval.waymo.check_submission(submission, data, "waymo_interaction").joint
    assert_tables(cells(score(records, submission)), cells(report), atol=1e-3)  # float32 at 5 km
    with pytest.raises(InputError, match=r"objects \[1000\] to predict: the interaction challenge"):
        alone = jaxeval.prepare("waymo", write_files(tmp_path, straight_road())[0])
        jaxeval.evaluate("constant_velocity", alone, "waymo_interaction")


def test_a_predictor_whose_best_mode_would_be_dropped_is_refused(tmp_path):
    def fan(observed, steps, key, probs, mode_valid=None):
        """Mode k ends 7 - k metres to the side."""
        ahead = np.arange(1, steps + 1)[:, None] * np.array([1.25, 0], np.float32)
        aside = np.arange(7, -1, -1)[:, None, None] * np.array([0, 1], np.float32)
        positions = observed.position[:, :, None, -1:] + (ahead + aside)[None, None]
        mode_valid = None if mode_valid is None else np.broadcast_to(mode_valid, positions.shape[:3])
        return jaxeval.Forecast(positions, np.broadcast_to(probs, positions.shape[:3]), mode_valid=mode_valid)

    def min_ade(strict=True, **arrays):
        report = jaxeval.evaluate(functools.partial(fan, **arrays), data, strict=strict)
        return report.rows["all"].metrics["min_ade"]

    data, rising = jaxeval.prepare("waymo", write_files(tmp_path, straight_road())[0]), np.arange(8) / 28
    with pytest.raises(InputError, match=r"agent 1000 .* beyond the first 6 that outranks"):
        min_ade(probs=rising)
    assert np.isnan(min_ade(probs=rising, strict=False))
    assert min_ade(probs=rising[::-1]) == pytest.approx(2)
    assert min_ade(probs=rising, mode_valid=np.arange(8) >= 2) == pytest.approx(0, abs=1e-5)


def test_float16_cannot_hold_a_submissions_coordinates(real_data, tmp_path):
    data = jaxeval.prepare("waymo", real_data / "waymo/real/scenarios")
    exact = read_predictions(real_data / "waymo/real/two_scenarios_submission.binproto")
    narrow = exact.positions.astype(np.float16)
    with pytest.raises(InputError, match="float16 positions cannot hold"):
        write_submission(tmp_path / "s", dataclasses.replace(exact, positions=narrow), METHOD)
    write_submission(tmp_path / "s", dataclasses.replace(exact, positions=narrow.astype(np.float32)), METHOD)
    with pytest.raises(InputError, match="float16 positions cannot hold"):
        jaxeval.evaluate(read_predictions(tmp_path / "s"), data)


def test_a_failed_predictor_is_named_or_counted(tmp_path):
    def failed(observed, steps, key):
        return observed.position[:, :, -1:].repeat(steps, axis=2) * np.nan

    data = jaxeval.prepare("waymo", write_files(tmp_path, straight_road())[0])
    with pytest.raises(InputError, match=f"agent 1000 of scene {synthetic.scenario_id(0)}.* not finite"):
        jaxeval.evaluate(failed, data)
    row = jaxeval.evaluate(failed, data, strict=False).rows["all"]
    assert (row.metrics["miss_rate"], row.counters["non_finite_agents"]) == (1, 1)


@pytest.mark.parametrize("fault", ["missing", "extra"])
def test_a_missing_or_extra_object_is_named(tmp_path, fault):
    arrays = synthetic.op_arrays(0, 1, agents=3, groups=3)
    records, submission = write_files(tmp_path, arrays)
    (whole,) = synthetic.scenario_predictions(arrays)
    rows = [0, 1] if fault == "missing" else [0, 1, 2, 2]
    ids = whole.object_id[rows]
    ids[3:] = 77
    changed = dataclasses.replace(
        whole, object_id=ids, trajectory=whole.trajectory[rows], score=whole.score[rows]
    )
    write_submission(submission, [changed], METHOD)
    named = whole.object_id[2, 0] if fault == "missing" else 77
    with pytest.raises(InputError, match=f"s.tar.gz.* {named} of scene {whole.scenario_id}"):
        score(records, submission)


def test_the_future_changes_no_input(tmp_path):
    arrays = rough_arrays(1, 3)
    before = next(jaxeval.prepare("waymo", write_files(tmp_path, arrays)[0]).batches(3))
    arrays[TRACKS][:, :, 11:] += 40
    arrays[VALID][:, :, 50:] = False
    after = next(jaxeval.prepare("waymo", write_files(tmp_path, arrays)[0]).batches(3))
    np.testing.assert_equal((*before.observed, before.origin), (*after.observed, after.origin))


def test_the_script_prepares_each_split(tmp_path):
    road = straight_road(2)
    for split, steps in (("validation", 91), ("testing", 11)):
        (folder := tmp_path / "raw" / split).mkdir(parents=True)
        write_files(folder, road | {name: road[name][:, :, :steps] for name in (TRACKS, VALID)})
    done = run("data_prep.waymo", f"--data={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}")
    assert done.returncode == 0, done.stderr
    assert jaxeval.load(tmp_path / "out/validation").agent_count == 2
    testing = jaxeval.load(tmp_path / "out/testing")
    assert jaxeval.predict("constant_velocity", testing).positions.shape == (2, 1, 80, 2)
    with pytest.raises(InputError, match="test split"):
        jaxeval.evaluate("constant_velocity", testing)


def test_tracks_of_another_length_are_named(tmp_path):
    road = straight_road()
    records, _ = write_files(tmp_path, road | {name: road[name][:, :, :90] for name in (TRACKS, VALID)})
    with pytest.raises(
        InputError, match=r"val\.tfrecord: scenario .* object 1000 has 90 states, expected 91"
    ):
        jaxeval.prepare("waymo", records)


def test_unitraj_windows_start_from_frame_20(tmp_path):
    arrays = straight_road(3)
    arrays[TYPES][1] = 2
    arrays[TRACKS][:, :, 80:, 1] = 3
    arrays[TRACKS][:, :, 81:, 1] = 50
    records, submission = write_files(tmp_path, arrays)
    data = jaxeval.prepare("waymo", records, windows="unitraj")
    batch = next(data.batches(2))
    assert (data.agent_count, batch.frame[0]) == (2, 20)
    np.testing.assert_array_equal(batch.to_world(batch.target)[0, 0], arrays[TRACKS][0, 0, 21:81, :2])
    assert jaxeval.prepare("waymo", records, windows="unitraj", agent_types="pedestrian").agent_count == 1
    with pytest.raises(InputError, match="does not fit unitraj windows"):
        read_predictions(submission, data)
    with pytest.raises(InputError, match="does not go with unitraj windows"):
        jaxeval.evaluate("constant_velocity", data, "waymo")
