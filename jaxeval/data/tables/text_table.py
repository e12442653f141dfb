"""Reads the rows of a text table, block by block.

pyarrow parses them. It knows neither comments nor line numbers, so a block with a comment, a ragged row or
a fault is split line by line instead, as the header was.
"""

import collections
import contextlib
import csv
import functools
import io
import itertools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from jaxeval.data.parallel import in_threads
from jaxeval.data.tables.columns import Chosen, Schema
from jaxeval.data.tables.table import CLOCK_FIELDS, EXACT, MAX_ROWS, Labels, Table
from jaxeval.data.tables.text_blocks import Block, Cells, Columns, Kind, cells_of, floats_of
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

BLOCK_CHARACTERS = 2**18  # few enough that a block's copies reuse the last one's memory
_THREADED_BYTES = 2**22  # for fewer, starting threads takes longer than it saves
_THREADED_BLOCK = 4  # times as long, so that the threads wait less for Python's lock
_MAYBE_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
_EMPTY = ("", "NA", "null", "NULL", "None")


def read_text_table(path: Path, schema: Schema, chosen: Chosen) -> Table:
    with open_text(path) as file:
        head = list(itertools.islice(file, HEAD_LINES))
        layout = find_layout(head, schema, chosen, str(path))
        parser = _Parser(str(path), layout, schema)
        is_long = path.stat().st_size > _THREADED_BYTES
        more = functools.partial(_more, file, BLOCK_CHARACTERS * (_THREADED_BLOCK if is_long else 1))
        texts = itertools.chain(["".join(head[layout.skip :]) + more()], iter(more, ""))
        blocks = in_threads(parser.split, texts, os.cpu_count() or 1) if is_long else map(parser.split, texts)
        for block, columns in blocks:
            if not parser.add_block(block, columns):
                parser.add_lines(block, (later for later, _ in blocks))
            check_limit(parser.next_line, MAX_ROWS, f"lines or more in {path}")
    return parser.table()


def _more(file: TextIO, characters: int) -> str:
    return file.read(characters) + file.readline()


class _Parser:
    def __init__(self, source: str, layout: TextLayout, schema: Schema) -> None:
        self.source, self.layout, self.next_line = source, layout, layout.skip + 1
        self.lines: list[np.ndarray] = []
        self.parts: dict[str, list[np.ndarray]] = {field: [] for field in layout.fields}
        self.ticks: dict[str, list[np.ndarray]] = collections.defaultdict(list)
        self.code_of: dict[str, dict[str, int]] = {
            field: collections.defaultdict(itertools.count().__next__)
            for field in layout.fields
            if field in schema.text
        }
        self.spare = schema.spare(layout.fields)
        # The first number seen with each decimal mark, as its line and its text.
        self.marks: dict[str, tuple[int, str]] = {}
        self.comma_is_decimal = layout.separator == ";"
        self.has_dates = False

    def split(self, text: str) -> tuple[Block, Columns | None]:
        """The block, and its columns if they are the usual ones. Any thread may call this."""
        block = Block(text, self.layout.separator, self.layout.width)
        return block, block.columns(self._kinds(self.code_of.keys()))

    def add_block(self, block: Block, columns: Columns | None) -> bool:
        """Takes lines that are each a full row or empty, or returns False."""
        fields, as_text = self.layout.fields, set(self.code_of)
        mark = "," if "," in self.marks and self.comma_is_decimal else "."
        if mark == ",":
            columns = block.columns(self._kinds(as_text), mark)
        if columns is None and (loose := {*self.spare, "time"}.intersection(fields)):  # dates, or words
            as_text |= loose
            columns = block.columns(self._kinds(as_text), mark)
        if columns is None:
            return False
        lines = self.next_line + block.rows(len(next(iter(columns.values()))))
        numbers = {f: floats_of(columns[column]) for f, column in fields.items() if f not in as_text}
        if np.all([np.isnan(values) for values in numbers.values()], axis=0).any():
            return False  # it may be a row of empty cells
        for field in as_text.difference(self.code_of):
            codes, distinct = cells_of(columns[fields[field]])
            try:
                numbers[field] = np.array([self._loose_number(field, cell) for cell in distinct])[codes]
            except ValueError:
                return False

        for field in self.code_of:
            self._add_labels(field, cells_of(columns[fields[field]]))
        for field, values in numbers.items():
            self.parts[field].append(values)
            exact = block.columns({fields[field]: Kind.WHOLE}) if _needs_ticks(field, values) else None
            if exact and not exact[fields[field]].null_count:
                self.ticks[field].append(np.from_dlpack(exact[fields[field]]))
            is_exempt = field in self.spare or (field == "time" and self.has_dates)
            if mark not in self.marks and not is_exempt:
                self._note_point(values, lines)
        self.lines.append(lines)
        self.next_line += block.line_count
        return True

    def add_lines(self, block: Block, later: Iterator[Block]) -> None:
        """Takes any lines, and the next block too if a quoted cell is still open at their end."""
        line_count = 0

        def all_lines() -> Iterator[str]:
            nonlocal line_count
            for taken in itertools.chain([block], later):
                line_count += taken.line_count
                yield from io.StringIO(taken.text)

        separator, width, fields = self.layout.separator, self.layout.width, self.layout.fields
        reader = split_rows(all_lines(), separator)
        rows, lines, done = [], [], 0
        while not done or done < line_count:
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
                self._add_labels(field, Cells(np.arange(len(cells)), cells))
                continue
            self.parts[field].append(values := self._numbers(field, cells, lines))
            if _needs_ticks(field, values):
                with contextlib.suppress(ValueError, OverflowError):
                    self.ticks[field].append(np.array(list(map(int, cells)), np.int64))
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
        ticks = {
            f: np.concatenate(parts) for f, parts in self.ticks.items() if sum(map(len, parts)) == len(lines)
        }
        table = Table(self.source, columns, labels, lines, order_is_assumed=assumed, ticks=ticks)
        return table.converted(self.layout.units | ({"time": "s"} if self.has_dates else {}))

    def _kinds(self, as_text: Collection[str]) -> dict[int, Kind]:
        return {
            column: Kind.TEXT if f in as_text else Kind.NUMBER for f, column in self.layout.fields.items()
        }

    def _is_comment(self, cells: list[str]) -> bool:
        """A full row that starts with "#N/A" or the id "#7" is data."""
        is_full = len(cells) >= self.layout.width and not "".join(cells[self.layout.width :]).strip()
        return (cells[0].startswith("#") and not is_full) or bool(COMMENT.match(cells[0]))

    def _add_labels(self, field: str, cells: Cells) -> None:
        ours = np.fromiter(
            map(self.code_of[field].__getitem__, cells.distinct), np.int32, len(cells.distinct)
        )
        self.parts[field].append(ours.take(cells.codes))

    def _note_point(self, values: np.ndarray, lines: np.ndarray) -> None:
        finite = np.where(np.isfinite(values), values, 0)
        if (fraction := finite != np.rint(finite)).any():
            self.marks["."] = int(lines[fraction.argmax()]), str(values[fraction.argmax()])

    def _numbers(self, field: str, cells: Sequence[str], lines: Sequence[int]) -> np.ndarray:
        if field in self.spare:
            number_of = {cell: self._loose_number(field, cell) for cell in set(cells)}
            return np.array([number_of[cell] for cell in cells], float)
        joined = "\0".join(cells)
        try:
            values = np.array(list(map(float, _respelled(joined).split("\0")))).reshape(len(cells))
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
        if cell.strip() in _EMPTY:
            return np.nan
        with contextlib.suppress(ValueError):
            return float(_respelled(cell))
        with contextlib.suppress(ValueError):
            return self._loose_number(field, cell)
        hint = ": remove the thousands separator" if re.search(r"\d[\s,.']\d{3}[,.]", cell) else ""
        raise InputError(f"{self.source}, line {line}: {field} is {cell[:60]!r}, which is not a number{hint}")

    def _loose_number(self, field: str, cell: str) -> float:
        """A number, or a date if it is a time. Anything else is NaN in a spare field, or a `ValueError`."""
        with contextlib.suppress(ValueError):
            return float(cell.replace(",", ".") if field in self.spare else cell)
        if field == "time":
            with contextlib.suppress(ValueError):
                seconds, self.has_dates = date_in_seconds(cell), True
                return seconds
        if field in self.spare:
            return np.nan
        raise ValueError(cell)


def _respelled(text: str) -> str:
    """Numbers with the decimal mark and the minus sign that Python reads."""
    return text.replace(",", ".").replace("\u2212", "-")


def _needs_ticks(field: str, values: np.ndarray) -> bool:
    return field in CLOCK_FIELDS and len(values) > 0 and values[0] >= EXACT
