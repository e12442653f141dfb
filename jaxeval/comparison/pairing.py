"""Which reports may be compared, and on which metrics."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxeval.errors import InputError
from jaxeval.results.report import Column, Report, per_agent_of

MODES_FIELD = "modes"  # the one field of a signature that describes the model, and not the test
_CONTEXT_FIELD = "context"  # it bears only on the models that read unscored agents


class Group(NamedTuple):
    """Models with the metrics that they share. The first model is the others' reference."""

    models: tuple[str, ...]
    columns: list[Column]


def groups_of(reports: Mapping[str, Report]) -> list[Group]:
    """Models share a metric if its key is the same, and also their modes if the key hides those."""
    sharing: dict[tuple[str, int | None], tuple[Column, list[str]]] = {}
    for name, report in reports.items():
        for column in report.columns:
            alike = column.key, report.modes if column.hides_modes else None
            _, models = sharing.setdefault(alike, (column, []))
            models.append(name)
    groups: dict[tuple[str, ...], list[Column]] = {}
    for column, models in sharing.values():
        groups.setdefault(tuple(models), []).append(column)
    return [Group(*group) for group in groups.items()]


def differ_in_modes(reports: Sequence[Report], column: Column) -> bool:
    """Whether the metric chooses among more modes for some of the models than for others."""
    most = column.best_of
    return most is not None and len({min(report.modes or most, most) for report in reports}) > 1


def check_signatures(reports: Mapping[str, Report]) -> None:
    """Refuses reports whose signatures differ, naming each field that does."""
    _check_fields(reports, ignored=(MODES_FIELD, _CONTEXT_FIELD))
    if readers := {
        name: report for name, report in reports.items() if report.data and report.data.reads_context
    }:
        _check_fields(readers, ignored=(MODES_FIELD,))


def _check_fields(reports: Mapping[str, Report], ignored: tuple[str, ...]) -> None:
    (first_name, first), *others = reports.items()
    for name, report in others:
        ours, theirs = first.signature_fields, report.signature_fields
        differing = [
            f"{field} ({ours.get(field, 'not stated')} against {theirs.get(field, 'not stated')})"
            for field in {**ours, **theirs}
            if field not in ignored and ours.get(field) != theirs.get(field)
        ]
        if differing:
            fields = " and ".join(differing)
            raise InputError(f"cannot compare {first_name} with {name}: their signatures differ in {fields}")


def check_paired(reports: Mapping[str, Report]) -> None:
    (first_name, first), *others = ((name, run) for name, of in reports.items() for run in of.each_run)
    for name, report in others:
        start = f"cannot compare {first_name} with {name}"
        if list(first.rows) != list(report.rows):
            raise InputError(f"{start}: their tables have different rows")
        for key in ("row", "recording", "frame", "agent_id"):
            if not np.array_equal(per_agent_of(first)[key], per_agent_of(report)[key]):
                raise InputError(f"{start}: their per-agent results differ in {key}")
