"""A data set with an option, a submission format and a protocol, added from outside the package."""

import json

import pytest

import jaxeval
from jaxeval import registry
from jaxeval.cli.main import main

PLUGIN = """
import json

import numpy as np

import jaxeval
from jaxeval.data.recording import Recording
from jaxeval.data.windows import windowed


def read(data, *, pace=1.0):
    frame = np.arange(20)
    position = np.stack([0.4 * pace * frame, np.zeros(20)], axis=1)
    lap = Recording.from_rows("lap", frame, np.zeros(20, int), position, where="row {}".format)
    info = {"dataset": "laps", "version": "one", "protocol": "finish", "dt": 0.4, "options": {"pace": pace}}
    return windowed({"all": [lap]}, **info)


def read_submission(path, data):
    positions = np.array(json.loads(path.read_text())["path"], float)[None, None]
    return jaxeval.Predictions(str(path), np.array(["lap"]), None, np.array([0]), positions)


def check_submission(path, data, protocol):
    if "team" not in json.loads(path.read_text()):
        raise jaxeval.InputError(f"{path} names no team")


RECORDS = (
    jaxeval.DatasetRecord(
        "laps",
        "one runner",
        read,
        options=(jaxeval.Option("pace", float, "Metres a second."),),
        read_submission=read_submission,
        check_submission=check_submission,
    ),
    jaxeval.ProtocolRecord(
        "finish", "at the line", {"metrics": ("min_fde", "miss_rate"), "miss_threshold_m": 0.5}
    ),
)
"""
EXPECTED = {"minFDE_1": 0.75, "MR_1": 1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "laps_plugin.py").write_text(PLUGIN)
    path = [[0.8 * frame, 0.75] for frame in range(8, 20)]
    (tmp_path / "entry.json").write_text(json.dumps({"team": "us", "path": path}))
    (tmp_path / "unsigned.json").write_text(json.dumps({"path": path}))
    registry._added.cache_clear()
    yield tmp_path
    registry._added.cache_clear()


def install(folder, target="laps_plugin:RECORDS"):
    (metadata := folder / "laps-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: laps\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[jaxeval]\nlaps = {target}\n")


def test_in_python():
    exec(PLUGIN, plugin := {})
    jaxeval.register(*plugin["RECORDS"])
    data = jaxeval.prepare("laps", pace=2.0)
    report = jaxeval.evaluate(jaxeval.read_predictions("entry.json", data), data)
    assert report.rows["all"].metrics == pytest.approx(EXPECTED)
    assert jaxeval.protocol("finish").signature.startswith("protocol:finish|")
    with pytest.raises(jaxeval.InputError, match="laps has no option speed; it has: pace"):
        jaxeval.prepare("laps", speed=2)


def test_on_the_command_line_through_an_entry_point(folder, run_python):
    install(folder)
    flags = ["--dataset=laps", "--pace=2"]
    done = run_python("-m", "jaxeval", "score", *flags, "--predictions=entry.json", "--json=out.json")
    assert done.returncode == 0, done.stderr
    assert json.loads((folder / "out.json").read_text())["results"]["all"]["metrics"] == pytest.approx(
        EXPECTED
    )
    assert run_python("-m", "jaxeval", "check", *flags, "--predictions=entry.json").returncode == 0
    assert (
        "names no team" in run_python("-m", "jaxeval", "check", *flags, "--predictions=unsigned.json").stderr
    )
    shown = " ".join(run_python("-m", "jaxeval", "score", "--help").stdout.split())
    assert all(text in shown for text in ("one runner", "at the line", "--pace", "Metres a second."))


def test_prepared_data_outlives_the_package_that_read_it(folder):
    exec(PLUGIN, plugin := {})
    jaxeval.register(*plugin["RECORDS"])
    main(["prepare", "--dataset=laps", "--out=store"])
    registry._added.cache_clear()
    main(["benchmark", "--data=store", "--protocol=eth_ucy", "--intervals", "--json=out.json"])
    assert json.loads((folder / "out.json").read_text())["results"]["all"]["metrics"]["ADE"] < 1e-5


def test_a_broken_entry_point_and_a_taken_name_are_one_line(folder, monkeypatch):
    with pytest.raises(jaxeval.InputError, match="has its own protocol 'av2'"):
        jaxeval.register(jaxeval.ProtocolRecord("av2", "mine", {"metrics": ("ade",)}))
    install(folder, "no_such_module:RECORDS")
    monkeypatch.syspath_prepend(folder)
    registry._added.cache_clear()
    with pytest.raises(SystemExit, match="entry point no_such_module:RECORDS: ModuleNotFoundError"):
        main(["prepare", "--out=store"])
