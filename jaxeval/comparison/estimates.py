"""Rebuilds each number of a results table from its units, and resamples it."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxeval.comparison.bootstrap import Resampled, contributions, resample, variance_of
from jaxeval.comparison.recomputed import Recomputed, from_shifts
from jaxeval.comparison.runs import with_training_luck
from jaxeval.comparison.units import RECORDINGS, UNITS, Units
from jaxeval.errors import InputError
from jaxeval.limits import check_limit
from jaxeval.results.report import ALL, Column, Members, Report, per_agent_of
from jaxeval.results.tables import Number, PairedTest

MAX_RESAMPLES = 100_000
_ROUNDING = 1e-5  # float32 results that are closer than this, relatively, are the same
_REBUILT = 1e-4


@dataclasses.dataclass(frozen=True)
class Bootstrap:
    """How to resample.

    Attributes:
        confidence: The intervals' level. A difference is significant at 1 minus this.
        resamples: How many are drawn.
        seed: The same seed gives the same intervals.
        unit: "track", "block" or "recording", in place of the unit that suits the data and the metric.
    """

    confidence: float = 0.95
    resamples: int = 10_000
    seed: int = 0
    unit: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.confidence < 1:
            raise InputError(f"confidence must lie between 0 and 1, such as 0.95, not {self.confidence}")
        if self.resamples < (least := math.ceil(2 / (1 - self.confidence))):
            raise InputError(f"a confidence of {self.confidence} needs at least {least:,} resamples")
        if self.seed < 0:
            raise InputError(f"the seed must be 0 or more, not {self.seed}")
        if self.unit is not None and self.unit not in UNITS:
            raise InputError(f"cannot resample by {self.unit!r}: choose from {', '.join(UNITS)}")
        check_limit(self.resamples, MAX_RESAMPLES, "resamples")


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A number of the table with its confidence interval.

    Attributes:
        value: The number.
        low: The interval's lower end, or NaN if there is no interval.
        high: Its upper end, or NaN.
        units: How many independent units were resampled.
        unit: What they are, such as "tracks".
    """

    value: float
    low: float
    high: float
    units: int
    unit: str


@dataclasses.dataclass(frozen=True)
class Difference(Estimate):
    """An `Estimate` of a model's value minus another model's, with their paired test.

    Attributes:
        reference: The name of the other model.
        p: The two-sided p-value.
        significant: Whether `p` is at most 1 minus the confidence.
    """

    reference: str
    p: float
    significant: bool

    def number(self, column: Column) -> Number:
        """Its value and its test, for printing."""
        return column.number(self.value)._replace(test=PairedTest(self.p, self.significant))


class Statistic(NamedTuple):
    """A model's metric, or its difference from a reference model's."""

    model: str
    column: Column
    reference: str | None = None

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model,) if self.reference is None else (self.model, self.reference)


class _Drawn(NamedTuple):
    """Some statistics of one row, resampled over `units` units of one `kind`."""

    row: str
    statistics: Sequence[Statistic]
    resampled: Resampled
    units: int
    kind: str


def estimates(
    reports: Mapping[str, Report], statistics: Sequence[Statistic], bootstrap: Bootstrap
) -> Iterator[tuple[str, Statistic, Estimate]]:
    """Each statistic in each row, for reports on the same agents."""
    units = Units(_first_run(reports), bootstrap.unit)
    means = [statistic for statistic in statistics if statistic.column.is_mean]
    others = [statistic for statistic in statistics if not statistic.column.is_mean]
    for drawn in itertools.chain(
        _resample_means(reports, means, units, bootstrap), _resample_others(reports, others, units, bootstrap)
    ):
        results = _summarise(reports, drawn, bootstrap)
        yield from ((drawn.row, *pair) for pair in zip(drawn.statistics, results, strict=True))


def _first_run(reports: Mapping[str, Report]) -> Report:
    return next(iter(reports.values())).each_run[0]


def _row_seed(name: str, bootstrap: Bootstrap) -> list[int]:
    """From the row's name, so that its intervals do not depend on what else is in the table."""
    return [bootstrap.seed, zlib.crc32(name.encode(errors="replace"))]


def _resample_means(
    reports: Mapping[str, Report], statistics: Sequence[Statistic], units: Units, bootstrap: Bootstrap
) -> Iterator[_Drawn]:
    rows = _first_run(reports).rows
    # Data sets share no unit, so a mean of them is resampled within each. Slices do, and are drawn together.
    apart = {name for row in rows.values() for name in row.averages if not rows[name].members}
    for kind in dict.fromkeys(units.kind(statistic.column) for statistic in statistics):
        chosen = [statistic for statistic in statistics if units.kind(statistic.column) == kind]
        kept: dict[str, _Drawn] = {}
        for name, row in rows.items():
            if row.averages and apart.issuperset(row.averages):
                parts = [kept[part] for part in row.averages]
                resampled = Resampled.average([part.resampled for part in parts])
                drawn = _Drawn(name, chosen, resampled, sum(part.units for part in parts), kind)
            else:
                drawn = _resample_row(reports, name, chosen, units, kind, bootstrap)
            if name in apart:
                kept[name] = drawn
            yield drawn


def _resample_others(
    reports: Mapping[str, Report], statistics: Sequence[Statistic], units: Units, bootstrap: Bootstrap
) -> Iterator[_Drawn]:
    """Resamples the figures that are not means. They weigh whole scenes, so the unit is the recording."""
    if not statistics:
        return
    first, codes = _first_run(reports), units.codes(RECORDINGS)
    scene = per_agent_of(first)["scene"]
    runs = {
        model: [Recomputed(run, scene, codes, bootstrap.resamples, bootstrap.seed) for run in report.each_run]
        for model, report in reports.items()
    }
    for name in first.rows:
        sides = [
            [np.array([run.shifts(name, one.column.key) for run in runs[model]]) for model in one.models]
            for one in statistics
        ]
        count = len(np.unique(codes[_is_member(first, name)]))
        random = np.random.default_rng(_row_seed(name, bootstrap))
        resampled = from_shifts(sides, count, bootstrap.resamples, random)
        yield _Drawn(name, statistics, resampled, count, RECORDINGS)


def _resample_row(
    reports: Mapping[str, Report],
    name: str,
    statistics: Sequence[Statistic],
    units: Units,
    kind: str,
    bootstrap: Bootstrap,
) -> _Drawn:
    members = np.flatnonzero(_is_member(_first_run(reports), name))
    distinct, unit = np.unique(units.codes(kind)[members], return_inverse=True)
    own, noise = {}, {}
    for model, column, reference in statistics:
        if reference is None:
            runs = reports[model].each_run
            each = np.array([_contributions(run, name, column, members, unit, len(distinct)) for run in runs])
            own[model, column.key] = mean = each.mean(axis=0)
            each[:, 0] -= mean[0]
            noise[model, column.key] = variance_of(each).mean() / (len(runs) - 1) if len(runs) > 1 else 0
    parts = []
    for model, column, reference in statistics:
        ours = own[model, column.key]
        if reference is not None:
            theirs = own[reference, column.key]
            ours = np.stack([ours[0] - theirs[0], (ours[1] + theirs[1]) / 2])
        parts.append(ours)
    run_noise = np.array([sum(noise[model, one.column.key] for model in one.models) for one in statistics])
    random = np.random.default_rng(_row_seed(name, bootstrap))
    resampled = resample(np.stack(parts), run_noise, bootstrap.resamples, random)
    return _Drawn(name, statistics, resampled, len(distinct), kind)


def _members(report: Report, name: str) -> Members:
    return report.rows[name].members or Members("row", name)


def _is_member(report: Report, name: str) -> np.ndarray:
    """`[agents]` who is in a row."""
    members, agents = _members(report, name), per_agent_of(report)
    return np.ones(len(agents["row"]), bool) if name == ALL else agents[members.key] == members.label


def _contributions(
    report: Report, name: str, column: Column, members: np.ndarray, unit: np.ndarray, units: int
) -> np.ndarray:
    """`[2, units]`, or NaN unless the agents' values add up to the very number in the table."""
    agents, means, parts = per_agent_of(report), [], []
    for values in _cells(report, name, column.key, members):
        counted = np.flatnonzero(~np.isnan(values))
        if column.over == "scenes":
            counted = counted[np.unique(agents["scene"][members[counted]], return_index=True)[1]]
        if len(counted):
            terms = values[counted].astype(float) ** (2 if column.is_root_mean_square else 1)
            sums, counts = (np.bincount(unit[counted], w, units) for w in (terms, None))
            mean, part = sums.sum() / counts.sum(), contributions(sums, counts)
            # A small relative change in a square is twice that in its root.
            if column.is_root_mean_square and mean > 0:
                mean = math.sqrt(mean)
                part[0] /= 2 * mean
            means.append(mean)
            parts.append(part)
    stated = report.rows[name].metrics[column.key]
    if not means or not math.isclose(np.mean(means), stated, rel_tol=_REBUILT, abs_tol=1e-7):
        return np.full((2, units), np.nan)
    return np.mean(parts, axis=0)


def _cells(report: Report, name: str, key: str, members: np.ndarray) -> Iterator[np.ndarray]:
    """The members' values for each of the means whose plain mean is the row's number. NaN is no value."""
    agents = per_agent_of(report)
    if key not in agents:
        return
    for part in report.rows[name].averages or (name,):
        values = agents[key + _members(report, part).key_suffix][members]
        yield values if part == name else np.where(_is_member(report, part)[members], values, np.nan)


def _over_runs_too(reports: Mapping[str, Report], drawn: _Drawn, bootstrap: Bootstrap) -> Resampled:
    variances, freedom = np.zeros((2, len(drawn.statistics), 2))
    for index, statistic in enumerate(drawn.statistics):
        for side, report in enumerate(reports[model] for model in statistic.models):
            if runs := len(report.runs):
                variances[index, side] = report.rows[drawn.row].sd[statistic.column.key] ** 2 / runs
                freedom[index, side] = runs - 1
    if not freedom.any():
        return drawn.resampled
    return with_training_luck(drawn.resampled, variances, freedom, [*_row_seed(drawn.row, bootstrap), 1])


def _summarise(reports: Mapping[str, Report], drawn: _Drawn, bootstrap: Bootstrap) -> Iterator[Estimate]:
    name, statistics, units = drawn.row, drawn.statistics, (drawn.units, drawn.kind)
    resampled, confidence = _over_runs_too(reports, drawn, bootstrap), bootstrap.confidence
    ours, theirs = np.array(
        [
            [0 if model is None else reports[model].rows[name].metrics[column.key] for model in (own, other)]
            for own, column, other in statistics
        ],
        float,
    ).T
    values, noise = ours - theirs, _ROUNDING * np.maximum(np.abs(ours), np.abs(theirs))
    low, high, p = resampled.test(values, confidence)
    for index, (_, column, reference) in enumerate(statistics):
        value, ends, rounding = float(values[index]), (float(low[index]), float(high[index])), noise[index]
        error = np.sqrt(resampled.variance[index])
        if reference is None:
            # Units that all agree, as when nobody misses, say nothing of how far other units might differ.
            possible = np.clip(ends, *column.bounds).tolist()
            lowest, highest = (math.nan, math.nan) if error <= rounding else possible
            yield Estimate(value, lowest, highest, *units)
        elif error <= rounding and abs(value) <= rounding:
            yield Difference(value, min(value, 0.0), max(value, 0.0), *units, reference, 1.0, False)
        else:
            significant = bool(p[index] <= 1 - confidence + 1e-12)
            yield Difference(value, *ends, *units, reference, float(p[index]), significant)
