"""Results never land on an input, and are never lost to one stream or file that fails."""

import errno
import io
import json
import os
import sys
import types
from pathlib import Path

import pytest

import jaxeval
from jaxeval.cli import data_flags, destinations
from jaxeval.cli.main import main

WALK = "frame,id,x,y\n" + "".join(f"{t},{agent},{0.5 * t},{agent}\n" for t in range(24) for agent in (1, 2))
MODEL = """
import jax.numpy as jnp
def still(observed, steps, key): return jnp.repeat(observed.position[:, :, -1:], steps, axis=2)
def make(weights): return still
def chatty(observed, steps, key):
    print("forecasting", flush=True)
    return still(observed, steps, key)
"""
TRACKS = "benchmark --dataset=tracks --dt=0.4"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("JAXEVAL_CACHE", str(tmp_path / "cache"))
    for name in ("rec/a.csv", "far/b.csv", "far/c.json", "more/d.csv", "cache/eth_ucy/biwi_eth.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(WALK)
    Path("output_model.py").write_text(MODEL)
    return tmp_path


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused_first(command, message, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(data_flags, "load", lambda *_, **__: pytest.fail("the work started"))
    before = contents()
    with pytest.raises(SystemExit, match=message):
        main(command.split())
    assert contents() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--table=rec/a.csv", "overwrite rec/a.csv"),
        ("--json=far/../rec/a.csv", "overwrite rec/a.csv"),
        ("--json=~/rec/a.csv", "overwrite rec/a.csv"),
        ("--table=to_rec/a.csv", "overwrite rec/a.csv"),
        ("--json=soft.json", "overwrite rec/a.csv"),
        ("--json=hard.json", "overwrite rec/a.csv"),
        ("--table=far/b.csv", "overwrite rec/b.csv"),
        ("--json=far/c.json", "overwrite rec/c.csv"),
        ("--table=more/d.csv", "overwrite rec/linked/d.csv"),
        ("--table=rec/new.csv", "would be read as data"),
        ("--per_agent=rec/NEW.Parquet", "would be read as data"),
        ("--per_agent=more/new.parquet", "would be read as data"),
        ("--json=x.html --html=./far/../x.html", "the file of --json"),
        ("--json=gone.json --html=dangling.html", "the file of --json"),
        ("--json=output_model.py", "Python module"),
    ],
)
def test_no_path_or_link_leads_onto_an_input(monkeypatch, flags, message):
    links = {"to_rec": "rec", "soft.json": "rec/a.csv", "dangling.html": "gone.json", "rec/loop": "."}
    links |= {"rec/b.csv": "../far/b.csv", "rec/c.csv": "../far/c.json", "rec/linked": "../more"}
    for name, target in links.items():
        Path(name).symlink_to(target)
    Path("hard.json").hardlink_to("rec/a.csv")
    assert_refused_first(f"{TRACKS} --data=rec {flags}", message, monkeypatch)


@pytest.mark.parametrize(
    "command",
    [
        "benchmark --dataset=eth_ucy --json=cache/eth_ucy/biwi_eth.txt",
        "benchmark --dataset=lcas --data=rec --table=rec/a.csv",
        "benchmark --predictor=output_model.py:make:far/c.json --json=far/c.json",
        "compare --models=linear,output_model:make:far --json=far/c.json",
        "score --predictions=far --json=far/c.json",
        "score --predictions=~/far/b.csv --table=far/b.csv",
    ],
)
def test_the_cache_weights_and_predictions_are_inputs(monkeypatch, command):
    assert_refused_first(command, "would overwrite", monkeypatch)


def test_data_in_json_is_an_input_too(monkeypatch):
    for name in ("v1.0-mini/sample_annotation.json", "maps/prediction/prediction_scenes.json"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text("[]")
        assert_refused_first(f"benchmark --dataset=nuscenes --data=. --json={name}", "overwrite", monkeypatch)


def test_a_store_takes_no_result(monkeypatch):
    jaxeval.prepare("simulated", frames=60, out="store")
    Path("hard.json").hardlink_to("store/manifest.json")
    for path in ("store/manifest.json", next(Path("store").rglob("*.npy")), "hard.json"):
        assert_refused_first(f"benchmark --data=store --json={path}", "would overwrite", monkeypatch)
    assert_refused_first("benchmark --data=store --json=store/new.json", "prepared data", monkeypatch)


def test_an_imported_module_is_an_input_under_any_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "helper", types.SimpleNamespace(__file__="output_model.py"))
    Path("hard.json").hardlink_to("output_model.py")
    assert_refused_first("benchmark --json=hard.json", "Python module", monkeypatch)


def test_results_may_lie_beside_the_data(monkeypatch):
    monkeypatch.chdir("rec")
    Path("table.md").write_text("a draft")
    Path("results").mkdir()
    command = f"{TRACKS} --data=. --json=out.json --table=table.md --per_agent=results/agents.csv".split()
    main(command)
    first = json.loads(Path("out.json").read_text())
    main(command)
    assert json.loads(Path("out.json").read_text())["results"] == first["results"]
    assert "ADE" in Path("table.md").read_text()


def test_tables_may_lie_beside_data_of_another_kind(monkeypatch):
    main(f"{TRACKS} --data=rec --json=far/r.json --table=far/t.csv --per_agent=far/a.parquet".split())
    monkeypatch.setattr(os, "scandir", lambda folder: pytest.fail("a folder of any size must not be listed"))
    given = {"json": "far/r.json", "table": "far/t.csv", "per_agent": "far/a.parquet", "html": "far/new.html"}
    destinations.check(given, [destinations.Input("far", ["scenario_*.parquet"])])


class Failing(io.StringIO):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def write(self, text):
        raise OSError(self.number, os.strerror(self.number))


@pytest.mark.parametrize(
    ("number", "status"),
    [(errno.EPIPE, 1), (errno.ENOSPC, "error: cannot write standard output: No space left on device")],
)
def test_files_are_written_whatever_the_streams_do(monkeypatch, number, status):
    monkeypatch.setattr(sys, "stdout", Failing(number))
    monkeypatch.setattr(sys, "stderr", Failing(number))
    with pytest.raises(SystemExit) as stopped:
        main(f"{TRACKS} --data=rec --predictor=output_model:chatty --json=r.json --table=t.md".split())
    assert stopped.value.code == status
    assert json.loads(Path("r.json").read_text())["results"]["all"]["metrics"]["FDE"] == 6
    assert "6.000" in Path("t.md").read_text()


def test_a_process_may_have_no_streams(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    main(f"{TRACKS} --data=rec --json=r.json".split())
    assert json.loads(Path("r.json").read_text())["results"]["all"]["agents"] == 10


def test_one_file_that_fails_does_not_lose_the_others(monkeypatch):
    def full(report):
        raise OSError(errno.ENOSPC, "")

    monkeypatch.setattr(jaxeval.Report, "to_json", full)
    with pytest.raises(SystemExit, match=r"^error: --json: cannot write r\.json: No space left on device$"):
        main(f"{TRACKS} --data=rec --json=r.json --table=t.md --per_agent=a.csv".split())
    assert "ADE" in Path("t.md").read_text() and len(Path("a.csv").read_text().splitlines()) == 11
    assert not Path("r.json").exists()
