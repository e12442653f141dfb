"""What a printed result consists of, as values. Only `markup` turns them into text."""

import enum
from collections.abc import Sequence
from typing import NamedTuple


class PairedTest(NamedTuple):
    """The two-sided p-value of a difference, and whether it is significant at the chosen level."""

    p: float
    significant: bool


class Number(NamedTuple):
    """A metric's value, with its confidence interval if it has one.

    With a `test` it is a difference, and with an `sd` a mean over training runs.
    """

    value: float
    decimals: int
    interval: tuple[float, float] | None = None
    test: PairedTest | None = None
    sd: float | None = None
    is_best: bool = False


class Together(NamedTuple):
    """Several metrics in one cell, as in "ADE / FDE"."""

    numbers: Sequence[Number]


# A label, a count or metrics' values.
Cell = str | int | Number | Together


class ResultTable(NamedTuple):
    """Lines of cells under a heading. The first `labels` columns name the line."""

    heading: Sequence[str]
    lines: Sequence[Sequence[Cell]]
    labels: int = 1


class Topic(enum.Enum):
    """What a footnote tells."""

    VERDICT = "how a model fares against its reference"
    METHOD = "how the intervals and tests were made, and what is compared"
    DEFINITION = "what a metric means"
    SLICES = "how to read the slices"
    COUNTER = "what was wrong, or which agents were left out"
    OMISSION = "what a metric leaves out by its definition"
    RUNS = "how many training runs a mean is over"
    HORIZON = "the error by horizon"
    REMARK = "one of a report's own notes"
    SIGNATURE = "what the numbers depend on"


class Footnote(NamedTuple):
    """A line under the tables. `subject` is the metric, counter or model that it is about, if any."""

    text: str
    topic: Topic
    subject: str = ""
