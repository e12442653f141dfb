"""A predictor may forecast only the agents and the steps that are scored, and still see the rest."""

import dataclasses
import functools
import json

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval.baselines import constant_velocity
from jaxeval.cli.main import main


@pytest.fixture(scope="module")
def waymo(real_data):
    return jaxeval.prepare("waymo", real_data / "waymo/real/scenarios")


def only_those_asked_for(observed, steps, key):
    paths, slots = constant_velocity(observed, steps), observed.predict_slots
    return jaxeval.Forecast(paths[np.arange(len(slots))[:, None], slots], slots=slots)


def at_2_hz(observed, steps, key):
    forecast = only_those_asked_for(observed, steps, key)
    return forecast._replace(positions=forecast.positions[..., 4::5, :])


def in_numpy(observed, steps, key):
    (asked,) = np.nonzero(observed.to_predict[0])
    assert len(asked) < observed.valid.any(axis=-1).sum()
    return jaxeval.Forecast(
        np.asarray(constant_velocity(observed, steps))[:, asked[::-1]], slots=asked[None, ::-1]
    )


def assert_same(report, expected):
    for name, row in expected.rows.items():
        assert report.rows[name].metrics == pytest.approx(row.metrics, rel=1e-5, nan_ok=True)


@pytest.mark.parametrize("predictor", [only_those_asked_for, at_2_hz, in_numpy])
def test_seven_forecasts_score_waymos_seven_agents(waymo, predictor):
    assert sum(int((batch.observed.predict_slots >= 0).sum()) for batch in waymo.batches(1)) == 7
    assert_same(jaxeval.evaluate(predictor, waymo), jaxeval.evaluate("constant_velocity", waymo))


def test_waymos_sixteen_points_pass_through_every_kind_of_file(waymo, tmp_path):
    expected, predictions = jaxeval.evaluate("constant_velocity", waymo), jaxeval.predict(at_2_hz, waymo)
    assert predictions.positions.shape == (7, 1, 16, 2)
    names = ("recording", "agent_id", "positions")
    np.savez(tmp_path / "own.npz", **{name: getattr(predictions, name) for name in names})
    jaxeval.waymo.write_submission(
        tmp_path / "s.tar.gz", predictions, jaxeval.waymo.Method("a@b.c", "cv", "1K")
    )
    files = [jaxeval.read_predictions(tmp_path / name, waymo) for name in ("own.npz", "s.tar.gz")]
    for model in (dataclasses.replace(predictions, stride=1), *files):
        assert_same(jaxeval.evaluate(model, waymo), expected)


def test_a_scored_agent_with_no_slot_is_named(data):
    def the_wrong_one(observed, steps, key):
        return jaxeval.Forecast(constant_velocity(observed, steps)[:, 1:2], slots=np.ones((1, 1), int))

    with pytest.raises(jaxeval.InputError, match=r"agent \d+ of scene s\d .* not finite"):
        jaxeval.evaluate(the_wrong_one, data)
    with pytest.raises(jaxeval.InputError, match="return a Forecast with their slots"):
        jaxeval.evaluate(lambda observed, steps, key: constant_velocity(observed, steps)[:, :1], data)


def test_col_i_follows_the_file_that_predict_would_give(real_data):
    hotel = jaxeval.prepare("trajnetpp", real_data / "trajnetpp/biwi_hotel.ndjson")

    def with_a_mask(observed, steps, key):
        paths = constant_velocity(observed, steps)[:, :, None]
        return jaxeval.Forecast(paths, mode_valid=jax.numpy.ones(paths.shape[:3], bool))

    assert jaxeval.evaluate(with_a_mask, hotel).rows["all"].metrics["Col-I"] == pytest.approx(
        8.7336, abs=1e-4
    )
    for model in (only_those_asked_for, jaxeval.predict(only_those_asked_for, hotel)):
        assert np.isnan(jaxeval.evaluate(model, hotel).rows["all"].metrics["Col-I"])


def test_a_model_that_reads_neighbours_is_not_compared_across_contexts(split):
    def follows_the_crowd(observed, steps, key):
        return constant_velocity(observed, steps) + observed.velocity[:, :, -1].sum(axis=1)[:, None, None]

    whole, bare = (jaxeval.prepare("av2", split, context=context) for context in (True, False))
    seeing, blind = (jaxeval.evaluate(follows_the_crowd, data, per_agent=True) for data in (whole, bare))
    assert seeing.rows["all"].metrics != blind.rows["all"].metrics
    assert seeing.signature != blind.signature
    with pytest.raises(jaxeval.InputError, match=r"differ in context \(not stated against none"):
        jaxeval.compare({"seeing": seeing, "blind": blind})
    baseline = jaxeval.evaluate("linear", bare, per_agent=True)
    assert baseline.signature == seeing.signature
    assert jaxeval.compare({"baseline": baseline, "blind": blind}).differences


def test_the_report_names_the_split_and_the_fold(real_data, tmp_path, capsys):
    flags = f"--dataset=eth_ucy --data={real_data} --split=val --test_scene=hotel --json={tmp_path}/r.json"
    main(["benchmark", *flags.split()])
    assert "split val, test_scene hotel" in capsys.readouterr().out
    options = json.loads((tmp_path / "r.json").read_text())["data_options"]
    assert (options["split"], options["test_scene"]) == ("val", "hotel")


def test_a_predictor_asks_for_the_maps_and_can_tell_its_scene(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lanes.py").write_text(
        "import jaxeval, os\n"
        "def plain(observed, steps, key):\n"
        f"    assert os.path.isdir('{real_data}/av2/val/' + observed.scene.recording[0])\n"
        "    assert observed.map.valid.any() and abs(observed.scene.origin).max() > 100\n"
        "    return jaxeval.baselines.linear(observed, steps)\n"
        "asking = lambda *arguments: plain(*arguments)\n"
        "asking.needs_maps = True\n"
    )
    command = ["benchmark", "--dataset=av2", f"--data={real_data}/av2/val", "--json=r.json"]
    main([*command, "--predictor=lanes.py:asking"])
    assert "maps" in json.loads((tmp_path / "r.json").read_text())["signature_fields"]
    with pytest.raises(SystemExit, match="is prepared with --maps"):
        main([*command, "--predictor=lanes.py:plain"])


def test_what_a_model_states_holds_when_it_is_bound():
    class Model:
        needs_maps = True

        def forecast(self, observed, steps, key, scale=1):
            raise NotImplementedError

    with pytest.raises(jaxeval.InputError, match="the model needs maps"):
        jaxeval.evaluate(
            functools.partial(Model().forecast, scale=2), jaxeval.prepare("simulated", frames=30)
        )


def test_a_predictor_that_declines_its_neighbours_has_another_signature():
    def follower(observed, steps, key):
        drift = observed.velocity[:, :, -1:].sum(axis=1, keepdims=True)
        return (observed.position[:, :, -1:] + 0.1 * drift).repeat(steps, axis=2)

    data = jaxeval.prepare("simulated", frames=30)
    whole = jaxeval.evaluate(follower, data)
    follower.reads_neighbours = False
    alone = jaxeval.evaluate(follower, data)
    assert alone.rows["all"].metrics["ADE"] != whole.rows["all"].metrics["ADE"]
    assert alone.signature_fields == whole.signature_fields | {"context": "none"}
