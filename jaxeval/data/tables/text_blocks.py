"""Splits a block of a text table into typed columns, with pyarrow's CSV reader."""

import enum
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

Columns = dict[int, "pa.Array"]
_NEWLINE, _SPACE = b"\n "
_MAYBE_COMMENT = re.compile(r'^[^\S\n]*"?#[\s",;|]', re.MULTILINE)
_PIECE = 2**16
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
        rows: The index of each line that is not empty.
    """

    def __init__(self, text: str, separator: str | None, width: int) -> None:
        """`width` is the number of cells in a row, less the empty ones at its end."""
        self.text = text = text if text.endswith("\n") else text + "\n"
        has_open_quote = text.count('"', text.rfind("\n", 0, -1) + 1) % 2 == 1
        self._is_plain = not has_open_quote and not ("#" in text and _MAYBE_COMMENT.search(text))
        self._bytes = text.encode() if separator else _single_spaced(text)
        self._separator, self._width = separator or " ", width
        ends = np.flatnonzero(np.frombuffer(self._bytes, np.uint8) == _NEWLINE)
        self.line_count, self.rows = len(ends), np.flatnonzero(np.diff(ends, prepend=-1) > 1)
        first_row = self._bytes[self.rows[0] : ends[self.rows[0]]] if len(self.rows) else b""
        first_cells = re.sub(rb'"[^"]*"', b"", first_row).count(self._separator.encode()) + 1
        self._empty_cells = max(first_cells - width, 0)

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
        if not table.num_rows or table.num_rows != len(self.rows):  # a quoted cell holds a line break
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
    """The lines with one space between their cells and none around them."""
    if not text.isascii():
        text = re.sub(r"[^\S\n]", " ", text)
    spaced = text.encode()
    if any(space in spaced for space in _OTHER_SPACES):
        spaced = spaced.translate(bytes.maketrans(_OTHER_SPACES, b" " * len(_OTHER_SPACES)))
    characters = np.frombuffer(spaced, np.uint8)
    # In pieces, since fresh memory for whole masks would cost more than the work does.
    pieces = (characters[max(at - 1, 0) : at + _PIECE] for at in range(0, len(spaced), _PIECE))
    spaced = b"".join([spaced[:1].strip(b" "), *map(_after_first, pieces)])
    return spaced.replace(b" \n", b"\n")


def _after_first(characters: np.ndarray) -> bytes:
    """All but the first character, without the spaces that follow a space or start a line."""
    is_space = characters == _SPACE
    is_extra = is_space[1:] & (is_space[:-1] | (characters[:-1] == _NEWLINE))
    if not is_extra.any():
        return characters[1:].tobytes()
    # Deleting a byte that UTF-8 never holds is faster than selecting the others.
    return (characters[1:] | is_extra * np.uint8(255)).tobytes().translate(None, b"\xff")
