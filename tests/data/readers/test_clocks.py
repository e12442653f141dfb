import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from tests.data.helpers import agents_of, as_text, constant_velocity_table, write

FRAME = np.arange(80)
TEN_HERTZ = FRAME / 10


def log(clock, seconds=TEN_HERTZ, name="timestamp", frame=FRAME):
    """Two straight walkers, who are where `seconds` puts them."""
    agent = np.repeat([1, 2], len(frame))
    columns = {"frame": np.tile(frame, 2), name: np.tile(clock, 2), "id": agent}
    return columns | {"x": 1.25 * np.tile(seconds, 2), "y": 2.0 * agent}


def saved(tmp_path, table):
    return write(tmp_path / "log.csv", as_text(zip(*table.values(), strict=True), ",".join(table)))


def ade(data):
    return constant_velocity_table(data)["all"][2]


CLOCKS = {
    "timestamp": TEN_HERTZ,
    "timestamp_ms": 100 * FRAME,
    "Time (us)": 100_000 * FRAME,
    "time": 1_700_000_000_000 + 100 * FRAME,
    "datetime": [f"2024-05-01T10:00:{second:06.3f}" for second in TEN_HERTZ],
    "TIME": [f"10:00:{second:06.3f}" for second in TEN_HERTZ],
}


@pytest.mark.parametrize("name", CLOCKS)
@pytest.mark.parametrize("with_frames", [True, False])
def test_the_clock_gives_the_step_and_refuses_another(tmp_path, name, with_frames):
    table = log(CLOCKS[name], name=name)
    if not with_frames:
        del table["frame"]
    for data in (table, saved(tmp_path, table)):
        assert (
            jaxeval.prepare("tracks", data).info.dt == jaxeval.prepare("tracks", data, dt=0.1).info.dt == 0.1
        )
        with pytest.raises(InputError, match=r"dt is 0\.4, but the clock disagrees.* 0\.1 s apart"):
            jaxeval.prepare("tracks", data, dt=0.4)


def test_whole_ticks_of_no_stated_unit_must_fit_some_unit():
    assert jaxeval.prepare("tracks", log(100 * FRAME), dt=0.1).info.dt == 0.1
    with pytest.raises(InputError, match=r"100 ticks apart.*--columns=time="):
        jaxeval.prepare("tracks", log(100 * FRAME), dt=0.4)
    assert jaxeval.prepare("tracks", log(100 * FRAME), dt=0.4, columns="time=").info.dt == 0.4


def test_choosing_the_frames_does_not_silence_the_clock():
    table = {"n" if name == "frame" else name: column for name, column in log(TEN_HERTZ).items()}
    with pytest.raises(InputError, match="clock disagrees"):
        jaxeval.prepare("tracks", table, dt=0.4, columns="frame=n")


@pytest.mark.parametrize("stall", [1.0, 0.1, 0.55, 3600.0])
@pytest.mark.parametrize("stride", [1, 6])
def test_a_stall_is_a_hole_and_scenes_keep_their_frames(stall, stride):
    seconds = TEN_HERTZ + np.where(FRAME >= 40, stall, 0)
    table = log(seconds, seconds, frame=stride * FRAME)
    data = jaxeval.prepare("tracks", table, dt=0.1)
    assert ade(data) == pytest.approx(0, abs=1e-5)
    assert sorted({frame / stride for _, frame, _ in agents_of(data)}) == [*range(7, 28), *range(47, 68)]
    assert ade(jaxeval.prepare("tracks", table, every=4, obs_len=3, pred_len=4)) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    "clock",
    [
        TEN_HERTZ + np.random.default_rng(0).uniform(-0.03, 0.03, 80),
        TEN_HERTZ + np.where(FRAME == 30, 0.08, 0),
        1_700_000_000 + FRAME // 10,
        np.where(FRAME % 7 == 0, np.nan, TEN_HERTZ),
        FRAME,
        np.zeros(80),
        ["2024-05-01"] * 50 + ["2024-05-02"] * 30,
        ["morning"] * 80,
    ],
    ids=["jitter", "one late", "whole seconds", "some empty", "a counter", "constant", "dates", "words"],
)
def test_a_poor_clock_beside_good_frames_changes_nothing(tmp_path, clock):
    plain = jaxeval.prepare("tracks", log(clock, name="ignored"), dt=0.1)
    for data in (log(clock), saved(tmp_path, log(clock))):
        assert jaxeval.prepare("tracks", data, dt=0.1).hash == plain.hash


def test_a_coarse_clock_still_refuses_a_wrong_step():
    with pytest.raises(InputError, match="clock disagrees"):
        jaxeval.prepare("tracks", log(FRAME // 10), dt=0.4)
    with pytest.raises(InputError, match="too coarse"):
        jaxeval.prepare("tracks", log(1_700_000_000 + FRAME // 10))


def test_a_clock_that_changes_its_rate_is_refused():
    with pytest.raises(InputError, match="changes its rate"):
        jaxeval.prepare("tracks", log(np.cumsum(np.linspace(0.1, 0.033, 80))), dt=0.066)


@pytest.mark.parametrize("shared", ["frame", "timestamp"])
def test_agents_meet_by_whichever_of_frames_and_times_they_share(shared):
    table = log(TEN_HERTZ)
    table[shared] = table[shared] + np.repeat([0, 1000], 80)
    data = jaxeval.prepare("tracks", table, dt=0.1)
    assert (len(data), data.agent_count) == (122, 122)


def test_data_sets_of_one_rate_check_a_clock_too(tmp_path):
    with pytest.raises(InputError, match=r"clock disagrees.*--dataset=tracks"):
        jaxeval.prepare("eth_ucy", saved(tmp_path, log(TEN_HERTZ)))
    rows = [(second, 1, second, 0, 0, 1, 1) for second in TEN_HERTZ]
    with pytest.raises(InputError, match="clock disagrees"):
        jaxeval.prepare("lcas", write(tmp_path / "lcas.csv", as_text(rows, None)))


def test_times_written_as_text_are_seconds_in_memory_too():
    times = [f"2024-05-01 12:{step // 12:02}:{step % 12 * 5:02}" for step in range(20)]
    log = {"time": times, "id": [1] * 20, "x": [5.0 * step for step in range(20)], "y": [0.0] * 20}
    assert jaxeval.prepare("tracks", log).info.dt == 5
    with pytest.raises(InputError, match="the clock disagrees"):
        jaxeval.prepare("tracks", log, dt=0.4)
