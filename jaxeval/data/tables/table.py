"""A table's columns as checked arrays that remember where each row came from."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jaxeval.data.tables.units import LENGTH_FIELDS, METRES, RADIANS
from jaxeval.errors import InputError
from jaxeval.limits import MAX_ID_CHARACTERS, check_limit

MAX_ROWS = 100_000_000
CLOCK_FIELDS = ("frame", "time")
EXACT = 2**53  # float64 holds every whole number below this
_WHOLE = re.compile(r"([+-]?(?:0|[1-9]\d{0,18}))(?:[.,]0*)?")
_EXPONENT = re.compile(r"[+-]?\d(?:\.\d*)?[eE][+-]\d{1,2}")


class Labels(NamedTuple):
    """A text column: row i holds `names[codes[i]]`. The names are distinct and sorted; int64 or text."""

    codes: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, spellings: Iterable[object], source: str) -> "Labels":
        """Merges the spellings of one name, such as " a" and "a", or "7.0" and "7". "007" stays text."""
        texts = [unicodedata.normalize("NFC", str(text)).strip().strip('"') for text in spellings]
        check_limit(max(map(len, texts), default=0), MAX_ID_CHARACTERS, f"characters in a name in {source}")
        numbers = [_whole_number(text) for text in texts]
        if None in numbers:
            values = np.array([t if n is None else str(n) for t, n in zip(texts, numbers, strict=True)], str)
        else:
            values = np.array(numbers, np.int64)
        names, merged = np.unique(values, return_inverse=True)
        return cls(merged.astype(np.int32)[codes], names)


@dataclasses.dataclass(frozen=True)
class Table:
    """The fields that a table has.

    Attributes:
        source: Its name in messages.
        numbers: `[R]` float64 for each numeric field, NaN where a cell is empty.
        labels: The text fields.
        lines: `[R]` each row's line in a text file, or what `line_word` calls it.
        units: The units that the header states. Lengths are already in metres and headings in radians,
            while times stay as the file has them.
        resolution: The gap between neighbouring values of x or y, if their type is narrower than float64.
        order_is_assumed: Whether neither a header nor the user says which column holds the id.
        ticks: `[R]` int64 for a clock whose whole numbers float64 would round, such as nanoseconds.
    """

    source: str
    numbers: Mapping[str, np.ndarray]
    labels: Mapping[str, Labels] = dataclasses.field(default_factory=dict)
    lines: np.ndarray | None = None
    units: Mapping[str, str] = dataclasses.field(default_factory=dict)
    resolution: float = 0.0
    order_is_assumed: bool = False
    ticks: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    line_word: str = "line"

    def converted(self, units: Mapping[str, str]) -> "Table":
        """The table in metres and radians, given the units that its header states."""
        if "deg" in (units.get("x"), units.get("y")):
            raise InputError(f"{self.source} has its positions in degrees: project them to metres")
        if {"x", "y"} <= self.numbers.keys() and units.get("x", "m") != units.get("y", "m"):
            raise InputError(f"{self.source} does not state one unit for both x and y: mend its header")
        units = dict(units)
        if "x" in units:  # sizes, and a forecast's scales, are in the unit of the positions
            units = {field: units["x"] for field in LENGTH_FIELDS if field in self.numbers} | units
        scales = {field: (METRES | RADIANS).get(unit, 1.0) for field, unit in units.items()}
        scaled = {field: self.numbers[field] * scale for field, scale in scales.items() if scale != 1}
        resolution = self.resolution * scales.get("x", 1.0)
        return dataclasses.replace(
            self, numbers={**self.numbers, **scaled}, units=units, resolution=resolution
        )

    def __contains__(self, field: str) -> bool:
        """Whether the field is there and holds any value."""
        if field in self.labels:
            return self.labels[field].names.tolist() != [""]
        return field in self.numbers and not np.isnan(self.numbers[field]).all()

    @property
    def order_field(self) -> str:
        """The field that orders a track's rows: the frame, or else the time."""
        return "frame" if "frame" in self.numbers else "time"

    def where(self, row: int) -> str:
        if self.lines is None:
            return f"{self.source}, row {row + 1}"
        return f"{self.source}, {self.line_word} {self.lines[row]}"

    def refuse(self, wrong: np.ndarray | np.bool, problem: str, values: np.ndarray | None = None) -> None:
        """Raises at the first row where `wrong` holds. `{}` in `problem` is that row's value."""
        if wrong.any():
            row = int(wrong.argmax())
            detail = problem if values is None else problem.format(as_written(values[row]))
            raise InputError(f"{self.where(row)}: {detail}")

    def finite(self, field: str) -> np.ndarray:
        self.refuse(~np.isfinite(self.numbers[field]), f"{field} is empty or not finite")
        return self.numbers[field]

    def whole(self, field: str) -> np.ndarray:
        values = self.finite(field)
        self.refuse(~is_whole(values), f"{field} is {{}}, not a whole number below 2^53", values)
        return values.astype(np.int64)

    def points(self, x: str = "x", y: str = "y") -> np.ndarray:
        return np.stack([self.finite(x), self.finite(y)], axis=1)

    def named(self, field: str) -> Labels:
        """A text field that has no empty cell."""
        labels = self.labels[field]
        if labels.names.dtype.kind == "U" and labels.names[0] == "":
            self.refuse(labels.codes == 0, f"{field} is empty")
        return labels

    def take(self, rows: np.ndarray) -> "Table":
        """The rows that a mask selects, under their old numbers."""
        return dataclasses.replace(
            self,
            numbers={field: column[rows] for field, column in self.numbers.items()},
            labels={field: Labels(codes[rows], names) for field, (codes, names) in self.labels.items()},
            ticks={field: column[rows] for field, column in self.ticks.items()},
            lines=np.flatnonzero(rows) + 1 if self.lines is None else self.lines[rows],
            line_word="row" if self.lines is None else self.line_word,
        )


def as_written(value: np.generic | np.ndarray) -> str:
    """A cell for a message, with all of its digits and no more."""
    return repr(value.item()).removesuffix(".0")


def folded(name: object) -> str:
    """A name without what people vary in typing it: letter case, letter width and a final full stop."""
    return unicodedata.normalize("NFKC", str(name)).casefold().rstrip(".")


def is_whole(values: np.ndarray) -> np.ndarray:
    return (values == np.rint(values)) & (np.abs(values) < EXACT)


def _whole_number(text: str) -> int | None:
    if text[:1].isalpha():
        return None
    if match := _WHOLE.fullmatch(text):
        return int(match[1]) if abs(int(match[1])) < 2**63 else None
    if _EXPONENT.fullmatch(text) and float(text).is_integer() and abs(float(text)) < EXACT:
        return int(float(text))
    return None
