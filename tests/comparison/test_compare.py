import csv
import dataclasses
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import jaxeval
from jaxeval.cli.main import main
from jaxeval.data.prediction_files import write_predictions
from jaxeval.results.report import Column
from tests.comparison.reports import independent, report_of

AWKWARD = "=<b>a|b</b> $x_1$ & 50% \\input{y} [l](u) *z*\x1b[31m\n#"


def test_models_with_other_modes_are_never_set_against_each_other(baselines):
    order = "sampled_constant_velocity", "constant_velocity", "linear"
    result = jaxeval.compare({name: baselines[name] for name in order})
    assert list(result.differences) == ["linear"]
    assert {d.reference for d in result.differences["linear"]["all"].values()} == {"constant_velocity"}
    assert {"minADE_20", "AHE"} <= set(result.intervals["sampled_constant_velocity"]["all"])
    assert [group.models for group in result.groups] == [order[:1], order[1:]]
    assert "compared only within a table" in str(result)


def test_the_expected_error_compares_any_modes(crowd):
    names = "linear", "sampled_constant_velocity"
    reports = {n: jaxeval.evaluate(n, crowd, metrics=["expected_error"], per_agent=True) for n in names}
    found = jaxeval.compare(reports).differences[names[1]]["all"]
    assert list(found) == ["expectedADE", "expectedFDE"]
    expected = (
        reports[names[1]].rows["all"].metrics["expectedADE"] - reports["linear"].rows["all"].metrics["ADE"]
    )
    assert found["expectedADE"].value == pytest.approx(expected, abs=1e-6)


def test_one_key_for_unlike_modes_is_pointed_out(crowd):
    names = "linear", "sampled_constant_velocity"
    result = jaxeval.compare({name: jaxeval.evaluate(name, crowd, "av2", per_agent=True) for name in names})
    assert "minADE_6" in result.differences[names[1]]["all"]
    assert "differ in their number of modes" in str(result)


def test_pairing_finds_a_small_steady_gain():
    random = np.random.default_rng(0)
    values = random.gamma(2, size=50)
    better = values - random.normal(0.01, 0.005, 50)
    result = jaxeval.compare({"a": independent(values), "b": independent(better), "c": independent(values)})
    gain, none = (result.differences[name]["all"]["ADE"] for name in "bc")
    assert gain.significant and -0.015 < gain.low < gain.high < -0.005
    assert (none.value, none.p, none.significant) == (0, 1, False)


@pytest.mark.parametrize("field", ["protocol", "rules", "windows", "data"])
def test_a_differing_signature_is_named(baselines, field):
    report = baselines["linear"]
    other = dataclasses.replace(report, fields={**report.fields, field: "other"})
    with pytest.raises(jaxeval.InputError, match=rf"a with b: .* differ in {field} \(.* against other\)$"):
        jaxeval.compare({"a": report, "b": other})


def test_what_cannot_be_paired_is_refused(baselines):
    report = baselines["linear"]
    with pytest.raises(jaxeval.InputError, match="per_agent=True"):
        jaxeval.intervals(dataclasses.replace(report, per_agent=None))
    with pytest.raises(jaxeval.InputError, match="by name"):
        jaxeval.compare([report, report])
    with pytest.raises(jaxeval.InputError, match="differ in agent_id"):
        jaxeval.compare({"a": report_of([1, 2], [1, 2], 0), "b": report_of([1, 2], [1, 3], 0)})


@pytest.fixture(scope="module")
def awkward():
    values = np.arange(1.0, 9)
    ids = ["=1+1", "-5", "@a", "+b", "a,b", 'q"', "é", "\t=x"]
    return jaxeval.compare({AWKWARD: report_of(values, ids, values), "_b": report_of(values**2, ids, values)})


def test_names_stay_text_in_the_terminal_and_html(awkward):
    assert "\x1b" not in str(awkward) and "\\x1b[31m\\n#" in str(awkward)
    html = awkward._repr_html_()
    assert "<b>a|b" not in html and "&lt;b&gt;a|b&lt;/b&gt;" in html


def test_names_stay_text_in_markdown(awkward, tmp_path):
    from markdown_it import MarkdownIt

    jaxeval.write_table(tmp_path / "t.MD", awkward)
    tokens = MarkdownIt("commonmark").enable("table").parse((tmp_path / "t.MD").read_text("utf-8"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert [child.type for child in inline].count("strong_open") == 1
    texts = {child.content for child in inline}
    assert {jaxeval.errors.printable(AWKWARD), "_b", f"signature: {awkward.signature}"} <= texts


def test_names_stay_text_in_latex(awkward, tmp_path):
    jaxeval.write_table(tmp_path / "t.tex", awkward)
    body, comments = (tmp_path / "t.tex").read_text("utf-8").split("\n\n")
    assert all(line.startswith("% ") for line in comments.splitlines()) and awkward.signature in comments
    allowed = {"begin", "end", "hline", "textbf", "textbackslash", "textless", "textgreater", "textbar"}
    assert set(re.findall(r"\\([a-z]+)", body)) == allowed
    assert not re.search(r"(?<!\\)[$%#_]", body)
    assert {len(re.findall(r"(?<!\\)&", line)) for line in body.splitlines() if line.endswith("\\\\")} == {1}


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_has_full_precision_and_no_formula(awkward, tmp_path):
    jaxeval.write_table(tmp_path / "t.csv", awkward)
    first, second = read_csv(tmp_path / "t.csv")
    difference = awkward.differences["_b"]["all"]["ADE"]
    assert first["model"] == second["reference"] == f"'{AWKWARD}" and first["p"] == ""
    assert (float(second["difference_low"]), float(second["p"])) == (difference.low, difference.p)
    jaxeval.write_per_agent(tmp_path / "a.csv", awkward)
    ids = [line["agent_id"] for line in read_csv(tmp_path / "a.csv")]
    assert ids == ["'=1+1", "-5", "'@a", "'+b", "a,b", 'q"', "é", "'\t=x"] * 2


def test_per_agent_files_hold_every_models_agents(baselines, tmp_path):
    pq = pytest.importorskip("pyarrow.parquet")
    result = jaxeval.compare(baselines, resamples=100)
    for name in ("a.parquet", "a.csv"):
        jaxeval.write_per_agent(tmp_path / name, result)
    table, lines = pq.read_table(tmp_path / "a.parquet"), read_csv(tmp_path / "a.csv")
    assert table.schema.metadata[b"signature"].decode() == result.signature
    expected = baselines["linear"].per_agent
    count = len(expected["ADE"])
    assert len(table) == len(lines) == 3 * count and table["ADE"].null_count == count
    for key in ("agent_id", "frame", "recording", "ADE"):
        np.testing.assert_array_equal(table[key].slice(count, count).to_numpy(), expected[key])
        written = np.array([line[key] for line in lines[count : 2 * count]])
        np.testing.assert_array_equal(written.astype(expected[key].dtype), expected[key])


def test_the_command_compares_a_predictor_and_a_file(crowd, baselines, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_predictions("p.npz", jaxeval.predict("linear", crowd))
    flags = "--models=linear,p.npz,constant_velocity,linear", "--json=r.json", "--table=t.csv"
    main(["compare", f"--data={crowd.path}", *flags])
    saved = json.loads((tmp_path / "r.json").read_text())
    assert saved["signature"] == baselines["linear"].signature
    assert list(saved["models"]) == ["linear", "p.npz", "constant_velocity", "linear (2)"]
    assert saved["differences"]["p.npz"]["all"]["ADE"]["p"] == 1
    assert saved["differences"]["constant_velocity"]["all"]["ADE"]["significant"] is True
    assert saved["signature"] in capsys.readouterr().out
    assert len(read_csv("t.csv")) == 4 * 5


def test_benchmark_adds_intervals_to_its_json(crowd, baselines, tmp_path, capsys):
    path = tmp_path / "r.json"
    main(["benchmark", f"--data={crowd.path}", "--confidence=0.9", f"--json={path}"])
    saved, expected = (
        json.loads(path.read_text()),
        jaxeval.intervals(baselines["constant_velocity"], confidence=0.9),
    )
    assert saved["intervals"]["all"]["ADE"] == dataclasses.asdict(expected["all"]["ADE"])
    assert saved["results"]["all"]["metrics"]["ADE"] == expected["all"]["ADE"].value
    assert "a 90% interval" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare", "--models is required"),
        ("compare --models=linear", "two or more"),
        ("compare --models=linear,gone.npz", "gone.npz is no file"),
        ("compare --models=linear,linear --names=a", "1 names for 2 models"),
        ("compare --models=linear,p.csv --per_agent=p.csv", "would overwrite"),
        ("benchmark --table=t.csv --per_agent=t.csv", "would overwrite"),
        ("benchmark --table=t.xlsx", "must end in .md or .tex or .csv"),
        ("benchmark --per_agent=a.json", "must end in .parquet or .csv"),
        ("benchmark --html=gone/p.html", "no folder"),
        ("benchmark --confidence=95", "between 0 and 1"),
    ],
)
def test_mistakes_are_refused_before_any_work(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.csv").write_text("kept")
    with pytest.raises(SystemExit, match=message):
        main([*arguments.split(), "--data=never_read"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_a_plain_run_loads_none_of_this(crowd):
    script = (
        "import sys; from jaxeval.cli.main import main; main(['benchmark', sys.argv[1]]); "
        "assert not {'jaxeval.comparison', 'jaxeval.pictures', 'matplotlib', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, f"--data={crowd.path}"], check=True, capture_output=True)


def test_names_and_descriptions_decide_nothing():
    values = np.random.default_rng(1).gamma(2, size=40)
    column = Column("scene_fde_7", "m", "agents", "the best-FDE mode: unlike any other")
    report = report_of(values, np.arange(40) // 2, np.arange(40), row="north/gate", column=column)
    result = jaxeval.compare(
        {"a": dataclasses.replace(report, modes=1), "b": dataclasses.replace(report, modes=6)}
    )
    assert result.differences["b"]["north/gate"][column.key].unit == "tracks"
    assert "tracks (20 in north/gate)" in str(result.showing(full_tables=True))
    hiding = dataclasses.replace(report, columns=[dataclasses.replace(column, hides_modes=True)])
    reports = {"a": dataclasses.replace(hiding, modes=1), "b": dataclasses.replace(hiding, modes=6)}
    assert not jaxeval.compare(reports).differences
