import dataclasses
import io
import tarfile

import numpy as np
import pytest

import jaxeval
from benchmarks.waymo import synthetic
from jaxeval.cli.main import main
from jaxeval.errors import InputError
from jaxeval.waymo.files import archives, submissions
from jaxeval.waymo.files.messages import MESSAGES
from jaxeval.waymo.files.predictions import encode
from jaxeval.waymo.files.rows import to_rows
from jaxeval.waymo.files.submissions import (
    Method,
    check_submission,
    read_submission,
    write_submission,
)
from tests.data.predictions.helpers import refusal

METHOD = Method("me@example.com", "straight on", "0K", authors=("Å",))
SINGLE = synthetic.op_arrays(0, 3, agents=4, groups=2, modes=3)
JOINT = synthetic.op_arrays(0, 3, agents=4, groups=1, modes=3, members=2)
FIRST = synthetic.scenario_id(0)


def predictions(arrays=SINGLE):
    return list(synthetic.scenario_predictions(arrays))


def entry(arrays=SINGLE):
    return MESSAGES["ChallengeScenarioPredictions"].FromString(encode(predictions(arrays)[0], ""))


def serialized(*entries, **fields):
    listed = [item.SerializeToString() for item in entries]
    message = MESSAGES["MotionChallengeSubmission"](scenario_predictions=listed, **fields)
    return message.SerializeToString()


def archive(path, members):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["s.binproto", "s.tar.gz"])
@pytest.mark.parametrize("arrays", [SINGLE, JOINT])
def test_round_trip_over_several_shards(tmp_path, monkeypatch, name, arrays):
    monkeypatch.setattr(submissions, "SCENARIOS_PER_SHARD", 2)
    write_submission(tmp_path / name, iter(predictions(arrays)), METHOD)
    found = read_submission(tmp_path / name)
    assert (found.method, found.joint, len(found.scenarios)) == (METHOD, arrays is JOINT, 3)
    for written in predictions(arrays):
        for field in ("object_id", "trajectory", "score"):
            read = found.scenarios[written.scenario_id]
            np.testing.assert_array_equal(getattr(read, field), getattr(written, field))
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["motion", "interaction"])
def test_we_write_the_bytes_that_the_official_classes_write(real_data, tmp_path, name):
    official = real_data / f"waymo/formats/{name}_submission.binproto"
    write_submission(tmp_path / "s", read_submission(official).scenarios.values(), METHOD)
    ours, theirs = (
        MESSAGES["MotionChallengeSubmission"].FromString(file.read_bytes())
        for file in (tmp_path / "s", official)
    )
    assert ours.scenario_predictions == theirs.scenario_predictions
    assert ours.submission_type == theirs.submission_type
    assert ours.HasField("uses_lidar_data")


def test_groups_may_differ_in_their_modes(tmp_path):
    mask = np.array([[True, True, True], [False, True, False]])
    written = dataclasses.replace(predictions()[0], mode_valid=mask)
    write_submission(tmp_path / "s", [written], METHOD)
    read = read_submission(tmp_path / "s").scenarios[FIRST]
    assert read.mode_valid.sum(1).tolist() == [3, 1]
    np.testing.assert_array_equal(read.trajectory[read.mode_valid], written.trajectory[mask])


def test_joint_modes_are_aligned_by_object_id(tmp_path):
    message = entry(JOINT)
    message.joint_prediction.joint_trajectories[1].trajectories.reverse()
    (tmp_path / "s").write_bytes(serialized(message))
    read = read_submission(tmp_path / "s").scenarios[FIRST]
    np.testing.assert_array_equal(read.trajectory, predictions(JOINT)[0].trajectory)


def single(message):
    return message.single_predictions.predictions


def joint(message, mode):
    return message.joint_prediction.joint_trajectories[mode].trajectories


@pytest.mark.parametrize(
    ("arrays", "change", "message"),
    [
        (
            SINGLE,
            lambda m: single(m)[1].trajectories[2].trajectory.center_y.pop(),
            r"object 10\d\d, mode 2 has 16 x and 15 y points, expected 16",
        ),
        (SINGLE, lambda m: single(m).extend(single(m)[:1]), r"object 10\d\d more than once"),
        (SINGLE, lambda m: single(m).add(object_id=9), "object 9 has 0 modes"),
        (SINGLE, lambda m: m.MergeFrom(entry(JOINT)), "both single and joint"),
        (JOINT, lambda m: joint(m, 0).pop(), "is of two objects"),
        (JOINT, lambda m: setattr(joint(m, 1)[0], "object_id", 9), r"mode 1 predicts objects \[9"),
    ],
)
def test_bad_entries_are_named(tmp_path, arrays, change, message):
    bad = entry(arrays)
    change(bad)
    path = archive(tmp_path / "s.tar.gz", {"part": serialized(bad)})
    with pytest.raises(InputError, match=rf"s.tar.gz \(part\): scenario '{FIRST}'.*{message}"):
        read_submission(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (serialized(entry(), entry()), f"'{FIRST}' is repeated"),
        (serialized(entry(), submission_type=2), "disagrees with the submission_type"),
        (serialized(entry())[:-9], "not a well-formed"),
        (b"", "holds no predictions"),
    ],
    ids=["repeated", "type", "cut", "empty"],
)
def test_bad_files_are_named(tmp_path, content, message):
    (tmp_path / "s.bin").write_bytes(content)
    with pytest.raises(InputError, match=f"s.bin.*{message}"):
        read_submission(tmp_path / "s.bin")


def test_archives(tmp_path, monkeypatch):
    members = {"../out/._part": b"\0\5\x16\7", "../out/part": serialized(entry())}
    (folder := tmp_path / "in").mkdir()
    path = archive(folder / "s.tar.gz", members)
    assert list(read_submission(path).scenarios) == [FIRST]
    assert list(tmp_path.rglob("*")) == [folder, path]
    whole = path.read_bytes()
    for damaged in (whole[:-20], whole[:-8] + bytes(4) + whole[-4:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="not a whole, undamaged"):
            read_submission(path)
    monkeypatch.setattr(archives, "MAX_SUBMISSION_BYTES", 1 << 20)
    with pytest.raises(InputError, match="more than the limit"):
        read_submission(archive(path, {"zeros": bytes(2 << 20)}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trajectory": np.zeros((2, 3, 1, 80, 2))}, r"80, 2\), expected \(2, 3, 1, 16, 2\)"),
        ({"trajectory": np.full((2, 3, 1, 16, 2), 1e39)}, r"object 10\d\d, mode 0 has NaN"),
        ({"score": np.zeros(3)}, "score and mode_valid have shapes"),
        ({"object_id": np.array([[1], [2**32 + 5]])}, "32-bit"),
        ({"object_id": np.array([[1], [1]])}, "object 1 more than once"),
        ({"scenario_id": FIRST}, "is repeated"),
        ({"scenario_id": b"as a tf.Example has it"}, "scenario_id must be text"),
        ({"scenario_id": ""}, "scenario_id must be text"),
    ],
)
def test_a_refused_write_keeps_the_old_file(tmp_path, change, message):
    (path := tmp_path / "s.tar.gz").write_text("old")
    *good, last = predictions()
    with pytest.raises(InputError, match=message):
        write_submission(path, [*good, dataclasses.replace(last, **change)], METHOD)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "change", [{"account_name": ""}, {"num_model_parameters": "1.5M"}, {"authors": "me"}]
)
def test_the_method_is_checked(tmp_path, change):
    with pytest.raises(InputError, match=next(iter(change))):
        write_submission(tmp_path / "s", predictions(), dataclasses.replace(METHOD, **change))


def test_check_against_records(tmp_path):
    data = synthetic.write_records(tmp_path / "d.tfrecord", synthetic.scenario_messages(SINGLE))

    def check(*items):
        write_submission(tmp_path / "s", items, METHOD)
        return check_submission(tmp_path / "s", data)

    first, *rest = predictions()
    assert len(check(*rest, first).scenarios) == 3
    with pytest.raises(InputError, match=rf"no prediction for agent 10\d\d of scene {FIRST}"):
        check(*rest)
    with pytest.raises(InputError, match="of scene other, which is not among"):
        check(first, *rest, dataclasses.replace(first, scenario_id="other"))
    kept, lost = first.object_id.ravel()
    with pytest.raises(InputError, match=f"no prediction for agent {lost} of scene {FIRST}"):
        check(dataclasses.replace(first, object_id=np.array([[kept], [9]])), *rest)


def test_shards_are_named_with_their_number(tmp_path, monkeypatch):
    monkeypatch.setattr(submissions, "SCENARIOS_PER_SHARD", 2)
    write_submission(tmp_path / "s.tar.gz", iter(predictions()), METHOD)
    with tarfile.open(tmp_path / "s.tar.gz") as tar:
        assert tar.getnames() == ["submission.binproto-00000-of-00002", "submission.binproto-00001-of-00002"]


def data_flags(folder, arrays):
    """For the raw records, and for the same prepared."""
    records = synthetic.write_records(folder / "d.tfrecord", synthetic.scenario_messages(arrays))
    jaxeval.prepare("waymo", records, out=folder / "store")
    return ["--dataset=waymo", f"--data={records}"], [f"--data={folder / 'store'}"]


@pytest.mark.parametrize("field", [*submissions._REQUIRED_FIELDS, "num_model_parameters", "account_name"])
def test_check_names_a_field_that_the_server_requires(tmp_path, field):
    write_submission(path := tmp_path / "s", predictions(), METHOD)
    message = MESSAGES["MotionChallengeSubmission"].FromString(path.read_bytes())
    message.ClearField(field)
    path.write_bytes(message.SerializeToString())
    for flags in data_flags(tmp_path, SINGLE):
        assert field in refusal("check", f"--predictions={path}", *flags)


def test_check_refuses_the_other_challenges_file(tmp_path):
    both = data_flags(tmp_path, JOINT)
    pairs = to_rows(predictions(JOINT), "p")
    write_submission(tmp_path / "waymo_interaction", pairs, METHOD)
    write_submission(tmp_path / "waymo", dataclasses.replace(pairs, joint=False), METHOD)
    jaxeval.write_predictions(tmp_path / "p.npz", pairs)
    for flags in both:
        for own, other in (("waymo", "waymo_interaction"), ("waymo_interaction", "waymo")):
            command = ["check", f"--predictions={tmp_path / own}", *flags]
            main(command)
            main([*command, f"--protocol={own}"])
            assert f"for {own}, not for {other}" in refusal(*command, f"--protocol={other}")
        assert "is not a submission" in refusal("check", f"--predictions={tmp_path / 'p.npz'}", *flags)


def test_a_dropped_mode_must_not_outrank_a_kept_one(tmp_path):
    arrays = synthetic.op_arrays(0, 1, agents=4, groups=2, modes=8)
    arrays["prediction_score"][:] = [8, 3, 7, 6, 5, 4, 3, 1]
    write_submission(path := tmp_path / "s", predictions(arrays), METHOD)
    assert submissions.read_predictions(path).positions.shape == (2, 8, 16, 2)

    message = MESSAGES["MotionChallengeSubmission"].FromString(path.read_bytes())
    misranked = entry(arrays)
    single(misranked)[1].trajectories[7].confidence = 3.5
    message.scenario_predictions[0] = misranked.SerializeToString()
    path.write_bytes(message.SerializeToString())
    with pytest.raises(InputError, match="beyond the first 6 that outranks"):
        submissions.read_predictions(path)
    assert "outranks" in refusal("check", f"--predictions={path}", *data_flags(tmp_path, arrays)[0])
    with pytest.raises(InputError, match="outranks"):
        write_submission(tmp_path / "t", read_submission(path).scenarios.values(), METHOD)


def test_the_writer_takes_tensors(tmp_path):
    torch = pytest.importorskip("torch")
    first = predictions()[0]
    score = torch.tensor(first.score).bfloat16()
    tensors = {"trajectory": torch.tensor(first.trajectory, requires_grad=True), "score": score}
    write_submission(tmp_path / "s", [dataclasses.replace(first, **tensors)], METHOD)
    read = read_submission(tmp_path / "s").scenarios[FIRST]
    np.testing.assert_equal((read.trajectory, read.score), (first.trajectory, score.float().numpy()))
