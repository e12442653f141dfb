import json
import tracemalloc

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.data import cuts, windows
from jaxeval.data.readers.simulated import simulate
from jaxeval.limits import MAX_AGENTS, MAX_STEPS
from tests.data.helpers import agents_of, constant_velocity_table, cut, recording, walk


def plain_windows(rows, rule, obs_len, pred_len, stride):
    at = {(frame, agent): (x, y) for frame, agent, x, y in rows}
    first, found = min(frame for frame, _ in at), {}
    for present in {frame for frame, _ in at}:
        scene = {}
        for agent in {agent for frame, agent in at if frame == present}:
            frames = [present + stride * step for step in range(1 - obs_len, pred_len + 1)]
            points = np.array([at.get((frame, agent), (np.nan, np.nan)) for frame in frames])
            there = ~np.isnan(points[:, 0])
            needed = there[
                obs_len - 2 if rule == "sliding" else 0 : obs_len + 2 if rule == "partial" else None
            ]
            scored = needed.all() and (rule != "sliding" or (present - first) / stride * 0.4 >= 5)
            if scored and not there[obs_len:].all():
                points[obs_len + there[obs_len:].argmin() :] = np.nan
            scene["r", present, agent] = scored, points
        if rule == "social_gan":
            scene = {key: (scored, points) for key, (scored, points) in scene.items() if scored}
        if sum(scored for scored, _ in scene.values()) >= (2 if rule == "social_gan" else 1):
            found |= scene
    return found


@pytest.mark.parametrize("rule", windows.RULES)
@pytest.mark.parametrize(("seed", "obs_len", "pred_len"), [(0, 3, 5), (1, 6, 4)])
def test_windows_equal_a_plain_loop(rule, seed, obs_len, pred_len, monkeypatch):
    monkeypatch.setattr(cuts, "_CHUNK_POINTS", 500)
    random = np.random.default_rng(seed)
    rows = [
        (7 + 3 * frame, agent, *random.normal(4e6, 5, 2))
        for agent, start in enumerate(random.integers(0, 60, 15))
        for frame in range(start, start + random.integers(1, 40))
        if random.random() > 0.08
    ]
    rows = [rows[i] for i in random.permutation(len(rows))]
    found = agents_of(cut(rows, windows=rule, obs_len=obs_len, pred_len=pred_len))
    expected = plain_windows(rows, rule, obs_len, pred_len, 3)
    assert found.keys() == expected.keys()
    for key, (scored, points) in expected.items():
        assert found[key][0] == scored
        np.testing.assert_allclose(found[key][1], points, rtol=0, atol=1e-5)


@pytest.mark.parametrize("rule", windows.RULES)
def test_counts_and_errors_of_the_published_loaders(real_data, rule):
    expected = json.loads((real_data / "eth_ucy/expected.json").read_text())["constant_velocity"][rule]
    data = jaxeval.prepare("eth_ucy", real_data, windows=rule)
    assert constant_velocity_table(data) == {
        row: pytest.approx([values[key] for key in ("scenes", "agents", "ADE", "FDE")], abs=1e-4, rel=0)
        for row, values in expected.items()
    }
    assert (windows.SLIDING_NOTE in data.info.notes) == (rule == "sliding")


def test_tracks_of_19_20_and_21_frames_give_0_1_and_2_samples():
    data = cut(walk(1, range(19)) + walk(2, range(20)) + walk(3, range(21)))
    assert sorted(agent for (_, _, agent), (scored, _) in agents_of(data).items() if scored) == [2, 3, 3]


def test_no_window_joins_across_a_time_when_nobody_is_there():
    with pytest.raises(
        InputError, match=r"no complete window of 8 \+ 12 steps.*longest unbroken track has 15"
    ):
        cut(walk(1, [*range(15), *range(16, 30)]))


def test_each_phase_of_the_grid_keeps_its_windows():
    data = cut(walk(1, range(0, 120, 6)) + walk(2, range(203, 323, 6)) + walk(1, range(401, 521, 6)))
    assert sorted(agents_of(data)) == [("r", 42, 1), ("r", 245, 2), ("r", 443, 1)]


def test_the_future_changes_no_input():
    def observed(future):
        rows = [(f, 1, x, 0) for f, x in enumerate([0, 1, 2, future])] + walk(
            0, range(3 if future == 10 else 4)
        )
        return next(cut(rows, obs_len=3, pred_len=1).batches(1)).observed

    np.testing.assert_allclose(observed(10).velocity[0, 1, -1] * 0.4, [1, 0], atol=1e-6)
    jax.tree.map(np.testing.assert_array_equal, observed(10), observed(-70))


def test_thinning_drops_frames_not_rows():
    thinned = recording(sorted(walk(1, range(4)) + walk(2, range(4)))).thinned(2)
    assert (thinned.frame.tolist(), thinned.agent.tolist(), thinned.stride) == ([0, 2, 0, 2], [0, 0, 1, 1], 2)


def test_splits_in_time_cut_at_the_floor_of_each_share():
    parts = recording(walk(1, range(90))).split_in_time(0.7, 0.8)
    assert [part.frame.tolist() for part in parts] == [[*range(63)], [*range(63, 72)], [*range(72, 90)]]


def test_a_stray_frame_allocates_no_grid():
    tracemalloc.start()
    data = cut(walk(1, [*range(20), 10**12]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.agent_count == 1
    assert peak < 20e6


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (walk(1, [0, 1, 2, 1]), {}, r"row 3: agent 1 appears again at frame 1 \(first at row 1\)"),
        ([(0, 1, 0, 0), (1, 1, np.inf, 0)], {}, "row 1: a position or heading is not a finite"),
        ([(0, 1, 1e39, 0)], {}, "row 0: a position or heading is not a finite number below"),
        (walk(1, range(20)), {"windows": "full"}, "choose from complete"),
        (walk(1, range(20)), {"obs_len": 0}, "at least 1"),
        (walk(1, range(20)), {"pred_len": 10**9}, f"the limit is {MAX_STEPS:,}"),
        (
            [(frame, agent, 0, 0) for agent in range(MAX_AGENTS + 1) for frame in (0, 1)],
            {"obs_len": 1, "pred_len": 1},
            "4,097 agents in scene r at frame 0",
        ),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(InputError, match=message):
        cut(rows, **options)


def test_the_simulated_crowd_is_seeded_ragged_and_says_what_it_is():
    data = jaxeval.prepare("simulated", frames=200)
    assert data.hash == jaxeval.prepare("simulated", frames=200).hash
    assert data.hash != jaxeval.prepare("simulated", frames=200, seed=1).hash
    assert len(set(np.bincount(simulate(frames=200).frame))) > 5
    assert "simulated" in data.info.notes[0]


@pytest.mark.parametrize("options", [{"frames": 0}, {"frames": 10**9}, {"seed": -1}, {"frames": 1}])
def test_the_simulation_refuses_what_it_cannot_run(options):
    with pytest.raises(InputError):
        jaxeval.prepare("simulated", **options)


def test_social_gan_scenes_hold_the_scored_agents_alone(real_data):
    data = jaxeval.prepare("eth_ucy", real_data, test_scene="eth", windows="social_gan")
    agents = agents_of(data)
    assert (len(data), len(agents), all(scored for scored, _ in agents.values())) == (70, 181, True)
