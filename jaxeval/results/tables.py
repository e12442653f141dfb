"""What a printed result consists of, as values. Only `markup` turns them into text."""

import enum
from collections.abc import Sequence
from typing import NamedTuple


class PairedTest(NamedTuple):
    """The two-sided p-value of a difference, and whether it is significant at the chosen level."""

    p: float
    significant: bool


class Number(NamedTuple):
    """A metric's value, with its confidence interval if it has one. With a `test`, it is a difference."""

    value: float
    decimals: int
    interval: tuple[float, float] | None = None
    test: PairedTest | None = None


# A label, a count or a metric's value.
Cell = str | int | Number


class ResultTable(NamedTuple):
    """Lines of cells under a heading. The first `labels` columns name the line."""

    heading: Sequence[str]
    lines: Sequence[Sequence[Cell]]
    labels: int = 1


class Topic(enum.Enum):
    """What a footnote tells."""

    METHOD = "how the intervals and tests were made, and what is compared"
    DEFINITION = "what a metric means"
    SLICES = "how to read the slices"
    COUNTER = "what was left out or was wrong"
    HORIZON = "the error by horizon"
    REMARK = "one of a report's own notes"
    SIGNATURE = "what the numbers depend on"


class Footnote(NamedTuple):
    """A line under the tables. `subject` is the metric's key or the counter's name, if it is about one."""

    text: str
    topic: Topic
    subject: str = ""
