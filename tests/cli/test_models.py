"""The models that flags name: each is loaded from its own source, and each fold may have its own."""

import json
import os
import sys
from pathlib import Path

import pytest

import jaxeval
from jaxeval.cli.main import main
from jaxeval.cli.predictors import load_predictor
from tests.evaluation.folds import ROWS, write_recordings

MOVES = """
import numpy as np
def f(observed, steps, key):
    {}
    seconds = 0.4 * np.arange(1, steps + 1)[:, None]
    return observed.position[:, :, -1:] + GAIN * observed.velocity[:, :, -1:] * seconds
"""
SHIFTS = """
import pathlib, jax.numpy as jnp, jaxeval
def make(path):
    global BY
    BY = jnp.array([0, float(pathlib.Path(path).read_text())])
    return f
def f(observed, steps, key): return jaxeval.baselines.constant_velocity(observed, steps) + BY
"""
FOLDS = "--dataset=eth_ucy --data=recordings"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_recordings(tmp_path / "recordings")
    write("shifts.py", SHIFTS)
    for place, row in enumerate(ROWS):
        write(f"{row}.json", str(place + 1))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def results(command):
    main([*command.split(), "--json=out.json"])
    return json.loads(Path("out.json").read_text())


def ades(report):
    return [row["metrics"]["ADE"] for row in report["results"].values()]


def test_two_files_of_one_name():
    write("old/model.py", MOVES.format("GAIN = 0"))
    write("new/model.py", MOVES.format("GAIN = 1"))
    reports = results("compare --models=old/model.py:f,new/model.py:f --resamples=200")["models"]
    assert [ades(report)[0] for report in reports.values()] == pytest.approx([2.278, 0.772], abs=5e-4)


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ("from settings import GAIN\nf = lambda: GAIN", "settings.py"),
        ("def f():\n    from settings import GAIN\n    return GAIN", "settings.py"),
        ("def f():\n    import parts.settings\n    return parts.settings.GAIN", "parts/settings.py"),
        (
            "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/src')\n"
            "import settings\nf = lambda: settings.GAIN",
            "src/settings.py",
        ),
    ],
)
def test_each_file_imports_from_its_own_folder(source, place):
    for gain, name in enumerate(("old", "new")):
        write(f"{name}/model.py", source)
        write(f"{name}/{place}", f"GAIN = {gain}")
    old, new = (load_predictor(f"{name}/model.py:f").predictor for name in ("old", "new"))
    assert [old(), new(), old()] == [0, 1, 0]


@pytest.mark.parametrize("location", ["model", "model.py"])
def test_an_edit_is_seen_even_with_the_same_size_and_time(location):
    for gain in (1, 2):
        write("model.py", f"from settings import GAIN\nf = lambda: (GAIN, {gain})")
        write("settings.py", f"GAIN = {gain}")
        for name in ("model.py", "settings.py"):
            os.utime(name, (0, 0))
        assert load_predictor(f"{location}:f").predictor() == (gain, gain)


@pytest.mark.parametrize("path", ["C:/runs/model.py", "runs/12:30/model.py", "random.py"])
def test_odd_paths_load(path):
    write(path, "make = lambda argument: lambda: argument")
    assert load_predictor(f"{path}:make:D:/a.py:b").predictor() == "D:/a.py:b"
    assert hasattr(sys.modules["random"], "shuffle")


def test_a_predictor_for_each_fold_with_every_output():
    outputs = "--intervals --resamples=200 --latency --per_agent=agents.csv --html=page.html"
    report = results(f"benchmark {FOLDS} --predictor=shifts:make:{{test_scene}}.json {outputs}")
    assert ades(report) == pytest.approx([1, 2, 3, 4, 5, 3])
    assert report["predictor"] == report["latency"]["predictor"] == "compiled by JAX"
    assert len(Path("agents.csv").read_text().splitlines()) == 1 + report["results"]["average"]["agents"]
    assert Path("page.html").stat().st_size
    one = results(f"benchmark {FOLDS} --test_scene=univ --predictor=shifts:make:{{test_scene}}.json")
    assert ades(one) == pytest.approx([3])


def test_a_file_for_each_fold_in_score_and_compare():
    data = jaxeval.prepare("eth_ucy", "recordings")
    for row in ROWS:
        predictor = load_predictor(f"shifts:make:{row}.json").predictor
        jaxeval.write_predictions(f"{row}.npz", jaxeval.predict(predictor, data.select(rows=[row])))
    assert ades(results(f"score {FOLDS} --predictions={{test_scene}}.npz")) == pytest.approx(
        [1, 2, 3, 4, 5, 3]
    )
    models = "{test_scene}.npz,shifts.py:make:{test_scene}.json,shifts:make:hotel.json,linear"
    reports = results(f"compare {FOLDS} --models={models} --trained_on=none --resamples=200")["models"]
    assert [ades(report)[-1] for report in reports.values()] == pytest.approx([3, 3, 2, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"benchmark {FOLDS} --predictor=shifts:make:eth.json", "--trained_on=none"),
        (f"benchmark {FOLDS} --predictor=shifts:make:eth.json --trained_on=", "--trained_on=none"),
        (f"benchmark {FOLDS} --predictor=shifts:make:eth.json --trained_on=univ,eth", "trained on eth"),
        (f"compare {FOLDS} --models=shifts:make:eth.json,linear", "shifts:make:eth.json: eth, hotel"),
        ("benchmark --predictor=shifts:make:{test_scene}.json", "this data has no folds"),
        (f"score {FOLDS} --predictions={{test_scene}}.npz", "eth.npz does not exist"),
        ("benchmark --predictor=shifts:make:eth.json --json=eth.json", "--json=eth.json"),
        ("benchmark --predictor=shifts:make:eth.json --json=shifts.py", "--json=shifts.py"),
        (
            f"benchmark {FOLDS} --predictor=shifts:make:{{test_scene}}.json --json=univ.json",
            "--json=univ.json",
        ),
        (f"score {FOLDS} --predictions={{test_scene}}.json --json=univ.json", "--json=univ.json"),
    ],
)
def test_refusals_leave_every_input_whole(command, message):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    with pytest.raises(SystemExit) as stopped:
        main(command.split())
    assert message in stopped.value.code
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
