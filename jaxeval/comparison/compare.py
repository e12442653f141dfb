"""Several models' reports on the same data, with intervals and paired tests."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxeval.comparison.bootstrap import MIN_UNITS
from jaxeval.comparison.estimates import Bootstrap, Difference, Estimate, Statistic, estimates
from jaxeval.comparison.pairing import (
    MODES_FIELD,
    Group,
    check_paired,
    check_signatures,
    groups_of,
    shared_signature,
)
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing
from jaxeval.limits import check_limit
from jaxeval.results import markup
from jaxeval.results.report import Column, Report, json_object, json_text
from jaxeval.results.tables import Cell, Footnote, Number, PairedTest, ResultTable, Topic

MAX_MODELS = 64


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. `print` shows it, and a notebook shows it as HTML.

    Attributes:
        reports: By model.
        groups: Which models are compared on which metrics.
        intervals: `intervals[model][row][key]`.
        differences: `differences[model][row][key]`, where an earlier model has the same metric.
        bootstrap: How the units were resampled.
    """

    reports: Mapping[str, Report]
    groups: Sequence[Group]
    intervals: Mapping[str, Mapping[str, Mapping[str, Estimate]]]
    differences: Mapping[str, Mapping[str, Mapping[str, Difference]]]
    bootstrap: Bootstrap

    @property
    def signature(self) -> str:
        """The reports' signature, less what describes only some of the models."""
        return shared_signature(self.reports)

    def to_dict(self) -> dict[str, Any]:
        """As `--json` writes it: full precision, with None for no value."""
        return json_object(
            {
                "signature": self.signature,
                "models": {name: report.to_dict() for name, report in self.reports.items()},
                "intervals": _plain(self.intervals),
                "differences": _plain(self.differences),
                "bootstrap": dataclasses.asdict(self.bootstrap),
                "notes": self.notes(),
            }
        )

    def save(self, path: StrPath) -> None:
        """Writes `to_dict` as JSON."""
        with replacing(path) as temporary:
            temporary.write_text(json_text(self.to_dict()) + "\n", encoding="utf-8")

    def tables(self) -> list[ResultTable]:
        """One for each group, so that whatever shares a table is compared."""
        return [self._table(group) for group in self.groups]

    def notes(self) -> list[str]:
        """What the intervals and tests mean, and what is not compared."""
        settings, lacking = self.bootstrap, False
        counts: dict[str, dict[str, int]] = {}
        shown, whole = self._first.shown_rows(), self._first.dataset_rows()
        for rows in self.intervals.values():
            for name in shown:
                for estimate in rows[name].values():
                    lacking |= math.isnan(estimate.low)
                    if name in whole:
                        counts.setdefault(estimate.unit, {})[name] = estimate.units
        units = " and of ".join(
            f"{unit} ({', '.join(f'{count} in {name}' for name, count in rows.items())})"
            for unit, rows in counts.items()
        )
        notes = [
            f"[low, high]: a {100 * settings.confidence:g}% interval from {settings.resamples:,} resamples "
            f"(seed {settings.seed}) of {units}. It reflects the test data, not the luck of training."
        ]
        if lacking:
            notes.append(
                f"A number has no interval if it is not a mean, if it rests on fewer than {MIN_UNITS} units, "
                "or if they all agree."
            )
        if any(len(group.models) > 1 for group in self.groups):
            notes.append(
                "difference: the model above minus the table's first, paired on the same units. "
                f"* marks p <= {1 - settings.confidence:.3g}, with no adjustment for the number of tests."
            )
        return notes + self._mode_notes()

    def footnotes(self) -> list[Footnote]:
        """The lines under the tables, the signature last. One that is not true of all names its models."""
        # Lines on one subject stay together, and the definitions follow the tables' order.
        subjects: dict[tuple[Topic, str], dict[Footnote, list[str]]] = {
            (Topic.DEFINITION, column.key): {} for group in self.groups for column in group.columns
        }
        for name, report in self.reports.items():
            for line in report.footnotes():
                if line.topic is not Topic.SIGNATURE:
                    subjects.setdefault((line.topic, line.subject), {}).setdefault(line, []).append(name)
        lines = [Footnote(note, Topic.METHOD) for note in self.notes()]
        for models_by_line in subjects.values():
            for line, models in models_by_line.items():
                of_some = line._replace(text=f"{line.text} [{', '.join(models)}]")
                lines.append(line if len(models) == len(self.reports) else of_some)
        return [*lines, Footnote(f"signature: {self.signature}", Topic.SIGNATURE)]

    def __repr__(self) -> str:
        return markup.text(self.tables(), self.footnotes())

    def _repr_html_(self) -> str:
        return markup.html(self.tables(), self.footnotes())

    @property
    def _first(self) -> Report:
        return next(iter(self.reports.values()))

    def _table(self, group: Group) -> ResultTable:
        several, lines = len(self.reports) > 1, list[list[Cell]]()
        for name in self._first.shown_rows():
            for model in group.models:
                row, label = self.reports[model].rows[name], name if model == group.models[0] else ""
                cells = [_cell(column, self.intervals[model][name][column.key]) for column in group.columns]
                lines.append([label, model if several else row.scenes, row.agents, *cells])
                if model != group.models[0]:
                    found = self.differences[model][name]
                    lines.append(["", "  difference", "", *(_cell(c, found[c.key]) for c in group.columns)])
        heading = ["", "model" if several else "scenes", "agents", *(c.heading for c in group.columns)]
        return ResultTable(heading, lines, labels=2 if several else 1)

    def _mode_notes(self) -> list[str]:
        notes = []
        if len(self.groups) > 1:
            notes.append(
                "Models are compared only within a table. A best of several modes is never set against one "
                "forecast's error, or against a best of another number."
            )
            if not any(len(group.models) == len(self.reports) for group in self.groups):
                notes.append("To compare them all, add the metric expected_error, which holds for any K.")
        for models, columns in self.groups:
            counts = {self.reports[model].modes for model in models}
            hiding = [column.key for column in columns if column.hides_modes]
            if len(counts) > 1 and any(column.best_of for column in columns):
                notes.append(
                    f"{', '.join(models)} differ in their number of modes: a best of more is easier."
                )
            elif len(models) > 1 and hiding and counts != {1}:
                notes.append(f"{', '.join(hiding)}: the best-FDE mode favours a model with more modes.")
        modes = {name: report.fields.get(MODES_FIELD) for name, report in self.reports.items()}
        if len(set(modes.values())) > 1:
            notes.append(f"modes: {', '.join(f'{count} in {name}' for name, count in modes.items())}.")
        return notes


def compare(
    reports: Mapping[str, Report],
    *,
    confidence: float = 0.95,
    resamples: int = 10_000,
    seed: int = 0,
    unit: str | None = None,
) -> Comparison:
    """Gives each model's means an interval, and tests each against the first model with the same metric.

    Args:
        reports: By model, each from `evaluate(..., per_agent=True)`. One alone gets only intervals.
        confidence: The intervals' level. A difference is significant at 1 minus this.
        resamples: How many are drawn.
        seed: The same seed gives the same intervals.
        unit: "track", "block" or "recording", in place of the unit that suits the data and the metric.

    Raises:
        InputError: The signatures differ. The message names the field.

    >>> import jaxeval
    >>> data = jaxeval.prepare("simulated")
    >>> names = "constant_velocity", "linear"
    >>> result = compare({name: jaxeval.evaluate(name, data, per_agent=True) for name in names})
    >>> result.differences["linear"]["all"]["ADE"].significant
    True
    """
    if (
        not isinstance(reports, Mapping)
        or not reports
        or not all(isinstance(r, Report) for r in reports.values())
    ):
        raise InputError('compare takes reports by name, such as {"mine": report, "theirs": other}')
    check_limit(len(reports), MAX_MODELS, "models")
    reports = {str(name): report for name, report in reports.items()}
    bootstrap, groups = Bootstrap(confidence, resamples, seed, unit), groups_of(reports)
    check_signatures(reports)
    check_paired(reports)
    statistics = [
        Statistic(model, column, reference)
        for models, columns in groups
        for column in columns
        for model in models
        for reference in ((None,) if model == models[0] else (None, models[0]))
    ]
    found: dict[str, dict[str, dict[str, Estimate]]] = {name: {} for name in reports}
    differences: dict[str, dict[str, dict[str, Difference]]] = {}
    for row, (model, column, _), estimate in estimates(reports, statistics, bootstrap):
        if isinstance(estimate, Difference):
            differences.setdefault(model, {}).setdefault(row, {})[column.key] = estimate
        else:
            found[model].setdefault(row, {})[column.key] = estimate
    return Comparison(reports, groups, found, differences, bootstrap)


def intervals(
    report: Report,
    *,
    confidence: float = 0.95,
    resamples: int = 10_000,
    seed: int = 0,
    unit: str | None = None,
) -> Mapping[str, Mapping[str, Estimate]]:
    """`[row][key]` each number of a report with its confidence interval. The options are `compare`'s.

    >>> import jaxeval
    >>> report = jaxeval.evaluate("linear", jaxeval.prepare("simulated"), per_agent=True)
    >>> ade = intervals(report)["all"]["ADE"]
    >>> ade.low < ade.value < ade.high, ade.unit
    (True, 'tracks')
    """
    return compare({"": report}, confidence=confidence, resamples=resamples, seed=seed, unit=unit).intervals[
        ""
    ]


def _cell(column: Column, estimate: Estimate) -> Number:
    return column.number(estimate.value)._replace(
        interval=None if math.isnan(estimate.low) else (estimate.low, estimate.high),
        test=PairedTest(estimate.p, estimate.significant) if isinstance(estimate, Difference) else None,
    )


def _plain(by_model: Mapping[str, Mapping[str, Mapping[str, Estimate]]]) -> dict[str, object]:
    return {
        model: {
            row: {key: dataclasses.asdict(one) for key, one in keys.items()} for row, keys in rows.items()
        }
        for model, rows in by_model.items()
    }
