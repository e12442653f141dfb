import jax
import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from tests.data.helpers import agents_of, constant_velocity_table

SECONDS = 20


def uneven(random, slowest=10, fastest=30):
    times = np.cumsum(1 / random.uniform(slowest, fastest, SECONDS * fastest))
    return times[times < SECONDS]


def dropped(random, times, share):
    return times[random.random(len(times)) > share]


TIMINGS = {
    "jitter": lambda random: np.arange(0, SECONDS, 0.1) + random.uniform(-0.045, 0.045, 200),
    "drift": lambda random: np.cumsum(1 / np.linspace(10, 30, 360)),
    "own clocks": lambda random: random.uniform(0, 3) + np.arange(0, SECONDS, 1 / random.uniform(9, 11)),
    "7 Hz": lambda random: np.arange(0, SECONDS, 1 / 7),
    "12 Hz": lambda random: np.arange(0, SECONDS, 1 / 12),
    "16 Hz": lambda random: np.arange(0, SECONDS, 1 / 16),
    "dropped": lambda random: dropped(random, np.arange(0, SECONDS, 0.1), 0.05),
    "slower than the grid": lambda random: np.arange(0, SECONDS, 0.7),
    "bursts": lambda random: (np.arange(0, SECONDS, 0.3)[:, None] + [0, 1e-4, 2e-4]).ravel(),
    "a long gap": lambda random: (lambda times: times + 1.3 * (times > 10))(uneven(random)),
}


def log(times_of_agents, path=lambda agent, t: agent * 1j + (1.2 + 0.3j * agent) * t, clock="time"):
    agent = np.repeat(np.arange(len(times_of_agents)), [len(times) for times in times_of_agents])
    time = np.concatenate(times_of_agents)
    point = path(agent, time)
    return {clock: time, "id": agent, "x": point.real, "y": point.imag}


def curve(agent, t):
    return 3 * np.exp(0.4j * t + agent) + 2 * agent


@pytest.mark.parametrize("name", TIMINGS)
@pytest.mark.parametrize("windows", ["complete", "sliding", "partial"])
def test_a_straight_walker_scores_0_whatever_the_timing(name, windows):
    random = np.random.default_rng(0)
    table = log([TIMINGS[name](random) for _ in range(3)])
    data = jaxeval.prepare("tracks", table, resample=0.4, windows=windows)
    _, agents, ade, fde = constant_velocity_table(data)["all"]
    assert (data.info.dt, ade, fde) == (0.4, pytest.approx(0, abs=2e-5), pytest.approx(0, abs=2e-5))
    assert agents >= (9 if name == "a long gap" else 70)
    for (_, present, agent), (_, points) in agents_of(data).items():
        true = agent * 1j + (1.2 + 0.3j * agent) * (present + 0.4 * np.arange(-7, 13))
        assert np.nanmax(np.abs(points @ [1, 1j] - true)) < 2e-5


def plain_track(times, points, present, step, max_gap):
    """One agent's 3 + 4 steps by a float64 loop. Its history is made from the samples up to the present."""
    track = np.full(7, np.nan, complex)
    for index, time in enumerate(present + step * np.arange(-2, 5)):
        known = times[times <= present + 1e-6] if index < 3 else times
        last = np.searchsorted(known, time + 1e-6) - 1
        if last < 0:
            continue
        age = time - known[last]
        if age < 1e-6:
            track[index] = points[last]
        elif last + 1 < len(known):
            if known[last + 1] - known[last] <= max_gap:
                track[index] = np.interp(time, known, points[: len(known)])
        elif index < 3 and age <= max_gap:
            first = last
            while first and known[first] - known[first - 1] <= max_gap:
                first -= 1
            bases = [max(last - 2**power, first) for power in range(20)]
            base = next((base for base in bases if known[last] - known[base] >= age), first)
            if age <= 4 * (span := known[last] - known[base]):
                track[index] = points[last] + age * (points[last] - points[base]) / span
    return track


@pytest.mark.parametrize(("seed", "step", "max_gap"), [(0, 0.4, 0.88), (1, 0.1, 0.5), (2, 0.5, 0.42)])
def test_windows_equal_a_plain_loop(seed, step, max_gap):
    random = np.random.default_rng(seed)
    gaps = random.choice([0.01, 0.1, 0.3, 1.5], (4, 90), p=[0.2, 0.6, 0.15, 0.05]) * random.uniform(
        0.5, 1.5, (4, 90)
    )
    clocks = np.cumsum(gaps, axis=1) - gaps[:, 0].min()
    data = jaxeval.prepare(
        "tracks", log(clocks, curve), resample=step, max_gap=max_gap, obs_len=3, pred_len=4
    )
    expected = {}
    for present in np.arange(0, clocks.max(), step).round(6):
        tracks = {a: plain_track(t, curve(a, t), present, step, max_gap) for a, t in enumerate(clocks)}
        # Seen from later on, the present of a scored agent lies in no hole either.
        later = {
            a: plain_track(t, curve(a, t), present - step, step, max_gap)[3] for a, t in enumerate(clocks)
        }
        scored = {a: np.isfinite([*track, later[a]]).all() for a, track in tracks.items()}
        if any(scored.values()):
            expected |= {
                ("tracks", present, a): (scored[a], t) for a, t in tracks.items() if np.isfinite(t[2])
            }
    found = agents_of(data)
    assert found.keys() == expected.keys()
    for key, (is_scored, track) in expected.items():
        np.testing.assert_allclose(found[key][1] @ [1, 1j], track, atol=1e-5, err_msg=str(key))
        assert found[key][0] == is_scored


@pytest.mark.parametrize("change", ["moved", "retimed", "cut off"])
def test_no_input_reads_a_sample_from_after_its_present(change):
    def table(seed):
        random = np.random.default_rng(seed)
        clocks = [np.append(0, uneven(random))] + [
            dropped(random, uneven(random, 2, 5), 0.3) for _ in range(8)
        ]
        columns = log(clocks, curve)
        rows = len(columns["id"])
        heading = np.where(random.random(rows) < 0.3, np.nan, random.uniform(-3, 3, rows))
        sizes = {side: random.uniform(1, 2, rows) for side in ("length", "width")}
        return columns | sizes | {"heading": heading, "type": random.choice(["car", "bus"], rows)}

    def observed(columns, present):
        data = jaxeval.prepare("tracks", columns, resample=0.4, obs_len=5, pred_len=3, unit="m")
        batch = next(b for b in map(data.scene, range(len(data))) if b.frame[0] == present)
        slots = batch.observed.predict_slots
        return batch.observed._replace(predict_slots=slots[slots >= 0]), batch.target

    one, other = table(0), table(0 if change == "moved" else 1)
    other["x"] = other["x"] + 0.7
    for present in (2.0, 4.4, 7.2):
        later = (other["time"] > present) & ((other["id"] == 0) | (change != "cut off"))
        changed = {name: np.append(one[name][one["time"] <= present], other[name][later]) for name in one}
        (before, truth), (after, other_truth) = observed(one, present), observed(changed, present)
        jax.tree.map(np.testing.assert_array_equal, before, after)
        assert not np.array_equal(truth, other_truth)


def test_no_window_spans_a_long_gap_unless_asked():
    times = np.arange(200) / 10
    table = log([times[(times <= 8) | (times >= 9)]])
    presents = sorted(present for _, present, _ in agents_of(jaxeval.prepare("tracks", table, resample=0.4)))
    assert presents == [2.8, 3.2, 12.0, 12.4, 12.8, 13.2, 13.6, 14.0, 14.4, 14.8]
    assert len(jaxeval.prepare("tracks", table, resample=0.4, max_gap=1.0)) == 31


def test_angles_turn_the_short_way():
    table = log([np.arange(0, 3, 0.3)])
    table["heading"] = np.angle(np.exp(1j * (2.9 + 0.2 * table["time"])))
    data = jaxeval.prepare("tracks", table, resample=0.2, obs_len=1, pred_len=12)
    turned = np.angle(np.exp(1j * (2.9 + 0.04 * np.arange(1, 13))))
    np.testing.assert_allclose(data.scene(0).target_heading[0, 0], turned, atol=1e-6)


@pytest.mark.parametrize(
    ("clock", "ticks", "options", "first"),
    [
        ("time", lambda n: n / 10, {}, 2.8),
        ("time", lambda n: 1.7e9 + n / 10, {"dt": 0.4}, 1.7e9 + 2.8),
        ("timestamp_ms", lambda n: 100 * n + 7, {}, 2807),
        ("stamp", lambda n: 1_700_000_000_123_456_789 + 10**8 * n, {}, 1_700_000_002_923_456_789.0),
        ("t", lambda n: 100 * n, {"dt": 0.1}, 2800),
        ("frame", lambda n: 3 * n + 1, {"dt": 0.1}, 85),
    ],
)
def test_samples_on_the_grid_are_kept_as_they_are_under_any_clock(clock, ticks, options, first):
    table = log([np.arange(101) / 10] * 2, curve)
    thinned = jaxeval.prepare("tracks", table, every=4)
    del table["time"]
    data = jaxeval.prepare(
        "tracks", table | {clock: ticks(np.tile(np.arange(101), 2))}, resample=0.4, **options
    )
    assert (data.hash, data.scene(0).frame[0]) == (thinned.hash, first)


def test_units_and_splits_apply_to_resampled_data():
    table = log([uneven(np.random.default_rng(0))], lambda agent, t: (120 + 30j) * t)
    data = jaxeval.prepare("tracks", table, resample=0.1, unit="cm", split="test")
    assert constant_velocity_table(data)["all"][2] < 1e-5
    np.testing.assert_allclose(data.scene(0).observed.velocity[0, 0, -1], [1.2, 0.3], atol=1e-4)


TENTHS = np.arange(200) / 10


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (log([TENTHS]), {"resample": 0.0}, "resample must be from"),
        (log([TENTHS]), {"resample": np.nan}, "resample must be from"),
        (log([TENTHS]), {"resample": 0.4, "max_gap": -1.0}, "max_gap must be"),
        (log([TENTHS]), {"max_gap": 1.0}, "give that too"),
        (log([TENTHS]), {"resample": 0.4, "every": 2}, "leave --every out"),
        (log([TENTHS]), {"resample": 0.4, "dt": 2.0}, "leave --dt out"),
        (log([TENTHS]), {"resample": 0.001, "max_gap": 1e9}, "would become"),
        (log([10 * TENTHS], clock="time_s"), {"resample": 0.4}, "no complete window.*--max_gap"),
        (log([10 * TENTHS]), {"resample": 0.4}, "in no stated unit"),
        (log([10 * TENTHS], clock="frame"), {"resample": 0.4}, "no clock.*--dt"),
        (log([np.append(TENTHS, 0.5)]), {"resample": 0.4}, "row 201: agent 0 appears again"),
        (log([TENTHS]) | {"time": np.append(TENTHS[1:], 1e300)}, {"resample": 0.4}, "remove stray rows"),
        (log([TENTHS] * 2) | {"frame": np.arange(400)}, {"resample": 0.4}, "each track's age"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(InputError, match=message):
        jaxeval.prepare("tracks", table, **options)


def test_a_clock_in_seconds_and_one_in_milliseconds_give_the_same_histories():
    random = np.random.default_rng(0)
    ticks = 10 * np.cumsum(random.integers(1, 14, 900))  # coarse, so that spans and ages often tie
    log = {"id": np.ones(900), "x": ticks / 900 + random.normal(0, 0.02, 900), "y": np.zeros(900)}
    clocks = [{"time_ms": ticks}, {"time": ticks / 1000}, {"time": 1_767_571_200 + ticks / 1000}]
    exact, *others = (
        next(jaxeval.prepare("tracks", log | clock, resample=0.4).batches(256)).observed for clock in clocks
    )
    for observed in others:
        np.testing.assert_allclose(observed.position, exact.position, atol=1e-4)
