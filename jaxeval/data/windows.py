"""Cuts long recordings into scenes: one recording at one present frame."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxeval.data.agent_types import AgentType, types_of_labels
from jaxeval.data.origins import scene_origins
from jaxeval.data.plausibility import check_resolution, check_speed, check_unit, in_metres
from jaxeval.data.recording import Recording
from jaxeval.data.scenes import Info, Role, Scenes, Source, ragged_range, scene_name
from jaxeval.errors import InputError
from jaxeval.limits import MAX_AGENTS, MAX_STEPS, check_limit

START_UP_S = 5.0
SLIDING_NOTE = (
    "The sliding windows are this project's reading of the buffer in Radwan et al. (2018), "
    "whose own rule was not available."
)
_CHUNK_POINTS = 2**19


@dataclasses.dataclass(frozen=True)
class _Rule:
    """What an agent needs to be scored. None stands for every step."""

    observed_steps: int | None = None
    future_steps: int | None = None
    scored_agents: int = 1
    start_up_s: float = 0.0
    keeps_unscored: bool = True


RULES = {
    "complete": _Rule(),
    "social_gan": _Rule(scored_agents=2, keeps_unscored=False),
    "partial": _Rule(future_steps=2),
    "sliding": _Rule(observed_steps=2, start_up_s=START_UP_S),
}


def asked_by_history(seen: np.ndarray, windows: str) -> np.ndarray:
    """The `Role` of agents with these `[N, H]` observed steps, if their futures turn out to be whole."""
    needed = RULES[windows].observed_steps or seen.shape[1]
    return np.where(seen[:, -needed:].all(axis=1), Role.SCORED, Role.CONTEXT)


def start_up_steps(seconds: float, dt: float) -> int:
    """The first step at least `seconds` after step 0."""
    return int(np.ceil(seconds / dt - 1e-9))


def check_lengths(obs_len: int, pred_len: int) -> None:
    if obs_len < 1 or pred_len < 1:
        raise InputError(f"obs_len and pred_len must be at least 1, not {obs_len} and {pred_len}")
    check_limit(obs_len + pred_len, MAX_STEPS, "observed and predicted steps")


def windowed(
    rows: Mapping[str, Sequence[Recording]],
    *,
    windows: str = "complete",
    obs_len: int = 8,
    pred_len: int = 12,
    unit: str | None = None,
    agent_type: AgentType = AgentType.UNKNOWN,
    **info: Any,
) -> Source:
    """The scenes of each table row's recordings. `info` holds the remaining fields of `Info`.

    `unit` is that of the positions, which become metres unless it is "px". Without it they are taken as
    metres, or as their file states, and are refused if the agents' speeds rule that out.
    `agent_type` is that of every agent, unless the recordings have a slice called `type`.
    """
    if windows not in RULES:
        raise InputError(f"unknown windows {windows!r}: choose from {', '.join(RULES)}")
    check_lengths(obs_len, pred_len)
    info.setdefault("protocol", "eth_ucy")
    if windows == "sliding":
        info["notes"] = (*info.get("notes", ()), SLIDING_NOTE)
    check_unit(unit)
    rows = {name: [in_metres(recording, unit) for recording in row] for name, row in rows.items()}
    recordings = [recording for row in rows.values() for recording in row]
    info["unit"] = _unit_of_results(recordings, unit)
    if unit not in (None, info["unit"]):
        info["options"] = {**info.get("options", {}), "unit": unit}
    described = Info(windows=windows, obs_len=obs_len, pred_len=pred_len, rows=tuple(rows), **info)
    for recording in recordings:
        check_resolution(recording)
        if unit is None and described.unit == "m":
            check_speed(recording, described.dt, described.slices.get("type", ()))

    cuts = {name: [_Cut(recording, described, agent_type) for recording in rows[name]] for name in rows}
    for name, row_cuts in cuts.items():
        if not any(len(cut.present_frames) for cut in row_cuts):
            longest = max((cut.longest_run for cut in row_cuts), default=0)
            raise InputError(
                f"no {windows} window of {obs_len} + {pred_len} steps fits "
                f"{', '.join(r.name for r in rows[name][:5])}: the longest unbroken track has {longest} steps"
            )
    if len({recording.heading is None for recording in recordings}) > 1:
        bare = next(recording.name for recording in recordings if recording.heading is None)
        raise InputError(f"{bare} has no heading, but other recordings do: give it in all or in none")
    if any(recording.size is not None for recording in recordings):
        for cut in itertools.chain(*cuts.values()):
            if cut.recording.size is None:
                unknown = np.zeros((len(cut.recording.frame), 2), np.float32)
                cut.recording = dataclasses.replace(cut.recording, size=unknown)
    dtypes = {
        "recording": np.array([recording.name for recording in recordings]).dtype,
        "frame": np.result_type(
            *{recording.frame_label(recording.frame[:0]).dtype for recording in recordings}
        ),
        "agent_id": np.result_type(*{recording.agent_names.dtype for recording in recordings}),
    }
    chunks = (
        chunk
        for row, row_cuts in enumerate(cuts.values())
        for cut in row_cuts
        for chunk in cut.chunks(row, dtypes)
    )
    return Source(described, chunks, sum(len(cut.present_frames) for row in cuts.values() for cut in row))


def _unit_of_results(recordings: Sequence[Recording], unit: str | None) -> str:
    in_pixels = {(recording.unit or unit) == "px": recording.name for recording in recordings}
    if len(in_pixels) > 1:
        raise InputError(f"{in_pixels[True]} is in pixels and {in_pixels[False]} is not: read them apart")
    return "px" if True in in_pixels else "m"


class _Cut:
    """The windows of one recording.

    All tracks lie end to end on one line of slots, with each hole shortened to a window's length. So
    a window is a run of slots, and memory follows the rows however far apart their frames are.
    """

    def __init__(self, recording: Recording, info: Info, agent_type: AgentType) -> None:
        self.recording, self.info, self.agent_type = recording, info, agent_type
        rule, frame, stride = RULES[info.windows], recording.frame, recording.stride
        reach = max(info.obs_len, info.pred_len + 1)

        gap, off_grid = np.divmod(np.diff(frame, prepend=frame[:1]), stride)
        same_track = (np.diff(recording.agent, prepend=-1) == 0) & (off_grid == 0)
        advance = np.where(same_track, np.minimum(gap, reach), reach)
        self.slot = np.cumsum(advance)
        self.row_at = np.full(advance.sum() + reach, -1, np.int32)
        self.row_at[self.slot] = np.arange(len(frame))

        run_starts = np.flatnonzero(~same_track | (gap != 1))
        run_lengths = np.diff(run_starts, append=len(frame))
        self.longest_run = int(run_lengths.max(initial=0))
        behind = ragged_range(np.ones_like(run_lengths), run_lengths)
        ahead = np.repeat(run_lengths, run_lengths) - behind
        self.scored = (behind >= min(rule.observed_steps or info.obs_len, info.obs_len)) & (
            ahead >= min(rule.future_steps or info.pred_len, info.pred_len)
        )
        if rule.start_up_s and len(frame):
            self.scored &= frame - frame.min() >= start_up_steps(rule.start_up_s, info.dt) * stride

        frames, scored_counts = np.unique(frame[self.scored], return_counts=True)
        self.present_frames = frames[scored_counts >= rule.scored_agents]
        self.by_frame = np.argsort(frame, kind="stable")
        ordered = frame[self.by_frame]
        self.starts = np.searchsorted(ordered, self.present_frames)
        self.counts = np.searchsorted(ordered, self.present_frames, side="right") - self.starts
        if len(self.counts):
            fullest = recording.frame_label(self.present_frames[self.counts.argmax()])
            check_limit(
                int(self.counts.max()), MAX_AGENTS, f"agents in {scene_name(recording.name, fullest)}"
            )

    def chunks(self, row: int, dtypes: Mapping[str, np.dtype]) -> Iterator[Scenes]:
        steps = self.info.obs_len + self.info.pred_len
        chunk_of_scene = np.cumsum(self.counts) * steps // _CHUNK_POINTS
        for scenes in np.split(np.arange(len(self.counts)), np.flatnonzero(np.diff(chunk_of_scene)) + 1):
            if len(scenes):
                yield self._scenes(scenes, row, dtypes)

    def _scenes(self, scenes: np.ndarray, row: int, dtypes: Mapping[str, np.dtype]) -> Scenes:
        recording, obs_len, counts = self.recording, self.info.obs_len, self.counts[scenes]
        present = self.by_frame[ragged_range(self.starts[scenes], counts)]
        origin = scene_origins(recording, present, counts, self.scored[present])
        if not RULES[self.info.windows].keeps_unscored:
            counts = np.add.reduceat(self.scored[present], np.cumsum(counts) - counts, dtype=np.int64)
            present = present[self.scored[present]]
        rows = self.row_at[self.slot[present, None] + np.arange(1 - obs_len, self.info.pred_len + 1)]
        valid, scored = rows >= 0, self.scored[present]
        # A track that returns after a hole is scored only up to the hole.
        valid[scored, obs_len:] = np.logical_and.accumulate(valid[scored, obs_len:], axis=1)

        # As complex numbers, the points gather and subtract as single items, several times faster.
        points = np.take(recording.position.view(np.complex128)[:, 0], rows)
        points -= np.repeat(origin.view(np.complex128), counts, axis=0)
        position = np.where(valid, points, 0).astype(np.complex64).view(np.float32)
        agent_type = np.full(len(present), self.agent_type, np.int8)
        if "type" in self.info.slices:
            agent_type = types_of_labels(self.info.slices["type"], recording.labels["type"][present])
        return Scenes(
            recording=np.full(len(scenes), recording.name, dtypes["recording"]),
            frame=recording.frame_label(self.present_frames[scenes]).astype(dtypes["frame"]),
            row=np.full(len(scenes), row),
            origin=origin,
            agent_count=counts,
            agent_id=recording.agent_names[recording.agent[present]].astype(dtypes["agent_id"]),
            role=np.where(scored, Role.SCORED, Role.CONTEXT),
            position=position.reshape(*rows.shape, 2),
            valid=valid,
            heading=None if recording.heading is None else np.where(valid, recording.heading[rows], 0),
            extras={name: label[present] for name, label in recording.labels.items()},
            agent_type=agent_type,
            size=None if recording.size is None else recording.size[present],
            asked=asked_by_history(valid[:, :obs_len], self.info.windows),
        )
