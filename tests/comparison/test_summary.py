import dataclasses
import math

import numpy as np
import pytest

import jaxeval
from jaxeval.cli.main import main
from jaxeval.results import markup
from tests.comparison.reports import ADE, independent, report_of

NOISE = np.random.default_rng(0).normal(0, 0.1, 30)
NOISE -= NOISE.mean()


def compared(means, column=ADE, modes=(1, 1, 1)):
    reports = (independent(mean + NOISE, column=column) for mean in means)
    reports = (dataclasses.replace(report, modes=k) for report, k in zip(reports, modes, strict=True))
    return jaxeval.compare(dict(zip("abc", reports, strict=True)), resamples=200)


def best(result):
    return "".join(name for name, number in result.tables()[0].lines if number.is_best)


@pytest.mark.parametrize(
    ("means", "lowest", "highest"),
    [
        ((2, 1, 3), "b", "c"),
        ((1.0004, 1.0001, 3), "ab", "c"),
        ((1.0004, 1.0006, 1.0007), "a", "bc"),
        ((1, 1, 1.0001), "", ""),
        ((math.nan, 2, 1), "c", "b"),
        ((math.nan, 2, math.nan), "", ""),
    ],
)
def test_bold_marks_the_best_as_printed(means, lowest, highest):
    assert best(compared(means)) == lowest
    assert best(compared(means, dataclasses.replace(ADE, higher_is_better=True))) == highest


def test_a_best_of_more_modes_is_not_marked():
    column = dataclasses.replace(ADE, best_of=6)
    assert best(compared((2, 1, 3), column, modes=(6, 20, 6))) == "b"
    unfair = compared((2, 1, 3), column, modes=(1, 6, 6))
    assert best(unfair) == "" and "differ in their number of modes" in str(unfair)


def test_the_verdict_follows_the_metrics_direction():
    lower = compared((2, 1, 2)).to_dict()["verdicts"]
    assert lower["a"] == "a: The reference."
    assert lower["b"].startswith("b: Against a, better in ADE (-1.000, p=")
    assert lower["c"] == "c: Against a, no clear difference in ADE (0.000, p=1.000)."
    higher = compared((2, 1, math.nan), dataclasses.replace(ADE, higher_is_better=True))
    assert "b: Against a, worse in ADE" in str(higher) and "c: Against a, no value in ADE" in str(higher)
    assert "not for the luck of training" in str(higher)


def test_each_format_has_the_same_cells_and_its_own_bold(tmp_path):
    row = np.repeat(["north", "south"], 15)
    shifts = {"a": np.repeat([1, 4], 15), "b_2": np.repeat([2, 2], 15)}
    result = jaxeval.compare({n: report_of(s + 0.0, np.arange(30), 0, row=row) for n, s in shifts.items()})
    assert str(result).splitlines()[:4] == [
        "ADE (m)   north   south  average",
        "-------  ------  ------  -------",
        "a        1.000*  4.000    2.500",
        "b_2      2.000   2.000*   2.000*",
    ]
    assert result.to_text(bold=True).replace("\x1b[1m", "").replace("\x1b[0m", "") == str(result)
    assert "\x1b[1m1.000\x1b[0m" in result.to_text(bold=True)
    chosen = result.showing(rows=["South", "north"])
    for name, line in (
        ("t.md", "| b_2 | **2.000** | 2.000 |"),
        ("t.tex", r"b\_2 & \textbf{2.000} & 2.000 \\"),
    ):
        jaxeval.write_table(tmp_path / name, chosen)
        assert line in (tmp_path / name).read_text("utf-8").splitlines()
    assert result._repr_html_().count("<b>") == 3
    assert "<b>" not in markup.html(result.showing(full_tables=True).tables(), [])
    with pytest.raises(jaxeval.InputError, match="no metric 'FDE': choose from ADE"):
        result.showing(metrics="FDE")


@pytest.mark.parametrize(
    ("protocol", "modes", "headline"),
    [
        ("eth_ucy", 1, "ADE FDE"),
        ("eth_ucy", 20, "minADE_20 minFDE_20"),
        ("av2", 6, "minADE_6 minFDE_6 MR_6 brier-minFDE_6"),
        ("av2_multi_agent", 6, "avgMinADE_6 avgMinFDE_6 avgBrierMinFDE_6 actorMR_6"),
        ("trajnetpp", 50, "ADE FDE Col-I Col-II"),
    ],
)
def test_each_protocol_has_its_headline_and_what_the_user_added(protocol, modes, headline):
    columns = (
        jaxeval.protocol(protocol).with_metrics("expected_error").empty(modes=modes, steps=12).layout.columns
    )
    assert {c.key for c in columns if c.is_headline} == {*headline.split(), "expectedADE", "expectedFDE"}
    assert {c.key for c in columns if c.higher_is_better} == {"log-likelihood"} & {c.key for c in columns}


def test_three_models_on_eth_ucy_fit_one_screen(real_data, capsys):
    models = "--models=constant_velocity,linear,sampled_constant_velocity"
    main(["compare", "--dataset=eth_ucy", f"--data={real_data / 'eth_ucy'}", models, "--resamples=200"])
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) <= 30
    for part in ("ADE / FDE (m)", "0.534* / 1.148*", "minADE_20 / minFDE_20", "Pellegrini", "split test"):
        assert part in printed


def test_a_slip_in_a_column_loses_no_result(crowd, tmp_path, capsys):
    flags = ["compare", f"--data={crowd.path}", "--models=linear,constant_velocity", "--resamples=200"]
    with pytest.raises(SystemExit, match="no metric 'ADF'"):
        main([*flags, "--show_metrics=ADF", f"--json={tmp_path / 'r.json'}"])
    assert "ADE (m)" in capsys.readouterr().out and (tmp_path / "r.json").exists()
    main([*flags, "--show_metrics=ahe,ADE", "--full_tables"])
    heading, *lines = capsys.readouterr().out.splitlines()
    assert heading.split() == ["model", "agents", "AHE", "(deg)", "ADE", "(m)"] and "difference" in lines[3]
