"""Parses a text table block by block: with NumPy's parser where a block is regular, else cell by cell."""

import collections
import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from jaxeval.data.tables.columns import Chosen, Schema
from jaxeval.data.tables.table import MAX_ROWS, Labels, Table
from jaxeval.data.tables.text_files import open_text
from jaxeval.data.tables.text_layout import (
    COMMENT,
    HEAD_LINES,
    TextLayout,
    date_in_seconds,
    find_layout,
    split_rows,
)
from jaxeval.errors import InputError
from jaxeval.limits import check_limit

BLOCK_CHARACTERS = 2**20
_MAYBE_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


def read_text_table(path: Path, schema: Schema, chosen: Chosen) -> Table:
    with open_text(path) as file:
        head = list(itertools.islice(file, HEAD_LINES))
        layout = find_layout(head, schema, chosen, str(path))
        parser = _Parser(str(path), layout, schema)
        block = head[layout.skip :] + file.readlines(BLOCK_CHARACTERS)
        while block:
            if not parser.add_regular(block):
                parser.add_irregular(block, file)
            check_limit(parser.next_line, MAX_ROWS, f"lines or more in {path}")
            block = file.readlines(BLOCK_CHARACTERS)
    return parser.table()


def _number_or_nan(cell: str) -> float:
    with contextlib.suppress(ValueError):
        return float(cell.replace(",", "."))
    return np.nan


class _Parser:
    def __init__(self, source: str, layout: TextLayout, schema: Schema) -> None:
        self.source, self.layout, self.next_line = source, layout, layout.skip + 1
        self.lines: list[np.ndarray] = []
        self.parts: dict[str, list[np.ndarray]] = {field: [] for field in layout.fields}
        self.code_of: dict[str, dict[str, int]] = {
            field: collections.defaultdict(itertools.count().__next__)
            for field in layout.fields
            if field in schema.text
        }
        # The first number seen with each decimal mark, as its line and its text.
        self.marks: dict[str, tuple[int, str]] = {}
        self.comma_is_decimal = layout.separator == ";"
        self.has_dates = False
        self.spare = schema.spare(layout.fields)

    def add_regular(self, block: list[str]) -> bool:
        """Takes a block in which every line is a full row of plain numbers, or returns False."""
        separator, width, fields = self.layout.separator, self.layout.width, self.layout.fields
        if block[-1].count('"') % 2 or not block[0].strip():
            return False
        # Unread columns are parsed too, so that a row with a cell too many or too few is noticed.
        kinds = {column: "O" if field in self.code_of else "f8" for field, column in fields.items()}
        dtype = [(str(column), kinds.get(column, "U1")) for column in range(width)]
        attempts: list[dict[int | str, Callable[[str], float]]] = [{}]
        if "time" in fields:  # it may hold dates
            attempts.append({fields["time"]: functools.cache(self._time)})
        rows = None
        for converters in attempts:
            with contextlib.suppress(ValueError):
                rows = np.loadtxt(
                    block,
                    dtype,
                    delimiter=separator,
                    quotechar='"',
                    comments=None,
                    ndmin=1,
                    converters=converters,
                )
                break
        if rows is None or len(rows) != len(block):
            return False
        lines = np.arange(self.next_line, self.next_line + len(block), dtype=np.int32)
        for field, column in fields.items():
            values = rows[str(column)]
            if field in self.code_of:
                self._add_labels(field, values.tolist())
                continue
            self.parts[field].append(values.copy())
            if field in self.spare or (field == "time" and self.has_dates):
                continue
            if "." not in self.marks and (fraction := np.abs(values - np.rint(values)) > 0).any():
                self.marks["."] = int(lines[fraction.argmax()]), str(values[fraction.argmax()])
        self.lines.append(lines)
        self.next_line += len(block)
        return True

    def add_irregular(self, block: list[str], rest: TextIO) -> None:
        """Takes any block, and reads on into `rest` if a quoted cell is still open at its end."""
        separator, width, fields = self.layout.separator, self.layout.width, self.layout.fields
        reader = split_rows(itertools.chain(block, rest), separator)
        rows, lines, done = [], [], 0
        while done < len(block):
            line = self.next_line + done
            try:
                cells = next(reader)
            except csv.Error as error:
                raise InputError(
                    f"{self.source}, line {line}: the quotes do not pair up ({error})"
                ) from error
            done = reader.line_num  # type: ignore[attr-defined]
            if not "".join(cells).strip() or self._is_comment(cells):
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                cause = ": the row is cut off" if len(cells) < width else ""
                raise InputError(f"{self.source}, line {line}: {len(cells)} columns, expected {width}{cause}")
            rows.append(cells)
            lines.append(line)
        for field, column in fields.items():
            cells = [row[column] for row in rows]
            if field in self.code_of:
                self._add_labels(field, cells)
            elif field in self.spare:
                parse = functools.cache(self._time if field == "time" else _number_or_nan)
                self.parts[field].append(np.array(list(map(parse, cells)), float))
            else:
                self.parts[field].append(self._numbers(field, cells, lines))
        self.lines.append(np.array(lines, np.int32))
        self.next_line += done

    def table(self) -> Table:
        if not sum(map(len, self.lines)):
            raise InputError(f"{self.source} has no rows")
        if "," in self.marks:
            line, cell = self.marks[","]
            if "." in self.marks:
                raise InputError(
                    f"{self.source}, line {line}: {cell!r} has a comma, and {self.marks['.'][1]!r} on line "
                    f"{self.marks['.'][0]} a point. Use one decimal mark and no thousands separator"
                )
            if not self.comma_is_decimal:
                raise InputError(
                    f"{self.source}, line {line}: the comma in {cell!r} could mark decimals or thousands. "
                    "Use a decimal point and no thousands separator"
                )
        columns = {field: np.concatenate(self.parts.pop(field)) for field in self.layout.fields}
        labels = {f: Labels.of(columns.pop(f), code_of, self.source) for f, code_of in self.code_of.items()}
        lines, assumed = np.concatenate(self.lines), self.layout.order_is_assumed
        table = Table(self.source, columns, labels, lines, order_is_assumed=assumed)
        return table.converted(self.layout.units | ({"time": "s"} if self.has_dates else {}))

    def _time(self, cell: str) -> float:
        with contextlib.suppress(ValueError):
            return float(cell.replace(",", ".") if "time" in self.spare else cell)
        try:
            seconds = date_in_seconds(cell)
        except ValueError:
            if "time" in self.spare:
                return np.nan
            raise
        self.has_dates = True
        return seconds

    def _is_comment(self, cells: list[str]) -> bool:
        """A full row that starts with "#N/A" or the id "#7" is data."""
        marked = cells[0].startswith("#") and len(cells) != self.layout.width
        return marked or bool(COMMENT.match(cells[0]))

    def _add_labels(self, field: str, cells: Sequence[str]) -> None:
        self.parts[field].append(
            np.fromiter(map(self.code_of[field].__getitem__, cells), np.int32, len(cells))
        )

    def _numbers(self, field: str, cells: list[str], lines: list[int]) -> np.ndarray:
        joined = "\0".join(cells)
        try:
            spelled = joined.replace(",", ".").replace("\u2212", "-").split("\0")
            values = np.array(list(map(float, spelled))).reshape(len(cells))
        except ValueError:
            values = np.array([self._number(field, *pair) for pair in zip(cells, lines, strict=True)], float)
        for mark in ",.":
            if mark in joined and mark not in self.marks and ":" not in joined:  # a date's marks do not count
                self.marks[mark] = next(
                    (n, cell) for n, cell in zip(lines, cells, strict=True) if mark in cell
                )
        if "," in joined and not self.comma_is_decimal:
            self.comma_is_decimal = any(
                "," in cell and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in cells
            )
        return values

    def _number(self, field: str, cell: str, line: int) -> float:
        with contextlib.suppress(ValueError):
            return float(cell.replace(",", ".").replace("\u2212", "-").strip() or "nan")
        with contextlib.suppress(ValueError):
            if field == "time":
                return self._time(cell)
        hint = ": remove the thousands separator" if re.search(r"\d[\s,.']\d{3}[,.]", cell) else ""
        raise InputError(f"{self.source}, line {line}: {field} is {cell[:60]!r}, which is not a number{hint}")
