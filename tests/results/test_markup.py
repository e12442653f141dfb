import dataclasses
import math

import pytest

from jaxeval.results import markup
from jaxeval.results.report import Column, Members, Report, Row, text_table
from jaxeval.results.tables import Footnote, Number, PairedTest, ResultTable, Topic

TABLE = ResultTable(
    ["", "model", "agents", "ADE (m)"],
    [
        ["eth", "a b*", 364, Number(11.0754, 3, (0.891, 12.257))],
        ["", "  difference", "", Number(0.107, 3, (0.05, 0.3), PairedTest(0.0004, True))],
    ],
    labels=2,
)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (Number(-0.0001, 3), "0.000"),
        (Number(math.nan, 1), "nan"),
        (Number(0.0001, 3, test=PairedTest(math.nan, False)), "0.000"),
        (Number(0.26, 1, test=PairedTest(math.nan, False)), "+0.3"),
        (Number(-2, 1, (-5, 1), PairedTest(0.186, False)), "-2.0 [-5.0, 1.0] p=0.186"),
        ("a\nb", "a\\nb"),
    ],
)
def test_cells(cell, expected):
    assert markup.cell_text(cell) == expected


def test_text_lines_values_up_on_their_points():
    assert markup.text([TABLE], [Footnote("a note", Topic.REMARK)]).splitlines() == [
        "     model         agents  ADE (m)",
        "-----------------  ------  ------------------------------",
        "eth  a b*             364  11.075 [0.891, 12.257]",
        "       difference          +0.107 [0.050, 0.300] p<0.001*",
        "",
        "a note",
    ]


def test_a_label_is_never_taken_for_an_interval_or_a_mark():
    table = ResultTable(["", "state"], [["a", "not run*"], ["b", "<ok>"]])
    assert markup.text([table]).splitlines()[2:] == ["a  not run*", "b      <ok>"]
    assert "<td>not run*</td>" in markup.html([table], []) and "&lt;ok&gt;" in markup.html([table], [])
    assert "<td>+0.107 <small>[0.050, 0.300] p&lt;0.001*</small></td>" in markup.html([TABLE], [])


def test_a_wide_table_continues_below_with_its_names():
    headings = [f"metric_number_{index:02}" for index in range(20)]
    blocks = text_table([["", *headings], ["row", *["1"] * 20]]).split("\n\n")
    assert [name for block in blocks for name in block.splitlines()[0].split()] == headings
    assert len(blocks) == 3 and all(block.splitlines()[2].startswith("row") for block in blocks)


def test_a_report_gives_values_and_typed_footnotes():
    row = Row(2, 3, {"a: b": 1.23456}, {"a: b": 3}, {"odd_agents": 1})
    empty = dataclasses.replace(row, agents=0, members=Members("type", "bus"))
    columns = [Column("a: b", "deg", "agents", "an angle")]
    report = Report({"protocol": "p"}, columns, {"all": row, "type/bus": empty}, ["seen: once"])
    assert report.tables()[0].lines == [["all", 2, 3, Number(1.23456, 1)]]
    assert [(line.topic, line.subject) for line in report.footnotes()] == [
        (Topic.DEFINITION, "a: b"),
        (Topic.COUNTER, "odd_agents"),
        (Topic.REMARK, ""),
        (Topic.SIGNATURE, ""),
    ]
    written = report.to_dict()["results"]["type/bus"]
    assert list(written) == ["scenes", "agents", "metrics", "counts", "counters", "error_by_step"]
