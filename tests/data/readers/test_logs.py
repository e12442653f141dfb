"""Tables as trackers and other loaders write them, and the options that choose what is scored."""

import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.cli.main import main
from jaxeval.data.agent_types import AgentType
from jaxeval.data.prediction_files import read_predictions
from jaxeval.data.readers.eth_ucy import CHECKSUMS, TEST_RECORDINGS
from tests.data.helpers import agents_of, as_text, walk, write

ROWS = walk(1, range(30)) + walk(2, range(30), speed=-2)


def walkers(times):
    """A straight walker for each row of `times`, who takes one step for each sample."""
    agent, step = np.indices(times.shape).reshape(2, -1)
    return {"time": times.ravel(), "id": agent, "x": 0.05 * step, "y": 1.0 * agent}


def saved(tmp_path, rows, header="frame,id,x,y"):
    return write(tmp_path / "t.csv", as_text(rows, header))


def scored(data):
    return {key for key, (is_scored, _) in agents_of(data).items() if is_scored}


@pytest.mark.parametrize(
    ("hertz", "noise"),
    [
        (10, lambda random, shape: random.uniform(-0.012, 0.012, shape)),
        (10, lambda random, shape: random.uniform(-0.02, 0.02, shape)),
        (30, lambda random, shape: random.normal(0, 0.003, shape)),
    ],
)
@pytest.mark.parametrize(("agents", "samples", "clocks"), [(1, 40, 1), (3, 2000, 1), (12, 300, 12)])
def test_jitter_of_a_fifth_of_a_step_is_read(hertz, noise, agents, samples, clocks):
    even = np.tile(np.arange(samples) / hertz, (agents, 1))
    expected = jaxeval.prepare("tracks", walkers(even)).hash
    for seed in range(5):
        times = 1.7e9 * (seed % 2) + even + noise(np.random.default_rng(seed), (clocks, samples))
        data = jaxeval.prepare("tracks", walkers(times))
        assert (data.hash, data.info.dt) == (expected, pytest.approx(1 / hertz, rel=0.4 / samples))


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (np.cumsum(1 / np.linspace(10, 30, 300))[None], {}),
        (np.arange(100) / 10 + [[0], [0.03], [0.07]], {}),
        (np.arange(100) / np.array([[10], [10.7]]), {}),
        *((np.arange(200)[None] / hertz, {"dt": 0.4}) for hertz in (7, 12, 16)),
        (np.delete(np.arange(200), np.s_[10::20])[None] / 10, {}),
    ],
    ids=["drift", "own phases", "own rates", "7 Hz", "12 Hz", "16 Hz", "dropped frames"],
)
def test_the_refusal_of_other_timings_names_resample(times, options):
    with pytest.raises(InputError, match="--resample"):
        jaxeval.prepare("tracks", walkers(times), **options)
    assert len(jaxeval.prepare("tracks", walkers(times), resample=0.4))


@pytest.mark.parametrize("cell", ["", "nan", "NaN", "NA", "null"])
def test_a_dropout_is_a_hole_that_the_report_counts(tmp_path, cell):
    rows = [(0, 1, cell, cell), *ROWS[1:25], (25, 1, 3.0, cell), *ROWS[26:], (30, "", cell, cell)]
    data = jaxeval.prepare("tracks", saved(tmp_path, rows), dt=0.4)
    assert data.hash == jaxeval.prepare("tracks", np.array(ROWS[1:25] + ROWS[26:]), dt=0.4).hash
    assert "Rows with no position, each a missing sample of its track: 3." in data.info.notes
    assert "Holes in the tracks: 1. --resample=SECONDS bridges the short ones." in data.info.notes


def test_rows_keep_their_numbers_after_a_dropout():
    with pytest.raises(InputError, match=r"row 62: agent 1 appears again.*row 4\)"):
        jaxeval.prepare("tracks", np.array([(40, 1, np.nan, 0), *ROWS, ROWS[2]]), dt=0.4)


def test_an_agent_with_no_heading_takes_its_direction_of_travel(tmp_path):
    rows = [(f, 1, f, 0, 0.25) for f in range(6)] + [(f, 2, 5, min(f, 4), "") for f in range(6)]
    path = saved(tmp_path, rows, "frame,id,x,y,psi_rad")
    write(tmp_path / "walkers.csv", as_text([row[:4] for row in rows[6:]]))
    for data, walker in ((path, np.s_[0, 1]), (tmp_path, np.s_[1, 0])):
        batch = next(jaxeval.prepare("tracks", data, dt=1, obs_len=3, pred_len=3).batches(2))
        np.testing.assert_allclose(batch.observed.heading[0, 0], 0.25)
        np.testing.assert_allclose(batch.observed.heading[walker], [0, np.pi / 2, np.pi / 2])
        np.testing.assert_allclose(batch.target_heading[walker], np.pi / 2)


def test_the_motion_tells_a_heading_beyond_a_full_turn_from_degrees(tmp_path):
    def headings(direction, name="heading"):
        rows = [(f, 1, f * np.cos(direction), f * np.sin(direction), 7.854) for f in range(20)]
        path = saved(tmp_path, rows, f"frame,id,x,y,{name}")
        return jaxeval.prepare("tracks", path, dt=1).scene(0).target_heading[0, 0]

    np.testing.assert_allclose(headings(np.pi / 2), 1.571, atol=1e-3)
    np.testing.assert_allclose(headings(-2, "heading_rad"), 1.571, atol=1e-3)
    with pytest.raises(InputError, match=r"line 2: heading is 7\.854, and fits .* in degrees"):
        headings(0.137)
    with pytest.raises(InputError, match="heading_deg or heading_rad"):
        headings(-2)


@pytest.mark.parametrize("units", ["-,-,m,m,m/s,m/s^2", ",,[m],[m],[m/s],1"])
def test_a_units_row_may_hold_any_unit_in_a_column_that_is_not_read(tmp_path, units):
    path = saved(tmp_path, [(*row, 1, 0) for row in ROWS], f"frame,id,x,y,speed,other\n{units}")
    assert jaxeval.prepare("tracks", path, dt=0.4).hash == jaxeval.prepare("tracks", ROWS, dt=0.4).hash


@pytest.mark.parametrize(("separator", "copies"), [(",", 1), (" ", 1), (";", 1000)])
def test_a_table_with_its_fields_as_rows_is_named_as_one(tmp_path, separator, copies):
    lines = zip(("Frame", "id", "x (m)", "y (m)"), *(ROWS * copies), strict=True)
    path = write(tmp_path / "t.csv", "\n".join(separator.join(map(str, line)) for line in lines))
    with pytest.raises(
        InputError, match=r"has its fields as rows \(Frame, id, x \(m\), y \(m\)\): transpose"
    ):
        jaxeval.prepare("tracks", path, dt=0.4)


def test_a_spreadsheet_is_named_as_one(tmp_path):
    with pytest.raises(InputError, match=r"t\.XLSX is a spreadsheet.*save it as \.csv"):
        jaxeval.prepare("tracks", write(tmp_path / "t.XLSX", "PK"), dt=0.4)


def test_one_walker_under_social_gan():
    with pytest.raises(InputError, match=r"at least two agents.*--windows=complete"):
        jaxeval.prepare("tracks", ROWS[:30], dt=0.4, windows="social_gan")


@pytest.mark.parametrize(
    ("late", "fault"), [(0, "appears again at frame {}"), (50_000_001, "time {} of agent")]
)
@pytest.mark.parametrize("comment", ["", "# a comment\n"])
def test_a_time_in_nanoseconds_is_printed_as_written(tmp_path, late, fault, comment):
    rows = [(1_700_000_000_123_456_789 + 10**8 * f, 1, f, 0) for f in range(30)]
    rows.append((rows[5][0] + late, 1, 0, 0))
    path = write(tmp_path / "t.csv", as_text(rows, "time,id,x,y") + comment)
    for data in (path, dict(zip(("time", "id", "x", "y"), np.array(rows).T, strict=True))):
        with pytest.raises(InputError, match=fault.format(rows[-1][0])):
            jaxeval.prepare("tracks", data)


@pytest.mark.parametrize("resample", [None, 0.1])
def test_a_table_of_predictions_finds_scenes_by_their_nanoseconds(tmp_path, resample):
    times = (1_700_000_000_123_456_789 + 10**8 * np.arange(200)).tolist()
    path = saved(tmp_path, [(time, 1, f, 0) for f, time in enumerate(times)], "time,id,x,y")
    data = jaxeval.prepare("tracks", path, obs_len=2, pred_len=1, resample=resample)
    rows = [(times[f], 1, 1, f + 1, 0) for f in range(1, 199)]
    file = write(tmp_path / "forecasts.csv", as_text(rows, "time,id,step,x,y"))
    assert jaxeval.evaluate(read_predictions(file, data), data).rows["all"].metrics["ADE"] == 0


def test_jitter_with_dropped_frames_keeps_its_holes():
    random = np.random.default_rng(0)
    even, kept = np.tile(np.arange(400) / 10, (4, 1)), random.random(1600) > 0.05
    tables = (walkers(even), walkers(even + random.uniform(-0.02, 0.02, even.shape)))
    one, other = (jaxeval.prepare("tracks", {name: t[name][kept] for name in t}) for t in tables)
    assert one.hash == other.hash


@pytest.mark.parametrize("options", [{}, {"resample": 0.4}, {"windows": "sliding"}])
def test_a_recording_may_have_no_rows_in_a_split(tmp_path, options):
    rows = [("long", *row) for row in walk(1, range(20))] + [("short", 0, 1, 0, 0), ("lost", 0, 1, "", "")]
    rows = [*rows, *(("long", f, 2, f, 0) for f in range(400))]
    path = saved(tmp_path, rows, "scene,frame,id,x,y")
    data = jaxeval.prepare("tracks", path, dt=0.4, split="val", by_recording=True, **options)
    assert data.info.rows == ("long",)


def test_predictions_for_other_windows_name_the_flag():
    rows = walk(1, range(25)) + walk(2, range(22))
    made = jaxeval.predict("constant_velocity", jaxeval.prepare("tracks", rows, dt=0.4, windows="social_gan"))
    with pytest.raises(InputError, match="--windows, here complete"):
        jaxeval.evaluate(made, jaxeval.prepare("tracks", rows, dt=0.4))


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    """The same made-up recordings, whole, in Social-GAN's folders and in AgentFormer's."""
    root = tmp_path_factory.mktemp("layouts")
    for number, name in enumerate(file.removesuffix(".txt") for file in CHECKSUMS):
        rows = [(10 * f, a, 0.3 * f, a + 0.01 * number * f) for f in range(110) for a in (1, 2)]
        write(root / "whole" / f"{name}.txt", as_text(rows, None))
        for fold, tests in TEST_RECORDINGS.items():
            for split, part in (
                {"test": rows} if name in tests else {"train": rows[:176], "val": rows[176:]}
            ).items():
                file = f"{name}.txt" if split == "test" else f"{name}_{split}.txt"
                write(root / "gan" / fold / split / file, as_text(part, None).replace(",", "\t"))
                wide = [(f / 10, a, "Pedestrian", *[-1.0] * 10, x, -1.0, y, -1.0) for f, a, x, y in part]
                write(root / "former" / fold / file, as_text(wide, None).replace(",", " "))
    return root


@pytest.mark.parametrize("layout", ["gan", "former"])
@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_the_folders_of_other_loaders_are_read(layouts, layout, split):
    expected = jaxeval.prepare("eth_ucy", layouts / "whole", test_scene="univ", split=split)
    folders = [layouts / layout / "univ", *([layouts / "gan/univ" / split] if layout == "gan" else [])]
    for data in (
        *(jaxeval.prepare("eth_ucy", folder, split=split) for folder in folders),
        jaxeval.prepare("eth_ucy", layouts / layout, split=split, test_scene="univ"),
    ):
        assert (data.hash, data.info.options) == (expected.hash, expected.info.options)
        assert not any("not read" in note for note in data.info.notes)


def test_all_five_folds_of_other_loaders_and_a_folder_of_one_split(layouts):
    hashes = {jaxeval.prepare("eth_ucy", layouts / layout).hash for layout in ("whole", "gan", "former")}
    assert len(hashes) == 1
    with pytest.raises(InputError, match=r"no biwi_eth\.txt.*--split=val"):
        jaxeval.prepare("eth_ucy", layouts / "gan/eth/val")


@pytest.fixture
def interaction(tmp_path):
    """Ten cases in the form of INTERACTION 1.2: two cars, of which the second is marked, and a walker."""
    rows = [
        (
            case + 0.0,
            track,
            frame,
            100 * frame,
            kind,
            1000 + speed * frame,
            case + 4 * track,
            0,
            0,
            *box,
            mark,
        )
        for case in range(1, 11)
        for track, kind, speed, box, mark in (
            (1, "car", 0.9, (0.0, 4.5, 1.8), 0),
            (2, "car", 0.7, (0.0, 4.0, 1.7), 1.0),
            (3, "pedestrian/bicycle", -0.1, ("", "", ""), ""),
        )
        for frame in range(1, 41)
    ]
    names = (
        "case_id,track_id,frame_id,timestamp_ms,agent_type,x,y,vx,vy,psi_rad,length,width,track_to_predict"
    )
    return saved(tmp_path, rows, names)


def test_a_column_marks_the_agents_to_score(interaction):
    lengths = {"obs_len": 10, "pred_len": 30}
    assert jaxeval.prepare("tracks", interaction, **lengths).agent_count == 30
    for targets in ("track_to_predict", "12"):
        data = jaxeval.prepare("tracks", interaction, targets=targets, **lengths)
        assert scored(data) == {(str(case), 10, 2) for case in range(1, 11)}
    observed = data.scene(0).observed
    assert (data.info.dt, observed.to_predict[0, :3].tolist()) == (0.1, [False, True, False])
    assert observed.agent_type[0, :3].tolist() == [AgentType.VEHICLE] * 2 + [AgentType.PEDESTRIAN]
    np.testing.assert_allclose(observed.size[0, :3], [[4.5, 1.8], [4, 1.7], [0, 0]], rtol=1e-6)
    np.testing.assert_allclose(observed.heading[0, :3, -1], [0, 0, np.pi], atol=1e-6)


def test_a_column_called_target_marks_nothing_unless_it_is_chosen(tmp_path):
    path = saved(tmp_path, [(*row, "door") for row in ROWS], "frame,id,x,y,target")
    assert jaxeval.prepare("tracks", path, dt=0.4).agent_count == 22
    with pytest.raises(InputError, match="line 2: the column of targets holds 'door'"):
        jaxeval.prepare("tracks", path, dt=0.4, targets="target")


def test_a_stride_between_windows():
    every_one = scored(jaxeval.prepare("tracks", ROWS, dt=0.4))
    strided = scored(jaxeval.prepare("tracks", ROWS, dt=0.4, window_stride=4))
    assert strided == {key for key in every_one if key[1] in (7, 11, 15)}


def test_splits_in_time_share_no_frame():
    rows, frames = [(f, 1, f, 0) for f in range(200)], {}
    for split in ("train", "val", "test"):
        data = jaxeval.prepare("tracks", rows, dt=1, split=split, split_shares="60,15,25")
        frames[split] = np.unique([points[:, 0].round() for _, points in agents_of(data).values()]).tolist()
    assert frames == {"train": [*range(120)], "val": [*range(120, 150)], "test": [*range(150, 200)]}


@pytest.mark.parametrize(
    ("shares", "counts"), [(None, (7, 1, 2)), ("98,1,1", (8, 1, 1)), ("50,50,0", (5, 5))]
)
def test_splits_by_recording_share_none(interaction, shares, counts):
    found = []
    for split, count in zip(("train", "val", "test"), counts, strict=False):
        data = jaxeval.prepare("tracks", interaction, split=split, split_by="recording", split_shares=shares)
        found += (names := sorted({int(name) for name, _, _ in scored(data)}))
        assert len(names) == count
    assert found == [*range(1, 11)]


def test_a_row_for_each_recording_is_no_fold(tmp_path, capsys):
    for name, rows in {"hall": ROWS, "all": ROWS[:30], "short": ROWS[:5]}.items():
        write(tmp_path / f"{name}.csv", as_text(rows))
    data = jaxeval.prepare("tracks", tmp_path, dt=0.4, by_recording=True)
    assert "No window fits short." in data.info.notes

    def standing(observed, steps, key):
        return observed.position[:, :, None, -1:].repeat(steps, axis=3)

    rows = jaxeval.evaluate(standing, data).rows
    assert (rows["hall"].agents, rows["recording all"].agents, "average" in rows) == (22, 11, False)
    assert next(iter(rows)) == "all" and rows["all"].agents == 33
    with pytest.raises(InputError, match="trained on hall"):
        jaxeval.evaluate(standing, data, trained_on=["hall"])
    flags = ["--by_recording", "--dt=0.4", "--resample=0.2", "--window_stride=2", "--split=train"]
    main(["benchmark", "--dataset=tracks", f"--data={tmp_path}", "--intervals", *flags])
    assert "Resampled to 0.2 s" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window_stride": 0}, "window_stride must be"),
        ({"split": "dev"}, "unknown split"),
        ({"split_by": "time"}, "say which part"),
        ({"split": "val", "split_by": "agent"}, "time or recording"),
        ({"split": "val", "split_shares": "70,30"}, "three percentages"),
        ({"split": "val", "split_shares": "80,0,20"}, "gives val nothing"),
        ({"split": "val", "split_by": "recording"}, "use --split_by=time"),
        ({"split": "val"}, "has 3 steps.*val split by time"),
        ({"targets": "marked"}, r"no column for target \('marked'\)"),
        ({"targets": "no"}, "no agent with a whole window is marked"),
    ],
)
def test_refusals(tmp_path, options, message):
    path = saved(tmp_path, [(*row, "False") for row in ROWS], "frame,id,x,y,no")
    with pytest.raises(InputError, match=message):
        jaxeval.prepare("tracks", path, dt=0.4, **options)
