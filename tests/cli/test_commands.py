"""The command line, as users meet it."""

import concurrent.futures
import json
import signal
import sys

import numpy as np
import pytest

import jaxeval
from jaxeval.cli.main import COMMANDS, main

WALK = "".join(f"{10 * frame}\t{agent}\t{0.5 * frame}\t{agent}\n" for frame in range(24) for agent in (1, 2))
PREDICTORS = """
import jax.numpy as jnp
def still(observed, steps, key): return jnp.repeat(observed.position[:, :, -1:], steps, axis=2)
def short(observed, steps, key): return still(observed, steps - 1, key)
def nan(observed, steps, key): return still(observed, steps, key) * jnp.nan
def fails(observed, steps, key): return observed.target
def shifted(by): return lambda *arguments: still(*arguments) + jnp.array([0, float(by)])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "walk.txt").write_text(WALK)
    (tmp_path / "cli_predictors.py").write_text(PREDICTORS)
    return tmp_path


def results(folder, command):
    main([*command.split(), "--json=out.json"])
    return json.loads((folder / "out.json").read_text())


def test_the_main_job(real_data, run_python, folder):
    done = run_python(
        "-m", "jaxeval", "benchmark", "--dataset=eth_ucy", f"--data={real_data}/eth_ucy", "--json=out.json"
    )
    assert (done.returncode, done.stderr) == (0, "")
    lines = [line.split() for line in done.stdout.splitlines()]
    assert lines[2][:5] == ["eth", "253", "364", "1.075", "2.282"]
    assert lines[7][:5] == ["average", "3348", "34161", "0.534", "1.148"]
    written = json.loads((folder / "out.json").read_text())
    assert written["results"]["average"]["metrics"]["ADE"] == pytest.approx(0.534033, abs=1e-5)
    assert lines[-1] == ["signature:", written["signature"]]


def test_the_default_data_says_that_it_is_simulated(folder, capsys):
    written = results(folder, "benchmark --latency")
    assert "data is simulated" in capsys.readouterr().out
    latency = written["latency"]
    assert 0 < latency["median_ms"] <= latency["p90_ms"] <= latency["p99_ms"]
    assert sum(row["scenes"] for row in latency["by_agents"].values()) == latency["scenes"]


def test_own_predictors_on_raw_and_prepared_data(folder):
    main(["prepare", "--dataset=eth_ucy", "--data=walk.txt", "--out=store", "--pred_len=4"])
    raw = results(
        folder, "benchmark --dataset=eth_ucy --data=walk.txt --pred_len=4 --predictor=cli_predictors:still"
    )
    assert raw["results"]["all"]["metrics"] == {"ADE": 1.25, "FDE": 2, "MSE": 1.875, "AHE": 90, "FHE": 90}
    prepared = results(folder, "benchmark --data=store --predictor=cli_predictors.py:shifted:1.5")
    assert (prepared["signature"], prepared["results"]["all"]["metrics"]["FDE"]) == (raw["signature"], 2.5)


def test_score_and_check_with_changed_rules(folder, capsys):
    data = jaxeval.prepare("eth_ucy", "walk.txt")
    jaxeval.write_predictions("pred.npz", jaxeval.predict("sampled_constant_velocity", data))
    flags = "--dataset=eth_ucy --data=walk.txt --predictions=pred.npz"
    written = results(folder, f"score {flags} --rules=top_k=1,5 --metrics=Expected")
    assert written["signature"].startswith("protocol:eth_ucy(+expected_error,top_k=1/5)|")
    assert written["results"]["all"]["metrics"]["minADE_5"] < written["results"]["all"]["metrics"]["minADE_1"]
    main(["check", *flags.split()])
    assert capsys.readouterr().out.endswith("pred.npz is complete and valid\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rate", "unknown command 'rate'"),
        ("benchmark --datset=x", "Did you mean: dataset"),
        ("benchmark walk.txt", "unexpected argument"),
        ("benchmark --dataset=mars", "unknown data set"),
        ("benchmark --data=walk.txt", "--dataset"),
        ("benchmark --dataset=eth_ucy --data=gone", "gone does not exist"),
        ("benchmark --dataset=eth_ucy --data=empty.txt", "empty.txt"),
        ("benchmark --dataset=eth_ucy --data=cut.txt", "cut.txt, line 48"),
        ("benchmark --dataset=eth_ucy --data=twice.txt", "agent 1 appears again at frame 0"),
        ("benchmark --dataset=eth_ucy --data=walk.txt --pred_len=40", "no complete window"),
        ("benchmark --dataset=eth_ucy --data=walk.txt --json=walk.txt", "would overwrite"),
        ("benchmark --obs_len=100000", "the limit is 1,000"),
        ("benchmark --dt=0.1", "simulated has no option dt"),
        ("benchmark --metrics=luck", "unknown metric"),
        ("benchmark --rules=k=1", "no field k"),
        ("benchmark --json=nowhere/out.json", "no folder nowhere"),
        ("benchmark --predictor=oracle", "unknown predictor"),
        ("benchmark --predictor=cli_predictors:absent", "no attribute 'absent'"),
        ("benchmark --predictor=cli_predictors:short", "11, 2), expected"),
        ("benchmark --predictor=cli_predictors:fails", "cli_predictors.py:6: AttributeError"),
        (
            "benchmark --dataset=eth_ucy --data=walk.txt --predictor=cli_predictors:nan",
            "agent 1 of scene walk",
        ),
        ("score", "--predictions is required"),
        ("score --dataset=eth_ucy --data=walk.txt --predictions=short.npz", "has 11 steps, expected 12"),
        ("prepare --out=.", "not data that this version prepared"),
    ],
)
def test_bad_input_is_one_line_and_a_failure(folder, command, message):
    for name, text in {"empty": "", "cut": WALK[:-3], "twice": WALK + "0\t1\t5\t5\n"}.items():
        (folder / f"{name}.txt").write_text(text)
    np.savez(folder / "short.npz", frame=[70], agent_id=[1], positions=np.zeros((1, 11, 2)))
    with pytest.raises(SystemExit) as stopped:
        main(command.split())
    assert stopped.value.code.startswith("error: ")
    assert message in stopped.value.code
    assert "\n" not in stopped.value.code


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_this_commands_flags_and_loads_no_jax(run_python, command):
    script = "import sys; from jaxeval.cli.main import console; console(); print('jax' in sys.modules)"
    shown = run_python("-c", script, command, "--help").stdout
    assert shown.endswith("False\n")
    assert "--dataset" in shown
    assert ("--out " in shown, "--predictor " in shown) == (command == "prepare", command == "benchmark")
    assert "logtostderr" not in shown


def test_data_prep_writes_every_fold_and_split(real_data, run_python, folder):
    assert run_python("-m", "data_prep.eth_ucy", f"--data={real_data}/eth_ucy", "--out=folds").returncode == 0
    assert len(list(folder.glob("folds/*/*/manifest.json"))) == 15
    assert jaxeval.load("folds/zara1/test").agent_count == 2356
    for split in ("train", "val"):
        recordings = {
            name
            for batch in jaxeval.load(f"folds/zara1/{split}").batches(512)
            for name in batch.recording[batch.index >= 0]
        }
        assert len(recordings) == 7
        assert "crowds_zara01" not in recordings


def test_the_throughput_benchmark_runs(run_python, folder):
    done = run_python("-m", "benchmarks.throughput", "--shapes=3x5", "--megabytes=0.1", "--json=out.json")
    assert done.returncode == 0, done.stderr
    (row,) = json.loads((folder / "out.json").read_text())["rows"]
    assert {"jaxeval", "plain JAX", "blocked NumPy"} <= row["seconds"].keys()
    assert "agents/s" in done.stdout


def test_main_runs_in_any_thread_and_leaves_the_callers_signals_alone(capsys):
    before = signal.getsignal(signal.SIGTERM)
    main(["--version"])
    assert signal.getsignal(signal.SIGTERM) is before
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(main, ["--version"]).result()
    assert capsys.readouterr().out.count("jaxeval") == 2


@pytest.mark.parametrize("start", ["main.console()", "script.run_script(stop)"])
def test_a_process_of_its_own_cleans_up_when_it_is_terminated(run_python, start):
    program = f"""
import atexit, signal
from jaxeval.cli import main, script
atexit.register(print, "cleaned up")
main.main = stop = lambda *_, **__: signal.raise_signal(signal.SIGTERM)
{start}
"""
    done = run_python("-c", program)
    assert (done.returncode, done.stdout) == (128 + signal.SIGTERM, "cleaned up\n")


def test_a_rule_that_is_no_value_is_refused_by_name():
    with pytest.raises(SystemExit, match=r"^error: .*top_k"):
        main(["benchmark", "--frames=60", "--rules=top_k={[1]}"])
