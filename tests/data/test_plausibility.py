import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.data.readers.simulated import simulate
from tests.data.helpers import agents_of, as_text, constant_velocity_table, write

CROWD = simulate(frames=150)
ROWS = np.column_stack([CROWD.frame, CROWD.agent, CROWD.position])
UTM = np.array([500_000.3, 5_400_000.7])


def straight(speed, start=(0, 0), agents=3, spacing=3.5):
    return np.array(
        [(f, a, start[0] + 0.4 * speed * f, start[1] + spacing * a) for f in range(30) for a in range(agents)]
    )


def scaled(factor):
    return ROWS * [1, 1, factor, factor]


def prepare(rows, **options):
    return jaxeval.prepare("tracks", rows, dt=0.4, **options)


def ade(data):
    return constant_velocity_table(data)[data.info.rows[0]][2]


@pytest.fixture(scope="module")
def true_ade():
    return pytest.approx(ade(prepare(ROWS)), rel=1e-5)


@pytest.mark.parametrize(("unit", "factor"), [("cm", 100), ("mm", 1000), ("ft", 1 / 0.3048)])
@pytest.mark.parametrize("dataset", ["tracks", "eth_ucy"])
def test_a_stated_unit_gives_results_in_metres(tmp_path, true_ade, dataset, unit, factor):
    path, options = write(tmp_path / "a.txt", as_text(scaled(factor), None)), {"unit": unit}
    options |= {"dt": 0.4} if dataset == "tracks" else {}
    data = jaxeval.prepare(dataset, path, out=tmp_path / "out", **options)
    assert (ade(data), data.info.unit) == (true_ade, "m")
    assert jaxeval.prepare(dataset, tmp_path / "out", **options).hash == data.hash


@pytest.mark.parametrize(
    ("header", "columns", "factor"),
    [
        ("frame,id,x (mm),y (mm)", None, 1000),
        ("frame,id,X_CM,Y_CM", None, 100),
        ("frame,id,pos_x [feet],pos_y [feet]", None, 1 / 0.3048),
        ("frame,id,x,y\n-,-,cm,cm", None, 100),
        ("frame,id,east_mm,north_mm", "x=east_mm,y=north_mm", 1000),
        ("a,b,c (cm),d (cm)", "frame=0,id=1,x=2,y=3", 100),
    ],
)
def test_a_unit_in_the_header_is_converted(tmp_path, true_ade, header, columns, factor):
    path = write(tmp_path / "a.csv", as_text(scaled(factor), header))
    assert ade(prepare(path, columns=columns)) == true_ade
    with pytest.raises(InputError, match="but --unit says m:"):
        prepare(path, columns=columns, unit="m")


def test_units_in_the_names_of_arrays(true_ade):
    def named(x, y):
        return dict(zip(("frame", "id", x, y), scaled(100).T, strict=True))

    assert ade(prepare(named("x_cm", "y_cm"), unit="cm")) == true_ade
    assert prepare(named("x_px", "y_px")).info.unit == "px"
    with pytest.raises(InputError, match="one unit for both"):
        prepare(named("x_cm", "y_mm"))


def test_a_units_row_may_hold_anything_under_other_columns(tmp_path):
    rows = [(*row, 1.0, 90) for row in ROWS]
    data = prepare(write(tmp_path / "a.csv", as_text(rows, "frame,id,x,y,speed,yaw\n#,,m,m,m/s,deg")))
    batch = next(data.batches(4))
    np.testing.assert_allclose(batch.target_heading[batch.valid], np.pi / 2, rtol=1e-6)


@pytest.mark.parametrize("dataset", ["tracks", "eth_ucy", "eth_original", "lcas"])
def test_centimetres_with_no_unit_are_refused(tmp_path, dataset):
    layouts = {
        "eth_original": lambda f, a, x, y: (f, a, x, 0, y, 0, 0, 0),
        "lcas": lambda *row: (*row, 0, 1, 1),
    }
    rows = [layouts.get(dataset, lambda *row: row)(*row) for row in scaled(100)]
    path, options = write(tmp_path / "a.csv", as_text(rows, None)), {"dt": 0.4} if dataset == "tracks" else {}
    with pytest.raises(InputError, match=r"would move at \d+ m/s.*--unit=cm"):
        jaxeval.prepare(dataset, path, **options)
    assert ade(jaxeval.prepare(dataset, path, unit="m", **options)) > 10


def test_real_recordings_are_told_from_their_centimetres_and_their_swapped_columns(real_data):
    for path in sorted((real_data / "eth_ucy").glob("*.txt")):
        rows = np.loadtxt(path)
        assert prepare(rows).agent_count
        with pytest.raises(InputError, match="--unit"):
            prepare(rows * [1, 1, 100, 100])
        with pytest.raises(InputError, match="id comes before the frame"):
            prepare(rows[:, [1, 0, 2, 3]])


def test_pedestrians_are_held_to_a_lower_speed():
    table = dict(zip(("frame", "id", "x", "y"), straight(30).T, strict=True))
    assert prepare(table | {"type": ["car"] * 90}).agent_count == 33
    with pytest.raises(InputError, match="pedestrians in tracks would move at 30 m/s"):
        prepare(table | {"type": ["Pedestrian"] * 90})


@pytest.mark.parametrize("speed", [0, 0.02, 1.4, 12, 60])
@pytest.mark.parametrize("agents", [1, 40])
def test_anything_from_a_parked_car_to_a_fast_one_is_read(speed, agents):
    assert ade(prepare(straight(speed, (8, 47), agents))) == pytest.approx(0, abs=1e-3)


def test_glitches_and_noise_are_no_reason_to_refuse():
    rows = straight(1.4, agents=1)
    rows[[5, 17], 2] += 300
    assert prepare(rows).agent_count == 11
    noisy = np.column_stack(
        [np.arange(900), np.zeros(900), np.random.default_rng(0).normal(0, 0.5, (900, 2))]
    )
    assert jaxeval.prepare("tracks", noisy, dt=0.005).agent_count == 881


def test_latitude_and_longitude_are_not_metres():
    rows = scaled(1 / 111_000) + np.array([0, 0, -122.17, 37.43])
    with pytest.raises(InputError, match=r"latitude and longitude.*--unit=m"):
        prepare(rows)
    assert prepare(rows, unit="m").agent_count


@pytest.mark.parametrize("order", [[1, 0, 2, 3, 3], [0, 1, 1, 2, 3], [0, 1, 2, 3, 2, 3]])
def test_five_columns_need_names(tmp_path, true_ade, order):
    columns = ",".join(f"{field}={order.index(i)}" for i, field in enumerate(["frame", "id", "x", "y"]))
    for data in (ROWS[:, order], write(tmp_path / "a.txt", as_text(ROWS[:, order], None))):
        with pytest.raises(InputError, match=r"columns and no header.*--columns"):
            prepare(data)
        assert ade(prepare(data, columns=columns)) == true_ade


@pytest.mark.parametrize("rows", [ROWS, straight(1.4)], ids=["crowd", "abreast"])
def test_four_columns_with_the_id_first(tmp_path, rows):
    path = write(tmp_path / "a.txt", as_text(rows[:, [1, 0, 2, 3]], None))
    for read in (prepare, lambda path: jaxeval.prepare("eth_ucy", path)):
        with pytest.raises(InputError, match=r"id comes before the frame.*--columns=id=0,frame=1"):
            read(path)
    assert prepare(path, columns="id=0,frame=1,x=2,y=3").hash == prepare(rows).hash


def test_a_number_type_must_hold_the_coordinates(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = straight(1.4, UTM).astype(np.float32)
    parquet.write_table(arrow.table(list(rows.T), ["frame", "id", "x", "y"]), tmp_path / "a.parquet")
    for data in (rows, tmp_path / "a.parquet", straight(1.4, (100, 100)).astype(np.float16)):
        with pytest.raises(InputError, match=r"float32 or narrower.*float64"):
            prepare(data)
    assert prepare(rows.astype(float)).agent_count == 33
    assert ade(prepare(straight(1.4, (3000, -9000)).astype(np.float32))) < 0.005


def with_parked_agent(frames):
    return np.concatenate([straight(1.3, UTM), [(frame, 99, 0, 0) for frame in frames]])


def test_a_far_agent_that_is_scored_is_refused_by_name():
    with pytest.raises(InputError, match=r"frame 7: agent 99 lies 5,423,\d+ from"):
        prepare(with_parked_agent(range(30)))


def test_a_far_agent_that_is_only_seen_spoils_nothing():
    assert ade(prepare(with_parked_agent(range(5, 15)))) == pytest.approx(0, abs=1e-5)


def test_ships_far_apart_keep_the_mean_as_their_origin():
    data = jaxeval.prepare("tracks", straight(250, UTM, agents=4, spacing=150_000), dt=20)
    assert next(data.batches(1)).origin[0, 1] == pytest.approx(UTM[1] + 225_000)


def splines(*points):
    return "\n".join(["1", str(len(points)), *(" ".join(map(str, (*point, 0))) for point in points)])


@pytest.mark.parametrize("homography", [None, "0.02 0 7\n0 0.02 7\n0 0 1"])
def test_splines_that_are_already_metres(tmp_path, homography):
    path = write(tmp_path / "a.vsp", splines((-8.25, 1.5, 0), (-4.75, 1.5, 70), (-4.75, 1.5, 190)))
    if homography:
        write(tmp_path / "H.txt", homography)
    data = jaxeval.prepare("ucy_original", path)
    assert constant_velocity_table(data)["all"][3] == pytest.approx(6)
    assert "In metres already: a." in data.info.notes
    assert constant_velocity_table(jaxeval.prepare("ucy_original", path, unit="px"))["all"][3] < 0.13


def test_each_case_is_a_recording():
    table = dict(zip(("frame", "track_id", "x", "y"), straight(1.4, agents=2, spacing=0)[:40].T, strict=True))
    table["case_id"] = table["track_id"] + 1
    assert sorted(agents_of(prepare(table))) == [("1", 7, 0), ("2", 7, 1)]
    assert sorted(agents_of(prepare(table | {"scene": ["a"] * 40}))) == [("a/1", 7, 0), ("a/2", 7, 1)]


def test_spellings_of_a_number_are_one_agent_among_words():
    ids = ["7", "7.0"] * 10 + ["ann"] * 20
    table = {"frame": [*range(20)] * 2, "id": ids, "x": np.arange(40) / 2, "y": np.zeros(40)}
    assert sorted(agents_of(prepare(table))) == [("tracks", 7, "7"), ("tracks", 7, "ann")]


@pytest.mark.parametrize("other", ["Ann", "ann.", "\uff41nn"])
def test_one_track_under_two_spellings_is_refused_and_two_tracks_are_not(other):
    table = {
        "frame": np.arange(40),
        "id": ["ann"] * 20 + [other] * 20,
        "x": np.arange(40) / 2,
        "y": np.zeros(40),
    }
    with pytest.raises(InputError, match=r"frame 20: .* carries on the track of 'ann'"):
        prepare(table)
    assert prepare(table | {"y": np.repeat([0, 9], 20)}).agent_count == 2
    assert prepare(table | {"frame": np.arange(40) % 20, "x": np.arange(40) % 20}).agent_count == 2


def test_frames_further_apart_are_one_step_only_if_the_agents_move_no_further(tmp_path):
    write(tmp_path / "a.csv", as_text(straight(0.14)))
    write(tmp_path / "b.csv", as_text(straight(0.14) * [10, 1, 1, 1]))
    assert prepare(tmp_path).agent_count == 66
    write(tmp_path / "b.csv", as_text(straight(1.4) * [10, 1, 1, 1]))
    with pytest.raises(InputError, match="1 frames apart in a and 10 in b"):
        prepare(tmp_path)
