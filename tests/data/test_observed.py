"""What windowed data gives a predictor besides the tracks, and that none of it comes from the future."""

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.data.agent_types import AgentType
from tests.data.helpers import as_text, walk, write

PRESENT = 20
LENGTHS = {"dt": 0.4, "obs_len": 4, "pred_len": 3}


def street(seed):
    """Agent 0 is always there. The others come and go, and change their types and sizes."""
    random = np.random.default_rng(seed)
    frame, agent = (grid.ravel() for grid in np.meshgrid(np.arange(30), np.arange(9)))
    table = {
        "frame": frame,
        "id": agent,
        "x": 0.5 * frame + random.normal(0, 0.1, len(frame)),
        "y": agent + random.normal(0, 0.1, len(frame)),
        "heading": random.uniform(-3, 3, len(frame)),
        "type": random.choice([["car", "bus", "person"], ["bike", "cone", "car"]][seed], len(frame)),
        "length": random.uniform(1, 5, len(frame)),
        "width": random.uniform(1, 2, len(frame)),
    }
    there = (agent == 0) | (random.random(len(frame)) > 0.2)
    return {name: column[there] for name, column in table.items()}


def observed_at(data, frame):
    batch = next(b for b in map(data.scene, range(len(data))) if b.frame[0] == frame)
    slots = batch.observed.predict_slots
    return batch.observed._replace(predict_slots=slots[slots >= 0]), batch.scored


@pytest.mark.parametrize("windows", ["complete", "partial", "sliding"])
@pytest.mark.parametrize("change", ["another future", "cut off"])
def test_the_future_changes_nothing_that_is_observed(windows, change):
    one, other = street(0), street(1)
    later = (other["frame"] > PRESENT) & ((other["id"] == 0) | (change == "another future"))
    changed = {name: np.append(one[name][one["frame"] <= PRESENT], other[name][later]) for name in one}
    (before, scored), (after, scored_after) = (
        observed_at(jaxeval.prepare("tracks", table, windows=windows, **LENGTHS), PRESENT)
        for table in (one, changed)
    )
    jax.tree.map(np.testing.assert_array_equal, before, after)
    assert (scored != scored_after).any()
    needed = before.valid[..., -2:] if windows == "sliding" else before.valid
    np.testing.assert_array_equal(before.to_predict, needed.all(axis=-1))


@pytest.mark.parametrize(("header", "unit"), [("x,y,length,width", "cm"), ("x_cm,y_cm,Length,Width", None)])
def test_types_and_sizes_come_from_the_table(tmp_path, header, unit):
    kinds = {1: (450, 180, "Car"), 2: ("", "", "pedestrian/bicycle"), 3: ("long", -1, "")}
    rows = [(*row, *kinds[agent]) for agent in kinds for row in walk(agent, range(7))]
    write(tmp_path / "a.csv", as_text(rows, f"frame,id,{header},type"))
    write(tmp_path / "b.csv", as_text([row[:4] for row in rows], f"frame,id,{header.rsplit(',', 2)[0]}"))
    observed = next(jaxeval.prepare("tracks", tmp_path, unit=unit, **LENGTHS).batches(2)).observed
    assert observed.agent_type[:, :3].tolist() == [[AgentType.VEHICLE, AgentType.PEDESTRIAN, 0], [0, 0, 0]]
    np.testing.assert_allclose(observed.size[0, :3], [[4.5, 1.8], [0, 0], [0, 0]], rtol=1e-6)
    assert not observed.size[1].any()


@pytest.mark.parametrize("dataset", ["eth_ucy", "lcas", "eth_original", "ucy_original", "sdd"])
def test_the_public_sets_have_their_types(real_data, dataset):
    types = set()
    for batch in jaxeval.prepare(dataset, real_data).batches(4096):
        types.update(batch.observed.agent_type[batch.observed.valid[..., -1]].tolist())
    assert types == {AgentType.PEDESTRIAN} if dataset != "sdd" else types > {AgentType.PEDESTRIAN}


def test_one_file_of_eth_ucy_is_refused_to_a_model_that_was_trained_on_it(real_data):
    data = jaxeval.prepare("eth_ucy", real_data / "eth_ucy/biwi_hotel.txt")
    assert data.info.rows == ("all",)
    with pytest.raises(InputError, match="trained on hotel"):
        jaxeval.evaluate("constant_velocity", data, trained_on=["eth", "hotel"])
    assert jaxeval.evaluate("constant_velocity", data, trained_on=["eth", "univ"]).rows["all"].agents == 1197


def _as_tensors(tree):
    return jax.tree.map(pytest.importorskip("torch").tensor, tree)


@pytest.mark.parametrize(
    "take",
    [
        pytest.param(lambda observed, array: observed.asked(array), id="numpy"),
        pytest.param(jax.jit(lambda observed, array: observed.asked(array)), id="jit"),
        pytest.param(lambda observed, array: jax.jit(lambda o: o.asked(array))(observed), id="closure"),
        pytest.param(
            lambda observed, array: _as_tensors(observed).asked(_as_tensors(array)),
            id="torch",
            marks=pytest.mark.may_skip,
        ),
    ],
)
def test_asked_keeps_the_asked_agents_and_pads_with_nothing(take):
    batch = next(jaxeval.prepare("tracks", street(0), **LENGTHS).batches(5, one_shape=True))
    observed = batch.observed
    assert (observed.predict_slots < 0).any()
    for array in (batch.target + 1, np.ones_like(batch.valid), observed.agent_type + 1):
        expected = np.zeros((*observed.predict_slots.shape, *array.shape[2:]), array.dtype)
        for scene, is_asked in enumerate(observed.to_predict):
            expected[scene, : is_asked.sum()] = array[scene, is_asked]
        np.testing.assert_array_equal(np.asarray(take(observed, array)), expected, strict=True)
    with pytest.raises(InputError, match="must start with"):
        take(observed, batch.target[:, :-1])
