"""`evaluate` on real and simulated data, with every kind of predictor."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from jaxeval import baselines
from tests import reference
from tests.compiled import programs_of_evaluate


@pytest.fixture(scope="module")
def data():
    return jaxeval.prepare("simulated", frames=70)


def spiral(observed, steps, key):
    k = jnp.arange(20)[:, None]
    offset = 0.03 * jnp.sqrt(k) * jnp.concatenate([jnp.cos(2.4 * k), jnp.sin(2.4 * k)], axis=1)
    drift = offset[:, None] * jnp.arange(1, steps + 1)[:, None]
    return baselines.constant_velocity(observed, steps)[:, :, None] + drift


spiral.reads_neighbours, spiral.trained_on = False, ()


def expected_cases():
    yield from (
        ("constant_velocity", windows) for windows in ("complete", "social_gan", "partial", "sliding")
    )
    yield from (("spiral_20", windows) for windows in ("complete", "social_gan"))


@pytest.mark.parametrize(("forecast", "windows"), list(expected_cases()))
def test_eth_ucy_matches_the_official_evaluators(real_data, forecast, windows):
    expected = json.loads((real_data / "eth_ucy/expected.json").read_text())[forecast][windows]
    report = jaxeval.evaluate(
        spiral if forecast == "spiral_20" else forecast,
        jaxeval.prepare("eth_ucy", real_data / "eth_ucy", windows=windows),
        metrics=["kde_nll", "collision_rate"] if "KDE-NLL" in expected["eth"] else [],
    )
    assert list(report.rows) == [*expected, "average"]
    for name, values in expected.items():
        row = report.rows[name]
        for key, value in values.items():
            found = {"scenes": row.scenes, "agents": row.agents, **row.metrics}[key]
            assert found == pytest.approx(value, abs=1e-3 if key == "collision_rate" else 1e-4), (name, key)
    for key in expected["eth"].keys() & report.rows["average"].metrics.keys() - {"collision_rate"}:
        mean = np.mean([values[key] for values in expected.values()])
        assert report.rows["average"].metrics[key] == pytest.approx(mean, abs=1e-4)


def test_per_agent_results_trace_back_to_the_recording(data):
    from jaxeval.data.readers.simulated import simulate

    crowd, table = simulate(frames=70), jaxeval.evaluate("constant_velocity", data, per_agent=True).per_agent
    assert len(table["ADE"]) == data.agent_count
    for index in range(0, data.agent_count, 17):
        rows = (crowd.agent_names[crowd.agent] == table["agent_id"][index]) & (
            crowd.frame >= table["frame"][index] - 1
        )
        before, present, *future = crowd.position[rows][:14]
        path = present + (present - before) * np.arange(1, 13)[:, None]
        assert table["ADE"][index] == pytest.approx(
            reference.ade(path, np.array(future), [True] * 12), abs=1e-4
        )


def test_linear_is_least_squares_and_both_baselines_bridge_gaps():
    random = np.random.default_rng(0)
    position, valid = random.normal(size=(1, 5, 8, 2)).astype(np.float32), random.random((1, 5, 8)) > 0.3
    observed = jaxeval.Observed(np.where(valid[..., None], position, np.nan), None, None, valid)
    linear, constant = baselines.linear(observed, 3), baselines.constant_velocity(observed, 3)
    for agent in range(5):
        steps = np.flatnonzero(valid[0, agent])
        for forecast, used in ((linear, steps), (constant, steps[-2:])):
            slope, intercept = np.polyfit(used, position[0, agent, used], 1)
            np.testing.assert_allclose(
                forecast[0, agent], intercept + slope * np.arange(8, 11)[:, None], atol=1e-4
            )


def test_samples_follow_the_seed_and_not_the_batch_size(data):
    first, resized, reseeded = (
        jaxeval.evaluate("sampled_constant_velocity", data, batch_size=size, seed=seed).rows["all"].metrics
        for size, seed in ((16, 0), (7, 0), (16, 1))
    )
    assert resized == pytest.approx(first, rel=1e-6)
    assert reseeded["minADE_20"] != first["minADE_20"]


def test_numpy_predictors_and_saved_predictions_score_the_same(data):
    def on_the_host(observed, steps, key):
        assert len(observed.position) == 1  # another scene's history would hold this one's future
        position, velocity = (
            np.asarray(observed.position)[:, :, -1:],
            np.asarray(observed.velocity)[:, :, -1:],
        )
        return position + 0.4 * velocity * np.arange(1, steps + 1)[:, None]

    expected = jaxeval.evaluate("constant_velocity", data)
    for model in (on_the_host, jaxeval.predict("constant_velocity", data)):
        report = jaxeval.evaluate(model, data)
        assert report.rows["all"].metrics == pytest.approx(expected.rows["all"].metrics, rel=1e-5)
        assert report.signature == expected.signature


def test_changed_weights_are_never_scored_from_a_stale_compile(data):
    weights = {"shift": 0.0}

    def closure(observed, steps, key):
        return baselines.constant_velocity(observed, steps) + weights["shift"]

    closure.reads_neighbours = False
    before = jaxeval.evaluate(closure, data).rows["all"].metrics["ADE"]
    weights["shift"] = 50.0
    assert jaxeval.evaluate(closure, data).rows["all"].metrics["ADE"] > before + 50


def test_a_pytree_predictor_compiles_once_and_moves_nothing_implicitly(data):
    def shifted(shift, observed, steps, key):
        return baselines.constant_velocity(observed, steps) + shift

    models = [jax.tree_util.Partial(shifted, np.full(2, shift, np.float32)) for shift in (0, 50)]
    first = jaxeval.evaluate(models[0], data)
    compiled = programs_of_evaluate()
    with jax.transfer_guard("disallow"):
        second = jaxeval.evaluate(models[1], data)
    assert programs_of_evaluate() == compiled
    assert second.rows["all"].metrics["ADE"] > first.rows["all"].metrics["ADE"] + 50
    assert jaxeval.latency(models[0], data, max_scenes=5)["parameters"] == 2


def test_non_finite_forecasts_are_named_or_counted(data):
    def faulty(observed, steps, key):
        return jnp.where(observed.position[..., -1:, :1] > 3, jnp.nan, baselines.linear(observed, steps))

    faulty.reads_neighbours = False
    with pytest.raises(jaxeval.InputError, match=r"agent \d+ of scene simulated at frame \d+ .* not finite"):
        jaxeval.evaluate(faulty, data)
    row = jaxeval.evaluate(faulty, data, strict=False).rows["all"]
    assert np.isnan(row.metrics["ADE"])
    assert 0 < row.counters["non_finite_agents"] < row.agents


def test_worlds_must_share_their_probabilities(data):
    predictions = jaxeval.predict("sampled_constant_velocity", data)
    probs = np.random.default_rng(0).dirichlet(np.ones(20), len(predictions.probs))
    with pytest.raises(jaxeval.InputError, match="the same for all of a scene's agents"):
        jaxeval.evaluate(
            dataclasses.replace(predictions, probs=probs),
            data,
            jaxeval.protocol("av2_multi_agent", metrics="worlds"),
        )


def test_the_agent_count_is_checked_against_the_data(data, monkeypatch):
    monkeypatch.setattr(jaxeval.Dataset, "agent_count", data.agent_count + 1)
    with pytest.raises(jaxeval.InputError, match="agents were scored, but"):
        jaxeval.evaluate("constant_velocity", data)


def test_metrics_may_be_one_name_in_place_of_a_list():
    data = jaxeval.prepare("simulated", frames=60)
    report = jaxeval.evaluate("constant_velocity", data, metrics="collision_rate")
    assert "collision_rate" in report.rows["all"].metrics
