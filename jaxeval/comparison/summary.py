"""What a paper prints of a comparison: a line for each model, the best in bold, and a verdict on each."""

import math
from collections.abc import Iterator, Mapping, Sequence

from jaxeval.comparison.estimates import Difference
from jaxeval.comparison.pairing import Group, differ_in_modes
from jaxeval.errors import InputError
from jaxeval.results import markup
from jaxeval.results.report import ALL, Column, Report
from jaxeval.results.tables import Cell, Footnote, Number, ResultTable, Together, Topic

_USUAL_METRICS = 2  # of a protocol that names none for its headline
_MOST_QUOTED = 2  # a verdict on more metrics than this leaves out the numbers
Differences = Mapping[str, Mapping[str, Mapping[str, Difference]]]


def chosen_groups(groups: Sequence[Group], reports: Mapping[str, Report], keys: Sequence[str]) -> list[Group]:
    """The groups with only the metrics of `keys`, in that order. The default is the headline metrics."""
    known = list(dict.fromkeys(column.key for group in groups for column in group.columns))
    if not keys:
        headline = {column.key for report in reports.values() for column in _headline(report)}
        keys = [key for key in known if key in headline]
    keys = _spelt(keys, known, "metric")
    kept = [
        Group(models, [column for key in keys for column in columns if column.key == key])
        for models, columns in groups
    ]
    return [group for group in kept if group.columns]


def chosen_rows(report: Report, names: Sequence[str]) -> list[str]:
    """The default is the data sets and their mean, without the slices."""
    if names:
        return _spelt(names, list(report.rows), "row")
    return [name for name, row in report.rows.items() if not row.members]


def paper_table(reports: Mapping[str, Report], group: Group, rows: Sequence[str]) -> ResultTable:
    """A column for each row of the reports or, if there is only one, for each metric."""
    ours = [reports[model] for model in group.models]
    numbers = {(row, c.key): _with_best(ours, row, c) for row in rows for c in group.columns}
    lines: list[list[Cell]] = []
    for place, model in enumerate(group.models):
        by_row = [[numbers[row, column.key][place] for column in group.columns] for row in rows]
        lines.append([model, *(by_row[0] if len(rows) == 1 else map(Together, by_row))])
    if len(rows) == 1:
        return ResultTable([rows[0], *(column.heading for column in group.columns)], lines)
    if len({column.unit for column in group.columns}) == 1:
        corner = [*(column.key for column in group.columns[:-1]), group.columns[-1].heading]
    else:
        corner = [column.heading for column in group.columns]
    return ResultTable([" / ".join(corner), *rows], lines)


def verdicts(
    reports: Mapping[str, Report], groups: Sequence[Group], row: str, differences: Differences
) -> Iterator[Footnote]:
    """One line for each model, on its metrics in `row`."""
    place = f" in the row {row}" if row != ALL else ""
    for model in reports:
        tested: dict[str, list[tuple[Column, Difference]]] = {}
        own = [group for group in groups if model in group.models]
        for (reference, *_), columns in own:
            if reference != model:
                found = [(column, differences[model][row][column.key]) for column in columns]
                tested.setdefault(reference, []).extend(found)
        if tested:
            verdict = " ".join(
                f"Against {name}{place}, {_findings(found)}." for name, found in tested.items()
            )
        elif any(len(group.models) > 1 for group in own):
            verdict = "The reference."
        elif own:
            verdict = "Not tested, since no other model has the same metrics."
        else:
            verdict = "Not shown, since it has none of these metrics."
        yield Footnote(f"{model}: {verdict}", Topic.VERDICT, model)


def _findings(found: Sequence[tuple[Column, Difference]]) -> str:
    by_outcome: dict[str, list[str]] = {}
    for column, difference in found:
        named = column.key
        if math.isnan(difference.p):
            outcome = "too little data for a test in" if math.isfinite(difference.value) else "no value in"
        else:
            is_better = (difference.value > 0) == column.higher_is_better
            direction = "better in" if is_better else "worse in"
            outcome = direction if difference.significant else "no clear difference in"
            if len(found) <= _MOST_QUOTED:
                named += f" ({markup.cell_text(difference.number(column))}, {markup.p_text(difference.p)})"
        by_outcome.setdefault(outcome, []).append(named)
    return "; ".join(f"{outcome} {_listed(keys)}" for outcome, keys in by_outcome.items())


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _headline(report: Report) -> Sequence[Column]:
    return [column for column in report.columns if column.is_headline] or report.columns[:_USUAL_METRICS]


def _with_best(reports: Sequence[Report], row: str, column: Column) -> list[Number]:
    """All that print as the best does are marked, unless none is worse or their modes make it no contest."""
    numbers = [report.rows[row].number(column) for report in reports]
    printed = [round(number.value, number.decimals) for number in numbers]
    distinct = {value for value in printed if math.isfinite(value)}
    if len(distinct) < 2 or differ_in_modes(reports, column):
        return numbers
    best = max(distinct) if column.higher_is_better else min(distinct)
    return [number._replace(is_best=value == best) for number, value in zip(numbers, printed, strict=True)]


def _spelt(names: Sequence[str], known: Sequence[str], kind: str) -> list[str]:
    """The names as `known` spells them."""
    spelling = {name.casefold(): name for name in known}
    found = [name if name in known else spelling.get(name.strip().casefold()) for name in names]
    if None in found:
        raise InputError(f"there is no {kind} {names[found.index(None)]!r}: choose from {', '.join(known)}")
    return list(dict.fromkeys(filter(None, found)))
