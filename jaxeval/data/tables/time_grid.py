"""Turns a table's frames or times into recordings on a regular grid, or names the row that fits none."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxeval.data.plausibility import check_column_order, check_spellings
from jaxeval.data.recording import Recording
from jaxeval.data.resampling import Grid, resampled
from jaxeval.data.tables.clock import (
    IGNORE_THE_CLOCK,
    RESAMPLE,
    Step,
    follow_clock,
    seconds_in_a_tick,
    unix_tick_s,
)
from jaxeval.data.tables.sample_times import fit_frames, fit_times
from jaxeval.data.tables.table import Table, as_written, is_whole
from jaxeval.data.tables.units import SECONDS
from jaxeval.errors import InputError

_Rows = slice | np.ndarray


class Attributes(NamedTuple):
    """What `Recording` holds under these names, for each row of a table."""

    heading: np.ndarray | None = None
    size: np.ndarray | None = None
    target: np.ndarray | None = None
    labels: Mapping[str, np.ndarray] = {}


def recordings_of(
    table: Table,
    name: Callable[[str | None], str],
    attributes: Attributes | None = None,
    *,
    strict_frames: bool = True,
) -> Iterator[tuple[Recording, Step]]:
    """Each recording of a table, with its step. Where it has both frames and times, the times win.

    Args:
        table: The rows.
        name: Turns a value of the `recording` column, or None if there is none, into the recording's name.
        attributes: What else the rows hold.
        strict_frames: False breaks a track at a frame off its grid, where True refuses the table.
    """
    tracks = _Tracks(table, attributes or Attributes())
    for value, rows in _groups(table):
        recording, step = tracks.fit(name(value), rows, table.order_field, strict_frames)
        check_spellings(recording)
        yield recording, step


def resampled_recordings(
    table: Table, name: Callable[[str | None], str], attributes: Attributes, grid: Grid, dt: float | None
) -> Iterator[Recording]:
    """Each recording of a table, moved to the grid. Without a clock, its samples are `dt` seconds apart."""
    tracks = _Tracks(table, attributes)
    for value, rows in _groups(table):
        yield tracks.resample(name(value), rows, grid, dt)


class _Tracks:
    """Makes a recording of any group of one table's rows."""

    def __init__(self, table: Table, attributes: Attributes) -> None:
        check_column_order(table)
        self.table, self.attributes, self.position = table, attributes, table.points()
        ids = table.named("id") if "id" in table.labels else None
        self.agent: np.ndarray = table.whole("id") if ids is None else ids.codes
        self.names: np.ndarray | None = None if ids is None else ids.names
        table.finite(table.order_field)
        self.counted = "frame" in table.numbers and bool(is_whole(table.numbers["frame"]).all())
        self.has_spare_clock = self.counted and "time" in table

    def fit(self, name: str, rows: _Rows, field: str, strict_frames: bool) -> tuple[Recording, Step]:
        """The recording that these rows make, by the frames or the times."""
        recording, distinct = self._sorted(name, rows, field)
        fitted, size, off_grid = fit_frames(recording) if distinct is None else fit_times(recording, distinct)
        if off_grid.any() and (strict_frames or distinct is not None):
            later = int(off_grid.argmax()) + 1
            agent, agent_id = self.agent[rows], recording.agent_names[recording.agent[later]]
            same_agent = agent == agent_id if self.names is None else (self.names == agent_id)[agent]
            time = recording.frame_label(recording.frame[later])
            row = int((same_agent & (self._clock(field)[rows] == time)).argmax())
            raise InputError(
                f"{self._where(rows, row)}: {field} {as_written(time)} of agent {agent_id} fits no grid. "
                f"Samples must be evenly spaced, and most are {size:g} apart. {RESAMPLE}"
                + (f". {IGNORE_THE_CLOCK}" if field == "time" and self.counted else "")
            )
        if np.isnan(size):
            return fitted, Step(name)
        if distinct is not None:
            return fitted, self._timed(Step(name), field, distinct, size)
        step = Step(name, frames=fitted.stride)
        if fitted.time is None:
            return fitted, step
        followed = follow_clock(fitted)
        if followed is None:
            self.table.finite("time")
            return self.fit(name, rows, "time", strict_frames)
        if followed.ticks is not None:
            step = self._timed(
                dataclasses.replace(step, slack=followed.slack), "time", fitted.time, followed.ticks
            )
        return followed.recording, step

    def resample(self, name: str, rows: _Rows, grid: Grid, dt: float | None) -> Recording:
        field = "time" if "time" in self.table else self.table.order_field
        self.table.finite(field)
        samples, distinct = self._sorted(name, rows, field)
        check_spellings(samples)
        if distinct is None:
            if dt is None:
                raise InputError(f"{name} has no clock: give the usual seconds between its samples as --dt")
            return resampled(samples, samples.frame, dt / samples.stride, grid)
        times, starts = distinct[samples.frame], np.diff(samples.agent, prepend=-1) != 0
        gaps, step = np.diff(times)[~starts[1:]], Step(name)
        if len(gaps):
            step = self._timed(step, field, distinct, float(np.median(gaps)))
            if self.has_spare_clock and np.ptp(times[starts]) == 0:
                frames = self.table.numbers["frame"][rows][self._clock(field)[rows] == times[0]]
                if np.ptp(frames) > 0:
                    raise InputError(
                        f"every track of {name} starts at one time but at its own frame, so the clock may be "
                        "each track's age. Ignore it with --columns=time=, or else give --columns=frame="
                    )
        # The grid's own step, given as `dt` too, says nothing of a clock whose unit is known.
        is_known = step.tick_s or step.fractional
        return resampled(
            samples, times, seconds_in_a_tick(step, None if is_known and dt == grid.step else dt), grid
        )

    def _sorted(self, name: str, rows: _Rows, field: str) -> tuple[Recording, np.ndarray | None]:
        """The rows as they are. Unless they have whole frames, their frames index the distinct times."""
        frame, distinct = self._clock(field)[rows], None
        if field != "frame" or not self.counted:
            distinct, frame = np.unique(frame, return_inverse=True)
            distinct = distinct.astype(np.int64) if is_whole(distinct).all() else distinct
        heading, size, target, labels = self.attributes
        recording = Recording.from_rows(
            name,
            frame,
            self.agent[rows],
            self.position[rows],
            where=lambda row: self._where(rows, row),
            heading=None if heading is None else heading[rows],
            size=None if size is None else size[rows],
            target=None if target is None else target[rows],
            labels={key: label[rows] for key, label in labels.items()},
            id_names=self.names,
            frame_label=np.asarray if distinct is None else distinct.take,
            time=self.table.numbers["time"][rows] if distinct is None and self.has_spare_clock else None,
        )
        unit, resolution = self.table.units.get("x"), self.table.resolution
        return dataclasses.replace(recording, unit=unit, resolution=resolution), distinct

    def _clock(self, field: str) -> np.ndarray:
        return self.table.ticks.get(field, self.table.numbers[field])

    def _where(self, rows: _Rows, row: int) -> str:
        return self.table.where(row if isinstance(rows, slice) else int(rows[row]))

    def _timed(self, step: Step, field: str, times: np.ndarray, ticks: float) -> Step:
        tick_s = SECONDS.get(self.table.units.get(field, "")) or unix_tick_s(float(np.nanmax(times)), ticks)
        fractional = times.dtype.kind == "f" and bool((np.abs(times - np.rint(times)) > 0).any())
        return dataclasses.replace(step, ticks=ticks, tick_s=tick_s, fractional=fractional)


def _groups(table: Table) -> Iterator[tuple[str | None, _Rows]]:
    """The rows of each recording, or of each case within a recording."""
    keys = [table.named(field) for field in ("recording", "case") if field in table]
    if not keys:
        yield None, slice(None)
        return
    codes, names = keys[0]
    for inner in keys[1:]:
        pairs = codes.astype(np.int64) * len(inner.names) + inner.codes
        if len(np.unique(pairs)) > np.count_nonzero(np.bincount(codes)):
            pairs, codes = np.unique(pairs, return_inverse=True)
            parts = zip(names[pairs // len(inner.names)], inner.names[pairs % len(inner.names)], strict=True)
            names = np.array([f"{outer}/{case}" for outer, case in parts])
    groups = np.split(
        np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes, minlength=len(names)))[:-1]
    )
    yield from ((str(name), rows) for name, rows in zip(names.tolist(), groups, strict=True) if len(rows))
