"""mAP and soft mAP when each scenario counts a given number of times, as in a bootstrap's resample."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxeval.results.report import ALL, Figures
from jaxeval.waymo.motion.buckets import Shape
from jaxeval.waymo.motion.groups import GroupScores
from jaxeval.waymo.motion.state import MotionState
from jaxeval.waymo.motion.tables import PRECISIONS


class Cell(NamedTuple):
    """A row of the table: a type's code, and the place of its horizon."""

    object_type: int
    step: int


class _Ranking:
    """One bucket's samples in one cell, sorted once. Weights then only have to be added up.

    Precision peaks only at true samples, so a false sample is counted at the next true one in rank.
    """

    def __init__(
        self, groups: GroupScores[np.ndarray], scene: np.ndarray, rows: np.ndarray, step: int
    ) -> None:
        from scipy.sparse import csr_array  # not at the top, since only intervals need it

        self._scene, score, counted = scene[rows], groups.score[rows], groups.counted[rows]
        is_true, matched = counted & groups.is_true[rows, step], groups.matched[rows, step]
        owner = np.broadcast_to(self._scene[:, None], score.shape)
        order = np.argsort(-score[is_true])
        self._true_scene, ranked = owner[is_true][order], -score[is_true][order]

        def filed(is_false: np.ndarray) -> csr_array:
            place = np.searchsorted(ranked, -score[is_false])
            leads = place < len(ranked)
            entries = np.ones(leads.sum(), np.float32), (place[leads], owner[is_false][leads])
            return csr_array(entries, shape=(len(ranked), scene.max() + 1))

        self._misses, self._further_matches = filed(counted & ~matched), filed(counted & matched & ~is_true)

    def precisions(self, weights: np.ndarray) -> np.ndarray:
        """`[2, B]` the plain and the soft average precision; NaN where no group of the bucket is drawn."""
        true = weights[self._true_scene]
        found, weights = true.cumsum(axis=0), weights[: self._misses.shape[1]]
        misses, areas = self._misses @ weights, []
        for false in (misses + self._further_matches @ weights, misses):
            precision = found / np.maximum(found + false.cumsum(axis=0), 1)
            envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
            areas.append((true * envelope).sum(axis=0, dtype=np.float64))
        with np.errstate(invalid="ignore"):
            return np.array(areas) / weights[self._scene].sum(axis=0)


@dataclasses.dataclass(frozen=True, eq=False)
class WeightedPrecisions:
    """A report's `Reweighable`.

    Attributes:
        state: It holds host arrays `[scenarios, groups, ...]`.
        scenes: For each of its parts, `[scenarios]` their `Batch.index`.
        cells: By the row's name.
    """

    state: MotionState
    scenes: Sequence[np.ndarray]
    cells: Mapping[str, Cell]

    def under(self, weights: np.ndarray) -> Figures:
        weights = np.ascontiguousarray(weights, np.float32)  # exact, since they are counts
        by_row = {
            name: _mean_of_known([ranking.precisions(weights) for ranking in rankings])
            for name, rankings in self._rankings.items()
            if rankings
        }
        if by_row:
            by_row[ALL] = _mean_of_known(list(by_row.values()))
        return {(name, key): pair[i] for name, pair in by_row.items() for i, key in enumerate(PRECISIONS)}

    @functools.cached_property
    def _rankings(self) -> dict[str, list[_Ranking]]:
        groups, parts = self.state.groups(), zip(self.scenes, self.state.parts, strict=True)
        scene = np.concatenate([np.repeat(index, part.bucket.shape[1]) for index, part in parts])
        scene = np.where(groups.object_type > 0, scene, 0)
        rankings: dict[str, list[_Ranking]] = {}
        for name, cell in self.cells.items():
            measured = (groups.object_type == cell.object_type) & groups.has_fde[:, cell.step]
            pools = (np.flatnonzero(measured & (groups.bucket == b.value)) for b in Shape if b != Shape.NONE)
            rankings[name] = [_Ranking(groups, scene, rows, cell.step) for rows in pools if len(rows)]
        return rankings


def _mean_of_known(values: Sequence[np.ndarray]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / np.isfinite(np.stack(values)).sum(axis=0)
