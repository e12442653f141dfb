"""Splits a block of a text table into typed columns, with pyarrow's CSV reader."""

import enum
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

Columns = dict[int, "pa.Array"]
_NEWLINE, _SPACE, _TAB = b"\n \t"
_MAYBE_COMMENT = re.compile(r'^[^\S\n]*"?#[\s",;|]', re.MULTILINE)
_ROW = re.compile(rb".+")
_OTHER_SPACES = b"\t\v\f\x1c\x1d\x1e\x1f"


class Kind(enum.Enum):
    """What a column is read as."""

    NUMBER = enum.auto()
    WHOLE = enum.auto()
    TEXT = enum.auto()


class Cells(NamedTuple):
    """A column of text: row i holds `distinct[codes[i]]`."""

    codes: np.ndarray
    distinct: Sequence[str]


class Block:
    """Whole lines, none of which is parsed yet.

    Attributes:
        text: The lines, each with its end.
        line_count: How many there are.
    """

    def __init__(self, text: str, separator: str | None, width: int) -> None:
        """`width` is the number of cells in a row, less the empty ones at its end."""
        self.text = text = text if text.endswith("\n") else text + "\n"
        has_open_quote = text.count('"', text.rfind("\n", 0, -1) + 1) % 2 == 1
        self._is_plain = not has_open_quote and not ("#" in text and _MAYBE_COMMENT.search(text))
        self._bytes = text.encode() if separator else _single_spaced(text)
        self._separator, self._width = separator or " ", width
        self.line_count = int(np.count_nonzero(np.frombuffer(self._bytes, np.uint8) == _NEWLINE))
        first_row = match[0] if (match := _ROW.search(self._bytes)) else b""
        first_cells = re.sub(rb'"[^"]*"', b"", first_row).count(self._separator.encode()) + 1
        self._empty_cells = max(first_cells - width, 0)

    def rows(self, count: int) -> np.ndarray:
        """The index of each line that is not empty, given how many rows the lines hold."""
        if count == self.line_count:
            return np.arange(count, dtype=np.int32)
        ends = np.flatnonzero(np.frombuffer(self._bytes, np.uint8) == _NEWLINE)
        return np.flatnonzero(np.diff(ends, prepend=-1) > 1).astype(np.int32)

    def columns(self, kinds: Mapping[int, Kind], decimal_mark: str = ".") -> Columns | None:
        """These columns, if each line is one full row and each number is plain or empty."""
        import pyarrow as pa
        from pyarrow import csv

        if not self._is_plain:
            return None
        type_of = {
            Kind.NUMBER: pa.float64(),
            Kind.WHOLE: pa.int64(),
            Kind.TEXT: pa.dictionary(pa.int32(), pa.string()),
        }
        names = [str(column) for column in range(self._width + self._empty_cells)]
        types = {names[column]: type_of[kind] for column, kind in kinds.items()}
        types |= dict.fromkeys(names[self._width :], pa.null())
        try:
            table = csv.read_csv(
                pa.BufferReader(self._bytes),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(self._bytes) + 1),
                csv.ParseOptions(delimiter=self._separator),
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=[""],
                    decimal_point=decimal_mark,
                    check_utf8=False,
                ),
            )
        except pa.ArrowException:
            return None
        rows = table.num_rows
        if not rows or rows != len(self.rows(rows)):  # a quoted cell holds a line break
            return None
        return {column: table[names[column]].chunk(0) for column in kinds}


def floats_of(column: "pa.Array") -> np.ndarray:
    """A copy, with NaN for empty cells. pyarrow's own conversion would import pandas."""
    is_filled, values = column.buffers()
    values = np.frombuffer(values, np.float64, len(column))
    if not column.null_count:
        return values.copy()
    bits = np.unpackbits(np.frombuffer(is_filled, np.uint8), count=len(column), bitorder="little")
    return np.where(bits, values, np.nan)


def cells_of(column: "pa.Array") -> Cells:
    return Cells(np.from_dlpack(column.indices), column.dictionary.to_pylist())


def _single_spaced(text: str) -> bytes:
    """The lines with one space between their cells. Further ones become tabs, which pyarrow trims."""
    if not text.isascii():
        text = re.sub(r"[^\S\n]", " ", text)
    spaced = text.encode()
    if any(space in spaced for space in _OTHER_SPACES):
        spaced = spaced.translate(bytes.maketrans(_OTHER_SPACES, b" " * len(_OTHER_SPACES)))
    characters = np.frombuffer(spaced, np.uint8)
    is_space, is_end = characters == _SPACE, characters == _NEWLINE
    is_extra = is_space.copy()
    is_extra[1:] &= is_space[:-1] | is_end[:-1]
    has_extra = is_extra.any()
    # A tab would hide a quote, and spaces at a line's end would start another cell.
    if (has_extra and '"' in text) or (is_space[:-1] & is_end[1:]).any():
        return characters[~is_extra].tobytes().replace(b" \n", b"\n")
    return (characters - is_extra.view(np.uint8) * np.uint8(_SPACE - _TAB)).tobytes() if has_extra else spaced
