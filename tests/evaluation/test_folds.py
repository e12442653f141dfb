"""Leave-one-out: a model for each fold, and none on a row that it was trained on."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxeval
from benchmarks.waymo import synthetic
from jaxeval import baselines
from jaxeval.evaluation.folds import check_held_out, models_by_row
from jaxeval.pictures.forecasts import Forecasts
from tests.evaluation.folds import ROWS, write_recordings
from tests.waymo.helpers import rough_arrays


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_recordings(tmp_path_factory.mktemp("folds"))


@pytest.fixture(scope="module")
def data(folder):
    return jaxeval.prepare("eth_ucy", folder)


class Shifted:
    def __init__(self, by=0.0, trained_on=None):
        self.by, self.trained_on = jnp.array([0, by], float), trained_on

    def __call__(self, observed, steps, key):
        return baselines.constant_velocity(observed, steps) + self.by


def fold_models():
    return {row: Shifted(place + 1, set(ROWS) - {row}) for place, row in enumerate(ROWS)}


def check(model, data, trained_on=None):
    check_held_out(models_by_row(model, data), data.info, trained_on)


def test_each_row_is_forecast_by_its_own_model(data):
    models = fold_models()
    report, baseline = (jaxeval.evaluate(m, data, per_agent=True) for m in (models, "constant_velocity"))
    assert [row.metrics["ADE"] for row in report.rows.values()] == pytest.approx([1, 2, 3, 4, 5, 3])
    assert report.signature == baseline.signature
    for name in ("scene", "row", "agent_id"):
        np.testing.assert_array_equal(report.per_agent[name], baseline.per_agent[name])

    again = jaxeval.evaluate(jaxeval.predict(models, data), data, per_agent=True)
    np.testing.assert_allclose(again.per_agent["ADE"], report.per_agent["ADE"], atol=1e-5)
    assert jaxeval.latency(models, data, max_scenes=7)["scenes"] == 7
    batch, forecast = Forecasts(models, data).scene(
        report.per_agent["scene"][report.per_agent["row"] == "univ"][0]
    )
    np.testing.assert_allclose(
        (forecast.positions[:, :, 0] - batch.target)[batch.scored][..., 1], 3, atol=1e-5
    )


def test_one_predictor_over_several_folds_must_say_what_it_saw(data):
    one = Shifted()
    for call in (jaxeval.evaluate, jaxeval.predict):
        for model in (one, dict.fromkeys(ROWS, one), {row: one.__call__ for row in ROWS}):
            with pytest.raises(jaxeval.InputError, match=r"leave-one-out.*trained_on=\(\)"):
                call(model, data)
    assert jaxeval.evaluate(Shifted(2), data, trained_on=()).rows["average"].metrics["ADE"] == pytest.approx(
        2
    )
    check(Shifted(), data, "none")
    check(Shifted(trained_on=["lcas"]), data)
    check(Shifted(), data.select(rows=["eth"]))
    check({row: Shifted() for row in ROWS}, data)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: model.__call__,
        lambda model: Partial(model.__call__),
        lambda model: Partial(Shifted.__call__, model),
        lambda model: functools.partial(model),
        lambda model: dict.fromkeys(ROWS, "linear") | {"hotel": model},
    ],
)
def test_trained_on_is_found_through_wrappers_and_cannot_be_unsaid(data, wrap):
    check(wrap(Shifted(trained_on=())), data)
    with pytest.raises(jaxeval.InputError, match="was trained on hotel"):
        check(wrap(Shifted(trained_on="hotel")), data, ())


def test_a_baseline_as_an_argument_vouches_for_nothing(data):
    with pytest.raises(jaxeval.InputError, match="leave-one-out"):
        check(Partial(lambda base, *arguments: base(*arguments), baselines.linear), data)


def test_a_single_fold_and_its_splits(folder):
    test, val = (jaxeval.prepare("eth_ucy", folder, test_scene="zara1", split=s) for s in ("test", "val"))
    models = fold_models()
    for model in (Shifted(), models, models["zara1"]):
        check(model, test)
        check(model, val)
    assert list(models_by_row(models, val).values()) == [models["zara1"]]
    with pytest.raises(jaxeval.InputError, match="was trained on zara1"):
        check(models["eth"], test)
    for name in ("zara01", "Zara1", "zaar1", "zara", "crowds_zara01", "zara_1"):
        with pytest.raises(jaxeval.InputError, match=f"{name}, which looks like zara1"):
            check(Shifted(trained_on=["eth", name]), test)
    check(Shifted(trained_on=["zara2", "zara03", "sdd"]), test)


def test_a_model_of_a_training_split_is_not_scored_on_the_whole(real_data):
    model, path = Shifted(trained_on=["lcas"]), real_data / "lcas"
    check(model, jaxeval.prepare("lcas", path, split="test"))
    for whole in (jaxeval.prepare("lcas", path), jaxeval.prepare("pedestrians", real_data)):
        with pytest.raises(jaxeval.InputError, match="was trained on lcas"):
            check(model, whole)


def test_mistakes_in_a_mapping_are_named(data):
    files = {row: jaxeval.predict("linear", data.select(rows=[row])) for row in ROWS}
    for model, options, message in [
        ({"eth": "linear"}, {}, "no model for the row hotel"),
        (files | {"univ": "sampled_constant_velocity"}, {}, "1 for hotel, 20 for univ"),
        (files | {"eth": files["hotel"]}, {}, "fold eth: .* has no prediction for"),
        (Shifted(), {"trained_on": ["students001"]}, "none of the rows"),
        (Shifted(), {"trained_on": 3}, "must be the names of rows"),
    ]:
        with pytest.raises(jaxeval.InputError, match=message):
            jaxeval.evaluate(model, data, **options)


def test_predictions_for_a_joint_protocol_say_so(tmp_path):
    records = synthetic.write_records(
        tmp_path / "val.tfrecord", synthetic.scenario_messages(rough_arrays(0, 3))
    )
    data = jaxeval.prepare("waymo", records)
    assert not jaxeval.predict("constant_velocity", data).joint
    assert jaxeval.predict("constant_velocity", data, "waymo_interaction").joint
