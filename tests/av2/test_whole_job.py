"""From raw files to the table, through the command line and the library."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from jaxeval.cli.main import main
from tests.av2.samples import SINGLE, WORLDS, assert_close, forecast_arrays, submission_rows, write_rows


@pytest.fixture
def run(tmp_path):
    def run(command, **flags):
        flags["json"] = tmp_path / "result.json"
        main([command, *(f"--{k}={v}" for k, v in flags.items())])
        return json.loads(flags["json"].read_text())

    return run


@pytest.mark.parametrize(
    ("kind", "protocol", "keys", "agents"),
    [("single", "av2", SINGLE, 7), ("multi", "av2_multi_agent", WORLDS, 31)],
)
def test_real_av2_submissions_on_raw_and_prepared_data(
    run, real_data, expected, tmp_path, kind, protocol, keys, agents
):
    raw, file = real_data / "av2" / "val", real_data / "av2" / f"{kind}_agent.parquet"
    prepared = jaxeval.prepare("av2", raw, out=tmp_path / "prepared").path
    results = [
        run("score", dataset="av2", data=d, predictions=file, protocol=protocol) for d in (raw, prepared)
    ]
    assert results[0]["signature"] == results[1]["signature"]
    for row in (result["results"]["all"] for result in results):
        assert (row["scenes"], row["agents"]) == (7, agents)
        assert_close(row["metrics"], expected["av2_summary"][kind], keys)


def test_real_nuscenes_submission(run, real_data):
    folder = real_data / "nuscenes"
    result = run("score", dataset="nuscenes", data=folder, predictions=folder / "predictions.json")
    wanted, row = json.loads((folder / "expected.json").read_text()), result["results"]["all"]
    assert row["agents"] == 61
    for theirs, ours in {"MinADEK": "minADE", "MinFDEK": "minFDE", "MissRateTopK_2": "MissRate"}.items():
        assert_close(
            row["metrics"], {f"{ours}_{k}": v for k, v in zip(wanted["k"], wanted[theirs], strict=True)}
        )


@pytest.mark.parametrize(("protocol", "now"), [("av2", 49), ("unitraj", 20)])
def test_constant_velocity_matches_a_plain_loop(run, split, tracks, protocol, now):
    errors = []
    for track in tracks.values():
        if track.category == 3 and (protocol == "av2" or track.type in ("vehicle", "bus")):
            before, present = track.position[now - 1 : now + 1]
            errors.append(np.linalg.norm(present + 60 * (present - before) - track.position[now + 60]))
    row = run("benchmark", dataset="av2", data=split, protocol=protocol)["results"]["all"]
    assert row["agents"] == len(errors)
    assert row["metrics"]["minFDE_1"] == pytest.approx(np.mean(errors), abs=1e-5, rel=0)


def test_tied_worlds_score_as_their_arrays_do(tracks, data, tmp_path):
    arrays = forecast_arrays(tracks, multi_agent=True, probs=np.array([0.2, 0.1, 0.2, 0.2, 0.1, 0.2]))
    truth = np.array([t.position[-1] for t in tracks.values() if t.category >= 2])
    fde = np.linalg.norm(arrays["positions"][:, :, -1] - truth[:, None], axis=-1)
    wanted = np.mean(
        [fde[arrays["scenario_id"] == name].mean(axis=0).min() for name in set(arrays["scenario_id"])]
    )
    file = write_rows(tmp_path / "tied.parquet", submission_rows(arrays))
    report = jaxeval.evaluate(jaxeval.av2.read_predictions(file), data, "av2_multi_agent")
    assert_close(report.rows["all"].metrics, {"avgMinFDE_6": wanted})


@pytest.mark.parametrize("protocol", ["av2", "av2_multi_agent"])
def test_a_jax_model_scores_the_same_through_its_submission(data, tmp_path, protocol):
    def model(observed, steps, key):
        travel = jnp.linspace(0.5, 1.5, 6)[:, None, None] * jnp.arange(1, steps + 1)[:, None] / 10
        positions = observed.position[:, :, -1, None, None] + observed.velocity[:, :, -1, None, None] * travel
        probs = jax.nn.softmax(jax.random.normal(key, (6,)))
        return jaxeval.Forecast(positions, jnp.broadcast_to(probs, positions.shape[:3]))

    file = tmp_path / "submission.parquet"
    jaxeval.av2.write_submission(file, jaxeval.predict(model, data, protocol))
    written = jaxeval.av2.check_submission(file, data, multi_agent=protocol != "av2")
    direct, through_file = (jaxeval.evaluate(m, data, protocol).rows["all"].metrics for m in (model, written))
    assert_close(through_file, direct)
