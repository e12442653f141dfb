"""Turns a table's frames or times into recordings on a regular grid, or names the row that fits none."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from jaxeval.data.plausibility import check_column_order, check_spellings
from jaxeval.data.recording import Recording
from jaxeval.data.tables.clock import IGNORE_THE_CLOCK, JITTER, LONG_PAUSE, Step, follow_clock, unix_tick_s
from jaxeval.data.tables.table import Table, is_whole
from jaxeval.data.tables.units import SECONDS
from jaxeval.errors import InputError
from jaxeval.limits import MAX_STEPS

_DRIFT = 0.001  # added to the jitter for each step between two times


def recordings_of(
    table: Table,
    name: Callable[[str | None], str],
    *,
    heading: np.ndarray | None = None,
    labels: Mapping[str, np.ndarray] | None = None,
    size: np.ndarray | None = None,
    strict_frames: bool = True,
) -> Iterator[tuple[Recording, Step]]:
    """Each recording of a table, with its step. Where it has both frames and times, the times win.

    Args:
        table: The rows.
        name: Turns a value of the `recording` column, or None if there is none, into the recording's name.
        heading: `[R]` in radians.
        labels: `[R]` for each slice.
        size: `[R, 2]` the length and the width.
        strict_frames: False breaks a track at a frame off its grid, where True refuses the table.
    """
    check_column_order(table)
    grid = _Grid(table, heading, labels or {}, size, strict_frames)
    for value, rows in _groups(table):
        recording, step = grid.fit(name(value), rows, "frame" if "frame" in table.numbers else "time")
        check_spellings(recording)
        yield dataclasses.replace(recording, unit=table.units.get("x"), resolution=table.resolution), step


class _Grid:
    """Fits any group of one table's rows."""

    def __init__(
        self,
        table: Table,
        heading: np.ndarray | None,
        labels: Mapping[str, np.ndarray],
        size: np.ndarray | None,
        strict_frames: bool,
    ) -> None:
        self.table, self.heading, self.labels, self.strict_frames = table, heading, labels, strict_frames
        self.position, self.size = table.points(), size
        ids = table.named("id") if "id" in table.labels else None
        self.agent: np.ndarray = table.whole("id") if ids is None else ids.codes
        self.names: np.ndarray | None = None if ids is None else ids.names
        table.finite("frame" if "frame" in table.numbers else "time")
        self.counted = "frame" in table.numbers and bool(is_whole(table.numbers["frame"]).all())
        self.has_spare_clock = self.counted and "time" in table

    def fit(self, name: str, rows: slice | np.ndarray, field: str) -> tuple[Recording, Step]:
        """The recording that these rows make, by the frames or the times."""
        table, agent = self.table, self.agent[rows]
        times, counted = table.numbers[field][rows], field == "frame" and self.counted

        def where(row: int) -> str:
            return table.where(row if isinstance(rows, slice) else int(rows[row]))

        distinct, frame = (None, times) if counted else np.unique(times, return_inverse=True)
        recording = Recording.from_rows(
            name,
            frame,
            agent,
            self.position[rows],
            where=where,
            heading=None if self.heading is None else self.heading[rows],
            labels={key: label[rows] for key, label in self.labels.items()},
            size=None if self.size is None else self.size[rows],
            id_names=self.names,
            frame_label=np.asarray if distinct is None else _exact(distinct).take,
            time=table.numbers["time"][rows] if counted and self.has_spare_clock else None,
        )
        fitted, size, off_grid = (
            _fit_frames(recording) if distinct is None else _fit_times(recording, distinct)
        )
        if off_grid.any() and (self.strict_frames or not counted):
            later = int(off_grid.argmax()) + 1
            agent_id = recording.agent_names[recording.agent[later]]
            same_agent = agent == agent_id if self.names is None else (self.names == agent_id)[agent]
            row = int((same_agent & (frame == recording.frame[later])).argmax())
            raise InputError(
                f"{where(row)}: {field} {times[row]:.15g} of agent {agent_id} fits no grid. "
                f"Samples must be evenly spaced, and most are {size:g} apart"
                + (f". {IGNORE_THE_CLOCK}" if field == "time" and self.counted else "")
            )
        if np.isnan(size):
            return fitted, Step(name)
        if not counted:
            return fitted, self._timed(Step(name), field, times, size)
        step = Step(name, frames=fitted.stride)
        if fitted.time is None:
            return fitted, step
        followed = follow_clock(fitted)
        if followed is None:
            table.finite("time")
            return self.fit(name, rows, "time")
        if followed.ticks is not None:
            step = self._timed(
                dataclasses.replace(step, slack=followed.slack), "time", fitted.time, followed.ticks
            )
        return followed.recording, step

    def _timed(self, step: Step, field: str, times: np.ndarray, ticks: float) -> Step:
        tick_s = SECONDS.get(self.table.units.get(field, "")) or unix_tick_s(float(np.nanmax(times)), ticks)
        fractional = bool((np.abs(times - np.rint(times)) > 0).any())
        return dataclasses.replace(step, ticks=ticks, tick_s=tick_s, fractional=fractional)


def _groups(table: Table) -> Iterator[tuple[str | None, slice | np.ndarray]]:
    """The rows of each recording, or of each case within a recording."""
    keys = [table.named(field) for field in ("recording", "case") if field in table]
    if not keys:
        yield None, slice(None)
        return
    codes, names = keys[0]
    for inner in keys[1:]:
        if len(np.unique(pairs := codes.astype(np.int64) * len(inner.names) + inner.codes)) > len(names):
            pairs, codes = np.unique(pairs, return_inverse=True)
            parts = zip(names[pairs // len(inner.names)], inner.names[pairs % len(inner.names)], strict=True)
            names = np.array([f"{outer}/{case}" for outer, case in parts])
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    yield from zip(map(str, names.tolist()), groups, strict=True)


def _exact(times: np.ndarray) -> np.ndarray:
    return times.astype(np.int64) if is_whole(times).all() else times


def _fit_frames(recording: Recording) -> tuple[Recording, float, np.ndarray]:
    """The recording, its step, and for each row after the first whether it is off the grid."""
    same_agent, gap = np.diff(recording.agent) == 0, np.diff(recording.frame)
    near = same_agent & (gap < MAX_STEPS * recording.stride)  # further apart, two rows never share a window
    return recording, recording.stride if same_agent.any() else np.nan, near & (gap % recording.stride != 0)


def _fit_times(recording: Recording, distinct: np.ndarray) -> tuple[Recording, float, np.ndarray]:
    """Likewise, for a recording whose frames are indices into the `distinct` times."""
    same_agent, gap = np.diff(recording.agent) == 0, np.diff(distinct[recording.frame])
    if not same_agent.any():
        return recording, np.nan, same_agent
    gaps = gap[same_agent]
    # The lower quartile is one step even where many samples are missing. The mean undoes rounded times.
    rough = np.quantile(gaps, 0.25, method="lower")
    step = float(gaps[np.abs(gaps / rough - 1) < 0.5].mean())
    # Counting from one time to the next lets the clock drift, and change phase during a pause.
    advance = np.rint(np.minimum(np.diff(distinct, prepend=distinct[0]) / step, LONG_PAUSE))
    index = np.cumsum(advance.astype(np.int64))
    frame = index[recording.frame]
    steps = np.diff(frame)
    late = np.abs(gap / step - steps) > JITTER + _DRIFT * steps
    off_grid = same_agent & (steps < MAX_STEPS) & (late | (steps == 0))
    apart = (distinct - distinct[np.searchsorted(index, index)]) / step > JITTER + _DRIFT  # from other agents
    if not off_grid.any():
        off_grid = apart[recording.frame[1:]]
    times = _exact(distinct)
    fitted = dataclasses.replace(
        recording, frame=frame, stride=1, frame_label=lambda frames: times[np.searchsorted(index, frames)]
    )
    return fitted, step, off_grid
