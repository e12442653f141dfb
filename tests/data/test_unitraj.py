import dataclasses

import numpy as np
import pytest

import jaxeval
from jaxeval.data import unitraj
from jaxeval.data.scenes import Role
from tests.av2.samples import agents_of


def plain_kalman(position, valid, horizon):
    start = 20
    while start > 0 and valid[start - 1]:
        start -= 1
    seen = position[start:21]
    if not valid[20] or len(seen) == 1 or not valid[20 + horizon :].any():
        return -1
    state, velocity, variance, velocity_variance = seen[0], (seen[-1] - seen[0]) / (len(seen) - 1), 1, 1
    for point in seen[1:]:
        state, variance = state + velocity, variance + velocity_variance + 1e-5
        velocity_variance += 1e-5
        gain = variance / (variance + 1e-4)
        state, variance = state + gain * (point - state), variance * (1 - gain)
        velocity_variance *= 1 - velocity_variance / (velocity_variance + 1e-4)
    truth = position[20 + horizon] if valid[20 + horizon] else position[20]
    return np.linalg.norm(state + horizon * velocity - truth)


def random_tracks(steps=91):
    random = np.random.default_rng(0)
    velocity = random.normal(0, 8, (7, 1, 2)) + random.normal(0, 1, (7, steps, 2))
    return unitraj.Tracks(
        recording=np.array(["a", "b", "c"]),
        agent_count=np.array([3, 1, 3]),
        agent_id=np.arange(7) * 10,
        agent_type=np.array([0, 0, 1, 1, -1, 0, 2]),
        to_predict=np.array([1, 1, 1, 1, 1, 1, 0], bool),
        position=4e6 + velocity.cumsum(axis=1) / 10,
        velocity=velocity,
        heading=random.normal(size=(7, steps)),
        valid=np.ones((7, steps), bool),
    )


@pytest.mark.parametrize("horizon", [20, 60])
def test_kalman_difficulty_matches_a_plain_filter_through_gaps(horizon):
    random = np.random.default_rng(horizon)
    valid = (random.random((200, 81)) > 0.1) & (np.arange(81) < random.integers(60, 120, (200, 1)))
    position = np.where(valid[..., None], 5000 + random.normal(size=(200, 81, 2)).cumsum(axis=1), np.nan)
    wanted = [plain_kalman(*track, horizon) for track in zip(position, valid, strict=True)]
    np.testing.assert_allclose(jaxeval.kalman_difficulty(position, valid, horizon=horizon), wanted, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "end", "degrees", "speed"),
    [
        ("stationary", (4, 0), 90, 1.9),
        ("straight", (4, 0), 0, 2),
        ("straight", (40, 4.9), 29, 1),
        ("straight_right", (40, -5.1), -29, 9),
        ("straight_left", (40, 5.1), 0, 9),
        ("right_u_turn", (-6, -8), -170, 9),
        ("right_turn", (-4, -20), -31, 9),
        ("left_u_turn", (-6, 8), 170, 9),
        ("left_turn", (20, 20), 31, 9),
        ("left_turn", (20, 1), -90, 9),
    ],
)
def test_each_trajectory_type(name, end, degrees, speed):
    local, valid, velocity = np.zeros((81, 2)), np.arange(81) <= 70, np.zeros((81, 2))
    local[69], local[70] = end - np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]), end
    local[71:], velocity[70] = np.nan, (0, speed)
    position = jaxeval.to_city_frame(local, [300.0, -70.0], 2.0)
    assert (
        unitraj.TRAJECTORY_TYPES[jaxeval.trajectory_type(position, velocity, np.full(81, 2.0), valid)] == name
    )


def test_slices_match_unitraj_on_real_tracks(real_tracks, expected):
    agents = expected["partial_gt"]["agents"]
    state = np.array([real_tracks[tuple(key.split("/"))].state[29:] for key in agents])
    valid = ~np.isnan(state[..., 0])
    difficulty = [jaxeval.kalman_difficulty(state[..., :2], valid, horizon=steps) for steps in (20, 40, 60)]
    np.testing.assert_allclose(np.transpose(difficulty), [a["kalman"] for a in agents.values()], 0, 1e-5)
    types = jaxeval.trajectory_type(state[..., :2], state[..., 2:4], state[..., 4], valid)
    assert types.tolist() == [max(agent["trajectory_type"], -1) for agent in agents.values()]


def test_targets_are_vehicles_to_predict_with_a_present_and_a_future():
    tracks = random_tracks()
    tracks.valid[0, 21:81] = tracks.valid[6, :21] = tracks.valid[1, 50:] = False
    tracks.position[~tracks.valid] = tracks.velocity[~tracks.valid] = tracks.heading[~tracks.valid] = np.nan
    scenes = unitraj.cut(tracks)
    assert scenes.recording.tolist() == ["a", "c"]
    assert scenes.agent_id.tolist() == [0, 10, 20, 40, 50]
    assert scenes.agent_id[scenes.role == Role.SCORED].tolist() == [10, 50]
    assert scenes.extras["kalman"].tolist() == [-1, -1, -1, -1, 0]
    assert all(np.isfinite(array).all() for array in (scenes.position, scenes.velocity, scenes.heading))
    np.testing.assert_array_equal(scenes.origin, tracks.position[[0, 5], 20])
    np.testing.assert_allclose(scenes.position[4] + scenes.origin[1], tracks.position[5, :81], 0, 1e-5)

    alone = unitraj.cut(tracks, context=False)
    np.testing.assert_array_equal(alone.position, scenes.position[[1, 4]])
    wider = unitraj.cut(tracks, agent_types="Pedestrian, vehicle", context=False)
    assert wider.agent_id.tolist() == [10, 20, 30, 50]


def test_the_future_changes_no_input():
    tracks = random_tracks()
    changed = dataclasses.replace(tracks, position=tracks.position.copy(), valid=tracks.valid.copy())
    changed.position[:, 21:] += 9
    changed.valid[0, 21:] = False
    before, after = unitraj.cut(tracks), unitraj.cut(changed)
    np.testing.assert_array_equal(before.position[:, :21], after.position[:, :21])


@pytest.mark.parametrize("steps", [11, 30, 60])
def test_a_scenario_too_short_to_have_a_present_gives_no_scene(steps):
    assert len(unitraj.cut(random_tracks(steps)).recording) == 0


def test_a_short_scenario_is_padded_at_the_front():
    scenes = unitraj.cut(random_tracks(steps=70))
    assert scenes.frame.tolist() == [9, 9]
    assert scenes.valid[0].tolist() == [False] * 11 + [True] * 70


@pytest.mark.parametrize(
    ("options", "fault"), [({"start_frame": 11}, "0 to 10"), ({"agent_types": "car"}, "car")]
)
def test_bad_options(options, fault):
    with pytest.raises(jaxeval.InputError, match=fault):
        unitraj.cut(random_tracks(), **options)


@pytest.mark.parametrize("start", [0, 29])
def test_av2_in_unitraj_windows(split, tracks, start):
    data = jaxeval.prepare("av2", split, windows="unitraj", start_frame=start)
    assert (data.info.protocol, data.info.obs_len, data.info.pred_len) == ("unitraj", 21, 60)
    scored = {key: (batch, at) for key, (batch, at) in agents_of(data).items() if batch.scored[at]}
    assert set(scored) == {k for k, t in tracks.items() if t.category == 3 and t.type in ("vehicle", "bus")}
    for key, (batch, at) in scored.items():
        wanted = tracks[key].position[start + 21 : start + 81]
        np.testing.assert_allclose(batch.to_world(batch.target)[at], wanted, 0, 1e-5)
    assert (
        jaxeval.prepare("av2", split, windows="unitraj", start_frame=start, context=False).hash == data.hash
    )


def test_prepared_data_opens_with_the_agent_types_that_made_it(split, tmp_path):
    options = {"windows": "unitraj", "agent_types": ("vehicle", "pedestrian")}
    data = jaxeval.prepare("av2", split, out=tmp_path / "store", **options)
    assert jaxeval.prepare("av2", data.path, **options).hash == data.hash
    with pytest.raises(jaxeval.InputError, match="prepared with agent_types=vehicle,pedestrian, not"):
        jaxeval.prepare("av2", data.path, windows="unitraj", agent_types=["vehicle"])
