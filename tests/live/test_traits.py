"""The live buffer gives a predictor the fields that prepared data gives it."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from jaxeval import AgentType, Forecast, InputError, SlidingBuffer, Slots
from jaxeval.baselines import constant_velocity
from tests.live.test_buffer import frames_of, street

LABELS = np.array(["Car", "person", "cone"])


def by_type_and_size(observed, steps, key=None):
    shift = 0.1 * observed.agent_type[..., None] + observed.size
    paths = constant_velocity(observed, steps) + shift[:, :, None]
    slots = observed.predict_slots
    return Forecast(paths[jnp.arange(len(slots))[:, None], slots], slots=slots)


def test_one_predictor_scores_the_same_live_and_on_prepared_data():
    rows = street()
    columns = dict(zip(("frame", "id", "x", "y"), rows.T, strict=False))
    sizes = {"length": 0.1 + rows[:, 1] / 10, "width": np.full(len(rows), 0.3)}
    table = columns | sizes | {"type": LABELS[rows[:, 1].astype(int) % 3]}
    data = jaxeval.prepare("tracks", table, dt=0.4, windows="sliding")
    expected = jaxeval.evaluate(by_type_and_size, data).rows["all"]

    slots, buffer = Slots(20), SlidingBuffer.create(by_type_and_size, agents=20)
    for frame in frames_of(rows):
        ids = frame[:, 1].astype(int)
        size = np.column_stack([0.1 + ids / 10, np.full(len(ids), 0.3)])
        detections = slots.assign(ids, frame[:, 2:4], agent_type=LABELS[ids % 3], size=size)
        buffer = buffer.step(detections, by_type_and_size)
    found = buffer.report().rows["all"]
    assert found.agents == expected.agents > 0
    assert found.metrics["ADE"] == pytest.approx(expected.metrics["ADE"], rel=1e-5)
    prepared = next(data.batches(1)).observed
    for name in ("agent_type", "size", "is_ego", "to_predict", "predict_slots"):
        assert getattr(buffer.observed, name).dtype == getattr(prepared, name).dtype


def test_fields_follow_the_agents_into_their_slots():
    slots, buffer = Slots(3), SlidingBuffer.create(constant_velocity, agents=3)
    buffer = buffer.push(slots.assign(["a", "b"], [[0, 0], [1, 1]], agent_type=[AgentType.BUS, 1]))
    traits = {"agent_type": [3, 1], "size": [[np.nan, 1], [4, 2]], "is_ego": [False, True]}
    observed = buffer.push(slots.assign(["c", "b"], [[0, 0], [1, 1]], **traits)).observed
    assert observed.agent_type.tolist() == [[0, 1, 3]]
    assert observed.size.tolist() == [[[0, 0], [4, 2], [0, 1]]]
    assert observed.is_ego.tolist() == observed.to_predict.tolist() == [[False, True, False]]
    assert observed.predict_slots.tolist() == [[1, -1, -1]]
    assert slots.assign([], [], agent_type=[], size=[], is_ego=[]).size.shape == (3, 2)


@pytest.mark.parametrize("wrong", [{"agent_type": [99]}, {"size": [1, 2]}, {"is_ego": ["a"]}])
def test_a_wrong_field_is_refused_and_changes_nothing(wrong):
    slots = Slots(2)
    with pytest.raises(InputError, match=f"frame 0: {next(iter(wrong))}"):
        slots.assign(["a"], [[0, 0]], **wrong)
    assert slots.ids == [None, None]
