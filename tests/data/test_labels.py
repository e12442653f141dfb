"""The user's own labels, against means taken from the per-agent results."""

import csv

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.cli.main import main
from jaxeval.waymo import motion_metrics
from tests.data.test_subsets import CV, three_folds
from tests.waymo.helpers import MASK, rough_arrays
from tests.waymo.test_evaluation import write_files

WEATHER = {"n": "rain", "s1": "sun", "w": "rain"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return three_folds(tmp_path_factory.mktemp("folds") / "prepared")


def test_each_kind_of_key(data):
    labels = {
        "weather": WEATHER,
        "who": {("s1", 9): "child", ("w", "12"): "child", ("w", 99): "child"},
        "moment": {("s2", 8, 10): 1, ("n", 13.0, 8): 1},
    }
    report = jaxeval.evaluate(CV, data, labels=labels, per_agent=True)
    agents = report.per_agent
    keys = list(zip(*(agents[key].tolist() for key in ("recording", "frame", "agent_id")), strict=True))
    members = {
        "weather/rain": [recording in "nw" for recording, _, _ in keys],
        "who/child": [(recording, agent) in (("s1", 9), ("w", 12)) for recording, _, agent in keys],
        "moment/1": [key in (("s2", 8, 10), ("n", 13, 8)) for key in keys],
    }
    for name, chosen in members.items():
        assert report.rows[name].agents == sum(chosen) > 0
        assert report.rows[name].metrics["ADE"] == pytest.approx(agents["ADE"][chosen].mean())
    assert "1 of its 3 rows match no scored agent, such as recording w, id 99" in str(report)
    assert np.isfinite(jaxeval.intervals(report, resamples=100)["weather/rain"]["ADE"].low)


@pytest.mark.parametrize(
    "text",
    [
        "recording,weather\nn,rain\ns1,sun\nw,rain\ns2,\n",
        "Weather by recording\n\nScenario ID;weather\r\nn;rain\r\n\r\ns1; sun\r\nw;rain\r\nw;rain\r\n",
        ",weather,recording\n0,rain,n\n1,sun,s1\n2,rain,w\n",
        "recording weather\nn rain\ns1 sun\nw rain\n",
    ],
)
def test_files_as_people_save_them(data, tmp_path, text):
    (path := tmp_path / "labels.csv").write_text(text)
    columns = {"recording": list(WEATHER), "weather": list(WEATHER.values())}
    fields = [
        data.select(labels=labels).signature_fields(reads_context=False)
        for labels in (path, {"weather": WEATHER}, columns, {"weather": WEATHER | {"w": "sun"}})
    ]
    assert fields[0] == fields[1] == fields[2] != fields[3]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"east": "rain"}, "neither recording east nor any other row"),
        ({"id": [8], "who": ["child"]}, "needs a column recording"),
        ({"recording": ["n", "n"], "weather": ["rain", "sun"]}, "has another weather"),
        ({"recording": ["n"]}, "no column of labels"),
        ({"row": WEATHER}, "already have a column 'row'"),
        ({"ADE": WEATHER}, "name of a metric"),
        ({"n": "rain", ("n", 8): "sun"}, "keys of one kind"),
        ("labels.csv", "not a file of labels"),
    ],
)
def test_refusals(data, labels, message):
    with pytest.raises(InputError, match=message):
        jaxeval.evaluate(CV, data, labels=labels, per_agent=True)


def test_letter_case_and_empty_columns_make_no_slices(data):
    columns = {"recording": ["n", "w", "w"], "weather": ["Rain", "rain", "Rain"], "remark": ["", None, ""]}
    assert data.select(labels=columns).info.slices == {"weather": ("Rain",)}


def test_a_predictor_sees_no_label(data):
    plain, labelled = (next(view.batches(4)).observed for view in (data, data.select(labels=WEATHER)))
    jax.tree.map(np.testing.assert_array_equal, plain, labelled)


def test_the_command_line_writes_the_labels_and_spares_their_file(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.csv").write_text(text := "recording,id,who\ns1,9,child\n")
    command = ["benchmark", f"--data={data.path}", "--labels=labels.csv", "--ids=s1"]
    main([*command, "--per_agent=agents.csv"])
    assert "who/child" in capsys.readouterr().out
    rows = csv.DictReader((tmp_path / "agents.csv").read_text().splitlines())
    assert {row["agent_id"] for row in rows if row["who"] == "child"} == {"9"}
    with pytest.raises(SystemExit):
        main([*command, "--per_agent=labels.csv"])
    assert (tmp_path / "labels.csv").read_text() == text


@pytest.mark.parametrize(("members", "groups"), [(1, 3), (2, 1)])
def test_a_waymo_label_gets_the_leaderboard_of_its_own_scenarios(tmp_path, members, groups):
    arrays = rough_arrays(4, 60, groups=groups, members=members)
    arrays[MASK][:] = True
    records, submission = write_files(tmp_path, arrays)
    data = jaxeval.prepare("waymo", records)
    ids = data.scene_names().recording
    labels = {"half": {name: "odd" if number % 2 else "even" for number, name in enumerate(ids.tolist())}}
    predictions = jaxeval.read_predictions(submission, data)
    report = jaxeval.evaluate(predictions, data, labels=labels, per_agent=True)
    subset = jaxeval.evaluate(predictions, data, ids=ids[1::2], per_agent=True)
    alone = subset.rows["all"]
    tables = motion_metrics(**{name: array[1::2] for name, array in arrays.items()})
    row = report.rows["half/odd"]
    assert (row.scenes, row.agents, row.counts) == (alone.scenes, alone.agents, alone.counts)
    assert row.metrics == pytest.approx({key: np.nanmean(table) for key, table in tables.items()}, rel=1e-4)
    assert row.metrics == pytest.approx(alone.metrics)
    ours, theirs = (
        jaxeval.intervals(one, resamples=2000)[name]["min_ade"]
        for one, name in ((report, "half/odd"), (subset, "all"))
    )
    assert ours.low == pytest.approx(theirs.low, rel=0.05, nan_ok=members == 2)  # few pairs are two vehicles
    once = report.reweighable.under(np.ones((len(ids), 1)))["half/odd", "mean_average_precision"]
    assert once == pytest.approx(row.metrics["mean_average_precision"])
