import base64
import dataclasses
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import jaxeval
from jaxeval.cli.main import main

pytest.importorskip("matplotlib")

from jaxeval import pictures
from jaxeval.pictures import traits
from jaxeval.pictures.forecasts import Forecasts
from jaxeval.pictures.roads import USUAL_SIZES

AWKWARD = "_$\\bad{$ <script>x</script> 模型"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))
        self.images = [base64.b64decode(link.split(",")[1]) for link in self.links if "base64" in link]
        self.labels = [text for image in self.images for text in ElementTree.fromstring(image).itertext()]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_the_page_is_self_contained_and_names_stay_text(crowd, baselines, tmp_path):
    models = {AWKWARD: "linear", "sampled": "sampled_constant_velocity"}
    result = jaxeval.compare({name: baselines[model] for name, model in models.items()}, resamples=100)
    pictures.write_page(tmp_path / "p.html", result, models, crowd)
    page = Page(tmp_path / "p.html")
    assert "script" not in page.tags and all(link.startswith("data:") for link in page.links)
    assert not any(re.search(rb'<script|href="(?!#)|url\((?!#)', image) for image in page.images)
    assert AWKWARD in page.text and result.signature in page.text
    assert {AWKWARD, f"{AWKWARD} (ADE)", "sampled (minADE_20)", "Calibration of the modes"} <= set(
        page.labels
    )
    assert f"ADE {baselines['linear'].per_agent['ADE'].max():.3f} m" in " ".join(page.labels)
    assert page.labels.count("x (m)") == 6


def test_a_scene_shows_the_samples_that_were_scored(crowd, baselines):
    agents = baselines["sampled_constant_velocity"].per_agent
    row = len(agents["scene"]) // 2
    index, agent = agents["scene"][row], agents["agent_id"][row]
    (ax,) = pictures.plot_scene(crowd, index, "sampled_constant_velocity", agent_id=agent).axes
    drawn = [np.array(c.get_segments()) for c in ax.collections[3:] if hasattr(c, "get_segments")]
    modes, history, truth = drawn
    assert (modes.shape, history.shape) == ((20, 13, 2), (1, 8, 2))
    errors = np.linalg.norm(modes - truth, axis=-1)[:, 1:].mean(axis=1)
    assert errors.min() == pytest.approx(agents["minADE_20"][row], abs=1e-5)
    assert ax.get_aspect() == 1 and (ax.get_xlabel(), ax.get_ylabel()) == ("x (m)", "y (m)")
    with pytest.raises(jaxeval.InputError, match="agent nobody is not scored"):
        pictures.plot_scene(crowd, index, agent_id="nobody")


def test_the_curves_are_the_reports_numbers(baselines):
    report = baselines["linear"]
    seconds, errors = pictures.plot_horizon(report).axes[0].lines[0].get_data()
    assert (seconds[-1], errors[-1]) == pytest.approx((4.8, report.rows["all"].metrics["FDE"]))
    values, shares = pictures.plot_distribution(report, key="FDE").axes[0].lines[0].get_data()
    np.testing.assert_allclose(
        [100 * np.mean(report.per_agent["FDE"] <= v) for v in values], shares, atol=0.5
    )
    other = dataclasses.replace(report, fields={**report.fields, "windows": "other"})
    with pytest.raises(jaxeval.InputError, match="differ in windows"):
        pictures.plot_horizon({"a": report, "b": other})


@pytest.fixture(scope="module")
def walkers():
    """One goes straight at 1 m/s, one turns by 90 degrees at 2 m/s, and one stands. A fourth leaves early."""
    time = 0.4 * np.arange(20)
    paths = [
        time + 0j,
        2 * (np.minimum(time, 2.8) + 1j * np.maximum(time - 2.8, 0)),
        0j * time + 9,
        time[:9] + 5j,
    ]
    table = {
        "frame": np.concatenate([np.arange(len(path)) for path in paths]),
        "id": np.repeat([1, 2, 3, 0], [len(path) for path in paths]),
        "x": np.concatenate(paths).real,
        "y": np.concatenate(paths).imag,
    }
    return jaxeval.prepare("tracks", table, dt=0.4)


def test_slices_sort_agents_by_what_they_do(walkers, crowd):
    report = jaxeval.evaluate("constant_velocity", walkers, per_agent=True)
    speed, size, turn = ([s.labels[c] for c in s.codes] for s in traits.slicings(report, walkers).values())
    assert (speed[1], speed[2]) == ("from 1.5", "0 to 0.5")
    assert (size, turn) == (["4"] * 3, ["0 to 10", "60 to 180", "at rest"])
    bars = [bar.get_width() for bar in pictures.plot_slices(report, walkers).axes[2].patches]
    assert bars == pytest.approx([0, 0, 2**0.5 * 0.8 * 6.5], abs=1e-4)
    with pytest.raises(jaxeval.InputError, match="the report is on tracks"):
        pictures.plot_slices(report, crowd)


def test_large_data_is_sliced_from_a_sample(crowd, baselines, monkeypatch):
    whole = traits.slicings(baselines["linear"], crowd)["Turn of the true path (deg)"].codes
    monkeypatch.setattr(traits, "_MOST_POINTS", 40_000)
    monkeypatch.setattr(traits, "_BATCH_SCENES", 8)
    sample = traits.slicings(baselines["linear"], crowd)["Turn of the true path (deg)"].codes
    assert 0.1 < np.mean(sample >= 0) < 0.7
    np.testing.assert_array_equal(sample[sample >= 0], whole[sample >= 0])


def test_calibration_counts_the_closest_mode(crowd):
    exact = jaxeval.predict("linear", crowd)
    first_is_far = np.arange(len(exact.agent_id)) % 4 == 0
    offsets = 50.0 * np.stack([first_is_far, ~first_is_far], axis=1)[..., None, None]
    probs = np.tile([0.9, 0.1], (len(offsets), 1))
    model = dataclasses.replace(exact, positions=exact.positions + offsets, probs=probs)
    found = Forecasts(model, crowd).calibration()
    np.testing.assert_allclose(found.stated, [0.1, 0.9], atol=1e-6)
    np.testing.assert_allclose(found.observed, [first_is_far.mean(), 1 - first_is_far.mean()])
    assert len(pictures.plot_calibration(model, crowd).axes[0].lines) == 2
    with pytest.raises(jaxeval.InputError, match="several modes"):
        pictures.plot_calibration("linear", crowd)


@pytest.mark.parametrize(
    ("dataset", "data", "predictions", "protocol"),
    [
        ("av2", "av2/val", "av2/multi_agent.parquet", "av2_multi_agent"),
        ("nuscenes", "nuscenes/ground_truth.json", "nuscenes/predictions.json", "nuscenes"),
        ("trajnetpp", "trajnetpp/hotel20_truth.ndjson", "trajnetpp/hotel20_spiral50.ndjson", "trajnetpp"),
        ("waymo", "waymo/real/scenarios", "waymo/real/two_scenarios_submission.binproto", "waymo"),
    ],
)
def test_score_writes_a_page_for_real_data(real_data, tmp_path, dataset, data, predictions, protocol):
    files = f"--data={real_data / data}", f"--predictions={real_data / predictions}"
    outputs = f"--html={tmp_path / 'p.html'}", "--intervals"
    main(["score", f"--dataset={dataset}", f"--protocol={protocol}", *files, *outputs])
    assert {"Error against horizon", "true future", "x (m)"} <= set(Page(tmp_path / "p.html").labels)


def test_a_page_takes_a_model_for_each_fold(real_data, tmp_path):
    data = jaxeval.prepare("eth_ucy", real_data / "eth_ucy")
    models = dict.fromkeys(data.info.rows, "linear") | {"univ": "constant_velocity"}
    pictures.write_page(tmp_path / "p.html", jaxeval.evaluate(models, data, per_agent=True), models, data)
    assert Page(tmp_path / "p.html").labels.count("x (m)") == 6


def test_the_page_draws_with_the_seed_that_was_scored(walkers, tmp_path):
    model = "sampled_constant_velocity"
    report, pages = jaxeval.evaluate(model, walkers, seed=3, per_agent=True), {}
    for seed in (None, 3, 0):
        pictures.write_page(tmp_path / "p.html", report, model, walkers, seed=seed)
        pages[seed] = Page(tmp_path / "p.html").images[-1]
    assert pages[None] == pages[3] != pages[0]


def test_long_names_stay_apart_and_off_the_curves(baselines):
    names = [f"experiments/2027/{kind}/checkpoints/epoch_60/last.ckpt" for kind in ("wide", "deep", "x" * 50)]
    figure = pictures.plot_horizon(dict.fromkeys(names, baselines["linear"]))
    figure.draw_without_rendering()
    (ax,) = figure.axes
    wide, deep, _ = (text.get_text() for text in ax.get_legend().get_texts())
    assert "wide" in wide and "deep" in deep
    box = ax.get_legend().get_window_extent()
    assert box.y0 >= 0 and box.y1 <= ax.xaxis.label.get_window_extent().y0 and box.x1 <= figure.bbox.x1


def test_a_mapping_of_folds_is_one_model(real_data):
    data = jaxeval.prepare("eth_ucy", real_data / "eth_ucy")
    folds = dict.fromkeys(data.info.rows, "linear")
    for models, names in ((folds, ["forecast"]), ({"eth": "linear", "mine": folds}, ["eth", "mine"])):
        (legend,) = pictures.plot_scene(data, 0, models).legends
        assert [text.get_text() for text in legend.get_texts()][2:-1] == names


@pytest.mark.parametrize(("dataset", "folder"), [("av2", "av2/val"), ("waymo", "waymo/real/scenarios")])
def test_a_scene_shows_its_lanes_and_boxes(real_data, dataset, folder):
    data = jaxeval.prepare(dataset, real_data / folder, maps=True)
    batch, (ax,) = data.scene(0), pictures.plot_scene(data, 0).axes
    slot = np.flatnonzero(batch.scored[0])[0]
    _, scored = (c for c in ax.collections if type(c).__name__ == "PolyCollection")
    corners = scored.get_paths()[0].vertices[:4] @ [1, 1j]
    size = (
        batch.observed.size[0, slot]
        if dataset == "waymo"
        else USUAL_SIZES[batch.observed.agent_type[0, slot]]
    )
    ahead = size[0] * np.exp(1j * batch.observed.heading[0, slot, -1])
    assert corners.mean() == pytest.approx(batch.to_world(batch.last_position)[0, slot] @ [1, 1j], abs=1e-3)
    assert (corners[0] - corners[3], abs(corners[0] - corners[1])) == pytest.approx(
        (ahead, size[1]), abs=1e-3
    )
    lanes = np.concatenate(ax.collections[-3].get_segments()) @ [1, 1j]
    road = batch.observed.map
    is_lane = road.valid[0] & (road.type[0, :, None] <= jaxeval.MapType.LANE_BUS)
    known = batch.to_world(road.points)[0, is_lane] @ [1, 1j]
    assert np.nanmin(np.abs(known - corners.mean())) == pytest.approx(
        np.nanmin(np.abs(lanes - corners.mean()))
    )
    assert len(ax.patches) == (1 if dataset == "av2" else 0)  # the drivable area


def test_the_page_reads_the_maps_that_are_there_and_changes_no_result(real_data, tmp_path, capsys):
    shutil.copytree(real_data / "av2/val", tmp_path / "val", ignore=shutil.ignore_patterns("*.json"))
    main(["benchmark", "--dataset=av2", f"--data={real_data / 'av2/val'}"])
    plain = capsys.readouterr().out
    for folder, has_maps in ((real_data / "av2/val", True), (tmp_path / "val", False)):
        main(["benchmark", "--dataset=av2", f"--data={folder}", f"--html={tmp_path / 'p.html'}"])
        printed, page = capsys.readouterr(), Page(tmp_path / "p.html")
        assert printed.out == plain and "boxes have a usual one" in page.text
        assert ("lanes" in page.labels, "shows no maps" not in printed.err) == (has_maps, has_maps)


def test_the_page_of_a_subset_that_lacks_the_first_scene(tmp_path):
    walk = "frame,id,x,y\n" + "".join(f"{t},1,{0.02 * t * t},3\n" for t in range(21))
    (folder := tmp_path / "rec").mkdir()
    for name in ("early", "late"):
        (folder / f"{name}.csv").write_text(walk)
    flags = ["--dataset=tracks", "--dt=0.4", f"--data={folder}", "--ids=late"]
    main(["benchmark", *flags, f"--html={tmp_path / 'p.html'}"])
    titles = [text for text in Page(tmp_path / "p.html").labels if ", frame " in text]
    assert titles and all(title.startswith("late") for title in titles)
