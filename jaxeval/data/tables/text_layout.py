"""Works out from a text table's first lines its separator, its header and where its rows begin."""

import csv
import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxeval.data.tables.columns import Chosen, Schema, plain
from jaxeval.errors import InputError

HEAD_LINES = 200
MAX_LINE_CHARACTERS = 100_000
COMMENT = re.compile(r"#(\s|$)")
_SEPARATORS = ("\t", ";", "|", ",", None)  # None is any run of spaces and tabs
_NUMBER = re.compile(r"\s*[-+\u2212]?(\d+([.,]\d+|\.)?|\.\d+)([eE][-+]?\d+)?\s*")
_UNITS = {"", "m", "s", "rad"}


class Layout(NamedTuple):
    """How to read the rows."""

    separator: str | None
    skip: int  # lines above the first row
    width: int  # cells in a row, less the empty ones at its end
    fields: dict[str, int]


def split_rows(lines: Iterable[str], separator: str | None) -> Iterator[list[str]]:
    if separator is None:
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator or " ", skipinitialspace=True, strict=True)


def date_in_seconds(cell: str) -> float:
    """An ISO 8601 date and time as seconds since 1970, in UTC unless it names a zone."""
    moment = datetime.datetime.fromisoformat(cell.strip())
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def find_layout(head: Sequence[str], schema: Schema, chosen: Chosen, source: str) -> Layout:
    """The first header that names every required field, or else the first line of mostly numbers."""
    first_row = None
    for index, line in enumerate(head):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{source}, line {index + 1}: a line's limit is {MAX_LINE_CHARACTERS:,} characters"
            )
        if first_row is not None and not re.search(r"[^\W\deE]", line):
            continue  # with no letters it is no header
        span = next((n for n in (1, 2, 3, 4) if "".join(head[index : index + n]).count('"') % 2 == 0), 1)
        text = "".join(head[index : index + span]).lstrip("# ")  # a quoted cell may hold line breaks
        splits = {separator: _cells(text, separator) for separator in _SEPARATORS}
        for separator, cells in splits.items():
            if _is_header(cells, schema, chosen):
                return _under_header(head, index, span, separator, cells, schema, chosen, source)
        if first_row is None and not COMMENT.match(line):
            # Between equals, a separator that leaves no empty cell wins: tabs may only align columns.
            separator = max(splits, key=lambda s: (_count_numbers(splits[s]), all(splits[s])))
            if _is_row(splits[separator]):
                first_row = index, separator

    above = [(i, line) for i, line in enumerate(head[: first_row[0] if first_row else None]) if plain(line)]
    if first_row is None:
        if not above:
            raise InputError(f"{source} has no rows")
        raise InputError(
            f"{source}, line {above[0][0] + 1}: {above[0][1].strip()[:60]!r} starts no table of "
            + ", ".join(schema.required).replace("|", " or ")
        )
    index, separator = first_row
    row = _cells(head[index], separator)
    width = len(row)
    numbered = {field: name for field, name in chosen.items() if isinstance(name, int)}
    if schema.missing(numbered, chosen):
        # Columns are never taken by position from under a header that may order them otherwise.
        for i, line in above:
            cells = _cells(line.lstrip("# "), separator)
            as_wide = i == above[-1][0] and len(cells) == width and all(cells[1:]) and not COMMENT.match(line)
            if as_wide or len(schema.matches(cells, {})) >= 2:
                schema.by_name(cells, chosen, f"{source}, line {i + 1}")
    return Layout(separator, index, width, schema.without_header(row, chosen, f"{source}, line {index + 1}"))


def _under_header(
    head: Sequence[str],
    index: int,
    span: int,
    separator: str | None,
    header: list[str],
    schema: Schema,
    chosen: Chosen,
    source: str,
) -> Layout:
    fields = schema.by_name(header, chosen, f"{source}, line {index + 1}")
    for i, line in enumerate(head[:index]):
        cells = _cells(line, separator)
        numeric = [column for field, column in fields.items() if field not in schema.text]
        if len(cells) == len(header) and all(_NUMBER.fullmatch(cells[column]) for column in numeric):
            raise InputError(f"{source}, line {i + 1}: a row of data above the header on line {index + 1}")
    below = _cells(head[index + span], separator) if index + span < len(head) else []
    units = bool(below) and all(plain(cell) in _UNITS for cell in below)
    return Layout(separator, index + span + units, len(header), fields)


def _cells(line: str, separator: str | None) -> list[str]:
    try:
        cells = [cell.strip() for cell in next(split_rows([line], separator), [])]
    except csv.Error:
        cells = [cell.strip(' "\n') for cell in line.split(separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _is_row(cells: list[str]) -> bool:
    numbers = _count_numbers(cells)
    return numbers >= 2 and 2 * numbers >= sum(map(bool, cells))


def _is_header(cells: list[str], schema: Schema, chosen: Chosen) -> bool:
    if len(cells) < len(schema.required) or _is_row(cells):
        return False
    found = schema.matches(cells, chosen)
    named = [field for field in found if not isinstance(chosen.get(field), int)]
    return (
        bool(named)
        and not schema.missing(found, chosen)
        and not any(_NUMBER.fullmatch(cells[columns[0]]) for columns in found.values())
    )
