"""Tables as plain text, HTML, Markdown and LaTeX. Every cell stays text, whatever a user put in it."""

import math
import re
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from jaxeval.errors import printable
from jaxeval.results.report import Report, text_table

_HTML_WIDTH = 144  # characters
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After a line's end, these would be read as its options.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


class Table(NamedTuple):
    """Lines of text under a heading. The first `labels` columns are names, and the rest numbers."""

    heading: list[str]
    lines: list[list[str]]
    labels: int = 1

    @classmethod
    def of(cls, report: Report) -> "Table":
        heading, *lines = report.cells()
        return cls(heading, lines)

    def split(self, width: int) -> list["Table"]:
        """Parts of about equal size that repeat the names. An interval counts as a small line of its own."""
        columns = list(zip(self.heading, *self.lines, strict=True))
        names = sum(max(map(len, column)) + 3 for column in columns[: self.labels])
        numbers = [
            max(len(heading), *(len(cell.partition(" ")[2]) * 3 // 4 for cell in cells), 6) + 3
            for heading, *cells in columns[self.labels :]
        ]
        count = min(math.ceil(sum(numbers) / max(width - names, width // 2)), len(numbers))
        tables = []
        for part in np.array_split(range(self.labels, len(columns)), count):
            heading, *lines = map(
                list, zip(*columns[: self.labels], *(columns[i] for i in part), strict=True)
            )
            tables.append(Table(heading, lines, self.labels))
        return tables

    def escaped(self, quote: Callable[[str], str]) -> list[list[str]]:
        return [[quote(printable(cell)) for cell in line] for line in (self.heading, *self.lines)]


def text(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        heading, *lines = table.escaped(str)
        # Each column's values line up on their decimal points, and the intervals follow.
        for column in range(table.labels, len(heading)):
            parts = [line[column].partition(" ") for line in lines]
            before, after = (max(len(part[side]) for part in parts) for side in (0, 2))
            for line, (value, _, rest) in zip(lines, parts, strict=True):
                line[column] = value.rjust(before) + (f" {rest.ljust(after)}" if after else "")
            heading[column] = heading[column].ljust(len(lines[0][column]))
        lines.insert(0, heading)
        widths = [max(len(line[column]) for line in lines) for column in range(table.labels)]
        joined = [["  ".join(map(str.ljust, line, widths)), *line[table.labels :]] for line in lines]
        blocks.append("\n".join(line.rstrip() for line in text_table(joined).splitlines()))
    return "\n\n".join([*blocks, "\n".join(map(printable, notes))])


def html(tables: Sequence[Table], notes: Sequence[str]) -> str:
    parts = []
    for table in (part for whole in tables for part in whole.split(_HTML_WIDTH)):
        heading, *lines = table.escaped(escape)
        cells = [f"<th{' class=name' * (i < table.labels)}>{cell}</th>" for i, cell in enumerate(heading)]
        rows = [f"<tr>{''.join(cells)}</tr>"]
        for line in lines:
            cells = [f"<th class=name>{cell}</th>" for cell in line[: table.labels]]
            for value, _, rest in (cell.partition(" ") for cell in line[table.labels :]):
                value = f"<b>{value}</b>" if rest.endswith("*") else value
                cells.append(f"<td>{value}{f' <small>{rest}</small>' if rest else ''}</td>")
            rows.append(f"<tr{' class=first' if line[0] else ''}>{''.join(cells)}</tr>")
        parts.append(f"<div class=table><table>{''.join(rows)}</table></div>")
    return "\n".join([*parts, f"<p><small>{'<br>'.join(escape(printable(n)) for n in notes)}</small></p>"])


def markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        heading, *lines = table.escaped(_markdown_text)
        rule = [":--" if column < table.labels else "--:" for column in range(len(heading))]
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in (heading, rule, *lines)))
    return "\n\n".join([*blocks, "\n".join(f"- {_markdown_text(printable(n))}" for n in notes)]) + "\n"


def latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Plain `tabular`s that need no package. The notes and the signature follow as comments."""
    blocks = []
    for table in tables:
        heading, *lines = (" & ".join(line) + r" \\" for line in table.escaped(_latex_text))
        alignment = "l" * table.labels + "r" * (len(table.heading) - table.labels)
        start = rf"\begin{{tabular}}{{{alignment}}}"
        blocks.append("\n".join([start, r"\hline", heading, r"\hline", *lines, r"\hline", r"\end{tabular}"]))
    # TeX reads ^^ and what follows as another character, which could be a line's end.
    comments = (f"% {printable(note).replace('^', '^ ')}" for note in notes)
    return "\n\n".join([*blocks, "\n".join(comments)]) + "\n"


def _markdown_text(cell: str) -> str:
    """Brackets make a link only before a parenthesis, and an underscore within a word is plain."""
    return re.sub(r"[\\`*<>|&~$#@]|(?<=\])[(:]|:(?=//)|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell)


def _latex_text(cell: str) -> str:
    return cell.translate(str.maketrans(_LATEX))
