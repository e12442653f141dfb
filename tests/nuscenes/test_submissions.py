import dataclasses
import json
import zipfile

import numpy as np
import pytest

import jaxeval
from jaxeval.cli.main import main
from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.nuscenes import read_predictions, write_submission
from tests.data.predictions.helpers import refusal

FUTURE = [[1500.0 + step, 900.0] for step in range(12)]
GOOD = {"instance": "a", "sample": "s", "prediction": [FUTURE] * 2, "probabilities": [0.7, 0.3]}
OTHER = GOOD | {"instance": "b"}


def saved(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8-sig")
    return path


def test_round_trip_with_different_numbers_of_modes(tmp_path):
    entries = [GOOD, OTHER | {"prediction": [FUTURE], "probabilities": [1.0]}]
    predictions = read_predictions(saved(tmp_path / "in.json", entries))
    assert predictions.mode_valid.tolist() == [[True, True], [True, False]]
    write_submission(tmp_path / "out.json", predictions)
    assert json.loads((tmp_path / "out.json").read_text()) == entries


@pytest.mark.parametrize(
    ("entries", "fault"),
    [
        ([GOOD], "no prediction for agent b of scene s"),
        ([GOOD, GOOD, OTHER], "agent a of scene s is predicted more than once"),
        ([GOOD, OTHER, GOOD | {"sample": "t"}], "agent a of scene t, which is not among"),
        ([GOOD, OTHER | {"probabilities": [np.nan, 1]}], "agent b of scene s has probabilities that are not"),
        ([GOOD, OTHER | {"prediction": [FUTURE, [[None, 0]] * 12]}], "has positions that are not finite"),
        ([GOOD, OTHER | {"prediction": [FUTURE[:1]] * 2}], r"b of scene s has shape \(2, 1, 2\), expected"),
        ([GOOD, OTHER | {"prediction": [FUTURE, FUTURE[:5]]}], "not an array of numbers"),
        ([GOOD, OTHER | {"probabilities": [1]}], r"\(1,\), expected \(2,\)"),
        ([GOOD, OTHER | {"prediction": [FUTURE] * 26}], "the limit is 25"),
        ([GOOD, OTHER | {"sample": 4}], "sample of entry 2 must be text"),
        ([GOOD, {"instance": "b"}], "entry 2 must be an object"),
        ([], "not a nuScenes submission"),
        ("[{", "as JSON"),
    ],
)
def test_a_faulty_submission_is_refused(tmp_path, entries, fault):
    data = jaxeval.prepare("nuscenes", saved(tmp_path / "truth.json", {"a_s": FUTURE, "b_s": FUTURE}))
    with pytest.raises(jaxeval.InputError, match=fault):
        MatchedPredictions(read_predictions(saved(tmp_path / "in.json", entries), data), data)


@pytest.mark.parametrize(
    ("truth", "fault"),
    [
        ({"a_s": FUTURE[:11]}, r"a_s has shape \(11, 2\)"),
        ({"a_s": [[np.nan, 0]] * 12}, "a_s is not finite"),
        ({"a": FUTURE}, "the key 'a'"),
        (f'{{"a_s": {FUTURE}, "a_s": {FUTURE}}}', "'a_s' occurs more than once"),
        ([GOOD], "must be a JSON object"),
    ],
)
def test_faulty_ground_truth_is_refused(tmp_path, truth, fault):
    with pytest.raises(jaxeval.InputError, match=fault):
        jaxeval.prepare("nuscenes", saved(tmp_path / "truth.json", truth))


def test_the_upload_is_a_zip_in_both_directions(tmp_path):
    truth = saved(tmp_path / "truth.json", {"a_s": FUTURE, "b_s": FUTURE})
    with zipfile.ZipFile(tmp_path / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/run/._ours.json", "\0")
        archive.writestr("run/ours.json", json.dumps([GOOD, OTHER]))
    predictions = read_predictions(tmp_path / "in.zip")
    write_submission(tmp_path / "out.zip", predictions)
    with zipfile.ZipFile(tmp_path / "out.zip", "a") as archive:
        assert json.loads(archive.read("submission.json")) == [GOOD, OTHER]
        archive.writestr("second.json", "[]")
    jaxeval.write_predictions(tmp_path / "p.npz", predictions)
    check = ["check", "--dataset=nuscenes", f"--data={truth}"]
    main([*check, f"--predictions={tmp_path / 'in.zip'}"])
    assert "holds 2 .json files" in refusal(*check, f"--predictions={tmp_path / 'out.zip'}")
    assert "is not a submission" in refusal(*check, f"--predictions={tmp_path / 'p.npz'}")


def test_ground_truth_with_no_history_still_tells_a_local_frame(real_data):
    data = jaxeval.prepare("nuscenes", real_data / "nuscenes/ground_truth.json")
    given = read_predictions(real_data / "nuscenes/predictions.json")
    MatchedPredictions(given, data)
    with pytest.raises(jaxeval.InputError, match="in a local frame"):
        MatchedPredictions(
            dataclasses.replace(given, positions=given.positions - given.positions[:, :1, :1]), data
        )
