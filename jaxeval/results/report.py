"""Results with their meaning: values, counts, units and the signature."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxeval.errors import InputError
from jaxeval.results import markup
from jaxeval.results.base import Result
from jaxeval.results.footnotes import footnotes_of
from jaxeval.results.tables import Cell, Footnote, Number, ResultTable
from jaxeval.version import __version__

ALL = "all"
AVERAGE = "average"


@dataclasses.dataclass(frozen=True)
class Column:
    """What a metric's key means.

    Attributes:
        key: Its name, such as "minADE_6".
        unit: "m", "deg", "nats", "%" and so on; empty for a share from 0 to 1.
        over: What its mean is taken over, and so what its count counts: "agents" or "scenes".
        meaning: Its definition in one line.
        is_mean: False for a figure of the whole set, such as average precision.
        bounds: The least and the most that it can be. Intervals are cut to them.
        best_of: It chooses among up to this many modes. None if more modes make it no easier.
        hides_modes: Its key does not say among how many it chooses, so it is compared only between
            models with the same number of modes.
        shared_by_scene: It is a mean over agents, but of a value that a scene's agents share.
        is_final_error: It is a distance at the last predicted step.
        is_root_mean_square: It is the root of the mean of the squares of the agents' values.
        higher_is_better: As for a precision, and unlike an error.
        is_headline: A paper's table on this benchmark prints it, or the user asked for it.
        counter: The key in `Row.counters` that counts what its definition leaves out, if there is one.
    """

    key: str
    unit: str
    over: str
    meaning: str
    is_mean: bool = True
    bounds: tuple[float, float] = (-math.inf, math.inf)
    best_of: int | None = None
    hides_modes: bool = False
    shared_by_scene: bool = False
    is_final_error: bool = False
    is_root_mean_square: bool = False
    higher_is_better: bool = False
    is_headline: bool = False
    counter: str | None = None

    @property
    def heading(self) -> str:
        """The key with its unit, as a table's heading."""
        return f"{self.key} ({self.unit})" if self.unit else self.key

    def number(self, value: float) -> Number:
        """The value, to be printed with the digits that suit its unit."""
        return Number(float(value), 1 if self.unit in ("deg", "%") else 3)


class Members(NamedTuple):
    """Who is in a slice: the agents whose entry in `Report.per_agent[key]` is `label`.

    Attributes:
        horizon_s: The slice scores only this many seconds.
        key_suffix: What follows a metric's key in `Report.per_agent`, for its values at that horizon.
    """

    key: str
    label: str | int
    horizon_s: float | None = None
    key_suffix: str = ""


@dataclasses.dataclass(frozen=True)
class Row:
    """The results of one data set or slice.

    Attributes:
        scenes: The number of scenes with a scored agent.
        agents: The number of scored agents.
        metrics: Each key's mean. NaN where its count is 0, or where a forecast was not finite.
        counts: How many values each mean is over.
        counters: What was left out or was wrong, such as "non_finite_agents".
        error_by_step: The mean distance at each predicted step, in the best-FDE mode, if measured.
        members: Which agents are in it, if it is a slice.
        averages: The names of the rows whose plain mean it is, if it is one. Data sets come before
            their mean.
        sd: Each key's standard deviation, if the metrics are means over training runs. The counts are then
            the least of any run, and the counters the most.
    """

    scenes: int
    agents: int
    metrics: Mapping[str, float]
    counts: Mapping[str, int]
    counters: Mapping[str, int] = dataclasses.field(default_factory=dict)
    error_by_step: Sequence[float] = ()
    members: Members | None = None
    averages: tuple[str, ...] = ()
    sd: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def average(cls, rows: Sequence["Row"], names: Sequence[str] = ()) -> "Row":
        """The plain mean of the rows' metrics, whatever their sizes, with their counts added."""
        first = rows[0]
        return cls(
            scenes=sum(row.scenes for row in rows),
            agents=sum(row.agents for row in rows),
            metrics={key: sum(row.metrics[key] for row in rows) / len(rows) for key in first.metrics},
            counts={key: sum(row.counts[key] for row in rows) for key in first.counts},
            counters={key: sum(row.counters[key] for row in rows) for key in first.counters},
            error_by_step=np.mean([row.error_by_step for row in rows], axis=0).tolist(),
            averages=tuple(names),
        )

    def number(self, column: Column) -> Number:
        """Its value in a column, for printing."""
        return column.number(self.metrics[column.key])._replace(sd=self.sd.get(column.key))

    def numbers(self) -> dict[str, object]:
        """What `--json` writes of it."""
        names = "scenes", "agents", "metrics", "counts", "counters", "error_by_step"
        return {name: getattr(self, name) for name in names} | ({"sd": self.sd} if self.sd else {})


# `[B]` values by row and key.
Figures = Mapping[tuple[str, str], np.ndarray]


class Reweighable(Protocol):
    """Recomputes a report's figures that are no means, so that they can be resampled."""

    def under(self, weights: np.ndarray) -> Figures:
        """`weights [scenes, B]` say how often each scene counts, by its `Batch.index`. NaN is no value."""


class ScoredData(NamedTuple):
    """The data behind a report.

    Attributes:
        dataset: Its name. The record of that name declares the unit to resample.
        hash: Its `Dataset.hash`.
        window_steps: The observed and the predicted steps together.
        reads_context: The model or the metrics read the agents that are not scored.
    """

    dataset: str
    hash: str
    window_steps: int
    reads_context: bool = False


@dataclasses.dataclass(frozen=True, repr=False)
class Report(Result):
    """The results of one model. `print` shows the table, and a notebook shows it as HTML.

    Read a number as `report.rows["all"].metrics["ADE"]`.

    Attributes:
        fields: What the numbers depend on, such as the protocol, the windows and the data. They make up the
            signature.
        columns: The metrics, in order.
        rows: Each data set's `Row` by its name, and then each slice's as "slicing/label".
        notes: Sentences to read with the table.
        dt: Seconds between the steps of `error_by_step`.
        per_agent: Arrays with an entry for each scored agent, if `evaluate` was given `per_agent=True`. The
            keys are "scene" (its `Batch.index`), "row", "recording", "frame", "agent_id", each slice and each
            metric. A metric over scenes repeats for the scene's agents. NaN stands for no value.
        extras: Further JSON values, such as the latency.
        modes: How many modes the forecasts had.
        data: What was scored, if it was prepared data.
        seed: What the predictor's keys were seeded with.
        reweighable: Recomputes the metrics that are no means, if there are any.
        runs: The reports of several training runs, if this one holds their means.
    """

    fields: Mapping[str, str]
    columns: Sequence[Column]
    rows: Mapping[str, Row]
    notes: Sequence[str] = ()
    dt: float | None = None
    per_agent: Mapping[str, np.ndarray] | None = None
    extras: Mapping[str, object] = dataclasses.field(default_factory=dict)
    modes: int | None = None
    data: ScoredData | None = None
    seed: int = 0
    reweighable: Reweighable | None = dataclasses.field(default=None, compare=False)
    runs: Sequence["Report"] = ()

    @property
    def each_run(self) -> Sequence["Report"]:
        """The report of each training run, or this one alone."""
        return self.runs or (self,)

    @property
    def signature_fields(self) -> dict[str, str]:
        """The parts of the signature by name: `fields`, and jaxeval's version."""
        return {**self.fields, "jaxeval": __version__}

    @property
    def signature(self) -> str:
        """One line that names what the numbers depend on. Results with equal ones can be compared."""
        return "|".join(f"{name}:{value}" for name, value in self.signature_fields.items())

    def to_dict(self) -> dict[str, Any]:
        """The values that `--json` writes, at full precision, with None for no value."""
        return json_object(
            {
                "signature": self.signature,
                "results": {name: row.numbers() for name, row in self.rows.items()},
                "definitions": {
                    column.key: {"unit": column.unit, "over": column.over, "meaning": column.meaning}
                    for column in self.columns
                },
                "signature_fields": self.signature_fields,
                "dt": self.dt,
                "notes": self.notes,
                **self.extras,
                **({"runs": [run.to_dict() for run in self.runs]} if self.runs else {}),
            }
        )

    @property
    def main_row(self) -> str:
        """The name of the row that stands for the whole report: "average", or else the first."""
        return AVERAGE if AVERAGE in self.rows else next(iter(self.rows))

    def shown_rows(self) -> dict[str, Row]:
        """The rows of the table, which leaves out empty slices."""
        return {name: row for name, row in self.rows.items() if row.agents or not row.members}

    def dataset_rows(self) -> dict[str, Row]:
        """The rows that are neither slices nor the mean of other data sets. No agent is in two of them."""
        return {name: row for name, row in self.rows.items() if name != AVERAGE and not row.members}

    def tables(self) -> list[ResultTable]:
        """The one table."""
        lines: list[list[Cell]] = [
            [name, row.scenes, row.agents, *map(row.number, self.columns)]
            for name, row in self.shown_rows().items()
        ]
        return [ResultTable(["", "scenes", "agents", *(column.heading for column in self.columns)], lines)]

    def footnotes(self) -> list[Footnote]:
        """The lines under the table, the signature last."""
        return list(footnotes_of(self))


def per_agent_of(report: Report) -> Mapping[str, np.ndarray]:
    if report.per_agent is None:
        raise InputError("the report has no per-agent results: call jaxeval.evaluate with per_agent=True")
    return report.per_agent


def text_table(cells: Sequence[Sequence[str]]) -> str:
    """Headings, and then lines that start with their names, as plain text."""
    return markup.text([ResultTable(cells[0], cells[1:])])


def json_object(values: Mapping[str, object]) -> dict[str, object]:
    return {key: json_ready(value) for key, value in values.items()}


def json_ready(value: object) -> object:
    """Nested values as JSON's own types, with None for NaN and infinity."""
    if isinstance(value, Mapping):
        return json_object(value)
    if dataclasses.is_dataclass(value):
        return json_object(vars(value))
    if isinstance(value, np.ndarray | np.generic):
        return json_ready(value.tolist())
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
