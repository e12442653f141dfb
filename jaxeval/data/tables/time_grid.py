"""Turns a table's frames or times into recordings on a regular grid, or names the row that fits none."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxeval.data.recording import Recording
from jaxeval.data.tables.table import Table, is_whole
from jaxeval.errors import InputError
from jaxeval.limits import MAX_STEPS

JITTER = 0.2  # how far, in steps, a time may lie from where the one before it puts it
_DRIFT = 0.001  # added for each step between the two


def recordings_of(
    table: Table,
    name: Callable[[str | None], str],
    *,
    heading: np.ndarray | None = None,
    labels: Mapping[str, np.ndarray] | None = None,
) -> Iterator[tuple[Recording, float]]:
    """Each recording of a table, with its step in the table's own frames or times (NaN if it has none).

    `name` turns a value of the `recording` column, or None if there is none, into the recording's name.
    """
    field = "frame" if "frame" in table.numbers else "time"
    clock, position, ids = table.finite(field), table.points(), table.named("id")
    counted = field == "frame" and bool(is_whole(clock).all())
    for value, rows in _groups(table):
        times, agent = clock[rows], ids.codes[rows]

        def where(row: int, rows: slice | np.ndarray = rows) -> str:
            return table.where(row if isinstance(rows, slice) else int(rows[row]))

        distinct, frame = (None, times) if counted else np.unique(times, return_inverse=True)
        label_of: Any = np.asarray if distinct is None else _exact(distinct).take
        recording = Recording.from_rows(
            name(value),
            frame,
            agent,
            position[rows],
            where=where,
            heading=None if heading is None else heading[rows],
            labels={key: label[rows] for key, label in (labels or {}).items()},
            id_names=ids.names,
            frame_label=label_of,
        )
        fitted, step, off_grid = (
            _fit_frames(recording) if distinct is None else _fit_times(recording, distinct)
        )
        if off_grid.any():
            later = int(off_grid.argmax()) + 1
            agent_id = recording.agent_names[recording.agent[later]]
            row = int(((ids.names == agent_id)[agent] & (frame == recording.frame[later])).argmax())
            raise InputError(
                f"{where(row)}: {field} {times[row]:.15g} of agent {agent_id} fits no grid. "
                f"Samples must be evenly spaced, and most are {step:g} apart"
            )
        yield fitted, step


def _groups(table: Table) -> Iterator[tuple[str | None, slice | np.ndarray]]:
    if "recording" not in table:
        yield None, slice(None)
        return
    codes, names = table.named("recording")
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
    advance = np.rint(np.minimum(np.diff(distinct, prepend=distinct[0]) / step, 10 * MAX_STEPS))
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
