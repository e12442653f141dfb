"""Tables as plain text, HTML, Markdown and LaTeX. Every cell stays text, whatever a user put in it."""

import math
import re
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from jaxeval.errors import printable
from jaxeval.results.tables import Cell, Footnote, Number, ResultTable, Together, Topic

_TEXT_WIDTH, _HTML_WIDTH = 140, 132  # characters
_BOLD, _PLAIN = "\x1b[1m", "\x1b[0m"  # a terminal's codes, which no printable text holds
_BEST = "*"
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a line's end, these would be read as its options.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


class _Style(NamedTuple):
    """How a format quotes text, and how it sets the best number and the others."""

    quote: Callable[[str], str] = str
    best: str = "{}"
    other: str = "{}"


class _Printed(NamedTuple):
    """A cell in some format: its value or label, then any interval and p-value."""

    main: str
    detail: str = ""

    @property
    def whole(self) -> str:
        return f"{self.main} {self.detail}" if self.detail else self.main


def text(tables: Sequence[ResultTable], notes: Sequence[Footnote] = (), *, bold: bool = False) -> str:
    """Plain text. No cell is cut: a wide table continues below. `bold` is for a terminal."""
    marked = _Style(best=f"{_BOLD}{{}}{_PLAIN}{_BEST}" if bold else f"{{}}{_BEST}", other="{} ")
    blocks = [b for table in tables for b in _text_blocks(table, marked if _has_best(table) else _Style())]
    legend = [f"{_BEST} marks the best."] if any(map(_has_best, tables)) else []
    lines = [*legend, *(printable(note.text) for note in notes)]
    return "\n\n".join([*blocks, "\n".join(lines)] if lines else blocks)


def html(tables: Sequence[ResultTable], notes: Sequence[Footnote]) -> str:
    """A fragment with no style of its own. A wide table continues below."""
    parts = []
    for table in tables:
        for part in _html_parts(table):
            heading, *lines = zip(*part, strict=True)
            names = "".join(f"<th class=name>{cell.main}</th>" for cell in heading[: table.labels])
            others = "".join(f"<th>{cell.main}</th>" for cell in heading[table.labels :])
            rows = [f"<tr>{names}{others}</tr>", *(_html_row(line, table.labels) for line in lines)]
            parts.append(f"<div class=table><table>{''.join(rows)}</table></div>")
    verdicts = [html_text(note.text) for note in notes if note.topic is Topic.VERDICT]
    small_print = [html_text(note.text) for note in notes if note.topic is not Topic.VERDICT]
    parts += [f"<p class=verdict>{verdict}</p>" for verdict in verdicts]
    return "\n".join([*parts, f"<p><small>{'<br>'.join(small_print)}</small></p>"])


def markdown(tables: Sequence[ResultTable], notes: Sequence[Footnote]) -> str:
    """Pipe tables, and the notes as a list."""
    blocks = []
    for table in tables:
        heading, *lines = _lines(table, _Style(_markdown_text, "**{}**"))
        rule = [":--" if column < table.labels else "--:" for column in range(len(heading))]
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in (heading, rule, *lines)))
    items = (f"- {_markdown_text(printable(note.text))}" for note in notes)
    return "\n\n".join([*blocks, "\n".join(items)]) + "\n"


def latex(tables: Sequence[ResultTable], notes: Sequence[Footnote]) -> str:
    """Plain `tabular`s that need no package. The notes and the signature follow as comments."""
    blocks = []
    for table in tables:
        style = _Style(_latex_text, r"\textbf{{{}}}")
        heading, *lines = (" & ".join(line) + r" \\" for line in _lines(table, style))
        alignment = "l" * table.labels + "r" * (len(table.heading) - table.labels)
        start = rf"\begin{{tabular}}{{{alignment}}}"
        blocks.append("\n".join([start, r"\hline", heading, r"\hline", *lines, r"\hline", r"\end{tabular}"]))
    # TeX reads ^^ and what follows as another character, which could be a line's end.
    comments = (f"% {printable(note.text).replace('^', '^ ')}" for note in notes)
    return "\n\n".join([*blocks, "\n".join(comments)]) + "\n"


def html_text(text: str) -> str:
    return escape(printable(text))


def cell_text(cell: Cell) -> str:
    """One cell as plain text, for use outside a table."""
    return _printed(cell, _Style()).whole


def p_text(p: float) -> str:
    return "p<0.001" if p < 0.001 else f"p={p:.3f}"


def _printed(cell: Cell, style: _Style) -> _Printed:
    if isinstance(cell, Together):
        return _Printed(" / ".join(_printed(number, style).whole for number in cell.numbers))
    if not isinstance(cell, Number):
        return _Printed(style.quote(printable(str(cell))))
    shows_plus = cell.test is not None and round(cell.value, cell.decimals) > 0
    value = f"{cell.value:{'+' if shows_plus else '-'}z.{cell.decimals}f}"
    if cell.sd is not None:
        value += f" ± {cell.sd:.{cell.decimals}f}"
    value = (style.best if cell.is_best else style.other).format(style.quote(value))
    if cell.interval is None:
        return _Printed(value)
    low, high = (f"{end:.{cell.decimals}f}" for end in cell.interval)
    test = "" if cell.test is None else f" {p_text(cell.test.p)}{'*' if cell.test.significant else ''}"
    return _Printed(value, style.quote(f"[{low}, {high}]{test}"))


def _has_best(table: ResultTable) -> bool:
    cells = (cell for line in table.lines for cell in line)
    parts = (part for cell in cells for part in (cell.numbers if isinstance(cell, Together) else [cell]))
    return any(isinstance(part, Number) and part.is_best for part in parts)


def _columns(table: ResultTable, style: _Style) -> list[list[_Printed]]:
    """Each column, with its heading first."""
    columns = zip(table.heading, *table.lines, strict=True)
    return [[_printed(cell, style) for cell in column] for column in columns]


def _lines(table: ResultTable, style: _Style) -> list[list[str]]:
    return [[_printed(cell, style).whole for cell in line] for line in (table.heading, *table.lines)]


def _text_blocks(table: ResultTable, style: _Style) -> list[str]:
    def ruled(column: list[str]) -> list[str]:
        return [column[0], "-" * len(column[0]), *column[1:]]

    def beside(*columns: list[str]) -> list[str]:
        return ["  ".join(line) for line in zip(*columns, strict=True)]

    columns = _columns(table, style)
    labels = ([cell.main for cell in column] for column in columns[: table.labels])
    names = ruled(beside(*(_padded(column, str.ljust) for column in labels)))
    blocks = [names]
    for column in map(_text_column, columns[table.labels :]):
        if len(blocks[-1][0]) + len(column[0]) > _TEXT_WIDTH:
            blocks.append(names)
        blocks[-1] = beside(blocks[-1], ruled(column))
    return ["\n".join(line.rstrip() for line in block) for block in blocks]


def _text_column(column: list[_Printed]) -> list[str]:
    """Values line up on their decimal points. Intervals follow them, and then the heading starts above."""
    heading, *cells = column
    if not any(cell.detail for cell in cells):
        return _padded([cell.main for cell in column], str.rjust)
    values = _padded([cell.main for cell in cells], str.rjust)
    details = _padded([cell.detail for cell in cells], str.ljust)
    lines = [f"{value} {detail}" for value, detail in zip(values, details, strict=True)]
    return _padded([heading.main.ljust(len(lines[0])), *lines], str.rjust)


def _padded(texts: list[str], justify: Callable[[str, int], str]) -> list[str]:
    widths = [len(one.replace(_BOLD, "").replace(_PLAIN, "")) for one in texts]
    widest = max(widths)
    return [justify(one, len(one) + widest - width) for one, width in zip(texts, widths, strict=True)]


def _html_parts(table: ResultTable) -> list[list[list[_Printed]]]:
    """The columns in parts of about equal width that repeat the labels. A detail is a line of small print."""
    plain = _columns(table, _Style())
    taken = sum(max(len(cell.main) for cell in column) + 3 for column in plain[: table.labels])
    needed = sum(
        max(max(len(cell.main), len(cell.detail) * 3 // 4, 6) for cell in column) + 3
        for column in plain[table.labels :]
    )
    columns = _columns(table, _Style(escape, "<b>{}</b>"))
    labels, others = columns[: table.labels], columns[table.labels :]
    count = min(math.ceil(needed / max(_HTML_WIDTH - taken, _HTML_WIDTH // 2)), len(others))
    return [labels + [others[i] for i in part] for part in np.array_split(range(len(others)), count)]


def _html_row(line: Sequence[_Printed], labels: int) -> str:
    cells = [f"<th class=name>{cell.main}</th>" for cell in line[:labels]]
    for cell in line[labels:]:
        detail = f" <small>{cell.detail}</small>" if cell.detail else ""
        cells.append(f"<td>{cell.main}{detail}</td>")
    return f"<tr{' class=first' if line[0].main else ''}>{''.join(cells)}</tr>"


def _markdown_text(cell: str) -> str:
    """Brackets make a link only before a parenthesis, and an underscore within a word is plain."""
    return re.sub(r"[\\`*<>|&~$#@]|(?<=\])[(:]|:(?=//)|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell)


def _latex_text(cell: str) -> str:
    return cell.translate(_LATEX)
