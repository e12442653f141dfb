"""A comparison, and the tables and notes that show it."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxeval.comparison import summary
from jaxeval.comparison.bootstrap import MIN_UNITS
from jaxeval.comparison.estimates import Bootstrap, Difference, Estimate
from jaxeval.comparison.pairing import MODES_FIELD, Group, differ_in_modes
from jaxeval.comparison.recomputed import MOST_RECOMPUTED
from jaxeval.results.base import Result
from jaxeval.results.report import Report, json_object
from jaxeval.results.tables import Cell, Footnote, Number, ResultTable, Topic


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(Result):
    """What `compare` returns. `print` shows it, and a notebook shows it as HTML.

    Attributes:
        reports: Each model's report by its name. For several training runs, it holds their means.
        groups: Which models are compared on which metrics.
        intervals: An `Estimate` at `intervals[model][row][key]`.
        differences: A `Difference` at `differences[model][row][key]`, if an earlier model has that metric.
        bootstrap: How the units were resampled.
        metrics: The metrics to show, if `showing` chose them.
        rows: The rows to show, if `showing` chose them.
        full_tables: Show every interval and test, in place of the paper's table.
    """

    reports: Mapping[str, Report]
    groups: Sequence[Group]
    intervals: Mapping[str, Mapping[str, Mapping[str, Estimate]]]
    differences: Mapping[str, Mapping[str, Mapping[str, Difference]]]
    bootstrap: Bootstrap
    metrics: Sequence[str] = ()
    rows: Sequence[str] = ()
    full_tables: bool = False

    @property
    def signature(self) -> str:
        """The reports' signature, less what describes only some of the models."""
        first, *others = self.reports.values()
        fields = {k: v for k, v in first.fields.items() if all(other.fields.get(k) == v for other in others)}
        return dataclasses.replace(first, fields=fields).signature

    def showing(
        self, *, metrics: Sequence[str] = (), rows: Sequence[str] = (), full_tables: bool = False
    ) -> "Comparison":
        """Returns the same results with another choice of table, for print, Markdown, LaTeX and HTML.

        Args:
            metrics: Their keys. The default is the protocol's headline metrics, or all in the full tables.
            rows: Data sets or slices. The default leaves the slices to the full tables.
            full_tables: Show every interval and test, in place of the paper's table.
        """
        metrics, rows = ([names] if isinstance(names, str) else list(names) for names in (metrics, rows))
        shown = dataclasses.replace(self, metrics=metrics, rows=rows, full_tables=full_tables)
        shown.tables()  # refuses an unknown name now
        return shown

    def to_dict(self) -> dict[str, Any]:
        """The values that `--json` writes, at full precision, with None for no value."""
        return json_object(
            {
                "signature": self.signature,
                "models": {name: report.to_dict() for name, report in self.reports.items()},
                "intervals": self.intervals,
                "differences": self.differences,
                "bootstrap": self.bootstrap,
                "verdicts": {line.subject: line.text for line in self._verdicts()},
                "notes": self.showing(full_tables=True).notes(),
            }
        )

    def tables(self) -> list[ResultTable]:
        """One for each group, so that whatever shares a table is compared."""
        if self._is_full:
            return [self._full_table(group) for group in self._shown_groups]
        return [summary.paper_table(self.reports, group, self._shown_rows) for group in self._shown_groups]

    def notes(self) -> list[str]:
        """What the intervals and tests mean, and what is not compared."""
        is_tested = any(len(group.models) > 1 for group in self._shown_groups)
        level = f"p <= {1 - self.bootstrap.confidence:.3g}"
        notes = self._interval_notes() if self._is_full else []
        if is_tested and self._is_full:
            notes.append(
                "difference: the model above minus the table's first, paired on the same units. "
                f"* marks {level}, with no adjustment for the number of tests."
            )
        elif is_tested:
            notes.append(f"Better and worse mean {level} in a paired test. {self._allowance}")
        return notes + self._mode_notes()

    def footnotes(self) -> list[Footnote]:
        """The lines under the tables, the signature last. One that is not true of all names its models."""
        # Lines on one subject stay together, and the definitions follow the tables' order.
        subjects: dict[tuple[Topic, str], dict[Footnote, list[str]]] = {
            (Topic.DEFINITION, column.key): {} for group in self._shown_groups for column in group.columns
        }
        for name, report in self.reports.items():
            for line in report.footnotes():
                subject = line.topic, line.subject
                if subject in subjects or line.topic not in (Topic.SIGNATURE, Topic.DEFINITION):
                    subjects.setdefault(subject, {}).setdefault(line, []).append(name)
        lines = [*self._verdicts(), *(Footnote(note, Topic.METHOD) for note in self.notes())]
        for models_by_line in subjects.values():
            for line, models in models_by_line.items():
                of_some = line._replace(text=f"{line.text} [{', '.join(models)}]")
                lines.append(line if len(models) == len(self.reports) else of_some)
        return [*lines, Footnote(f"signature: {self.signature}", Topic.SIGNATURE)]

    @property
    def _first(self) -> Report:
        return next(iter(self.reports.values()))

    @property
    def _is_full(self) -> bool:
        return self.full_tables or len(self.reports) == 1

    @property
    def _shown_groups(self) -> Sequence[Group]:
        if self._is_full and not self.metrics:
            return self.groups
        return summary.chosen_groups(self.groups, self.reports, self.metrics)

    @property
    def _shown_rows(self) -> list[str]:
        if self._is_full and not self.rows:
            return list(self._first.shown_rows())
        return summary.chosen_rows(self._first, self.rows)

    def _verdicts(self) -> Iterator[Footnote]:
        if len(self.reports) > 1:
            rows, main = self._shown_rows, self._first.main_row
            groups = summary.chosen_groups(self.groups, self.reports, self.metrics)
            yield from summary.verdicts(
                self.reports, groups, main if main in rows else rows[0], self.differences
            )

    def _full_table(self, group: Group) -> ResultTable:
        several, lines = len(self.reports) > 1, list[list[Cell]]()
        for name in self._shown_rows:
            for model in group.models:
                row, label = self.reports[model].rows[name], name if model == group.models[0] else ""
                own = self.intervals[model][name]
                cells = [_with_interval(row.number(column), own[column.key]) for column in group.columns]
                lines.append([label, model if several else row.scenes, row.agents, *cells])
                if model != group.models[0]:
                    found = [(column, self.differences[model][name][column.key]) for column in group.columns]
                    cells = [_with_interval(one.number(column), one) for column, one in found]
                    lines.append(["", "  difference", "", *cells])
        heading = ["", "model" if several else "scenes", "agents", *(c.heading for c in group.columns)]
        return ResultTable(heading, lines, labels=2 if several else 1)

    @property
    def _allowance(self) -> str:
        single = [name for name, report in self.reports.items() if not report.runs]
        if len(single) == len(self.reports):
            return "It allows for the test data, but not for the luck of training."
        fixed = f", except in {', '.join(single)} (one run)" if single else ""
        return f"It allows for the test data, and for the luck of training{fixed}."

    def _interval_notes(self) -> list[str]:
        settings, lacking = self.bootstrap, False
        counts: dict[str, dict[str, int]] = {}
        whole = self._first.dataset_rows()
        for rows in self.intervals.values():
            for name, estimates in rows.items():
                for estimate in estimates.values():
                    lacking |= math.isnan(estimate.low) and self._first.rows[name].agents > 0
                    if name in whole:
                        counts.setdefault(estimate.unit, {})[name] = estimate.units
        units = " and of ".join(
            f"{unit} ({', '.join(f'{count} in {name}' for name, count in rows.items())})"
            for unit, rows in counts.items()
        )
        notes = [
            f"[low, high]: a {100 * settings.confidence:g}% interval from {settings.resamples:,} resamples "
            f"(seed {settings.seed}) of {units}. {self._allowance}"
        ]
        recomputed = [column.key for column in self._first.columns if not column.is_mean]
        if recomputed and settings.resamples > MOST_RECOMPUTED:
            notes.append(f"{', '.join(recomputed)}: from {MOST_RECOMPUTED} resamples, since each is costly.")
        if lacking:
            notes.append(
                f"A number has no interval if it rests on fewer than {MIN_UNITS} units, or if they all agree."
            )
        return notes

    def _mode_notes(self) -> list[str]:
        notes, groups = [], self._shown_groups
        if len(groups) > 1:
            notes.append("Models are compared only within a table, since a best of more modes is easier.")
            if not any(len(group.models) == len(self.reports) for group in self.groups):
                notes.append("To compare them all, add the metric expected_error, which holds for any K.")
        for models, columns in groups:
            reports = [self.reports[model] for model in models]
            if unfair := [column.key for column in columns if differ_in_modes(reports, column)]:
                notes.append(
                    "The models differ in their number of modes, and a best of more is easier, so none is "
                    f"marked as the best in {', '.join(unfair)}."
                )
        modes = {name: report.fields.get(MODES_FIELD) for name, report in self.reports.items()}
        if len(set(modes.values())) > 1:
            notes.append(f"modes: {', '.join(f'{count} in {name}' for name, count in modes.items())}.")
        return notes


def _with_interval(number: Number, estimate: Estimate) -> Number:
    return number._replace(interval=None if math.isnan(estimate.low) else (estimate.low, estimate.high))
