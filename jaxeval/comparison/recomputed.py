"""The bootstrap of figures that are not means, such as average precision, which each resample computes anew.

That is costly, so a few hundred resamples estimate only the error's bias and spread. Its shape is Student's
t.
"""

from collections.abc import Sequence

import numpy as np

from jaxeval.comparison.bootstrap import MIN_UNITS, Resampled
from jaxeval.results.report import Figures, Report

MOST_RECOMPUTED = 400
# Average precision is too high on little data. In simulations, resamples showed only a part of that bias.
_BIAS_RATIO = 1.5
_BLOCK = 50  # resamples at a time, which bounds the memory


class Recomputed:
    """One run's figures in each resample of the units. One seed draws the same units for every run."""

    def __init__(self, run: Report, scene: np.ndarray, unit: np.ndarray, resamples: int, seed: int) -> None:
        """`scene` and `unit` are each agent's."""
        self._run, self._count = run, min(resamples, MOST_RECOMPUTED)
        self._blocks: list[Figures] = []
        if run.reweighable is None:
            return
        unit_of_scene, units = np.zeros(scene.max() + 1, int), unit.max() + 1
        unit_of_scene[scene] = unit
        random = np.random.default_rng(seed)
        for start in range(0, self._count, _BLOCK):
            draws = random.integers(units, size=(min(_BLOCK, self._count - start), units))
            times_drawn = np.stack([np.bincount(one, minlength=units) for one in draws], axis=1)
            self._blocks.append(run.reweighable.under(times_drawn[unit_of_scene]))

    def shifts(self, row: str, key: str) -> np.ndarray:
        """`[B]` how far each resample moves the figure; NaN where it has no value."""
        if not self._blocks or (row, key) not in self._blocks[0]:
            return np.full(self._count, np.nan)
        return np.concatenate([block[row, key] for block in self._blocks]) - self._run.rows[row].metrics[key]


def from_shifts(
    sides: Sequence[Sequence[np.ndarray]], units: int, resamples: int, random: np.random.Generator
) -> Resampled:
    """For each statistic, `sides` holds its model's `[runs, B]` shifts, then any reference's."""
    variance, bias, run_noise = np.full((3, len(sides)), np.nan)
    for index, (ours, *reference) in enumerate(sides if units >= MIN_UNITS else ()):
        shifts = ours.mean(axis=0) - sum(theirs.mean(axis=0) for theirs in reference)
        if (known := np.isfinite(shifts)).any():
            variance[index] = shifts[known].var() * units / (units - 1)
            bias[index] = _BIAS_RATIO * shifts[known].mean()
            several = [runs[:, known] for runs in (ours, *reference) if len(runs) > 1]
            run_noise[index] = sum(runs.var(axis=0, ddof=1).mean() / len(runs) for runs in several)
    shape = random.standard_t(max(min(units, MOST_RECOMPUTED) - 1, 1), resamples)
    return Resampled.of_errors(variance, bias[:, None] + np.sqrt(variance)[:, None] * shape, run_noise)
