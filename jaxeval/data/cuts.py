"""Cuts one recording into scenes, each of which is the recording at one present frame."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxeval.data.agent_types import AgentType, types_of_labels
from jaxeval.data.origins import scene_origins
from jaxeval.data.parallel import in_threads
from jaxeval.data.recording import Recording
from jaxeval.data.scenes import Info, Role, Scenes, ragged_range, scene_name
from jaxeval.data.tables.table import EXACT
from jaxeval.kinematics import backward_differences
from jaxeval.limits import MAX_AGENTS, check_limit

_CHUNK_POINTS = 2**19


@dataclasses.dataclass(frozen=True)
class Rule:
    """The steps that an agent needs in order to be scored. None stands for every step."""

    observed_steps: int | None = None
    future_steps: int | None = None
    scored_agents: int = 1
    start_up_s: float = 0.0
    keeps_unscored: bool = True

    def has_history(self, seen: np.ndarray) -> np.ndarray:
        """Whether each agent has enough history to be scored, given its `[N, H]` observed steps."""
        needed = seen[:, -(self.observed_steps or seen.shape[1]) :]
        return np.logical_and.reduce(needed.T.copy())  # NumPy is slow along a short last axis


class SharedForm(NamedTuple):
    """What the scenes of all recordings have in common."""

    recording: np.dtype
    frame: np.dtype
    agent_id: np.dtype
    has_heading: bool
    has_size: bool
    agent_type: AgentType

    @classmethod
    def of(cls, recordings: Sequence[Recording], agent_type: AgentType) -> "SharedForm":
        frames = np.concatenate([recording.frame_label(recording.frame[-1:]) for recording in recordings])
        return cls(
            np.array([recording.name for recording in recordings]).dtype,
            # Tables of predictions hold their times as floats, and must find scenes named by nanoseconds.
            np.dtype(float) if np.abs(frames).max(initial=0) >= EXACT else frames.dtype,
            np.result_type(*{recording.agent_names.dtype for recording in recordings}),
            any(recording.heading is not None for recording in recordings),
            any(recording.size is not None for recording in recordings),
            agent_type,
        )


class Cut:
    """The windows of one recording.

    All tracks lie end to end on one line of slots, with each hole shortened to a window's length. So
    a window is a run of slots, and memory follows the rows however far apart their frames are.
    """

    def __init__(
        self, recording: Recording, info: Info, rule: Rule, start_up: int, window_stride: int
    ) -> None:
        """No scene lies in the first `start_up` steps, and scenes are `window_stride` steps apart."""
        self.recording, self.info, self.rule = recording, info, rule
        frame, stride, estimates = recording.frame, recording.stride, recording.estimates
        reach = max(info.obs_len, info.pred_len + 1)

        gap, off_grid = np.divmod(np.diff(frame, prepend=frame[:1]), stride)
        same_track = (np.diff(recording.agent, prepend=-1) == 0) & (off_grid == 0)
        advance = np.where(same_track, np.minimum(gap, reach), reach)
        self.slot = np.cumsum(advance)
        self.row_at = np.full(advance.sum() + reach, -1, np.int32)
        self.row_at[self.slot] = np.arange(len(frame))

        behind, ahead = self._unbroken_steps(~same_track | (gap != 1))
        observed = min(rule.observed_steps or info.obs_len, info.obs_len)
        self.scored = (behind >= observed) & (ahead >= min(rule.future_steps or info.pred_len, info.pred_len))
        if estimates is not None:
            self.scored &= estimates.is_present
        self.has_whole_window = bool(self.scored.any())
        if recording.target is not None:
            self.scored &= recording.target
        self.has_target = bool(self.scored.any())
        if len(frame) and (start_up or window_stride > 1):
            waited = (frame - frame.min()) // stride - max(start_up, observed - 1)
            self.scored &= (waited >= 0) & (waited % window_stride == 0)

        self.by_frame = np.argsort(frame, kind="stable")
        if estimates is not None:
            self.by_frame = self.by_frame[estimates.is_present[self.by_frame]]
        ordered = frame[self.by_frame]
        starts = np.flatnonzero(np.diff(ordered, prepend=ordered[:1] - 1))
        kept = np.add.reduceat(self.scored[self.by_frame], starts, dtype=np.int64) >= rule.scored_agents
        self.starts, self.counts = starts[kept], np.diff(starts, append=len(ordered))[kept]
        self.present_frames = ordered[self.starts]
        if len(self.counts):
            fullest = recording.frame_label(self.present_frames[self.counts.argmax()])
            check_limit(
                int(self.counts.max()), MAX_AGENTS, f"agents in {scene_name(recording.name, fullest)}"
            )

    def _unbroken_steps(self, is_start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the steps of its track up to and with it, and the known steps after it."""
        estimates = self.recording.estimates
        if estimates is not None:  # estimates count as a hole if the next real sample comes too late
            is_start[1:] |= ~estimates.is_confirmed[:-1] & (estimates.until[:-1] <= self.recording.frame[1:])
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=len(is_start))
        known = (
            lengths if estimates is None else np.add.reduceat(estimates.is_confirmed, starts, dtype=np.int64)
        )
        self.longest_run = int(known.max(initial=0))
        behind = ragged_range(np.ones_like(lengths), lengths)
        return behind, np.repeat(known, lengths) - behind

    def parts(self) -> Iterator[tuple[np.ndarray, int]]:
        """The numbers of all scenes, in runs of a bounded size, each with its count of points."""
        points = self.counts * (self.info.obs_len + self.info.pred_len)
        ends = np.flatnonzero(np.diff(np.cumsum(points) // _CHUNK_POINTS)) + 1
        for scenes in np.split(np.arange(len(points)), ends):
            if len(scenes):
                yield scenes, int(points[scenes].sum())

    def scenes(self, scenes: np.ndarray, row: int, form: SharedForm) -> Scenes:
        """The scenes with these numbers. `row` is their row in the table of results."""
        recording, obs_len, counts = self.recording, self.info.obs_len, self.counts[scenes]
        present = self.by_frame[ragged_range(self.starts[scenes], counts)]
        as_known = recording
        if recording.estimates is not None:
            as_known = dataclasses.replace(recording, position=recording.estimates.position)
        origin = scene_origins(as_known, present, counts, self.scored[present])
        if not self.rule.keeps_unscored:
            counts = np.add.reduceat(self.scored[present], np.cumsum(counts) - counts, dtype=np.int64)
            present = present[self.scored[present]]
        scored = self.scored[present]
        points, valid, heading = self._tracks(present, as_known)
        if self.rule.future_steps:  # a track that returns after a hole is scored only up to the hole
            valid[scored, obs_len:] = np.logical_and.accumulate(valid[scored, obs_len:], axis=1)
        points -= np.repeat(origin.view(np.complex128), counts, axis=0)
        points = points.astype(np.complex64)
        points[~valid] = 0
        position = points.view(np.float32).reshape(*valid.shape, 2)
        if form.has_heading:
            heading = _completed(
                np.full(valid.shape, np.nan) if heading is None else heading, position, valid
            )

        is_asked = self.rule.has_history(valid[:, :obs_len])
        if recording.target is not None:
            is_asked &= recording.target[present]
        agent_type = np.full(len(present), form.agent_type, np.int8)
        if "type" in self.info.slices:
            agent_type = types_of_labels(self.info.slices["type"], recording.labels["type"][present])
        size = np.zeros((len(present), 2), np.float32) if form.has_size else None
        return Scenes(
            recording=np.full(len(scenes), recording.name, form.recording),
            frame=recording.frame_label(self.present_frames[scenes]).astype(form.frame),
            row=np.full(len(scenes), row),
            origin=origin,
            agent_count=counts,
            agent_id=recording.agent_names[recording.agent[present]].astype(form.agent_id),
            role=np.where(scored, Role.SCORED, Role.CONTEXT),
            position=position,
            valid=valid,
            heading=heading,
            extras={name: label[present] for name, label in recording.labels.items()},
            agent_type=agent_type,
            size=size if recording.size is None else recording.size[present],
            asked=np.where(is_asked, Role.SCORED, Role.CONTEXT),
        )

    def _tracks(
        self, present: np.ndarray, as_known: Recording
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """`[N, H + T]` complex points, where they are valid, and headings, around these rows."""
        recording, obs_len = self.recording, self.info.obs_len
        rows = sliding_window_view(self.row_at, obs_len + self.info.pred_len)[
            self.slot[present] - (obs_len - 1)
        ]
        points, valid = recording.points.take(rows), rows >= 0
        heading = None if recording.heading is None else recording.heading.take(rows)
        if (estimates := recording.estimates) is not None:
            is_estimate = np.zeros_like(valid)
            is_estimate[:, :obs_len] = (
                estimates.until.take(rows[:, :obs_len]) > recording.frame[present, None]
            )
            valid &= is_estimate | estimates.is_confirmed.take(rows)
            points[is_estimate] = as_known.points.take(rows[is_estimate])
            if heading is not None and estimates.heading is not None:
                heading[is_estimate] = estimates.heading.take(rows[is_estimate])
        return points, valid, heading


def _completed(heading: np.ndarray, position: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Fills missing headings with the direction of the latest movement. Invalid steps get 0."""
    heading = np.where(valid, heading, 0)
    if (agents := np.isnan(heading).any(axis=1)).any():
        velocity, direction = backward_differences(position[agents], valid[agents], 1.0)
        latest = np.maximum.accumulate(np.where(velocity.any(axis=-1), np.arange(valid.shape[1]), 0), axis=1)
        recorded = heading[agents]
        heading[agents] = np.where(
            np.isnan(recorded), np.take_along_axis(direction, latest, axis=1), recorded
        )
    return heading


def in_chunks(rows: Iterable[Sequence[Cut]], form: SharedForm) -> Iterator[Scenes]:
    """The scenes of each row's cuts. Short recordings share a chunk, since each has a fixed cost to store."""

    def plans() -> Iterator[list[Callable[[], Scenes]]]:
        plan: list[Callable[[], Scenes]] = []
        planned = 0
        for row, cut in ((row, cut) for row, cuts in enumerate(rows) for cut in cuts):
            for scenes, points in cut.parts():
                plan.append(functools.partial(cut.scenes, scenes, row, form))
                planned += points
                if 2 * planned >= _CHUNK_POINTS:
                    yield plan
                    plan, planned = [], 0
        if plan:
            yield plan

    # One thread cuts the next chunk while this one is stored.
    return in_threads(lambda plan: Scenes.joined([part() for part in plan]), plans(), cores=1)
