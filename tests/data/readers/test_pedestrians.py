import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.data.readers import eth_ucy
from tests.data.helpers import agents_of, as_text, constant_velocity_table, cut, walk, write

FIRST_VAL_FRAMES = {
    "biwi_eth": 10240,
    "biwi_hotel": 14400,
    "crowds_zara01": 7110,
    "crowds_zara02": 8420,
    "crowds_zara03": 6030,
    "students001": 3550,
    "students003": 4320,
    "uni_examples": 5940,
}
LCAS = [865, 5922, 0.421132, 0.808109]


def close(values):
    return pytest.approx(values, abs=2e-6, rel=0)


def frames_by_recording(data):
    found = {}
    for batch in data.select(context=False).batches(512):
        for name, frame in zip(batch.recording[batch.index >= 0], batch.frame, strict=False):
            found.setdefault(str(name), []).append(int(frame))
    return found


def test_first_val_frames(real_data):
    files = eth_ucy.Files(real_data)
    assert {n: files.find(n).split_in_time(0.8)[1].frame.min() for n in FIRST_VAL_FRAMES} == FIRST_VAL_FRAMES
    assert files.version() == eth_ucy.VERSION


@pytest.mark.parametrize("test_scene", ["univ", "hotel"])
def test_no_window_of_a_fold_crosses_into_another_split(real_data, test_scene):
    train, val, test = (
        frames_by_recording(jaxeval.prepare("eth_ucy", real_data, test_scene=test_scene, split=split))
        for split in eth_ucy.SPLITS
    )
    assert test.keys() == set(eth_ucy.TEST_RECORDINGS[test_scene])
    assert train.keys() == val.keys() == FIRST_VAL_FRAMES.keys() - test.keys()
    for name in train:
        assert max(train[name]) + 120 < FIRST_VAL_FRAMES[name] <= min(val[name]) - 70


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "biwi_eth.txt has no rows"),
        (lambda text: text[:-2], "cut off inside its last number"),
        (lambda text: text[:-6], "line 5492: 3 columns, expected 4: the row is cut off"),
        (lambda text: "".join(text.splitlines(True)[:-1]), "it has 5,491 of its 5,492 rows"),
        (lambda text: "".join(text.splitlines(True)[:2]), "it has 2 of its 5,492 rows"),
        (lambda text: text + text.splitlines(True)[0], "line 5493: agent 1 appears again at frame 780"),
    ],
)
def test_a_damaged_recording_is_refused(real_data, tmp_path, change, message):
    write(tmp_path / "biwi_eth.txt", change((real_data / "eth_ucy/biwi_eth.txt").read_text()))
    with pytest.raises(InputError, match=message):
        jaxeval.prepare("eth_ucy", tmp_path, test_scene="eth")


def test_the_release_is_known_by_its_values_not_its_bytes(real_data, tmp_path):
    text = (real_data / "eth_ucy/biwi_eth.txt").read_text()
    write(tmp_path / "biwi_eth.txt", text.replace("\t", " ").replace("\n", "\r\n"))
    info = jaxeval.prepare("eth_ucy", tmp_path, test_scene="eth").info
    assert (info.version, eth_ucy.FAST_ETH in info.notes) == (eth_ucy.VERSION, True)
    write(tmp_path / "biwi_eth.txt", text.replace("12.08", "12.09"))
    assert (
        "not the pinned release: biwi_eth"
        in jaxeval.prepare("eth_ucy", tmp_path, test_scene="eth").info.version
    )


def test_other_content_under_a_known_name_is_read_and_labelled(tmp_path):
    write(tmp_path / "biwi_hotel.txt", as_text(walk(1, range(0, 200, 10)), None))
    data = jaxeval.prepare("eth_ucy", tmp_path, test_scene="hotel")
    assert (data.agent_count, data.info.version.endswith("not the pinned release: biwi_hotel")) == (1, True)


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ("eth_ucy", {}, "has no biwi_eth.txt"),
        ("eth_ucy", {"split": "train"}, "test_scene must be one of"),
        ("eth_ucy", {"split": "dev"}, "unknown split"),
        ("lcas", {}, "has no lcas.ndjson"),
        ("lcas", {"split": "dev"}, "unknown split"),
        ("pedestrians", {}, "has no biwi_eth.txt"),
        ("eth_original", {}, "has no obsmat.txt"),
        ("ucy_original", {}, r"has no \*.vsp"),
        ("sdd", {}, "has no annotations.txt"),
        ("trajnetpp", {}, r"has no \*.ndjson"),
        ("tracks", {}, "has no .csv"),
    ],
)
def test_missing_files_and_wrong_options(tmp_path, dataset, options, message):
    with pytest.raises(InputError, match=message):
        jaxeval.prepare(dataset, tmp_path, **options)


@pytest.mark.parametrize("dataset", ["eth_original", "ucy_original", "sdd", "trajnetpp", "tracks"])
def test_data_sets_with_no_download_ask_for_a_path(dataset):
    with pytest.raises(InputError, match="--data"):
        jaxeval.prepare(dataset)


def test_the_six_data_sets(real_data):
    data = jaxeval.prepare("pedestrians", real_data)
    table = constant_velocity_table(data)
    assert list(table) == [*data.info.average, "lcas"] == ["eth", "hotel", "univ", "zara1", "zara2", "lcas"]
    assert table["lcas"] == close(LCAS)
    assert np.mean([table[row][2:] for row in data.info.average], axis=0) == close([0.534033, 1.147595])
    assert "ETH-Univ" in data.info.notes[0]
    assert "not the pinned" not in data.info.version


@pytest.mark.parametrize("path", ["", "lcas", "lcas/lcas.ndjson"])
def test_lcas_from_its_file_or_a_folder_above(real_data, path):
    assert constant_velocity_table(jaxeval.prepare("lcas", real_data / path)) == {"all": close(LCAS)}


@pytest.mark.parametrize(
    ("end", "message"), [(-20, "line 10499: cut off"), (None, "9,609 of its 9,610 rows")]
)
def test_cut_off_lcas(real_data, tmp_path, end, message):
    text = (real_data / "lcas/lcas.ndjson").read_text()
    write(tmp_path / "lcas.ndjson", text[: end or text.rindex('{"track"')])
    with pytest.raises(InputError, match=message):
        jaxeval.prepare("lcas", tmp_path)


def test_the_lcas_script_splits_by_time(tmp_path):
    lines = [json.dumps({"track": {"f": frame, "p": 1, "x": frame / 2, "y": 0}}) for frame in range(300)]
    write(tmp_path / "lcas.ndjson", "\n".join(lines))
    command = [sys.executable, "-m", "data_prep.lcas", f"--data={tmp_path}", f"--out={tmp_path / 'out'}"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[3], capture_output=True)
    for split, (start, stop) in {
        "all": (0, 300),
        "train": (0, 210),
        "val": (210, 240),
        "test": (240, 300),
    }.items():
        assert frames_by_recording(jaxeval.load(tmp_path / "out" / split)) == {
            "lcas": [*range(start + 7, stop - 12)]
        }


def test_lcas_csv_has_orientations_and_scenes(tmp_path):
    rows = [
        (*row, np.sin(yaw / 2), np.cos(yaw / 2), scene)
        for scene, yaw in ((1, 0.5), (2, 4.0))
        for row in walk(3, range(20))
    ]
    batch = next(jaxeval.prepare("lcas", write(tmp_path / "data.csv", as_text(rows, None))).batches(2))
    assert batch.recording.tolist() == ["lcas/1", "lcas/2"]
    np.testing.assert_allclose(batch.target_heading[:, 0, 0], [0.5, 4 - 2 * np.pi], rtol=1e-6)


def test_pedestrians_takes_the_lcas_csv_too(real_data, tmp_path):
    shutil.copytree(real_data / "eth_ucy", tmp_path / "eth_ucy")
    write(tmp_path / "lcas/data.csv", as_text([(*row, 0, 1, 1) for row in walk(3, range(20))], None))
    data = jaxeval.prepare("pedestrians", tmp_path)
    assert (data.agent_count, data.info.version.endswith("original L-CAS csv")) == (34161 + 1, True)


def test_original_eth(real_data):
    data = jaxeval.prepare("eth_original", real_data)
    assert constant_velocity_table(data) == {
        "eth": close([904, 2614, 0.678149, 1.344247]),
        "hotel": close([445, 1197, 0.344266, 0.656578]),
    }
    assert (data.info.average, data.info.version) == (("eth", "hotel"), "original ETH obsmat")


def test_obsmat_velocities_are_never_inputs(tmp_path):
    rows = walk(1, range(0, 120, 6))
    text = "".join(f" {f:e} {a:e} {x:e} 0 {y:e} 99 0 99\r\n" for f, a, x, y in rows)
    data = jaxeval.prepare("eth_original", write(tmp_path / "obsmat.txt", text))
    for ours, plain in zip(
        next(data.batches(1)).observed[:4], next(cut(rows).batches(1)).observed[:4], strict=True
    ):
        np.testing.assert_array_equal(ours, plain)


@pytest.mark.parametrize(("folder", "name"), [("zara01", "crowds_zara01"), ("students03", "students003")])
def test_splines_rebuild_the_four_column_files(real_data, folder, name):
    data = jaxeval.prepare("ucy_original", real_data / "ucy_original" / folder, obs_len=1, pred_len=1)
    ours = {(frame, agent): points[0] for (_, frame, agent), (_, points) in agents_of(data).items()}
    theirs = {(frame, agent): (x, y) for frame, agent, x, y in np.loadtxt(real_data / f"eth_ucy/{name}.txt")}
    expected = [theirs[key] for key in ours]
    np.testing.assert_allclose(list(ours.values()), expected, rtol=0, atol=1.4e-4)
    assert len(expected) > 0.95 * len(theirs)


VSP = "1 - splines\n2 - points\n-5 0 5 90 - (p)\n205 420 215 90 - (p)\n1 - obstacles\n0 0 1 1 1 - line\n"


def test_splines_use_the_homography_beside_them_and_no_gaze(tmp_path):
    write(tmp_path / "hall/annotation.vsp", VSP)
    write(tmp_path / "hall/H.txt", "2 0 2\n0 1 0\n0 0 2\n")
    data = jaxeval.prepare("ucy_original", tmp_path)
    _, points = agents_of(data)["hall", 80, 1]
    np.testing.assert_allclose(points, [(1 + 10 * step, 5 + 10 * step) for step in range(20)], atol=1e-4)
    assert next(data.batches(1)).target_heading is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty or cut off"),
        (VSP[: VSP.index("205")], "cut off"),
        (VSP[: VSP.index("15 90")], "line 4: expected x, y, frame and gaze"),
        (VSP.replace("215", "1"), "line 2: this spline's frames go backwards"),
        (VSP.replace("215", "1e12"), "samples up to .*line 2: the limit"),
    ],
)
def test_damaged_splines(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        jaxeval.prepare("ucy_original", write(tmp_path / "a.vsp", text))


def test_stanford_drone_equals_a_plain_reading(real_data):
    data, expected = jaxeval.prepare("sdd", real_data), {}
    for video in ("hyang/video9", "quad/video0"):
        rows = [
            line.split() for line in (real_data / "sdd" / video / "annotations.txt").read_text().splitlines()
        ]
        boxes = {(int(r[5]), int(r[0])): np.array(r[1:5], float) for r in rows if r[6] == "0"}
        for frame, agent in boxes:
            window = [boxes.get((frame + 12 * step, agent)) for step in range(-7, 13)]
            if frame % 12 == 0 and all(box is not None for box in window):
                expected[video, frame, agent] = [(box[:2] + box[2:]) / 2 for box in window]
    found = {key: points for key, (scored, points) in agents_of(data).items() if scored}
    assert found.keys() == expected.keys()
    np.testing.assert_allclose([found[key] for key in expected], list(expected.values()), atol=1e-3)
    assert (data.info.unit, data.info.dt, data.info.slices) == ("px", 0.4, {"type": ("biker", "pedestrian")})


def test_a_lost_row_is_a_hole_and_a_video_may_have_nothing_else(tmp_path):
    for video, is_lost in (("a", lambda frame: frame == 2), ("b", lambda frame: True)):
        lines = [f'4 {f} 0 {f + 2} 6 {f} {int(is_lost(f))} 0 1 "Biker"\n' for f in range(5)]
        write(tmp_path / video / "annotations.txt", "".join(lines))
    data = jaxeval.prepare("sdd", tmp_path, every=1, obs_len=1, pred_len=1)
    assert {key: points[0].tolist() for key, (_, points) in agents_of(data).items()} == {
        ("a", 0, 4): [1, 3],
        ("a", 3, 4): [4, 3],
    }


def test_lcas_refuses_an_array_in_one_line():
    with pytest.raises(InputError, match="lcas needs its files"):
        jaxeval.prepare("lcas", np.zeros((20, 7)))
