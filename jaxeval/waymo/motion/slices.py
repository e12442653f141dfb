"""The leaderboard's mean over the groups that carry each of the user's labels."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxeval.results.report import ALL, Figures, Members, Report, Reweighable
from jaxeval.waymo.motion.config import MotionConfig
from jaxeval.waymo.motion.groups import GroupScores
from jaxeval.waymo.motion.report import motion_report
from jaxeval.waymo.motion.state import MotionState

Slices = tuple[tuple[str, tuple[str, ...]], ...]
_NOTE = "A label's row is the same mean over the cells that its own groups fill, with mAP ranked among them."


class Sample(NamedTuple):
    """What is kept of a batch of S scenarios, each with M groups of N members."""

    groups: GroupScores
    members: np.ndarray | Array  # [S, M] how many each group has
    scene: np.ndarray | Array  # [S] the `Batch.index`
    labels: Mapping[str, np.ndarray | Array]  # [S, M, N] for each slicing


def sliced_report(samples: Sequence[Sample], config: MotionConfig, protocol: str, slices: Slices) -> Report:
    """The leaderboard's rows, and one for each label. A pair counts, whole, under each member's label."""

    def report_of(samples: Sequence[Sample]) -> Report:
        parts, members, scenes, _ = zip(*samples, strict=True)
        return motion_report(MotionState(parts, None, config), members, scenes, protocol)

    report = report_of(samples)
    if not slices:
        return report
    rows, reweighable = dict(report.rows), {}
    for name, labels in slices:
        for code, label in enumerate(labels):
            own = report_of([_labelled(sample, name, code) for sample in samples])
            rows[f"{name}/{label}"] = dataclasses.replace(own.rows[ALL], members=Members(name, label))
            if own.reweighable and own.rows[ALL].agents:
                reweighable[f"{name}/{label}"] = own.reweighable
    assert report.reweighable is not None
    return dataclasses.replace(
        report,
        rows=rows,
        notes=[*report.notes, _NOTE],
        reweighable=_WithSlices(report.reweighable, reweighable),
    )


def _labelled(sample: Sample, name: str, code: int) -> Sample:
    """The scenarios that have the label, with their other groups turned into padding."""
    chosen = (np.asarray(sample.labels[name]) == code).any(axis=-1) & (np.asarray(sample.members) > 0)
    kept = np.flatnonzero(chosen.any(axis=1))
    groups = sample.groups._replace(object_type=np.where(chosen, sample.groups.object_type, np.int8(0)))
    members = np.where(chosen, sample.members, 0)
    return Sample(GroupScores(*(field[kept] for field in groups)), members[kept], sample.scene[kept], {})


@dataclasses.dataclass(frozen=True, eq=False)
class _WithSlices:
    whole: Reweighable
    by_row: Mapping[str, Reweighable]

    def under(self, weights: np.ndarray) -> Figures:
        figures = dict(self.whole.under(weights))
        for name, own in self.by_row.items():
            figures |= {
                (name, key): values for (row, key), values in own.under(weights).items() if row == ALL
            }
        return figures
