"""Works out from a text table's first lines its separator, its header and where its rows begin."""

import csv
import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxeval.data.tables.columns import Chosen, Schema, plain
from jaxeval.data.tables.units import spellings, words_of
from jaxeval.errors import InputError

HEAD_LINES = 200
MAX_LINE_CHARACTERS = 100_000
COMMENT = re.compile(r"#(\s|$)")
_SEPARATORS = ("\t", ";", "|", ",", None)  # None is any run of spaces and tabs
_NUMBER = re.compile(r"\s*[-+\u2212]?(\d+([.,]\d+|\.)?|\.\d+)([eE][-+]?\d+)?\s*")
_STARTS_A_WORD = re.compile(r'[\s"]*[^\W\d]').match
_WITHOUT_NUMBERS = str.maketrans("", "", "0123456789.+-")
_TIME_OF_DAY = re.compile(r"\s*\d\d:\d\d:\d\d")


class TextLayout(NamedTuple):
    """How to read the rows."""

    separator: str | None
    skip: int  # lines above the first row
    width: int  # cells in a row, less the empty ones at its end
    fields: dict[str, int]
    units: dict[str, str]
    order_is_assumed: bool = False


def split_rows(lines: Iterable[str], separator: str | None) -> Iterator[list[str]]:
    if separator is None:
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator or " ", skipinitialspace=True, strict=True)


def date_in_seconds(cell: str) -> float:
    """An ISO 8601 date and time as seconds since 1970, in UTC unless it names a zone."""
    if _TIME_OF_DAY.match(cell):
        cell = f"1970-01-01 {cell.strip()}"
    moment = datetime.datetime.fromisoformat(cell.strip())
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def find_layout(head: Sequence[str], schema: Schema, chosen: Chosen, source: str) -> TextLayout:
    """The first header that names every required field, or else the first line of mostly numbers."""
    first_row, rows_seen = None, set[str]()
    for index, line in enumerate(head):
        if len(line) > MAX_LINE_CHARACTERS:
            _check_not_transposed(head, schema, chosen, source)
            raise InputError(
                f"{source}, line {index + 1}: a line's limit is {MAX_LINE_CHARACTERS:,} characters"
            )
        if (words := line.translate(_WITHOUT_NUMBERS)) in rows_seen:
            continue  # it is no more a header than an earlier row with the same words
        span = next((n for n in (1, 2, 3, 4) if "".join(head[index : index + n]).count('"') % 2 == 0), 1)
        text = "".join(head[index : index + span]).lstrip("# ")  # a quoted cell may hold line breaks
        splits = {separator: _cells(text, separator) for separator in _SEPARATORS}
        for separator, cells in splits.items():
            if _is_header(cells, schema, chosen):
                if separator is None and _starts_with_header(head[index + span :], schema, chosen):
                    break  # this is a title that happens to contain the fields' names
                return _under_header(head, index, span, separator, cells, schema, chosen, source)
        if first_row is None and not COMMENT.match(line):
            # Between equals, a separator that leaves no empty cell wins: tabs may only align columns.
            separator = max(splits, key=lambda s: (_count_numbers(splits[s]), all(splits[s])))
            if _is_row(splits[separator]):
                first_row = index, separator
        if first_row is not None:
            rows_seen.add(words)

    _check_not_transposed(head, schema, chosen, source)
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
    fields = schema.without_header(row, chosen, f"{source}, line {index + 1}")
    # A header of other names, whose columns the user gave by index, still states its units.
    header = _cells(above[-1][1].lstrip("# "), separator) if above else []
    units = schema.units(header, fields) if len(header) == width else {}
    return TextLayout(separator, index, width, fields, units, order_is_assumed="id" not in numbered)


def starts_a_table(head: Sequence[str], schema: Schema, chosen: Chosen) -> bool:
    """Whether these first lines have most of the schema's header, or rows of numbers with no header."""
    wide, header_seen = len(schema.required), False
    for line in head[:HEAD_LINES]:
        splits = [_cells(line.lstrip("# "), separator) for separator in _SEPARATORS]
        splits = [cells for cells in splits if len(cells) >= wide]
        if any(_is_row(cells) for cells in splits):
            return not header_seen or any(isinstance(name, int) for name in chosen.values())
        for cells in splits:
            if len(schema.missing(schema.matches(cells, chosen), {})) <= 1:
                return True
        header_seen = bool(splits) and not COMMENT.match(line)
    return False


def _check_not_transposed(head: Sequence[str], schema: Schema, chosen: Chosen, source: str) -> None:
    first_cells = [re.split(r"[\t;|,]|\s[-+\d]", line[:100])[0] for line in head if _STARTS_A_WORD(line)]
    found = schema.matches(first_cells, {f: name for f, name in chosen.items() if not isinstance(name, int)})
    if not schema.missing(found, {}):
        names = ", ".join(first_cells[row].strip() for row in sorted(rows[0] for rows in found.values()))
        raise InputError(
            f"{source} has its fields as rows ({names}): transpose it, so that each field is a column"
        )


def _under_header(
    head: Sequence[str],
    index: int,
    span: int,
    separator: str | None,
    header: list[str],
    schema: Schema,
    chosen: Chosen,
    source: str,
) -> TextLayout:
    fields = schema.by_name(header, chosen, f"{source}, line {index + 1}")
    for i, line in enumerate(head[:index]):
        cells = _cells(line, separator)
        numeric = [column for field, column in fields.items() if field not in schema.text]
        if len(cells) == len(header) and all(_NUMBER.fullmatch(cells[column]) for column in numeric):
            raise InputError(f"{source}, line {i + 1}: a row of data above the header on line {index + 1}")
    below = _cells(head[index + span], separator) if index + span < len(head) else []
    units, stated = schema.units(header, fields), _units_row(below, fields)
    for field, unit in (stated or {}).items():
        if units.setdefault(field, unit) != unit:
            raise InputError(
                f"{source}, line {index + span + 1}: {field} is in both {units[field]} and {unit}"
            )
    return TextLayout(separator, index + span + (0 if stated is None else 1), len(header), fields, units)


def _units_row(cells: list[str], fields: dict[str, int]) -> dict[str, str] | None:
    """The fields' units, if the row has no number under a field and nothing but a unit under x and y."""
    words = {field: "".join(words_of(cells[i])) for field, i in fields.items() if i < len(cells)}
    units = {field: spellings(field)[word] for field, word in words.items() if word in spellings(field)}
    unknown = [field for field in ("x", "y") if words.get(field) and field not in units]
    # A column that is not read may have a unit that looks like a number, such as 1.
    numbers = _count_numbers([cells[fields[field]] for field in words] if units else cells)
    return None if not cells or unknown or numbers or "x" not in fields else units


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


def _starts_with_header(lines: Sequence[str], schema: Schema, chosen: Chosen) -> bool:
    line = next((line for line in lines if plain(line)), "")
    return any(_is_header(_cells(line, separator), schema, chosen) for separator in _SEPARATORS if separator)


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
