"""Finds the regular grid on which a recording's times lie, though they are rounded or jitter."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxeval.data.recording import Recording
from jaxeval.data.tables.clock import JITTER, LONG_PAUSE
from jaxeval.limits import MAX_STEPS

_DRIFT = 0.001  # added to the jitter for each step between two times
_PHASE_STEPS = 8  # the times this near, on either side, say where the grid lies
_MOST_SPREAD = 0.13  # the root mean square of even jitter by a fifth of a step is 0.115
_STRAY, _STRAY_MEDIANS = 0.25, 8  # for normal jitter, 8 medians are 5.4 standard deviations


class Fit(NamedTuple):
    """A recording on its grid, its step, and for each row after the first whether it is off the grid."""

    recording: Recording
    step: float
    off_grid: np.ndarray


def fit_frames(recording: Recording) -> Fit:
    same_agent, gap = np.diff(recording.agent) == 0, np.diff(recording.frame)
    near = same_agent & (gap < MAX_STEPS * recording.stride)  # further apart, two rows never share a window
    return Fit(
        recording, recording.stride if same_agent.any() else np.nan, near & (gap % recording.stride != 0)
    )


def fit_times(recording: Recording, distinct: np.ndarray) -> Fit:
    """For a recording whose frames are indices into the `distinct` times."""
    elapsed = distinct.astype(float) if distinct.dtype.kind == "f" else (distinct - distinct[0]).astype(float)
    same_agent, gap = np.diff(recording.agent) == 0, np.diff(elapsed[recording.frame])
    if not same_agent.any():
        return Fit(recording, np.nan, same_agent)
    gaps = gap[same_agent]
    # The lower quartile is one step even where many samples are missing. The mean undoes rounded times.
    step = _mean_near(gaps, np.quantile(gaps, 0.25, method="lower"))
    # Counting from one time to the next lets the clock drift, and change phase during a pause.
    index = _counted(np.rint(np.diff(elapsed) / step))
    steps = np.diff(index[recording.frame])
    late = np.abs(gap / step - steps) > JITTER + _DRIFT * steps
    off_grid = same_agent & (steps < MAX_STEPS) & (late | (steps == 0))
    if not off_grid.any():
        apart = (elapsed - elapsed[np.searchsorted(index, index)]) / step > JITTER + _DRIFT
        off_grid = apart[recording.frame[1:]]  # from other agents

    if off_grid.any():
        smooth, is_stray = _by_phase(elapsed / _mean_near(gaps, _mean_near(gaps, step)))
        steps = np.diff(smooth[recording.frame])
        strays = is_stray[recording.frame]
        if not strays.any() and steps[same_agent].all() and (single := same_agent & (steps == 1)).any():
            index, step, off_grid = smooth, float(gap[single].mean()), strays[1:]
    fitted = dataclasses.replace(
        recording,
        frame=index[recording.frame],
        stride=1,
        frame_label=lambda frames: distinct[np.searchsorted(index, frames)],
    )
    return Fit(fitted, step, off_grid)


def _mean_near(gaps: np.ndarray, rough: float) -> float:
    near = gaps[np.abs(gaps / rough - 1) < 0.5]
    return float(near.mean()) if len(near) else rough


def _counted(advance: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(advance.clip(0, LONG_PAUSE).astype(np.int64)))


def _by_phase(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The grid point of each of these sorted times, given in steps, and whether it lies too far from that.

    Two jittering times can be twice as far from each other as either is from the grid. So the grid's position
    is taken from the mean over many times.
    """
    turns = np.append(0, np.cumsum(np.exp(2j * np.pi * (times % 1))))
    first, last = (np.searchsorted(times, times + side * (_PHASE_STEPS + 0.5)) for side in (-1, 1))
    in_phase = times - np.unwrap(np.angle(turns[last] - turns[first])) / (2 * np.pi)
    off = np.abs(in_phase - np.rint(in_phase))
    is_even = np.sqrt(np.mean(off**2)) <= _MOST_SPREAD
    is_stray = off > (max(_STRAY, _STRAY_MEDIANS * np.median(off)) if is_even else _MOST_SPREAD)
    return _counted(np.diff(np.rint(in_phase))), is_stray
