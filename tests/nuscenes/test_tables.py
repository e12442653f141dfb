import functools
import json

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval import AgentType
from jaxeval.cli.main import main
from jaxeval.nuscenes.splits import scene_names
from tests.av2.samples import PROBS, agents_of, assert_close, fan

SPLITS = ("mini_train", "mini_val", "train", "train_val", "val")
CATEGORIES = {
    "car": "vehicle.car",
    "bus": "vehicle.bus.rigid",
    "walker": "human.pedestrian.child",
    "cone": "movable_object.trafficcone",
    "arriving": "vehicle.bicycle",
}
VELOCITY = np.array([4.0, -3.0])
LISTING = "../maps/prediction/prediction_scenes"


def place(name, seconds):
    return 1000 + 7.0 * len(name) + ord(name[0]) + VELOCITY * seconds


def tables(times=None, absent=()):
    """One scene whose agents move at VELOCITY. The car is listed in sample s6, and `absent` has no box."""
    times = np.arange(21) / 2 if times is None else times
    absent = {*absent, *(("arriving", step) for step in range(7))}
    stamps = [1_533_000_000_000_000 + round(time * 1e6) for time in times]

    def pose(name, step):
        return {"translation": [*place(name, times[step]), 1], "rotation": [np.cos(0.3), 0, 0, np.sin(0.3)]}

    return {
        "log": [{"token": "log", "location": "boston-seaport"}],
        "scene": [{"token": "scene", "name": "scene-0103", "log_token": "log"}],
        "sample": [{"token": f"s{i}", "timestamp": t, "scene_token": "scene"} for i, t in enumerate(stamps)],
        "category": [{"token": name, "name": name} for name in CATEGORIES.values()],
        "instance": [{"token": name, "category_token": kind} for name, kind in CATEGORIES.items()],
        "sample_annotation": [
            {"sample_token": f"s{step}", "instance_token": name, "size": [2, 5, 1.5], **pose(name, step)}
            for name in CATEGORIES
            for step in range(len(times))
            if (name, step) not in absent
        ],
        # Each sample's own pose twice, and a camera's between them.
        "ego_pose": [
            {"timestamp": stamp + delay, **pose("camera" if delay else "ego", step)}
            for step, stamp in enumerate(stamps)
            for delay in (12_000, 0, 0)
        ],
        LISTING: {"scene-0103": ["car_s6"]},
    }


def write(root, content, version="v1.0-mini"):
    (root / "maps/prediction").mkdir(parents=True, exist_ok=True)
    (root / version).mkdir(exist_ok=True)
    for name, records in content.items():
        records = records[::-1] if isinstance(records, list) else records
        (root / version / f"{name}.json").write_text(
            records if isinstance(records, str) else json.dumps(records)
        )
    return root


def scene_of(root, content):
    return jaxeval.prepare("nuscenes", write(root, content)).scene(0)


def test_what_a_predictor_sees(tmp_path):
    batch = scene_of(tmp_path, tables(absent=[("car", 4), *(("bus", step) for step in (2, 3, 4))]))
    observed = jax.tree.map(lambda array: array[0, :5], batch.observed._replace(scene=None))
    assert (batch.recording[0], batch.frame[0]) == ("s6", 0)
    assert batch.agent_id[0, batch.observed.valid[0].any(axis=1)].tolist() == [
        "car",
        "bus",
        "cone",
        "ego",
        "walker",
    ]
    kinds = [AgentType[name] for name in ("VEHICLE", "BUS", "OTHER", "VEHICLE", "PEDESTRIAN")]
    assert observed.agent_type.tolist() == kinds
    assert np.flatnonzero(observed.is_ego).tolist() == [3]
    assert np.flatnonzero(observed.to_predict).tolist() == np.flatnonzero(batch.scored).tolist() == [0]
    assert observed.size.tolist() == [[5, 2], [5, 2], [5, 2], [0, 0], [5, 2]]
    assert observed.valid[:2].tolist() == [[1, 1, 0, 1, 1], [0, 0, 0, 1, 1]]
    np.testing.assert_allclose(observed.heading[observed.valid], 0.6, 1e-6)
    np.testing.assert_allclose(batch.origin[0], place("car", 3))
    np.testing.assert_allclose(observed.position[3, -1] + batch.origin[0], place("ego", 3))
    # The car's velocity spans its hole. The bus was away for more than 1.5 s.
    np.testing.assert_allclose(observed.velocity[0, [0, 1, 3, 4]], [VELOCITY] * 4)
    np.testing.assert_allclose(observed.velocity[1, 3:], [[0, 0], VELOCITY])


def test_a_missing_sample_is_a_hole_at_its_true_time(tmp_path):
    batch = scene_of(tmp_path, tables(np.delete(np.arange(22) / 2, 5)))
    np.testing.assert_allclose(batch.observed.position[0, 0, :, 0], [-8, -6, 0, -2, 0])
    assert batch.observed.valid[0, 0].tolist() == [1, 1, 0, 1, 1]


def test_a_listed_future_is_the_next_twelve_annotations(tmp_path):
    times = np.arange(21) * 0.45
    batch = scene_of(tmp_path, tables(times, absent=[("car", 9), ("bus", 9)]))
    np.testing.assert_allclose(
        batch.target[0, 0], np.outer(np.delete(times, 9)[7:19] - times[6], VELOCITY), 1e-6
    )
    assert np.flatnonzero(~batch.target_valid[0, 1]).tolist() == [2]


def test_the_future_changes_nothing_that_a_predictor_sees(tmp_path):
    times = np.minimum(np.arange(21) / 2, 0.6 + np.arange(21) * 0.4)
    changed = tables(times, absent=[("bus", step) for step in range(7, 21)] + [("car", 7)])
    for box in changed["sample_annotation"]:
        if int(box["sample_token"][1:]) > 6:
            box |= {"translation": [9, 8, 7], "size": [3, 3, 3], "rotation": [1, 0, 0, 0]}
    changed["sample_annotation"] = [
        box for box in changed["sample_annotation"] if box["instance_token"] != "arriving"
    ]
    usual, other = scene_of(tmp_path / "a", tables()), scene_of(tmp_path / "b", changed)
    assert not np.array_equal(usual.target, other.target)
    jax.tree.map(np.testing.assert_array_equal, usual.observed, other.observed)


def test_the_split_chooses_its_tables(tmp_path):
    full = tables() | {LISTING: {"scene-0103": ["car_s6", "bus_s6", "car_s7"], "scene-0003": ["car_s6"]}}
    root = write(tmp_path / "root", full)
    for data in (root, root / "v1.0-mini"):
        mini = jaxeval.prepare("nuscenes", data)
        assert (len(mini), mini.agent_count, mini.info.options) == (2, 3, {"split": "mini_val"})
    with pytest.raises(jaxeval.InputError, match="lacks 1 of the split's 2 scenes, such as scene-0003"):
        jaxeval.prepare("nuscenes", root, split="val")
    with pytest.raises(jaxeval.InputError, match="unknown split 'test'"):
        jaxeval.prepare("nuscenes", root, split="test")
    write(root, tables(absent=[("bus", step) for step in range(21)]), "v1.0-trainval")
    assert ("s6", "bus") not in agents_of(jaxeval.prepare("nuscenes", root))
    assert ("s6", "bus") in agents_of(jaxeval.prepare("nuscenes", root, split="mini_val"))


@pytest.mark.parametrize(
    ("table", "change", "fault"),
    [
        (
            "sample_annotation",
            lambda records: json.dumps(records)[:-99],
            r"sample_annotation.json: .*truncated",
        ),
        ("sample_annotation", lambda _: "", "cannot read .*sample_annotation.json"),
        (
            "sample_annotation",
            lambda records: [*records, {"sample_token": "s1"}],
            "json, record 1: .*missing",
        ),
        ("sample_annotation", lambda r: [*r, r[0] | {"size": [1, None, 1]}], r"record 1: .*size\[1\]"),
        ("sample_annotation", lambda r: [*r, r[3]], "more than one annotation of instance car in sample s3"),
        ("sample_annotation", lambda r: r[:9] + r[10:], "car in sample s6 of scene-0103, which has 11"),
        ("instance", lambda records: records[1:], "instance.json lacks the instance car"),
        ("sample", lambda _: {}, "sample.json: Expected `array`"),
        ("log", None, "there is no file .*log.json"),
        (LISTING, None, "unpack the map expansion"),
        (LISTING, lambda _: {"scene-0103": ["arriving_s6"]}, "lists arriving_s6 in scene-0103, where"),
        (LISTING, lambda _: {"scene-0103": ["car"]}, "lists car in scene-0103, where"),
        (LISTING, lambda _: {"scene-0061": ["car_s6"]}, "no agent in any scene of the split mini_val"),
    ],
)
def test_damaged_tables_are_refused(tmp_path, table, change, fault):
    content = tables()
    records = content.pop(table)
    with pytest.raises(jaxeval.InputError, match=fault):
        jaxeval.prepare("nuscenes", write(tmp_path, content | ({table: change(records)} if change else {})))


def test_the_splits_are_the_devkits(tmp_path):
    devkit = pytest.importorskip("nuscenes.eval.prediction.splits")
    names = [f"scene-{number:04}" for number in range(1200)]
    write(tmp_path, {LISTING: {name: [name] for name in names}})
    for split in SPLITS:
        assert scene_names(split) == devkit.get_prediction_challenge_split(split, str(tmp_path))


@pytest.fixture
def synthetic(real_data):
    return real_data / "nuscenes/synthetic"


def assert_metrics(found, devkits):
    for ours, theirs in (("minADE", "MinADEK"), ("minFDE", "MinFDEK"), ("MissRate", "MissRateTopK_2")):
        means = devkits[theirs]["RowMean"]
        assert_close(found, {f"{ours}_{k}": mean for k, mean in zip((1, 5, 10), means, strict=True)})


@pytest.mark.parametrize("split", ["mini_train", "mini_val", "train_val", "val"])
def test_the_devkits_windows(synthetic, split):
    expected = json.loads((synthetic / "expected.json").read_text())
    found = agents_of(jaxeval.prepare("nuscenes", synthetic, split=split))
    found = {f"{instance}_{sample}": place for (sample, instance), place in found.items()}
    assert {name for name, (batch, at) in found.items() if batch.scored[at]} == {*expected["splits"][split]}
    windows = expected["windows"] | expected["short_windows"]
    for name in found.keys() & windows.keys() | {*expected["splits"][split]}:
        (batch, at), wanted = found[name], windows[name]
        observed, origin = batch.observed, batch.origin[at[0]]
        past = observed.position[at][observed.valid[at]] + origin
        np.testing.assert_allclose(past[::-1], [wanted["present"], *wanted["past"]], 0, 2e-5)
        np.testing.assert_allclose(
            batch.target[at][batch.target_valid[at]] + origin, wanted["future"], 0, 2e-5
        )
        assert observed.heading[at][-1] == pytest.approx(wanted["yaw"], abs=1e-6)
        assert np.hypot(*observed.velocity[at][-1]) == pytest.approx(wanted["speed"] or 0, abs=1e-5)
        assert observed.valid[at[0], :, -1].sum() == wanted["agents_in_sample"]


def test_the_devkits_metrics_from_the_script_and_the_command_line(synthetic, tmp_path, run_python):
    done = run_python("-m", "data_prep.nuscenes", f"--data={synthetic}", "--out=out")
    assert done.returncode == 0, done.stderr
    assert jaxeval.load(tmp_path / "out/mini_train").agent_count == 58
    for data in (
        ["--dataset=nuscenes", f"--data={synthetic}", "--split=val"],
        [f"--data={tmp_path}/out/mini_val"],
    ):
        main(["score", *data, f"--predictions={synthetic}/predictions.json", f"--json={tmp_path}/out.json"])
        found = json.loads((tmp_path / "out.json").read_text())["results"]["all"]["metrics"]
        assert_metrics(found, json.loads((synthetic / "expected.json").read_text())["metrics"])


def test_the_devkit_scores_a_written_submission_alike(synthetic, tmp_path):
    devkit = pytest.importorskip("nuscenes.eval.prediction.compute_metrics")

    def six_modes(observed, steps, key):
        modes = fan(np.asarray(observed.position), steps)
        return jaxeval.Forecast(modes, np.broadcast_to(PROBS, modes.shape[:3]))

    data, path = jaxeval.prepare("nuscenes", synthetic), tmp_path / "submission.json"
    jaxeval.nuscenes.write_submission(path, jaxeval.predict(six_modes, data))
    helper = devkit.PredictHelper(devkit.NuScenes("v1.0-mini", str(synthetic), verbose=False))
    metrics = pytest.importorskip("nuscenes.eval.prediction.metrics")
    kinds = (metrics.MinADEK, metrics.MinFDEK, functools.partial(metrics.MissRateTopK, tolerance=2))
    config = devkit.PredictionConfig([kind([1, 5, 10], [metrics.RowMean()]) for kind in kinds])
    entries = json.loads(path.read_text())
    assert len(entries) == 116
    assert_metrics(
        jaxeval.evaluate(six_modes, data).rows["all"].metrics, devkit.compute_metrics(entries, helper, config)
    )
