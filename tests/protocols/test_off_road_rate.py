"""The off-road rate in tallies, and on Argoverse 2's real maps."""

import json

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from tests.drivable.polygons import awkward_points, edges_of, is_outside, padded, random_polygons

PROTOCOL = jaxeval.protocol("unitraj").with_metrics("off_road")


@pytest.fixture(scope="module")
def av2(real_data):
    return jaxeval.prepare("av2", real_data / "av2" / "val", maps=True)


@pytest.fixture(scope="module")
def expected(real_data):
    return json.loads((real_data / "av2" / "expected_maps.json").read_text())


def random_batch():
    """The arguments of a tally, and each agent's two rates by shapely."""
    random = np.random.default_rng(0)
    polygons = [random_polygons(random) for _ in range(5)]
    paths = np.stack([awkward_points(random, own, 7 * 5 * 3).reshape(7, 5, 3, 2) for own in polygons])
    valid, mode_valid = random.random((5, 7, 3)) < 0.5, random.random((5, 7, 4)) < 0.6
    mode_valid[..., 2] = True
    off = (np.stack(list(map(is_outside, polygons, paths))) & valid[:, :, None]).any(axis=-1)
    arrays = {
        "pred": paths[:, :, :4],
        "target": paths[:, :, 4],
        "valid": valid,
        "mode_valid": mode_valid,
        "probs": mode_valid / mode_valid.sum(axis=-1, keepdims=True),
        "drivable": padded([edges_of(own) for own in polygons]),
    }
    scored = valid.any(axis=-1)
    return arrays, off[..., :4].mean(axis=-1, where=mode_valid)[scored], off[..., 4][scored]


def test_a_tally_has_shapelys_rates_under_jit_and_at_map_magnitudes():
    arrays, shares, truth = random_batch()
    far, area = np.array([4e6, -5e5]), arrays["drivable"]
    moved = {name: arrays[name] + far for name in ("pred", "target")}
    moved["drivable"] = area._replace(edges=area.edges + far)
    for tally in (jax.jit(PROTOCOL.tally)(**arrays), PROTOCOL.tally(**arrays | moved)):
        assert tally.compute()["off_road_rate"] == pytest.approx(shares.mean())
        assert tally.compute()["truth_off_road_rate"] == pytest.approx(truth.mean())


def test_a_forecast_that_is_not_finite_has_no_rate_and_leaves_the_truths():
    arrays, _, truth = random_batch()
    scene, agent, step = np.argwhere(arrays["valid"])[0]
    arrays["pred"][scene, agent, 2, step, 0] = np.nan
    rates = PROTOCOL.tally(**arrays).compute()
    assert np.isnan(rates["off_road_rate"])
    assert rates["truth_off_road_rate"] == pytest.approx(truth.mean())


def test_a_tally_without_polygons_is_refused():
    with pytest.raises(InputError, match="off_road needs drivable"):
        PROTOCOL.tally(**random_batch()[0] | {"drivable": None})


@pytest.mark.parametrize(("name", "protocol"), [("single_agent", "av2"), ("multi_agent", "av2_multi_agent")])
def test_av2_submissions_have_shapelys_values(real_data, av2, expected, name, protocol):
    predictions = jaxeval.read_predictions(real_data / "av2" / f"{name}.parquet", av2)
    report = jaxeval.evaluate(predictions, av2, protocol, metrics=["off_road"], per_agent=True)
    table, summary = report.per_agent, expected["summary"][name]
    agents = list(zip(table["recording"], map(str, table["agent_id"]), strict=True))
    assert len(agents) == summary["all"]["agents"]
    for key, source in (("off_road_rate", name), ("truth_off_road_rate", "truth")):
        shares = [np.mean(expected[source][scenario][agent]["off"]) for scenario, agent in agents]
        np.testing.assert_allclose(table[key], shares, atol=1e-7)
        assert report.rows["all"].metrics[key] == pytest.approx(summary["all"][key], abs=1e-7)
        rows = [report.rows.get(f"agent_type/{kind}") for kind in ("vehicle", "bus", "motorcyclist")]
        rates, counts = zip(
            *((row.metrics[key], row.agents) for row in rows if row and row.agents), strict=True
        )
        assert np.average(rates, weights=counts) == pytest.approx(summary["road_vehicles"][key], abs=1e-7)


def test_each_true_point_has_shapelys_value(av2, expected):
    batch = next(av2.select(multi_agent=True, context=False).batches(7, one_shape=True))
    points = jaxeval.off_road(batch.target[..., None, :], batch.drivable).value.sum(axis=-1)
    for scene, slot in np.argwhere(batch.scored):
        own = expected["truth"][batch.recording[scene]][str(batch.agent_id[scene, slot])]
        assert points[scene, slot] == own["off_points"]


def test_unitraj_windows_of_the_same_steps_have_the_same_truth(real_data, expected):
    options = {"protocol": "unitraj", "start_frame": 29, "agent_types": "vehicle,pedestrian,bicycle"}
    data = jaxeval.prepare("av2", real_data / "av2" / "val", maps=True, **options)
    report = jaxeval.evaluate("constant_velocity", data, metrics=["off_road"], per_agent=True)
    table = report.per_agent
    agents = zip(table["recording"], map(str, table["agent_id"]), strict=True)
    truth = [expected["truth"][scenario][agent]["off"] for scenario, agent in agents]
    assert table["truth_off_road_rate"].tolist() == truth
    assert 0 < sum(truth) < len(truth)
    assert report.rows["agent_type/vehicle"].metrics["truth_off_road_rate"] == 0


@pytest.mark.parametrize("dataset", ["av2", "simulated"])
def test_data_without_polygons_is_refused_with_the_way_on(real_data, dataset):
    data = jaxeval.prepare(dataset, real_data / "av2" / "val" if dataset == "av2" else None)
    with pytest.raises(InputError, match=r"off_road needs drivable polygons.* --maps"):
        jaxeval.evaluate("constant_velocity", data, metrics=["off_road"])
