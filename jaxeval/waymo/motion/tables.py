"""From each group's results to tables by object type and horizon, on the host in float64."""

import numpy as np

from jaxeval.waymo.motion.buckets import Shape
from jaxeval.waymo.motion.config import OBJECT_TYPES
from jaxeval.waymo.motion.groups import GroupScores

MEANS = ("min_ade", "min_fde", "miss_rate", "overlap_rate")
PRECISIONS = ("mean_average_precision", "soft_mean_average_precision")
Tables = dict[str, np.ndarray]


def group_values(groups: GroupScores) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each metric that is a mean over groups: the values [G, S], and where they exist."""
    return {
        "min_ade": (groups.min_ade, groups.has_ade),
        "min_fde": (groups.min_fde, groups.has_fde),
        "miss_rate": (~groups.matched.any(-1), groups.has_fde),
        "overlap_rate": (groups.overlap, groups.has_fde | True),
    }


def tabulate(groups: GroupScores[np.ndarray]) -> tuple[Tables, Tables]:
    """Returns each metric's values and counts of groups, [3, S], for host arrays of G groups."""
    shape = (len(OBJECT_TYPES), groups.min_ade.shape[-1])
    values = {name: np.full(shape, np.nan) for name in MEANS + PRECISIONS}
    counts = {name: np.zeros(shape, np.int64) for name in values}
    for row in range(len(OBJECT_TYPES)):
        of_type = _select(groups, groups.object_type == row + 1)
        for name, (value, measured) in group_values(of_type).items():
            counts[name][row] = count = measured.sum(0)
            total = np.where(measured, value, 0).sum(0, dtype=np.float64)
            np.divide(total, count, out=values[name][row], where=count > 0)
        pools = [_pool(of_type, bucket) for bucket in Shape if bucket != Shape.NONE]
        precisions, sizes = map(np.array, zip(*pools, strict=True))
        filled = (sizes > 0).sum(0)
        for name, total in zip(PRECISIONS, precisions.sum(0), strict=True):
            counts[name][row] = sizes.sum(0)
            np.divide(total, filled, out=values[name][row], where=filled > 0)
    return values, counts


def average_precision(true_scores: np.ndarray, false_scores: np.ndarray, groups: int) -> float:
    """The area under the interpolated precision-recall curve. False samples lead in a tie.

    Precision peaks only at true samples, so it is enough to count the false ones ahead of each.

    >>> average_precision(np.array([0.6]), np.array([0.9]), groups=2)
    0.25
    """
    ahead = len(false_scores) - np.searchsorted(np.sort(false_scores), np.sort(true_scores))
    found = np.arange(len(true_scores), 0, -1)
    return float(np.maximum.accumulate(found / (found + ahead)).sum() / groups)


def _select(groups: GroupScores[np.ndarray], keep: np.ndarray) -> GroupScores:
    rows = np.flatnonzero(keep)
    return GroupScores(*(field.take(rows, axis=0) for field in groups))


def _pool(groups: GroupScores[np.ndarray], bucket: Shape) -> tuple[np.ndarray, np.ndarray]:
    """One bucket's plain and soft average precision [2, S], 0 where its size [S] is 0."""
    rows = np.flatnonzero(groups.bucket == bucket.value)
    score, counted, defined, matched, is_true = (
        field.take(rows, axis=0)
        for field in (groups.score, groups.counted, groups.has_fde, groups.matched, groups.is_true)
    )
    sizes = defined.sum(0)
    precisions = np.zeros((2, len(sizes)))
    unranked = np.isnan(score)
    for step in np.flatnonzero(sizes):
        sample = counted & defined[:, step, None]
        true = sample & is_true[:, step]
        true_scores = score[true]
        for soft, false in enumerate((sample ^ true, sample & ~matched[:, step])):
            precisions[soft, step] = average_precision(true_scores, score[false], sizes[step])
        if (sample & unranked).any():
            precisions[:, step] = np.nan
    return precisions, sizes
