"""`evaluate` gives the same results whether it scores packed agents or padded scenes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from jaxeval import baselines
from jaxeval.evaluation import feed, loop, steps
from tests.compiled import programs_of_evaluate


@pytest.fixture(scope="module")
def data():
    return jaxeval.prepare("simulated", frames=45, windows="partial")


def with_every_field(observed, steps, key):
    positions = baselines.constant_velocity(observed, steps)[:, :, None]
    positions += jax.random.normal(key, (*observed.valid.shape[:2], 3, steps, 2))
    probs = jax.nn.softmax(positions[..., 0, 0])
    return jaxeval.Forecast(positions, probs, headings=positions[..., 1], scales=jnp.exp(0.1 * positions))


def on_the_host(observed, steps, key):
    return np.asarray(observed.position)[:, :, -1:] + np.linspace(0, 1, 2 * steps).reshape(steps, 2)


MODELS = {
    "baseline": lambda data: "linear",
    "compiled": lambda data: with_every_field,
    "host": lambda data: on_the_host,
    "file": lambda data: jaxeval.predict(with_every_field, data),
}


@pytest.mark.parametrize("kind", MODELS)
def test_packed_agents_score_as_padded_scenes(data, kind, monkeypatch):
    model = MODELS[kind](data)
    options = {"metrics": ["laplace_nll"] if kind in ("compiled", "file") else [], "per_agent": True}
    packed = jaxeval.evaluate(model, data, batch_size=3, **options)
    monkeypatch.setattr(loop, "packs", lambda part, scorer: False)
    monkeypatch.setattr(loop, "packed_steps", None)
    padded = jaxeval.evaluate(model, data, **options)
    ours, theirs = packed.rows["all"], padded.rows["all"]
    assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-5)
    assert (ours.scenes, ours.agents, ours.counts) == (theirs.scenes, theirs.agents, theirs.counts)
    assert list(packed.per_agent) == list(padded.per_agent)
    for key, values in padded.per_agent.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(packed.per_agent[key], values, rtol=1e-4, atol=1e-4, err_msg=key)
        else:
            np.testing.assert_array_equal(packed.per_agent[key], values, err_msg=key)


@pytest.mark.parametrize("seed", range(20))
def test_runs_take_each_scene_once_and_fit_their_step(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, random.integers(2, 40), random.integers(1, 90))
    size = steps._step_size(*map(int, (counts.sum(), random.integers(1, 300), counts.max())))
    taken = int(random.integers(0, size + 1))
    runs = list(steps._runs(counts, size, taken))
    assert [scene for run in runs for scene in range(len(counts))[run]] == list(range(len(counts)))
    assert counts[runs[0]].sum() <= size - taken
    assert all(0 < counts[run].sum() <= size for run in runs[1:])


def test_small_subsets_share_one_program(data):
    reports = [jaxeval.evaluate("constant_velocity", data, first=2)]
    compiled = programs_of_evaluate()
    reports += [jaxeval.evaluate("constant_velocity", data, first=scenes) for scenes in (5, 20)]
    assert len({report.rows["all"].agents for report in reports}) == 3
    assert programs_of_evaluate() == compiled


def test_models_and_scorers_are_compiled_apart(data):
    def shifted(observed, steps, key):
        return jaxeval.baselines.constant_velocity(observed, steps) + 50

    first = jaxeval.evaluate("constant_velocity", data)
    scorers = programs_of_evaluate()["scorers"]
    second = jaxeval.evaluate(shifted, data)
    assert second.rows["all"].metrics["ADE"] > first.rows["all"].metrics["ADE"] + 50
    compiled = programs_of_evaluate()
    assert compiled["scorers"] == scorers
    jaxeval.evaluate(shifted, data, per_agent=True)
    assert programs_of_evaluate()["models"] == compiled["models"]


def test_widths_merge_while_their_padding_is_cheap(data):
    assert feed._merged_widths({2: 500, 4: 300, 8: 1_000, 64: 900, 128: 5}, 5_000) == [8, 64, 128]
    crowd = data.select(context=False)
    narrowest, widest = min(crowd.widths), max(crowd.widths)
    batches = list(crowd.batches(7, widths=[narrowest + 1]))
    assert narrowest + 1 < widest and {batch.scored.shape[1] for batch in batches} == {narrowest + 1, widest}
    assert sum(batch.scored.sum() for batch in batches) == crowd.agent_count
