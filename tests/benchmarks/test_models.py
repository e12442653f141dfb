"""The reference models. Compiling is the cost here, so the models are tiny and the shapes few."""

import json
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("equinox")
pytest.importorskip("optax")

import jax

import jaxeval
from benchmarks.models import agents, saved
from benchmarks.models.mixers import GRU, Mamba, selective_scan
from benchmarks.training import pedestrians
from benchmarks.training.crops import Crops
from benchmarks.training.fit import fit
from benchmarks.training.schedule import Schedule
from jaxeval.evaluation.run import Run
from jaxeval.kinematics import backward_differences

TINY = {"demo": {"width": 8, "modes": 3}, "ia_tcnn": {"width": 8}}
each_model = pytest.mark.parametrize("name", TINY)


def tiny(name, **settings):
    return saved.build(name, TINY[name] | settings, np.random.default_rng(0))


@jax.jit
def forecast(model, observed):
    return model(observed, 12, None)


def walkers(seed=0):
    """Two scenes of 11 slots: 10 and 3 agents, of whom one appears late."""
    random = np.random.default_rng(seed)
    steps = random.normal(0, 0.4, (2, 11, 1, 2)) + random.normal(0, 0.05, (2, 11, 8, 2))
    valid = np.repeat((np.arange(11) < [[10], [3]])[..., None], 8, axis=-1)
    valid[:, 1, :3] = False
    return observation(random.normal(0, 3, (2, 11, 1, 2)) + steps.cumsum(axis=2), valid)


def observation(position, valid):
    position = np.where(valid[..., None], position, 0).astype(np.float32)
    return jaxeval.Observed(position, *backward_differences(position, valid, 0.4), valid)


@pytest.fixture(scope="module")
def simulated():
    return jaxeval.prepare("simulated", frames=60)


@pytest.mark.parametrize("steps", [6, 17], ids=["unrolled", "scanned"])
def test_selective_scan_matches_a_step_by_step_loop(steps):
    random = np.random.default_rng(0)
    u, (b, c) = random.normal(size=(steps, 2, 5)), random.normal(size=(2, steps, 2, 3))
    delta, a = random.uniform(0.1, 1, u.shape), -random.uniform(0.1, 2, (3, 5))
    expected = np.zeros_like(u)
    for row, channel, n in np.ndindex(2, 5, 3):
        state = 0.0
        for t in range(steps):
            step = delta[t, row, channel]
            state = np.exp(step * a[n, channel]) * state + step * b[t, row, n] * u[t, row, channel]
            expected[t, row, channel] += c[t, row, n] * state
    np.testing.assert_allclose(jax.jit(selective_scan)(u, delta, a, b, c), expected, atol=1e-5)


def test_only_two_way_mixers_read_later_steps():
    random = np.random.default_rng(0)
    x = np.repeat(random.normal(size=(3, 1, 8)), 2, axis=1)
    x[-1, 1] += 1
    for mixer, two_way in [
        (Mamba(8, random, two_way=False), False),
        (Mamba(8, random), True),
        (GRU(8, random), True),
    ]:
        y = np.asarray(jax.jit(type(mixer).__call__)(mixer, x))
        assert (np.abs(y[0, 0] - y[0, 1]).max() > 1e-5) == two_way


def test_ia_tcnn_is_causal_and_sees_the_whole_history():
    model, tracks, others = tiny("ia_tcnn"), *(jax.jit(agents.flattened)(walkers(seed)) for seed in (0, 1))
    view = jax.jit(agents.view_of, static_argnums=1)(tracks, 2)
    history = jax.jit(lambda tracks: model.history(tracks, tracks, view))
    before = np.asarray(history(tracks))
    for step in range(8):
        changed = jax.tree.map(np.array, tracks)
        for array, other in zip(jax.tree.leaves(changed), jax.tree.leaves(others), strict=True):
            array[:, step] = np.asarray(other)[:, step]
        moved = (np.asarray(history(changed)) != before).any(axis=(1, 2))
        assert moved.tolist() == [t >= step for t in range(8)]


@each_model
def test_blind_to_padding_and_to_other_scenes(name):
    model, observed = tiny(name), walkers()
    valid = observed.valid
    filled = jaxeval.Observed(
        *(np.where(valid[..., None], array, np.float32("nan")) for array in observed[:2]),
        np.where(valid, observed.heading, np.float32("inf")),
        valid,
    )
    expected = forecast(model, observed)
    alone = forecast(model, jax.tree.map(lambda array: array[1:, :3], observed))
    for clean, dirty, unpadded in zip(
        *map(jax.tree.leaves, (expected, forecast(model, filled), alone)), strict=True
    ):
        np.testing.assert_array_equal(dirty, clean)
        np.testing.assert_allclose(unpadded, np.asarray(clean)[1:, :3], atol=1e-5, equal_nan=False)


@each_model
def test_forecasts_turn_with_the_scene_and_heed_neighbours(name):
    model, observed = tiny(name), walkers()
    turn, present = np.array([[0.6, 0.8], [-0.8, 0.6]]), observed.valid[..., -1]
    expected = np.asarray(forecast(model, observed).positions)
    moved = np.asarray(forecast(model, observation(observed.position @ turn + 5, observed.valid)).positions)
    np.testing.assert_allclose(moved[present], expected[present] @ turn + 5, atol=1e-4)

    lonely = observation(observed.position, observed.valid & (np.arange(11) == 0)[:, None])
    assert np.abs(np.asarray(forecast(model, lonely).positions) - expected)[:, 0].max() > 1e-3


def test_crops_keep_each_agents_past_and_future_together(simulated):
    tracks = set()
    for batch in simulated.batches(64):
        tracks |= {
            t.tobytes() for t in np.concatenate([batch.observed.position, batch.target], axis=2)[batch.scored]
        }
    (examples,) = Crops(simulated).sample(1, 16, np.random.default_rng(0))
    past = examples.observed.position.reshape(-1, 8, 2)[examples.chosen]
    assert examples.valid.all()
    assert {track.tobytes() for track in np.concatenate([past, examples.target], axis=1)} <= tracks


@each_model
def test_the_loss_falls_and_val_chooses_the_checkpoint(name, simulated, monkeypatch):
    monkeypatch.setattr("benchmarks.training.pedestrians._VALIDATION_AGENTS", 32)
    feed, model = pedestrians.feed(simulated, simulated, 16, np.random.default_rng(0)), tiny(name)
    fitted = fit(model, feed, Schedule(300, 16, 5e-3))
    assert fitted.checks[-1].step == 300
    assert fitted.checks[-1].loss < 0.9 * fitted.checks[0].loss
    assert fitted.chosen == min(fitted.checks, key=lambda check: check.val_ade + check.val_fde)
    trained = jax.tree.map(lambda new, old: not np.array_equal(new, old), fitted.model, model)
    assert all(jax.tree.leaves(trained))


def test_the_rate_anneals_within_the_time_allowed():
    schedule = Schedule(steps=1000, agents=1, learning_rate=1.0, max_seconds=10)
    assert schedule.rate(schedule.progress(step=100, seconds=1)) == 1
    assert schedule.rate(schedule.progress(step=100, seconds=9.9)) < 0.02
    assert schedule.progress(step=1000, seconds=1) == 1


def test_a_saved_model_keeps_its_settings_and_weights(tmp_path):
    model = saved.build(
        "demo", {"width": 4, "depth": 2, "mixer": "gru", "state_queries": 4}, np.random.default_rng(1)
    )
    saved.save(model, tmp_path / "model")
    loaded = saved.load(tmp_path / "model")
    assert loaded.settings == model.settings
    jax.tree.map(np.testing.assert_array_equal, loaded, model)
    assert jax.eval_shape(forecast, loaded, walkers()).positions.shape == (2, 11, 20, 12, 2)


def test_a_saved_model_states_its_training_rows_and_an_older_one_loads(tmp_path):
    saved.save(tiny("ia_tcnn", trained_on=pedestrians.training_rows("zara1")), tmp_path / "new.npz")
    model = saved.load(tmp_path / "new.npz")
    assert model.trained_on == ("eth", "hotel", "univ", "zara2")
    header = {
        "model": "ia_tcnn",
        "settings": {"obs_len": 8, "pred_len": 12, "dt": 0.4, "width": 8, "depth": 3},
    }
    with np.load(tmp_path / "new.npz") as arrays:
        np.savez(tmp_path / "old.npz", **{**arrays, "header": json.dumps(header)})
    older = saved.load(tmp_path / "old.npz")
    assert older.trained_on is None
    jax.tree.map(np.testing.assert_array_equal, jax.tree.leaves(older), jax.tree.leaves(model))


def test_a_demo_saved_by_version_0_1_gives_the_same_forecasts(tmp_path):
    """That version wrote these settings and weights, and gave this forecast."""
    settings = {"obs_len": 8, "pred_len": 12, "dt": 0.4, "width": 8, "depth": 1, "modes": 3}
    saved.save(tiny("demo"), tmp_path / "new.npz")
    with np.load(tmp_path / "new.npz") as arrays:
        assert zlib.crc32(" ".join(sorted(arrays)).encode()) == 865301593
        header = json.dumps({"model": "demo", "settings": settings})
        np.savez(tmp_path / "old.npz", **{**arrays, "header": header})
    positions, probs = forecast(saved.load(tmp_path / "old.npz"), walkers())[:2]
    np.testing.assert_allclose(
        positions[1, 2, :, -1],
        [[-3.507909, -8.245057], [-3.527231, -8.256744], [-3.423426, -8.306176]],
        atol=1e-5,
    )
    np.testing.assert_allclose(probs[1, 2], [0.325481, 0.336889, 0.33763], atol=1e-5)


@each_model
def test_the_models_are_compiled(name, simulated):
    assert Run(tiny(name), simulated).way == "compiled by JAX"


def test_a_model_is_not_scored_at_another_rate():
    frame = np.arange(30)
    data = jaxeval.prepare(
        "tracks", {"frame": frame, "id": 0 * frame, "x": 0.1 * frame, "y": 0 * frame}, dt=0.1
    )
    with pytest.raises(jaxeval.InputError, match=r"dt=0\.4, and this has dt=0\.1"):
        jaxeval.evaluate(tiny("ia_tcnn"), data)


def test_mistakes_are_named(tmp_path):
    (tmp_path / "notes.npz").write_text("not a model")
    for call, message in [
        (lambda: saved.load(tmp_path / "notes.npz"), "notes.npz is not a model"),
        (lambda: tiny("demo", state_queries=5), "must divide 12"),
        (lambda: tiny("ia_tcnn", modes=5), "no setting modes"),
        (lambda: tiny("demo")(walkers(), 8), r"\(8, 12\).*\(8, 8\)"),
        (lambda: Schedule(1, 1, 1.0, max_seconds=0), "max_seconds"),
    ]:
        with pytest.raises(jaxeval.InputError, match=message):
            call()


def test_a_run_cut_short_scores_and_its_model_is_a_predictor(real_data, tmp_path):
    def run(module, *flags):
        results = tmp_path / "results.json"
        command = [sys.executable, "-m", module, *flags, f"--json={results}"]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
        return json.loads(results.read_text())

    model, folder = tmp_path / "model.npz", real_data / "eth_ucy"
    flags = ["--model=ia_tcnn", "--width=8", "--test_scene=eth", "--steps=1000000", "--max_seconds=0.5"]
    trained = run("benchmarks.train", *flags, f"--data={folder}", f"--save={model}")
    assert trained["training"]["checks"][-1]["step"] < 1_000_000
    assert trained["results"]["eth"]["agents"] == 364
    flags = [
        "--dataset=eth_ucy",
        f"--data={folder / 'biwi_eth.txt'}",
        f"--predictor=benchmarks.train:load:{model}",
    ]
    again = run("jaxeval", "benchmark", *flags)
    assert again["results"]["all"]["metrics"] == pytest.approx(trained["results"]["eth"]["metrics"], rel=1e-5)
