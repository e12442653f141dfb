import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from tests.data.helpers import agents_of, as_text, cut, walk, write

ROWS = walk(1, range(3, 223, 10)) + walk(2, range(13, 213, 10), speed=-2)


def prepare(tmp_path, rows, header="frame,id,x,y", **options):
    return jaxeval.prepare("tracks", write(tmp_path / "t.csv", as_text(rows, header)), **options)


def with_times(time_of):
    return [(time_of(frame // 10), *rest) for frame, *rest in ROWS]


def test_stride_and_phase_come_from_the_file_whatever_the_order_of_rows(tmp_path):
    shuffled = [ROWS[i] for i in np.random.default_rng(0).permutation(len(ROWS))]
    data = prepare(tmp_path, shuffled, dt=0.4)
    assert data.hash == cut(ROWS, stride=10).hash == jaxeval.prepare("tracks", np.array(ROWS), dt=0.4).hash
    assert (len(data), data.agent_count, data.info.dt, data.info.unit) == (3, 4, 0.4, "m")
    assert data.info.options == {"dt": 0.4, "every": 1, "columns": None}
    assert data.info.notes == ("The table's samples are 10 frames apart, taken as 0.4 s.",)


def test_map_sized_coordinates_keep_their_millimetres(tmp_path):
    rows = [(frame, "a", 500_000 + 0.001 * frame, 4_000_000.1) for frame in range(20)]
    _, points = agents_of(prepare(tmp_path, rows, dt=0.1))["t", 7, "a"]
    np.testing.assert_allclose(points, [row[2:] for row in rows], rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("time_of", "options", "dt"),
    [
        (lambda step: 0.4 * step, {}, 0.4),
        (lambda step: f"{1.7e9 + 0.1 * step:.3f}", {}, 0.1),
        (lambda step: f"{step / 29.97:.3f}", {}, 1 / 29.97),
        (lambda step: f"{step / 30:.2f}", {"dt": 1 / 30}, 1 / 30),
        (lambda step: 0.4 * step + 0.03 * np.sin(step), {"dt": 0.4}, 0.4),
        (lambda step: 1_700_000_000_000 + 400 * step + step % 3, {"dt": 0.4}, 0.4),
        (lambda step: 1_700_000_000 * 10**9 + 4 * 10**8 * step, {"dt": 0.4}, 0.4),
        (lambda step: f"2024-05-01 10:00:{0.5 * step:06.3f}", {}, 0.5),
    ],
)
def test_times_give_the_same_windows_as_frames(tmp_path, time_of, options, dt):
    data = prepare(tmp_path, with_times(time_of), "time,id,x,y", unit="m", **options)
    assert data.hash == cut(ROWS).hash
    assert data.info.dt == pytest.approx(dt, rel=2e-3)


def test_scenes_are_named_by_the_files_own_times(tmp_path):
    data = prepare(tmp_path, with_times(lambda step: 100 + step / 2), None)
    assert sorted({frame for _, frame, _ in agents_of(data)}) == [103.5, 104, 104.5]


def test_times_in_a_data_frame():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(with_times(lambda step: 200 * step), columns=["Timestamp", "Track", "X", "Y"])
    for zone in (False, True):
        times = pandas.to_datetime(frame["Timestamp"] + 1.7e12, unit="ms", utc=zone)
        data = jaxeval.prepare("tracks", frame.assign(Timestamp=times))
        assert (data.hash, data.info.dt) == (cut(ROWS).hash, 0.2)


@pytest.mark.parametrize(("header", "scale"), [("frame,id,x,y", 10), ("time,id,x,y", 0.4)])
def test_a_stray_row_far_away_in_time_changes_nothing(tmp_path, header, scale):
    rows = [*with_times(lambda step: scale * step), (10**12 + 1, 1, 0, 0)]
    assert prepare(tmp_path, rows, header, dt=0.4).hash == cut(ROWS).hash


def test_every_thins_frames_and_lengthens_the_step(tmp_path):
    rows = sorted(walk(1, range(4)) + walk(2, range(4)))
    data = prepare(tmp_path, rows, dt=0.1, every=2, obs_len=1, pred_len=1)
    assert data.info.dt == 0.2
    assert {key: points[:, 0].tolist() for key, (_, points) in agents_of(data).items()} == {
        ("t", 0, 1): [1, 1.5],
        ("t", 0, 2): [2, 2.5],
    }


@pytest.mark.parametrize(("name", "value"), [("yaw", np.pi / 2), ("Heading (deg)", 90)])
def test_headings_are_radians(tmp_path, name, value):
    data = prepare(tmp_path, [(*row, value) for row in ROWS], f"frame,id,x,y,{name}", dt=0.4)
    batch = next(data.batches(4))
    np.testing.assert_allclose(batch.target_heading[batch.valid], np.pi / 2, rtol=1e-6)


@pytest.mark.parametrize(("header", "columns"), [("frame,id,x,y,class", None), (None, "type=4")])
def test_a_type_column_is_a_slice(tmp_path, header, columns):
    rows = [(*row, ["Walker", "WALKER "][row[0] // 10 % 2] if row[1] == 1 else "bike") for row in ROWS]
    data = prepare(tmp_path, rows, header, dt=0.4, columns=columns)
    assert data.info.slices == {"type": ("bike", "walker")}
    assert next(data.batches(4)).groups["type"][:3].tolist() == [[1, 0]] * 3


def test_files_of_a_folder_and_values_of_a_recording_column_stay_apart(tmp_path):
    write(tmp_path / "README.txt", "Two days in the hall.")
    write(tmp_path / "a.CSV", as_text([(*row, "bike") for row in ROWS], "frame,id,x,y,type"))
    write(
        tmp_path / "b.txt",
        as_text([(day, *row) for day in ("mon", "tue") for row in ROWS], "scene,frame,id,x,y"),
    )
    data = jaxeval.prepare("tracks", tmp_path, dt=0.4)
    assert {recording for recording, _, _ in agents_of(data)} == {"a", "b/mon", "b/tue"}
    batch = next(data.batches(16))
    assert batch.groups["type"][batch.scored].tolist() == [0] * 4 + [-1] * 8


def test_recordings_at_different_rates_are_refused(tmp_path):
    for name, step in (("a", 0.4), ("b", 0.1)):
        write(tmp_path / f"{name}.csv", as_text(walk(1, step * np.arange(20)), "time,id,x,y"))
    with pytest.raises(InputError, match=r"0\.4 apart in a and 0\.1 in b"):
        jaxeval.prepare("tracks", tmp_path)


SECONDS = with_times(lambda step: round(0.4 * step, 1))


@pytest.mark.parametrize(
    ("rows", "header", "options", "message"),
    [
        (
            [*ROWS, (23, 1, 9, 9)],
            "frame,id,x,y",
            {"dt": 1},
            r"line 44: agent 1 appears again at frame 23.*line 4\)",
        ),
        ([*SECONDS, (0.8, 1, 9, 9)], "t,id,x,y", {}, r"line 44: agent 1 appears again at frame 0\.8"),
        ([*ROWS, (27, 1, 9, 9)], "frame,id,x,y", {"dt": 1}, "line 44: frame 27 of agent 1 fits no grid"),
        ([*SECONDS, (0.81, 1, 9, 9)], "t,id,x,y", {}, r"line 44: time 0\.81 of agent 1 fits no grid"),
        (
            [*SECONDS[:5], (2.13, 1, 0, 0), *SECONDS[6:]],
            "t,id,x,y",
            {},
            r"line 7: time 2\.13 of agent 1 fits no",
        ),
        (
            SECONDS + walk(3, 0.15 + 0.4 * np.arange(20)),
            "t,id,x,y",
            {},
            "line 44: .* of agent 3 fits no grid",
        ),
        (walk(1, np.random.default_rng(0).random(40).cumsum()), "t,id,x,y", {}, r"line \d+: .*fits no grid"),
        (ROWS, "frame,id,x,y", {}, "set --dt"),
        (with_times(lambda step: 33.37 * step), "t,id,x,y", {}, "may not be seconds"),
        (SECONDS, "t,id,x,y", {"dt": 0.8}, r"are 0\.4 s apart.*--every"),
        (
            [(*row, 170) for row in ROWS],
            "frame,id,x,y,heading",
            {"dt": 1},
            "line 2: heading is 170.*heading_deg",
        ),
        ([*ROWS, (3, "", 0, 0)], "frame,id,x,y", {"dt": 1}, "line 44: id is empty"),
        ([(0, i, 0, 0, f"t{i}") for i in range(128)], "frame,id,x,y,type", {"dt": 1}, "128 types"),
        (ROWS, "frame,id,x,y", {"dt": 0.0}, "dt must be"),
        (ROWS, "frame,id,x,y", {"dt": 1, "every": 0}, "every must be"),
        (ROWS, "frame,id,x,y", {"dt": 1, "unit": "furlong"}, "unknown unit"),
    ],
)
def test_refusals(tmp_path, rows, header, options, message):
    with pytest.raises(InputError, match=message):
        prepare(tmp_path, rows, header, **options)


def test_prepared_tracks_open_with_the_options_that_made_them(tmp_path):
    write(tmp_path / "a.csv", as_text(walk(1, range(20))))
    options = {"dt": 0.4, "window_stride": 1, "by_recording": False}
    jaxeval.prepare("tracks", tmp_path / "a.csv", out=tmp_path / "store", **options)
    assert len(jaxeval.prepare("tracks", tmp_path / "store", **options)) == 1
    split = {"dt": 0.4, "split": "train", "split_shares": (100, 0, 0)}
    jaxeval.prepare("tracks", tmp_path / "a.csv", out=tmp_path / "train", **split)
    assert len(jaxeval.prepare("tracks", tmp_path / "train", **split)) == 1
    with pytest.raises(InputError, match="window_stride=1, not 2"):
        jaxeval.prepare("tracks", tmp_path / "store", window_stride=2)
