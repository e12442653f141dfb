"""A subset scores as its agents do in the whole run, and its signature says which it is."""

import dataclasses
import json

import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.cli.main import main
from jaxeval.data import trajnetpp
from jaxeval.data.catalogue import prepare_source
from jaxeval.data.recording import Recording
from jaxeval.data.windows import windowed

CV = "constant_velocity"


def walkers(name, seed, agents=5, frames=26):
    random = np.random.default_rng(seed)
    steps = random.normal(0, 0.3, (agents, 1, 2)) + random.normal(0, 0.05, (agents, frames, 2))
    position = random.uniform(-9, 9, (agents, 1, 2)) + steps.cumsum(axis=1)
    agent, frame = np.divmod(np.arange(agents * frames), frames)
    return Recording.from_rows(name, frame, agent + 8, position.reshape(-1, 2), where=str)


def three_folds(out=None, windows="complete"):
    rows = {
        "north": [walkers("n", 0)],
        "south": [walkers("s1", 1, agents=9), walkers("s2", 2, agents=3)],
        "west": [walkers("w", 3)],
    }
    info = {"dataset": "tracks", "version": "", "dt": 0.4, "average": tuple(rows)}
    return prepare_source(windowed(rows, windows=windows, **info), out)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return three_folds(tmp_path_factory.mktemp("folds") / "prepared")


@pytest.fixture(scope="module")
def agents(data):
    return jaxeval.evaluate(CV, data, per_agent=True).per_agent


def test_the_first_scenes_keep_only_their_rows_and_average_those(data, agents):
    report = jaxeval.evaluate(CV, data, first=10, per_agent=True)
    assert list(report.rows) == ["north", "south", "average"]
    means = [agents["ADE"][(agents["scene"] < 10) & (agents["row"] == r)].mean() for r in ("north", "south")]
    assert [row.metrics["ADE"] for row in report.rows.values()] == pytest.approx([*means, np.mean(means)])
    assert "the plain mean of north, south." in str(report)
    assert np.isfinite(jaxeval.intervals(report, resamples=100)["average"]["ADE"].low)
    assert list(jaxeval.evaluate(CV, data, ids=["s2"]).rows) == ["south"]


def test_each_subset_has_its_own_signature(data):
    choices = [{}, {"first": 7}, {"first": 8}, {"ids": "w"}, {"ids": ["s1"]}, {"rows": ["south"]}]
    assert len({data.select(**choice).subset for choice in choices}) == len(choices)
    assert data.select(first=7).subset == data.select(ids=["n"]).subset
    assert data.select(first=10**6).subset == ""
    reports = {name: jaxeval.evaluate(CV, data, ids=[name], per_agent=True) for name in ("s1", "s2")}
    with pytest.raises(InputError, match="differ in subset"):
        jaxeval.compare(reports)


@pytest.mark.parametrize(
    "text",
    ["s2\nw\n", "\ufeff# hard ones\r\n\r\nw\r\ns2", '["w", "s2"]', "Scenario ID;why\nw;fog\ns2;rain\n"],
)
def test_files_of_ids(data, tmp_path, text):
    (path := tmp_path / "ids.txt").write_text(text, encoding="utf-8")
    assert data.select(ids=str(path)).subset == data.select(ids="w,s2").subset


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"ids": ["w", "east"]}, "no recording or scenario 'east'"),
        ({"ids": "ids.txt"}, "no such file"),
        ({"ids": 7}, "no recording or scenario '7'"),
        ({"ids": []}, "names no recording"),
        ({"first": 0}, "1 or more"),
        ({"rows": ["west"], "ids": ["n"]}, "none of these ids"),
    ],
)
def test_refusals(data, choice, message):
    with pytest.raises(InputError, match=message):
        data.select(**choice)


def test_predictions_may_cover_the_whole_or_the_subset(data):
    expected = jaxeval.evaluate(CV, data, first=10).rows["average"].metrics["ADE"]
    whole, part = jaxeval.predict(CV, data), jaxeval.predict(CV, data, first=10)
    assert len(part.agent_id) == 7 * 5 + 3 * 9
    for predictions in (whole, part):
        found = jaxeval.evaluate(predictions, data, first=10).rows["average"].metrics["ADE"]
        assert found == pytest.approx(expected, rel=1e-5)
    with pytest.raises(InputError, match="has no prediction"):
        jaxeval.evaluate(part, data, first=11)
    stray = dataclasses.replace(whole, frame=np.where(whole.recording == "w", whole.frame + 99, whole.frame))
    with pytest.raises(InputError, match="not among"):
        jaxeval.evaluate(stray, data, first=10)


def test_a_subset_needs_only_its_own_folds_and_still_holds_them_out(data):
    assert list(jaxeval.evaluate({"west": CV}, data, ids=["w"]).rows) == ["west"]
    assert "average" in jaxeval.evaluate(CV, data, ids=["n", "w"], trained_on=["south"]).rows
    with pytest.raises(InputError, match="trained on west"):
        jaxeval.evaluate(CV, data, ids=["w"], trained_on=["west"])


def test_the_command_line(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jaxeval.write_predictions("all.npz", jaxeval.predict(CV, data))
    (tmp_path / "ids.csv").write_text("s1\nw\n")
    chosen = [f"--data={data.path}", "--ids=ids.csv", "--first=9"]
    main(["compare", "--models=all.npz,constant_velocity", *chosen, "--json=r.json", "--resamples=100"])
    expected = jaxeval.evaluate(CV, data, ids=["s1", "w"], first=9).signature
    assert json.loads((tmp_path / "r.json").read_text())["signature"] == expected
    with pytest.raises(SystemExit):
        main(["benchmark", *chosen, "--table=ids.csv"])
    assert (tmp_path / "ids.csv").read_text() == "s1\nw\n"


def test_reading_a_driving_split_stops_early(real_data):
    whole = jaxeval.prepare("av2", real_data / "av2/val", maps=True)
    cut = jaxeval.prepare("av2", real_data / "av2/val", maps=True, first=3)
    assert (len(cut.whole), cut.subset) == (3, "first3")
    np.testing.assert_array_equal(cut.scene(2).observed.map.points, whole.scene(2).observed.map.points)
    path = real_data / "av2/single_agent.parquet"
    views = cut, whole.select(first=3), whole.select(ids=[whole.scene(4).recording[0]])
    rows = [jaxeval.evaluate(jaxeval.read_predictions(path, view), view).rows["all"] for view in views]
    assert rows[0].metrics == pytest.approx(rows[1].metrics)
    assert [row.agents for row in rows] == [3, 3, 1]


def test_a_trajnetpp_submission_serves_a_subset(real_data, tmp_path):
    data = jaxeval.prepare("trajnetpp", real_data / "trajnetpp/biwi_hotel.ndjson", first=20)
    predictions = jaxeval.read_predictions(real_data / "trajnetpp/hotel_cv.ndjson", data)
    assert jaxeval.evaluate(predictions, data).rows["all"].agents == 20
    trajnetpp.write_predictions(tmp_path / "part.ndjson", predictions, data)
    assert len(set(jaxeval.read_predictions(tmp_path / "part.ndjson", data).recording)) == 20
