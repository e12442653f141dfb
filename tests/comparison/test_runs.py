"""Training runs. `python -m tests.comparison.test_runs` prints the rates that the manual quotes."""

import csv
import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

import jaxeval
from jaxeval.cli.main import main
from jaxeval.results.report import Row
from tests.comparison.reports import independent, report_of

UNITS = 150
TEMPLATE = independent(np.ones(UNITS))
# The standard deviations of a whole run's luck, of a model's own error on a unit, and of a run's on a unit.
SOURCES = {
    "training": (0.1, 0.1, 0.1),
    "data": (0.005, 0.3, 0.1),
    "both": (0.03, 0.2, 0.2),
    "noise": (0, 0, 0.3),
}
DESIGNS = [(2, 2), (3, 3), (5, 5), (2, 1), (3, 1), (5, 1)]


def run_of(values):
    row = Row(UNITS, UNITS, {"ADE": values.mean()}, {"ADE": UNITS})
    return dataclasses.replace(TEMPLATE, rows={"all": row}, per_agent={**TEMPLATE.per_agent, "ADE": values})


def called_different(ours, theirs, sources, trials, gap=0.0, as_single_runs=False):
    """The share of trials, on fresh data and runs. A side with one run is a baseline, which has no luck."""
    random, count = np.random.default_rng([ours, theirs]), 0
    for trial in range(trials):
        luck, own, noise = SOURCES[sources[trial % len(sources)]]
        difficulty, models = 2 + random.gamma(2, 0.5, UNITS), {}
        for name, runs, shift in (("theirs", theirs, 0), ("ours", ours, gap)):
            errors = difficulty + shift + random.normal(0, own, (1, UNITS))
            if runs > 1:
                errors = errors + random.normal(0, luck, (runs, 1)) + random.normal(0, noise, (runs, UNITS))
            models[name] = list(map(run_of, errors[:1] if as_single_runs else errors))
        count += (
            jaxeval.compare(models, resamples=999, seed=trial).differences["ours"]["all"]["ADE"].significant
        )
    return count / trials


@pytest.mark.parametrize(("ours", "theirs"), DESIGNS)
def test_equal_models_are_seldom_called_different(ours, theirs):
    assert 0.015 <= called_different(ours, theirs, list(SOURCES), 300) <= 0.08


def test_single_runs_of_equal_models_are_often_called_different():
    assert called_different(2, 2, ["training"], 40, as_single_runs=True) > 0.5


@pytest.mark.parametrize(("ours", "theirs"), [(3, 3), (5, 1)])
def test_a_real_difference_is_found(ours, theirs):
    assert called_different(ours, theirs, ["both"], 40, gap=0.2) > 0.9


def test_runs_that_differ_alike_on_every_unit_give_welchs_test():
    difficulty, ours, theirs = np.linspace(1, 2, UNITS), np.array([0.1, 0.3, 0.25]), np.linspace(0, 0.15, 5)
    models = {name: [run_of(difficulty + s) for s in shifts] for name, shifts in (("a", theirs), ("b", ours))}
    result = jaxeval.compare(models, resamples=50_000)
    expected, found = stats.ttest_ind(ours, theirs, equal_var=False), result.differences["b"]["all"]["ADE"]
    assert found.p == pytest.approx(expected.pvalue, abs=0.01)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()), abs=0.01)
    row = result.reports["b"].rows["all"]
    assert (row.metrics["ADE"], row.sd["ADE"]) == pytest.approx((1.5 + ours.mean(), ours.std(ddof=1)))
    assert "1.717 ± 0.104" in str(result) and "and for the luck of training." in str(result)


def test_identical_runs_leave_the_interval_of_the_data():
    values = np.random.default_rng(0).gamma(2, size=60)
    report = report_of(values, np.arange(60), np.arange(60), row=np.repeat(["a", "b"], [20, 40]))
    one, three = (jaxeval.intervals(runs)["average"]["ADE"] for runs in (report, [report] * 3))
    assert (three.low, three.high) == pytest.approx((one.low, one.high))


def test_unlike_runs_are_refused(baselines):
    with pytest.raises(jaxeval.InputError, match="runs 1 and 2 of m differ in their modes"):
        jaxeval.compare({"m": [baselines["linear"], baselines["sampled_constant_velocity"]]})
    with pytest.raises(jaxeval.InputError, match="differ in agent_id"):
        jaxeval.compare({"m": [report_of([1, 2], [1, 2], 0), report_of([1, 2], [1, 3], 0)]})
    with pytest.raises(jaxeval.InputError, match="by name"):
        jaxeval.compare({"m": []})


def test_the_commands_group_runs(crowd, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exact, expected = jaxeval.predict("linear", crowd), []
    for seed, shift in ((0, 0.1), (1, 0.2), (7, 0.6)):
        moved = dataclasses.replace(exact, positions=exact.positions + shift)
        jaxeval.write_predictions(f"run{seed}.npz", moved)
        expected.append(jaxeval.evaluate(moved, crowd).rows["all"].metrics["ADE"])
    cell = f"{np.mean(expected):.3f} ± {np.std(expected, ddof=1):.3f}"
    flags = f"--data={crowd.path}", "--seeds=0,1,7", "--json=r.json"
    main(["score", "--predictions=run{seed}.npz", *flags])
    saved = json.loads((tmp_path / "r.json").read_text())
    assert [run["results"]["all"]["metrics"]["ADE"] for run in saved["runs"]] == pytest.approx(expected)
    assert saved["results"]["all"]["sd"]["ADE"] == pytest.approx(np.std(expected, ddof=1))
    assert cell in capsys.readouterr().out
    main(["compare", "--models=linear,run{seed}.npz", *flags, "--table=t.csv", "--per_agent=a.csv"])
    printed = capsys.readouterr().out
    assert cell in printed and "except in linear (one run)" in printed
    with open("t.csv") as table, open("a.csv") as agents:
        assert {line["runs"] for line in csv.DictReader(table)} == {"1", "3"}
        assert len({line["model"] for line in csv.DictReader(agents)}) == 4
    with pytest.raises(SystemExit, match="would overwrite"):
        main(["score", "--predictions=run{seed}.npz", *flags[:2], "--json=run7.npz"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("benchmark --predictor=m:f:{seed}", "name the training runs"),
        ("benchmark --seeds=0,1", "no model has {seed}"),
        ("score --predictions={seed}.npz --seeds=0,1,0", "names 0 twice"),
        ("compare --models=linear,{seed}.npz --seeds=3", "3.npz is no file"),
    ],
)
def test_mistakes_with_seeds_are_refused(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(arguments.split())


if __name__ == "__main__":
    for design in DESIGNS:
        rates = {source: called_different(*design, [source], 500) for source in SOURCES}
        print(design, rates, "found:", called_different(*design, ["both"], 200, gap=0.2), flush=True)
