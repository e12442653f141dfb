import dataclasses
import json

import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.cli.main import main
from jaxeval.data import trajnetpp
from jaxeval.data.prediction_files import read_predictions
from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.data.predictions.value import Predictions
from jaxeval.data.tables.ndjson import read_ndjson
from tests.data.helpers import agents_of, walk, write
from tests.data.predictions.helpers import refusal

FRAMES = range(100, 310, 10)
TRACKS = walk(5, FRAMES) + walk(2, FRAMES[:3]) + walk(3, FRAMES[8:15]) + walk(4, FRAMES[9:]) + walk(9, FRAMES)


def scene(number, primary, **changes):
    return {"scene": {"id": number, "p": primary, "s": 100, "e": 300, "fps": 2.5, "tag": [3, [2]]} | changes}


def track(row, **more):
    return {"track": dict(zip("fpxy", row, strict=True)) | more}


def ndjson(path, items, **style):
    return write(path, "".join(json.dumps(item, **style) + "\n" for item in items))


def truth(path, scenes=None, rows=TRACKS):
    return ndjson(path, [*(scenes or [scene(0, 5), scene(1, 9, tag=[1, []])]), *map(track, rows)])


def forecasts(modes=1):
    return [
        track((frame, agent, frame + mode, agent), prediction_number=mode, scene_id=number)
        for number, agent in ((0, 5), (1, 9))
        for mode in range(modes)
        for frame in FRAMES[9:]
    ]


def test_a_scene_has_its_primary_and_the_neighbours_seen_while_observing(tmp_path):
    data = jaxeval.prepare("trajnetpp", truth(tmp_path / "a.ndjson"))
    batch = next(data.batches(2))
    assert (data.info.protocol, data.info.obs_len, data.info.pred_len, data.info.dt) == (
        "trajnetpp",
        9,
        12,
        0.4,
    )
    assert (batch.recording.tolist(), batch.frame.tolist()) == (["a/0", "a/1"], [180, 180])
    assert batch.agent_id[:, :5].tolist() == [[5, 2, 3, 9, 0], [9, 2, 3, 5, 0]]
    assert np.argwhere(batch.scored).tolist() == [[0, 0], [1, 0]]
    assert batch.target_valid[0, :4].sum(axis=1).tolist() == [12, 0, 6, 12]
    assert [trajnetpp.TAGS[tag] for tag in batch.groups["tag"][:, 0]] == ["interacting", "static"]


def test_scenes_equal_the_official_readers(real_data, monkeypatch):
    tools = pytest.importorskip("trajnetplusplustools")
    monkeypatch.setattr(trajnetpp, "_CHUNK_POINTS", 5000)
    path, expected = real_data / "trajnetpp/biwi_hotel.ndjson", {}
    for number, paths in tools.Reader(path, scene_type="paths").scenes():
        for rows, points in zip(paths, tools.Reader.paths_to_xy(paths).swapaxes(0, 1), strict=True):
            if rows[0].frame < paths[0][9].frame:
                expected[f"biwi_hotel/{number}", paths[0][8].frame, rows[0].pedestrian] = points
    found = agents_of(jaxeval.prepare("trajnetpp", path))
    assert found.keys() == expected.keys()
    np.testing.assert_allclose([found[key][1] for key in expected], list(expected.values()), atol=1e-5)


def test_any_json_spelling_reads_like_the_official_one(tmp_path):
    items = [scene(0, 5), *forecasts(), track((190, 2, np.nan, -0.5), prediction_number=0, scene_id=0)]
    _, official = read_ndjson(ndjson(tmp_path / "a.ndjson", items))
    assert official.numbers["y"].tolist() == [5] * 12 + [9] * 12 + [-0.5]
    for style in ({"separators": (",", ":")}, {"sort_keys": True}):
        _, other = read_ndjson(ndjson(tmp_path / "b.ndjson", items, **style))
        np.testing.assert_equal((other.numbers, other.lines), (official.numbers, official.lines))


def test_a_test_file_has_no_future(tmp_path):
    observed = [row for row in TRACKS if row[0] < 190]
    data = jaxeval.prepare("trajnetpp", truth(tmp_path / "a.ndjson", [scene(0, 5, tag=0)], observed))
    assert (data.info.has_future, next(data.batches(1)).target_valid.any()) == (False, False)


@pytest.mark.parametrize(
    ("scenes", "rows", "message"),
    [
        ([scene(0, 5), scene(0, 9)], TRACKS, "line 2: scene 0 appears again"),
        ([scene(0, 5, e=290)], TRACKS, "line 1: scene 0 does not span 21 even steps"),
        ([scene(0, 5), scene(1, 77)], TRACKS, "line 2: the primary agent of scene 1 misses a frame"),
        (None, TRACKS[:-1], "line 2: .*may be cut off"),
        ([scene(0, 5, tag=[9, []])], TRACKS, "line 1: the tag is 9"),
        ([scene(0, 5), scene(1, 9, fps=10)], TRACKS, "line 2: fps is 10"),
        ([{"scene": {"id": 0}}], TRACKS, "line 1: the key 'p' is missing"),
        ([[1, 2]], TRACKS, "line 1: cut off, or not a scene or a track"),
        ([track((0, 1, 0, 0))], TRACKS, "has no scene lines"),
        (None, [], "has no track lines"),
        (None, [TRACKS[0], *TRACKS], "line 4: agent 5 appears again at frame 100"),
    ],
)
def test_faulty_truth(tmp_path, scenes, rows, message):
    with pytest.raises(InputError, match=message):
        jaxeval.prepare("trajnetpp", truth(tmp_path / "a.ndjson", scenes, rows))


def test_a_submission_with_neighbours_round_trips(tmp_path):
    data = jaxeval.prepare("trajnetpp", truth(tmp_path / "a.ndjson"))
    neighbour = track((200, 3, 1.5, 2.5), prediction_number=0, scene_id=0)
    found = read_predictions(
        ndjson(tmp_path / "p.ndjson", [track(TRACKS[0]), neighbour, *forecasts(3)]), data
    )
    assert (found.agent_id.tolist(), found.mode_valid.sum(axis=1).tolist()) == ([3, 5, 9], [1, 3, 3])
    assert np.flatnonzero(~np.isnan(found.positions[0, 0, :, 0])).tolist() == [1]
    assert found.positions[2, :, 0].tolist() == [[190, 9], [191, 9], [192, 9]]
    MatchedPredictions(found, data, neighbours=True)
    trajnetpp.write_predictions(tmp_path / "q.ndjson", found, data)
    again = read_predictions(tmp_path / "q.ndjson", data)
    np.testing.assert_equal(again.per_mode(), found.per_mode())


def test_a_folder_of_submissions_is_matched_by_file_name(tmp_path):
    for modes, name in enumerate(("a.ndjson", "b.ndjson"), 1):
        truth(tmp_path / "truth" / name)
        ndjson(tmp_path / "ours" / name, forecasts(modes))
    data = jaxeval.prepare("trajnetpp", tmp_path / "truth")
    found = read_predictions(tmp_path / "ours", data)
    assert dict(zip(found.recording, found.mode_valid.sum(axis=1), strict=True)) == {
        "a/0": 1,
        "a/1": 1,
        "b/0": 2,
        "b/1": 2,
    }
    with pytest.raises(InputError, match=r"has no b\.ndjson"):
        read_predictions(tmp_path / "ours/a.ndjson", data)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (forecasts()[:-1], "agent 9 of scene a/1 at frame 180 has 11 steps, expected 12"),
        (forecasts()[:12], "no prediction for agent 9 of scene a/1"),
        (forecasts() * 2, "line 25: agent 5 .* more than once"),
        ([track((190, 5, 0, 0), prediction_number=0, scene_id=4)], "line 1: scene 4 is not in the data"),
        ([track((180, 5, 0, 0), prediction_number=0, scene_id=0)], "line 1: frame 180 is not one of the 12"),
        ([track((190, 5, 0, 0), prediction_number=10**9, scene_id=0)], "modes in .*the limit"),
        (
            [*forecasts()[1:], track((190, 5, np.nan, 0), prediction_number=0, scene_id=0)],
            "agent 5 .* not finite",
        ),
        ([track(TRACKS[0])], "holds no predictions"),
    ],
)
def test_faulty_submissions(tmp_path, items, message):
    data = jaxeval.prepare("trajnetpp", truth(tmp_path / "a.ndjson"))
    with pytest.raises(InputError, match=message):
        MatchedPredictions(
            read_predictions(ndjson(tmp_path / "p.ndjson", items), data), data, neighbours=True
        )


OFFICIAL_ROWS = {
    "tag/static": "static_scenes",
    "tag/linear": "linear_scenes",
    "tag/interacting": "forced_non_linear_scenes",
    "tag/non_interacting": "non_linear_scenes",
}
ONE_MODE = {"ADE": "ade", "FDE": "fde", "Col-I": "col1_pct", "Col-II": "col2_pct"}
MANY_MODES = ONE_MODE | {"top3_ADE": "top3_ade", "top3_FDE": "top3_fde", "log-likelihood": "nll_field"}


def constant_velocity_in_centimetres(data):
    """NaN for a neighbour that misses either of the last two observed steps, as in the official files."""
    found = agents_of(data)
    past = np.array([points[7:9] for _, points in found.values()]).round(2)
    positions = past[:, 1:] + np.arange(1, 13)[:, None] * (past[:, 1:] - past[:, :1])
    return Predictions("cv", *map(np.array, zip(*found, strict=True)), positions.round(2)[:, None])


@pytest.mark.parametrize(
    ("case", "true_file", "keys"),
    [
        ("hotel_cv", "trajnetpp/biwi_hotel.ndjson", ONE_MODE),
        ("hotel20_spiral50", "trajnetpp/hotel20_truth.ndjson", MANY_MODES),
        ("lcas_cv", "lcas/lcas.ndjson", ONE_MODE),
    ],
)
def test_the_official_evaluators_values(real_data, case, true_file, keys):
    official = json.loads((real_data / "trajnetpp/expected.json").read_text())[case]
    expected = {"all": official["overall"]} | {
        row: official["by_type"][name] for row, name in OFFICIAL_ROWS.items()
    }
    data = jaxeval.prepare("trajnetpp", real_data / true_file)
    if case == "lcas_cv":
        predictions = constant_velocity_in_centimetres(data)
    else:
        predictions = read_predictions(real_data / f"trajnetpp/{case}.ndjson", data)
    rows = jaxeval.evaluate(predictions, data).rows
    assert {name: row.scenes for name, row in rows.items()} == {
        name: row["N"] for name, row in expected.items()
    }
    assert {(name, key): row.metrics[key] for name, row in rows.items() for key in keys} == pytest.approx(
        {(name, key): row[theirs] for name, row in expected.items() for key, theirs in keys.items()},
        abs=1e-4,
        rel=0,
    )


def official_col_i(true_file, submission):
    """The evaluator's rule over its own reader and collision test: -1 unless all neighbours have rows."""
    tools = pytest.importorskip("trajnetplusplustools")
    scenes = (tools.Reader(path, scene_type="paths").scenes() for path in (true_file, submission))
    collided = []
    for (number, true_paths), (_, paths) in zip(*scenes, strict=True):
        own = [rows for path in paths if (rows := [row for row in path if row.scene_id == number])]
        if len(own) != sum(path[0].frame < true_paths[0][9].frame for path in true_paths):
            return -1
        primary, *others = ([row for row in path if row.prediction_number == 0] for path in own)
        collided.append(any(tools.metrics.collision(primary, other) for other in others))
    return 100 * np.mean(collided)


def test_the_official_evaluator_gives_what_is_written_our_col_i(real_data, tmp_path):
    true_file = real_data / "trajnetpp/biwi_hotel.ndjson"
    data = jaxeval.prepare("trajnetpp", true_file)
    predictions = jaxeval.predict("constant_velocity", data)
    trajnetpp.write_predictions(path := tmp_path / "p.ndjson", predictions, data)
    assert official_col_i(true_file, path) == pytest.approx(8.7336, abs=1e-4)
    for model in ("constant_velocity", predictions, read_predictions(path, data)):
        assert jaxeval.evaluate(model, data).rows["all"].metrics["Col-I"] == pytest.approx(8.7336, abs=1e-4)


@pytest.mark.parametrize(("left_out", "col_i"), [(None, 100), (2, -1), (3, -1)])
def test_leaving_out_a_neighbour_leaves_col_i_without_a_value(tmp_path, capsys, left_out, col_i):
    """Agents 1 and 2 meet head on. Agent 3 is gone before the present. Agent 4 is alone in its scene."""
    rows = [(f, agent, sign * (f - 240) / 20, 0.1) for agent, sign in ((1, 1), (2, -1)) for f in FRAMES]
    rows += [(100, 3, 4.0, 4.0), *((f + 500, 4, f / 20, 0.1) for f in FRAMES)]
    scenes = [scene(7, 1), scene(0, 4, s=600, e=800, tag=[1, []])]
    true_file = truth(tmp_path / "a.ndjson", scenes, rows)
    future = [row for row in rows if row[0] % 500 >= 190] + [(f, 3, np.nan, np.nan) for f in FRAMES[9:]]
    tracks = [
        track(row, prediction_number=0, scene_id=0 if row[1] == 4 else 7)
        for row in future
        if row[1] != left_out
    ]
    path = ndjson(tmp_path / "p.ndjson", [*scenes, *tracks])
    data = jaxeval.prepare("trajnetpp", true_file)
    predictions = read_predictions(path, data)
    trajnetpp.write_predictions(again := tmp_path / "q.ndjson", predictions, data)
    assert official_col_i(true_file, path) == official_col_i(true_file, again) == (50 if col_i > 0 else -1)

    report = jaxeval.evaluate(predictions, data, per_agent=True)
    found = [report.rows[name].metrics["Col-I"] for name in ("tag/interacting", "tag/static")]
    np.testing.assert_equal(found, [col_i, 0] if col_i > 0 else [np.nan] * 2)
    assert report.rows["all"].metrics["Col-II"] == 50
    assert ("Col-I has no value" in str(report)) == (col_i < 0)
    main(["check", "--dataset=trajnetpp", f"--data={true_file}", f"--predictions={again}"])
    assert (f"no forecast, such as agent {left_out} of scene a/7" in capsys.readouterr().out) == (col_i < 0)

    in_memory = jaxeval.evaluate(dataclasses.replace(predictions, lists_absent=False), data)
    assert np.isnan(in_memory.rows["all"].metrics["Col-I"]) == (left_out == 2)


def test_check_wants_the_true_scene_lines_in_their_order(tmp_path):
    flags = "check", "--dataset=trajnetpp", f"--data={truth(tmp_path / 'a.ndjson')}"
    for scenes in ([], [scene(1, 9), scene(0, 5)]):
        path = ndjson(tmp_path / "p.ndjson", [*scenes, *forecasts()])
        assert "needs a scene line for each of the 2" in refusal(*flags, f"--predictions={path}")


@pytest.mark.parametrize("repeats", [False, True])
def test_a_test_files_scenes_may_overlap(real_data, tmp_path, repeats):
    true_file = real_data / "trajnetpp/biwi_hotel.ndjson"
    items = [json.loads(line) for line in true_file.read_text().splitlines()]
    scenes, tracks = ([item for item in items if kind in item] for kind in ("scene", "track"))
    frames = np.array([item["track"]["f"] for item in tracks])
    starts = np.array([[item["scene"]["s"]] for item in scenes])
    rows = np.nonzero((frames >= starts) & (frames < starts + 90))[1]
    path = ndjson(
        tmp_path / "biwi_hotel.ndjson", scenes + [tracks[i] for i in (rows if repeats else np.unique(rows))]
    )
    test, whole = (jaxeval.prepare("trajnetpp", file) for file in (path, true_file))
    assert (len(test), test.info.has_future) == (229, False)
    assert not any(batch.target_valid.any() for batch in test.batches(256))
    np.testing.assert_equal(*([batch.observed for batch in data.batches(256)] for data in (test, whole)))


def test_centimetres_are_not_taken_for_metres(tmp_path):
    path = truth(tmp_path / "a.ndjson", rows=[(f, agent, 100 * x, 100 * y) for f, agent, x, y in TRACKS])
    with pytest.raises(InputError, match=r"would move at .* m/s"):
        jaxeval.prepare("trajnetpp", path)
    with pytest.raises(InputError, match="are in metres, not cm"):
        jaxeval.prepare("trajnetpp", path, unit="cm")
    assert len(jaxeval.prepare("trajnetpp", path, unit="m")) == 2


def test_arrays_that_mask_a_known_neighbour_have_no_col_i():
    target = np.stack([np.linspace([-3, 0], [3, 0], 5), np.linspace([3, 0], [-3, 0], 5)])[None]
    known, primary = np.ones((1, 2, 5), bool), np.array([[[True], [False]]])
    for mode_valid, expected in ((primary, np.nan), (np.ones_like(primary), 100)):
        tally = jaxeval.protocol("trajnetpp").tally(
            target[:, :, None], target, known & primary, target_valid=known, mode_valid=mode_valid
        )
        np.testing.assert_equal((tally.compute()["Col-I"], tally.compute()["Col-II"]), (expected, 100))
