"""The lines under a report's table."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jaxeval.results.tables import Footnote, Topic

if TYPE_CHECKING:
    from jaxeval.results.report import Report

_HORIZON_POINTS = 6


def footnotes_of(report: "Report") -> Iterator[Footnote]:
    for column in report.columns:
        mean = f"; mean over {column.over}" if column.is_mean else ""
        yield Footnote(f"{column.key}: {column.meaning}{mean}.", Topic.DEFINITION, column.key)
    if any(row.members for row in report.rows.values()) and any(c.over == "scenes" for c in report.columns):
        whole = "In a slice, a mean over scenes takes the whole of each scene with such an agent."
        yield Footnote(whole, Topic.SLICES)
    yield from _counters(report)
    yield from _horizon(report)
    if report.runs:
        yield Footnote(f"±: the standard deviation over {len(report.runs)} training runs.", Topic.RUNS)
    yield from (Footnote(note, Topic.REMARK) for note in report.notes)
    yield Footnote(f"signature: {report.signature}", Topic.SIGNATURE)


def _counters(report: "Report") -> Iterator[Footnote]:
    counters: dict[str, list[str]] = {}
    for name, row in report.dataset_rows().items():
        for counter, count in row.counters.items():
            if count:
                counters.setdefault(counter, []).append(f"{count} in {name}")
    for counter, counts in counters.items():
        text = f"{counter.replace('_', ' ')}: {', '.join(counts)}."
        if keys := [column.key for column in report.columns if column.counter == counter]:
            # A metric that has no value at all must say why.
            is_withheld = any(math.isnan(report.rows[report.main_row].metrics[key]) for key in keys)
            topic = Topic.COUNTER if is_withheld else Topic.OMISSION
            yield Footnote(f"Left out of {' and '.join(keys)} are {text}", topic, counter)
        else:
            yield Footnote(text, Topic.COUNTER, counter)


def _horizon(report: "Report") -> Iterator[Footnote]:
    curve = report.rows[report.main_row].error_by_step
    if len(curve) and report.dt is not None:
        steps = sorted(range(len(curve), 0, -math.ceil(len(curve) / _HORIZON_POINTS)))
        errors = ", ".join(f"{curve[step - 1]:.3f} at {step * report.dt:.4g} s" for step in steps)
        mode = "" if report.modes == 1 else ", best-FDE mode"
        yield Footnote(f"error by horizon ({report.main_row}{mode}): {errors}.", Topic.HORIZON)
