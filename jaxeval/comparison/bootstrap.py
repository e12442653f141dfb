"""A studentised bootstrap over independent units.

Each resample gives an error over its own standard error, and the quantiles of that ratio set the interval.
Percentiles of the resampled means would be simpler, but cover too seldom where units are few, unequal and
skewed, as pedestrians' tracks are.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

MIN_UNITS = 5
_MOST_DRAWN = 2048  # more units are pooled at random into this many, which leaves them independent
_BLOCK_DRAWS = 2**16  # so that a block of resamples stays in the cache
# A resample that misses every rare event has no spread, and would otherwise be infinitely far out.
_LEAST_ERROR_RATIO = 0.25
_TINY = 1e-100


def contributions(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`[2, U]` what each unit adds to the mean `sums.sum() / counts.sum()`: its residual, and its share.

    The residuals add up to 0 and the shares to 1. They are NaN if too few units have a value.
    """
    if np.count_nonzero(counts) < MIN_UNITS:
        return np.full((2, len(sums)), np.nan)
    shares = counts / counts.sum()
    return np.stack([sums / counts.sum() - shares * (sums.sum() / counts.sum()), shares])


@dataclasses.dataclass(frozen=True)
class Resampled:
    """M statistics under B resamples.

    Attributes:
        variance: `[M]` the squared standard error.
        shifts: `[M, B]` how far each resample moves the statistic.
        variances: `[M, B]` the squared standard error as each resample would estimate it.
        run_noise: `[M]` the part of `variance` that is each training run's own, if there are several.
    """

    variance: np.ndarray
    shifts: np.ndarray
    variances: np.ndarray
    run_noise: np.ndarray

    @classmethod
    def of_errors(cls, variance: np.ndarray, errors: np.ndarray, run_noise: np.ndarray) -> "Resampled":
        """From `[M, B]` draws that already allow for the doubt in the standard error."""
        return cls(variance, errors, np.broadcast_to(variance[:, None], errors.shape), run_noise)

    @classmethod
    def average(cls, parts: Sequence["Resampled"]) -> "Resampled":
        """The plain mean of statistics that were resampled apart from each other."""
        count = len(parts)
        return cls(
            np.sum([part.variance for part in parts], axis=0) / count**2,
            np.sum([part.shifts for part in parts], axis=0) / count,
            np.sum([part.variances for part in parts], axis=0) / count**2,
            np.sum([part.run_noise for part in parts], axis=0) / count**2,
        )

    def errors(self) -> np.ndarray:
        """`[M, B]` draws of the statistic's error."""
        variance = self.variance[:, None]
        floor = np.maximum(_LEAST_ERROR_RATIO**2 * variance, _TINY)
        return self.shifts * np.sqrt(variance / np.maximum(self.variances, floor))

    def test(self, values: np.ndarray, confidence: float) -> np.ndarray:
        """`[3, M]` the intervals' low and high ends, and two-sided p-values for a true value of 0.

        Each end is the further of the symmetric and the equal-tailed interval's: the first holds up under
        unequal units, the second under skew. An interval leaves out 0 just when p <= 1 - confidence.
        """
        errors, values, resamples = np.sort(self.errors(), axis=1), values[:, None], self.shifts.shape[1]
        outside = int((1 - confidence) * (1 + resamples) + 1e-9)
        reach = np.sort(np.abs(errors), axis=1)[:, -outside]
        low = values[:, 0] - np.maximum(reach, errors[:, -(outside // 2)])
        high = values[:, 0] + np.maximum(reach, -errors[:, outside // 2 - 1])
        both_sides = 1 + (np.abs(errors) >= np.abs(values)).sum(axis=1)
        own_side = 1 + (errors * np.sign(values) >= np.abs(values)).sum(axis=1)
        p = np.minimum(np.maximum(both_sides, 2 * own_side) / (1 + resamples), 1)
        return np.stack([low, high, np.where(np.isnan(low), np.nan, p)])


def variance_of(parts: np.ndarray) -> np.ndarray:
    """`[...]` the jackknife's squared standard error, from `[..., 2, U]` `contributions`."""
    return (_jackknife_weights(parts[..., 1, :]) * parts[..., 0, :] ** 2).sum(axis=-1)


def _jackknife_weights(share: np.ndarray) -> np.ndarray:
    """A large unit pulls the mean toward itself, and so hides part of its residual."""
    units = max(share.shape[-1], 1)
    return (units - 1) / units / (1 - share) ** 2


def resample(
    parts: np.ndarray, run_noise: np.ndarray, resamples: int, random: np.random.Generator
) -> Resampled:
    """Draws U of the U units with replacement, the same ones for each of `[M, 2, U]` `contributions`."""
    statistics, _, units = parts.shape
    if units < MIN_UNITS:
        unknown = np.full((statistics, resamples), np.nan)
        return Resampled.of_errors(unknown[:, 0], unknown, run_noise)
    residual, share = parts.swapaxes(0, 1)
    weight = _jackknife_weights(share)
    terms = np.concatenate(
        [residual, share, weight * residual**2, weight * residual * share, weight * share**2]
    )
    residual, share, squares, products, share_squares = np.split(_resampled_sums(terms, resamples, random), 5)
    share = np.maximum(share, _TINY)
    shifts = residual / share
    variances = (squares - shifts * (2 * products - shifts * share_squares)) / share**2
    return Resampled(variance_of(parts), shifts, variances, run_noise)


def _resampled_sums(terms: np.ndarray, resamples: int, random: np.random.Generator) -> np.ndarray:
    """`[N, B]` from `[N, U]`, as a product with the number of times that each unit is drawn."""
    if (units := terms.shape[1]) > _MOST_DRAWN:
        starts = np.arange(_MOST_DRAWN) * units // _MOST_DRAWN
        terms, units = np.add.reduceat(terms[:, random.permutation(units)], starts, axis=1), _MOST_DRAWN
    terms, sums, block = terms.T.copy(), np.empty((resamples, len(terms))), _BLOCK_DRAWS // units
    offsets = np.arange(block)[:, None] * units
    for start in range(0, resamples, block):
        size = min(block, resamples - start)
        draws = random.integers(units, size=(size, units))
        draws += offsets[:size]
        times_drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(size, units)
        np.matmul(times_drawn.astype(float), terms, out=sums[start : start + size])
    return sums.T.copy()
