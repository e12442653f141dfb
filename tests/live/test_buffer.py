import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from jaxeval import Detections, Forecast, InputError, SlidingBuffer, Slots
from jaxeval.baselines import constant_velocity
from jaxeval.data.catalogue import prepare_source
from jaxeval.data.readers.eth_ucy import TEST_RECORDINGS
from jaxeval.data.recording import Recording
from jaxeval.data.windows import windowed

PROTOCOL = jaxeval.protocol("eth_ucy")


def street(seed=0, frames=70, offset=(0.0, 0.0)):
    """Rows of frame, id, x, y, heading. People come and go, and the detector sometimes misses one."""
    random, rows = np.random.default_rng(seed), []
    for agent in range(20):
        first = 0 if agent == 0 else random.integers(frames - 10)
        frame = np.arange(first, min(first + random.integers(5, 35), frames))
        steps = random.normal(0, 0.4, 2) + random.normal(0, 0.1, (len(frame), 2))
        position = offset + random.uniform(-3, 3, 2) + steps.cumsum(0) * (agent % 7 > 0)
        track = np.column_stack([frame, np.full(len(frame), agent), position, random.normal(size=len(frame))])
        rows.append(track[random.random(len(frame)) > 0.03])
    return random.permutation(np.concatenate(rows))


def frames_of(rows, stride=1):
    return [rows[rows[:, 0] == frame] for frame in np.arange(rows[:, 0].min(), rows[:, 0].max() + 1, stride)]


def stacked(frames, slots, headings=False):
    detections = [slots.assign(f[:, 1], f[:, 2:4], f[:, 4] if headings else None) for f in frames]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *detections)


@functools.partial(jax.jit, static_argnums=2)
def replay(buffer, detections, predictor=constant_velocity):
    return jax.lax.scan(lambda buffer, frame: (buffer.step(frame, predictor), None), buffer, detections)[0]


def offline(rows, headings=False, **lengths):
    recording = Recording.from_rows(
        "street", rows[:, 0], rows[:, 1], rows[:, 2:4], where=str, heading=rows[:, 4] if headings else None
    )
    return prepare_source(
        windowed({"all": [recording]}, windows="sliding", dataset="tracks", version="", dt=0.4, **lengths)
    )


def two_modes(observed, steps, key=None):
    straight = constant_velocity(observed, steps)
    positions = jnp.stack([straight, straight + jnp.array([0.3, 0.1])], axis=2)
    return Forecast(
        positions,
        probs=jnp.broadcast_to(jnp.array([0.25, 0.75]), positions.shape[:3]),
        headings=jnp.broadcast_to(observed.heading[:, :, None, -1:], positions.shape[:-1]),
        mode_valid=jnp.ones(positions.shape[:3], bool),
        scales=jnp.ones_like(positions),
    )


def walk(buffer, slots, frames):
    """`frames` holds a dict from id to x for each frame."""
    for frame in frames:
        buffer = buffer.step(slots.assign(list(frame), [[x, 0] for x in frame.values()]), constant_velocity)
    return buffer


def short(agents=2, **options):
    options = {"obs_len": 3, "pred_len": 2, "start_up_s": 0, **options}
    return SlidingBuffer.create(constant_velocity, agents=agents, **options)


def scored(buffer):
    return buffer.report().rows["all"].agents


@pytest.mark.parametrize("offset", [(0.0, 0.0), (5e5, 4e6)])
def test_observed_is_what_prepared_data_holds(offset):
    rows = street(offset=offset)
    data = offline(rows)
    scenes = {int(scene.frame[0]): scene for scene in map(data.scene, range(len(data)))}
    slots, buffer = Slots(20), SlidingBuffer.create(constant_velocity, agents=20)
    for number, frame in enumerate(frames_of(rows)):
        buffer = buffer.push(slots.assign(frame[:, 1], frame[:, 2:4]))
        assert buffer.ready == (number >= 13)
        if scene := scenes.pop(number, None):
            present = scene.observed.valid[0, :, -1]
            order = [slots.ids.index(name) for name in scene.agent_id[0, present]]
            assert buffer.observed.valid.sum() == scene.observed.valid.sum()
            for live, stored in zip(buffer.observed[:4], scene.observed[:4], strict=True):
                np.testing.assert_allclose(np.asarray(live)[0, order], stored[0, present], atol=1e-4)
            world = buffer.to_world(buffer.observed.position)[0, order, -1]
            np.testing.assert_allclose(world, frame[frame[:, 1].argsort(), 2:4], rtol=0, atol=1e-5)
    assert len(data) > 20
    assert not scenes


@pytest.mark.parametrize(
    ("predictor", "protocol", "headings", "lengths"),
    [
        (constant_velocity, PROTOCOL, False, {"obs_len": 8, "pred_len": 12}),
        (
            two_modes,
            PROTOCOL.with_metrics("collision_rate", "laplace_nll"),
            True,
            {"obs_len": 6, "pred_len": 3},
        ),
        (constant_velocity, PROTOCOL, False, {"obs_len": 1, "pred_len": 1}),
    ],
)
def test_a_replay_with_few_slots_scores_as_prepared_data_does(predictor, protocol, headings, lengths):
    rows = street(1, offset=(5e5, 4e6))
    frames = frames_of(rows)
    agents = max(map(len, frames))
    assert agents < 20
    buffer = SlidingBuffer.create(
        predictor, agents=agents, protocol=protocol, recorded_headings=headings, **lengths
    )
    live = replay(buffer, stacked(frames, Slots(agents), headings), predictor).tally.report().rows["all"]

    (batch,) = offline(rows, headings, **lengths).batches(70, one_shape=True)
    output = predictor(batch.observed, lengths["pred_len"])
    positions, *_ = forecast = jaxeval.forecast.as_forecast(output, batch.scored.shape, lengths["pred_len"])
    extras = {name: value for name, value in forecast.by_agent().items() if name != "positions"}
    truth = {"last_position": batch.last_position, "target_headings": batch.target_heading}
    stored = protocol.tally(positions, batch.target, batch.valid, **extras, **truth).report().rows["all"]
    assert (live.scenes, live.agents, live.counts) == (stored.scenes, stored.agents, stored.counts)
    assert live.metrics == pytest.approx(stored.metrics, rel=1e-4)


def test_a_forecast_is_scored_when_its_last_step_arrives():
    slots = Slots(2)
    buffer = walk(short(), slots, [{"a": 0}, {"a": 1}, {"a": 3}])
    assert scored(buffer) == 0
    buffer = walk(buffer, slots, [{"a": 7}])
    assert scored(buffer) == 1
    assert buffer.tally.compute()["ADE"] == pytest.approx((1 + 4) / 2)


def test_a_reused_slot_joins_no_two_agents():
    slots = Slots(1)
    buffer = walk(short(1), slots, [{"a": 0}, {"a": 1}, {"a": 2}, {"b": 50}, {"b": 51}])
    assert buffer.observed.valid.tolist() == [[[False, True, True]]]
    buffer = walk(buffer, slots, [{"b": 52}, {"b": 53}])
    assert (scored(buffer), buffer.tally.compute()["ADE"]) == (1, 0)


def test_a_missed_agent_keeps_its_slot_while_another_is_free():
    slots = Slots(2)
    buffer = walk(short(), slots, [{"a": 0}, {"b": 9}, {"a": 2}])
    assert slots.ids == ["a", None]
    assert buffer.observed.valid.tolist() == [[[True, False, True], [False, False, False]]]


def test_a_frame_with_no_forecast_is_not_scored_with_an_old_one():
    slots = Slots(2)
    buffer = walk(short(), slots, [{"a": 0}, {"a": 1}])
    for x in range(2, 9):
        buffer = buffer.push(slots.assign(["a"], [[x, 0]]))
    assert (scored(buffer), buffer.tally.compute()["ADE"]) == (1, 0)


def test_overflow_is_refused_and_changes_nothing():
    slots = Slots(2)
    slots.assign(["a"], [[0, 0]])
    with pytest.raises(InputError, match="frame 1 has 3 detections for 2 slots"):
        slots.assign(["b", "c", "d"], np.zeros((3, 2)))
    assert slots.assign(["a"], [[0, 0]]).track.tolist() == [0, -1]


def test_overflow_is_counted_and_drops_only_newcomers():
    slots = Slots(2, overflow="count")
    buffer = walk(short(), slots, [{"a": 0, "b": 0}] + [{"c": 5, "a": x, "b": x} for x in (1, 2, 3)])
    assert (slots.ids, scored(buffer)) == (["a", "b"], 2)
    assert buffer.report().rows["all"].counters["dropped_detections"] == 3
    assert "dropped" in str(buffer.report())


def test_ids_stay_as_they_are():
    slots, ids = Slots(5), [5, 2**32 + 5, 2**80, "5"]
    slots.assign(ids, np.zeros((4, 2)))
    assert slots.assign(jnp.array([5]), np.zeros((1, 2))).track.tolist() == [0, -1, -1, -1, -1]
    assert slots.assign(ids[::-1], np.zeros((4, 2))).track.tolist() == [0, 1, 2, 3, -1]
    assert slots.ids == [*ids, None]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ((["a", "a"], np.zeros((2, 2))), "frame 0: agent a appears twice"),
        ((["a", "b"], [[0, 0], [np.nan, 0]]), "frame 0, agent b: a position"),
        ((["a"], [[0, 0]], [np.inf]), "frame 0, agent a: a position or heading"),
        (([np.nan], [[0, 0]]), "detection 0 has no id"),
        ((["a"], [[0, 0, 0]]), r"\(1, 3\), expected \(1, 2\)"),
        ((["a"], [[0, 0]], [0, 0]), r"\(2,\), expected \(1,\)"),
    ],
)
def test_bad_frames_are_refused(frame, message):
    with pytest.raises(InputError, match=message):
        Slots(2).assign(*frame)


def test_what_does_not_fit_the_buffer_is_refused():
    buffer, position = short(), np.zeros((2, 2))
    with pytest.raises(InputError, match=r"\(3, 2\), expected \(2, 2\) for 2 slots"):
        buffer.push(Slots(3).assign([], []))
    with pytest.raises(InputError, match="recorded_headings"):
        buffer.push(Detections(position, np.arange(2), heading=np.zeros(2)))
    with pytest.raises(InputError, match="Slots takes any ids"):
        buffer.push(Detections(position, np.array([5, 2**32 + 5])))
    with pytest.raises(InputError, match=r"\(1, 2, 3, 2, 2\), expected \(1, 2, 1, 2, 2\)"):
        buffer.hold(np.zeros((1, 2, 3, 2, 2)))
    with pytest.raises(InputError, match="probs must be in every forecast or in none"):
        buffer.hold(Forecast(np.zeros((1, 2, 2, 2)), np.ones((1, 2, 1))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": 0}, "at least 1"),
        ({"agents": 10**9}, "the limit is"),
        ({"pred_len": 0}, "at least 1"),
        ({"pred_len": 10**9}, "the limit is"),
        ({"start_up_s": np.nan}, "start_up_s"),
        ({"protocol": jaxeval.protocol("av2_multi_agent")}, "joint"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        short(**options)


def test_nan_counts_for_its_own_agent_only_and_not_in_an_empty_slot():
    buffer = short(3)
    for x in range(4):
        position = jnp.array([[x, 0], [np.nan if x == 1 else x, 5], [np.nan, np.inf]])
        buffer = buffer.step(Detections(position, jnp.array([7, 8, -1])), constant_velocity)
    assert (scored(buffer), buffer.tally.counter("non_finite_agents")) == (2, 1)


def test_one_trace_serves_every_frame_and_vmap_serves_many_streams():
    traces = []

    @jax.jit
    def step(buffer, detections):
        traces.append(None)
        return jax.vmap(lambda one, frame: one.step(frame, constant_velocity))(buffer, detections)

    buffer = jax.tree.map(lambda leaf: jnp.stack([leaf] * 3), short())
    for x in range(6):
        buffer = step(buffer, Detections(jnp.full((3, 2, 2), x * 0.5), jnp.array([[0, 1], [0, -1], [x, -1]])))
    assert (len(traces), scored(buffer)) == (1, 3 * 3)


def test_the_signature_names_the_windows():
    assert "windows:sliding(3+2,start_up_steps=5)" in short(start_up_s=2).report().signature


@pytest.mark.parametrize("row", TEST_RECORDINGS)
def test_replaying_eth_ucy_gives_the_sliding_numbers(real_data, row):
    expected = json.loads((real_data / "eth_ucy/expected.json").read_text())["constant_velocity"]["sliding"]
    tally = PROTOCOL.empty(modes=1, steps=12)
    for name in TEST_RECORDINGS[row]:
        frames = frames_of(np.loadtxt(real_data / "eth_ucy" / f"{name}.txt"), stride=10)
        frames += [frames[0][:0]] * (2000 - len(frames))  # one shape, so one compile
        buffer = replay(SlidingBuffer.create(constant_velocity, agents=75), stacked(frames, Slots(75)))
        tally = tally.merge(buffer.tally)
    result = tally.report().rows["all"]
    assert (result.scenes, result.agents) == (expected[row]["scenes"], expected[row]["agents"])
    assert result.metrics["ADE"] == pytest.approx(expected[row]["ADE"], abs=1e-5)
    assert result.metrics["FDE"] == pytest.approx(expected[row]["FDE"], abs=1e-5)


def test_float32_detections_in_map_coordinates_are_refused():
    buffer, far = SlidingBuffer.create(constant_velocity, agents=1), np.float32([[500_000, 5_400_000]])
    with pytest.raises(InputError, match="agent ann: float32 is too coarse"):
        Slots(1).assign(["ann"], far)
    with pytest.raises(InputError, match="recentre"):
        buffer.push(Detections(jnp.asarray(far), np.int32([0]))).report()
    for position, track in ((far, -1), (far / 1000, 0)):
        assert buffer.push(Detections(position, np.int32([track]))).report().rows["all"].agents == 0
