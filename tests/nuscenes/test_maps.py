"""The districts' drivable areas, on the synthetic map expansion."""

import json
import shutil

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval import Drivable, InputError
from jaxeval.nuscenes.maps import read_district

BOSTON = "maps/expansion/boston-seaport.json"


@pytest.fixture(scope="module")
def root(real_data):
    return real_data / "nuscenes" / "synthetic"


@pytest.fixture(scope="module")
def expected(root):
    return json.loads((root / "expected.json").read_text())


@pytest.fixture(scope="module")
def data(root):
    return jaxeval.prepare("nuscenes", root, split="mini_val", maps=True)


def write_expansion(root, polygons, tokens=None, canvas=(100, 50)):
    """`polygons` maps each token to its rings, the outer one first."""
    nodes, records = [], []
    for token, rings in polygons.items():
        names = [[f"{token} {r} {v}" for v in range(len(ring))] for r, ring in enumerate(rings)]
        for own, ring in zip(names, rings, strict=True):
            nodes += [{"token": name, "x": x, "y": y} for name, (x, y) in zip(own, ring, strict=True)]
        holes = [{"node_tokens": own} for own in names[1:]]
        records.append({"token": token, "exterior_node_tokens": names[0], "holes": holes})
    areas = [{"polygon_tokens": list(polygons) if tokens is None else tokens}]
    (root / BOSTON).parent.mkdir(parents=True, exist_ok=True)
    expansion = {"canvas_edge": canvas, "node": nodes, "polygon": records, "drivable_area": areas}
    (root / BOSTON).write_text(json.dumps(expansion))


def test_a_submission_has_the_exact_polygons_values(root, data, expected):
    predictions = jaxeval.read_predictions(root / "predictions.json", data)
    report = jaxeval.evaluate(predictions, data, metrics=["off_road"], per_agent=True)
    rate = expected["off_road_summary"]["exact_points"]["rate"]
    assert report.rows["all"].metrics["off_road_rate"] == pytest.approx(rate, abs=1e-7)
    assert "truth_off_road_rate" in report.rows["agent_type/vehicle"].metrics
    table = report.per_agent
    names = [f"{agent}_{sample}" for agent, sample in zip(table["agent_id"], table["recording"], strict=True)]
    assert sorted(names) == sorted(expected["off_road"])
    shares = [np.mean(expected["off_road"][name]["exact_points"]) for name in names]
    np.testing.assert_allclose(table["off_road_rate"], shares, atol=1e-7)


def test_a_jitted_tally_and_a_float64_one_agree_with_all_of_each_districts_edges(root, data, expected):
    batch = next(data.batches(len(data), one_shape=True))
    pred = batch.target[:, :, None] + np.random.default_rng(0).normal(0, 5, (*batch.scored.shape, 3, 1, 2))
    shares = []
    for scene, slot in np.argwhere(batch.scored):
        location = expected["windows"][f"{batch.agent_id[scene, slot]}_{batch.recording[scene]}"]["map"]
        path = pred[scene, slot] + batch.origin[scene]
        shares.append(jaxeval.off_road(path[None], Drivable(read_district(root, location))).mean())
    protocol = jaxeval.Protocol("mine", metrics=("off_road",))
    for tally in (protocol.tally, jax.jit(protocol.tally)):
        rate = tally(pred, batch.target, batch.valid, drivable=batch.drivable).compute()["off_road_rate"]
        assert 0.1 < rate == pytest.approx(np.mean(shares), abs=1e-6)


def test_each_district_is_stored_once_and_only_on_request(root, data):
    edges = [read_district(root, location) for location in ("boston-seaport", "singapore-queenstown")]
    np.testing.assert_array_equal(np.load(data.path / "shared/map.district_edges.npy"), np.concatenate(edges))
    assert next(data.select(maps=False).batches(2)).drivable is None
    assert not jaxeval.prepare("nuscenes", root, split="mini_val").has_maps


def test_polygons_end_with_the_canvas_and_empty_records_are_passed_over(tmp_path):
    prongs = [(80, 10), (120, 10), (120, 60), (80, 60), (80, 30), (110, 30), (110, 20), (80, 20)]
    corner = [[(-9, -9), (-9, 9), (9, 9), (9, -9)], [], [(-2, 2), (2, 2), (2, 4), (-2, 4)]]
    write_expansion(tmp_path, {"a": [prongs], "b": corner, "c": [[]]}, ["a", None, "b", "c", "a"])
    on = [(90, 15), (100, 15), (99, 49), (1, 1), (0, 0), (3, 3)]
    off = [(101, 15), (100, 25), (99, 51), (-1, 1), (1, -1), (1, 3), (0, 3)]
    area = Drivable(read_district(tmp_path, "boston-seaport"))
    flags = jaxeval.off_road(np.array(on + off, float)[:, None, None], area).value
    assert flags.ravel().tolist() == [0] * len(on) + [1] * len(off)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / BOSTON).unlink(), "district boston-seaport has no map"),
        (lambda root: (root / BOSTON).write_text(""), "cannot read .*boston-seaport.json"),
        (
            lambda root: (root / BOSTON).write_text((root / BOSTON).read_text()[:9999]),
            "boston-seaport.*trunc",
        ),
        (lambda root: write_expansion(root, {}), "district boston-seaport is empty"),
        (lambda root: write_expansion(root, {}, ["gone"]), "boston-seaport.json lacks the record 'gone'"),
    ],
)
def test_a_missing_cut_off_or_empty_map_is_refused_by_name(root, tmp_path, damage, message):
    damage(shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile))
    with pytest.raises(InputError, match=message):
        jaxeval.prepare("nuscenes", tmp_path / "copy", split="mini_val", maps=True, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_exported_ground_truth_has_no_maps(real_data):
    with pytest.raises(InputError, match="exported ground truth, which has no maps"):
        jaxeval.prepare("nuscenes", real_data / "nuscenes" / "ground_truth.json", maps=True)
