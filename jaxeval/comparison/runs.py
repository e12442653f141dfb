"""Several training runs of one model: their mean, and the uncertainty that they add to it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxeval.comparison.bootstrap import Resampled
from jaxeval.comparison.pairing import check_signatures
from jaxeval.errors import InputError
from jaxeval.limits import check_limit
from jaxeval.results.report import Report, Row

MAX_RUNS = 100
# Found by simulation, as the least that keeps two runs against a baseline near the test's level.
_CAUTION = 8


def over_runs(name: str, runs: Sequence[Report]) -> Report:
    """The report of the runs' means and standard deviations. A single run is returned as it is."""
    check_limit(len(runs), MAX_RUNS, f"runs of {name}")
    first, *others = runs
    if not others:
        return first
    check_signatures({f"run {number} of {name}": run for number, run in enumerate(runs, 1)})
    for number, run in enumerate(others, 2):
        if (run.modes, run.columns, list(run.rows)) != (first.modes, first.columns, list(first.rows)):
            raise InputError(
                f"runs 1 and {number} of {name} differ in their modes, metrics or rows, so they are not "
                "runs of one model: give each its own name"
            )
    return dataclasses.replace(
        first,
        rows={row: _mean_row([run.rows[row] for run in runs]) for row in first.rows},
        notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
        per_agent=None,
        reweighable=None,
        runs=tuple(runs),
    )


def _mean_row(rows: Sequence[Row]) -> Row:
    first = rows[0]
    values = {key: np.array([row.metrics[key] for row in rows]) for key in first.metrics}
    with np.errstate(invalid="ignore"):  # an infinite value has no spread
        sd = {key: float(each.std(ddof=1)) for key, each in values.items()}
    return dataclasses.replace(
        first,
        metrics={key: float(each.mean()) for key, each in values.items()},
        sd=sd,
        counts={key: min(row.counts[key] for row in rows) for key in first.counts},
        counters={key: max(row.counters[key] for row in rows) for key in first.counters},
        error_by_step=np.mean([row.error_by_step for row in rows], axis=0).tolist(),
    )


def with_training_luck(
    resampled: Resampled, variances: np.ndarray, freedom: np.ndarray, seed: Sequence[int]
) -> Resampled:
    """Adds the spread of the runs to that of the data.

    This is Obuchowski and Rockette's model for readers and cases, with runs as the readers. Noise that is
    one run's own on each unit shows in both spreads, so it is taken out of the data's.

    Args:
        resampled: M statistics of the runs' means.
        variances: `[M, sides]` the squared standard error of each side's mean over its runs.
        freedom: `[M, sides]` each side's runs less one.
        seed: For the draws.
    """
    errors, variance = resampled.errors(), resampled.variance.copy()
    for index in np.flatnonzero(variances.sum(axis=1) > 0):
        of_runs, of_data = variances[index], max(variance[index] - resampled.run_noise[index], 0)
        if np.isnan(of_data):
            continue
        # Welch's degrees of freedom. A few runs can agree by chance, so their spread counts for more.
        cautious = of_runs * (1 + _CAUTION / freedom[index].sum() ** 2)
        degrees = (cautious.sum() + of_data) ** 2 / (cautious**2 / np.maximum(freedom[index], 1)).sum()
        random, size = np.random.default_rng(seed), errors.shape[1]
        kept = np.sqrt(of_data / variance[index]) if of_data else 0
        both = kept * errors[index] + np.sqrt(of_runs.sum()) * random.standard_normal(size)
        errors[index] = both / np.sqrt(random.chisquare(degrees, size) / degrees)
        variance[index] = of_runs.sum() + of_data
    return Resampled.of_errors(variance, errors, resampled.run_noise)
