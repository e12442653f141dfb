"""Confidence intervals beside `scipy.stats.bootstrap`."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from scipy import stats

import jaxeval
from benchmarks.harness import Case, Settings
from jaxeval.results.report import AVERAGE, Report

RESAMPLES = 10_000
_SCIPY_BATCH = 100  # without it, SciPy holds every resample at once: gigabytes on ETH/UCY
_SIMULATED_FRAMES = {"small": 600, "validation": 5000}


def cases(settings: Settings) -> Iterator[Case]:
    """SciPy's percentile intervals are another method, so the sides agree on the means alone."""
    for size in settings.sizes:
        if size not in _SIMULATED_FRAMES:
            continue
        if size == "validation" and settings.data is not None:
            data = jaxeval.prepare("eth_ucy", settings.data / "eth_ucy")
        else:
            data = jaxeval.prepare("simulated", frames=_SIMULATED_FRAMES[size])
        whole = jaxeval.evaluate("constant_velocity", data, per_agent=True)
        for count in (1, len(whole.columns)):
            report = dataclasses.replace(whole, columns=whole.columns[:count])
            peers = {
                "SciPy over agents": functools.partial(_scipy, report, by_track=False),
                "SciPy over track sums": functools.partial(_scipy, report, by_track=True),
            }
            metrics = ", ".join(column.key for column in report.columns)
            name = f"{RESAMPLES:,} resamples of {metrics}, {data.agent_count:,} agents of {data.info.dataset}"
            targets = {"SciPy over agents": 10.0} if size == "validation" else {}
            yield Case(name, size, "host", functools.partial(_ours, report), peers, targets)


def _rows(report: Report) -> list[str]:
    return [name for name in report.rows if name != AVERAGE]


def _ours(report: Report) -> np.ndarray:
    found = jaxeval.intervals(report, resamples=RESAMPLES)
    return np.array([[found[name][column.key].value for column in report.columns] for name in _rows(report)])


def _scipy(report: Report, *, by_track: bool) -> np.ndarray:
    """Over agents is the obvious call, and too narrow. Over track sums is right, and the fastest form."""
    agents, means = report.per_agent, []
    assert agents is not None
    options = {"n_resamples": RESAMPLES, "batch": _SCIPY_BATCH, "method": "percentile", "rng": 0}
    for name in _rows(report):
        in_row = agents["row"] == name
        recording = np.unique(agents["recording"][in_row], return_inverse=True)[1]
        ids = agents["agent_id"][in_row]
        track = np.unique(recording * (ids.max() + 1) + ids, return_inverse=True)[1]
        for column in report.columns:
            values = agents[column.key][in_row].astype(float)
            known = ~np.isnan(values)
            if by_track:
                sums, counts = np.bincount(track[known], values[known]), np.bincount(track[known])
                stats.bootstrap((sums, counts), _ratio, paired=True, **options)
            else:
                stats.bootstrap((values[known],), np.mean, **options)
            means.append(values[known].mean())
    return np.reshape(means, (-1, len(report.columns)))


def _ratio(sums: np.ndarray, counts: np.ndarray, axis: int) -> np.ndarray:
    return sums.sum(axis) / counts.sum(axis)
