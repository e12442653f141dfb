"""What a table's clock says: the seconds between its samples, and where a frame counter hides a stall."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxeval.data.recording import Recording
from jaxeval.errors import InputError
from jaxeval.limits import MAX_STEPS

JITTER = 0.2  # how far, in steps, a time may lie from where the one before it puts it
LONG_PAUSE = 10 * MAX_STEPS  # in steps; no window spans it
IGNORE_THE_CLOCK = "If that column is no clock, rename it, or use --dataset=tracks with --columns=time="
RESAMPLE = "With --dataset=tracks, --resample=SECONDS puts any timing on a common grid"
_SAME_STEP = 0.02
_LONGEST_STEP_S, _SHORTEST_STEP_S = 2.0, 1e-3
_TICKS_PER_SECOND = (1, 1e3, 1e6, 1e7, 1e9)
_UNIX_TIMES = (1e9, 4e9)  # the years 2001 to 2096
_USUAL_STRIDE, _USUAL_FRAME_RATE = 12, 61  # the largest usual frames between samples, and frames a second
_SETTLING_STEPS, _RATE_STEPS = 4, 16
_RATE_CHANGE, _FEW = 0.15, 0.1
_UNEVENNESS = 2
_EXACT, _USELESS_SLACK = 0.02, 0.25


@dataclasses.dataclass(frozen=True)
class Step:
    """The distance between a recording's samples.

    Attributes:
        recording: Its name.
        frames: By its frame counter, if it has one.
        ticks: By its clock, if it has one.
        tick_s: The seconds in a tick, where the header or the dates say so.
        fractional: Whether the clock has fractions, and so counts no frames.
        slack: The share by which `ticks` may be off, if the clock is coarse or noisy.
    """

    recording: str
    frames: int | None = None
    ticks: float | None = None
    tick_s: float | None = None
    fractional: bool = False
    slack: float = 0.0


class Followed(NamedTuple):
    """A recording with a hole at each stall of its clock, and the clock's ticks in one step if known."""

    recording: Recording
    ticks: float | None = None
    slack: float = 0.0


def unix_tick_s(time: float, ticks: float) -> float | None:
    """The seconds in a tick, if the time is a date since 1970 in a unit that gives a usual step."""
    for rate in _TICKS_PER_SECOND:
        is_date = _UNIX_TIMES[0] < time / rate < _UNIX_TIMES[1]
        if is_date and _SHORTEST_STEP_S <= ticks / rate <= _LONGEST_STEP_S:
            return 1 / rate
    return None


def seconds_between_samples(steps: Sequence[Step], dt: float | None, remedy: str) -> float:
    """`dt` if the clocks agree with it, or else their own step. `remedy` ends the refusal of a `dt`."""
    timed = [(step, step.ticks * (step.tick_s or 1)) for step in steps if step.ticks is not None]
    timed.sort(key=lambda pair: pair[0].slack)
    known = [(step, size) for step, size in timed if step.tick_s]
    for alike in (known, [(step, size) for step, size in timed if not step.tick_s]):
        for step, size in alike:
            first, first_size = alike[0]
            if not math.isclose(size, first_size, rel_tol=_SAME_STEP + step.slack + first.slack):
                raise InputError(
                    f"samples are {first_size:g} apart in {first.recording} and {size:g} in "
                    f"{step.recording}: all recordings need the same step. {RESAMPLE}"
                )
    if dt is None:
        measured = known or [(step, size) for step, size in timed if step.fractional]
        if not measured:
            raise InputError("frames or whole-number times do not give the seconds between samples: set --dt")
        step, size = measured[0]
        if step.slack > _SAME_STEP:
            raise InputError(f"the clock of {step.recording} is too coarse to give its step: set --dt")
        if not step.tick_s and size > _LONGEST_STEP_S:
            raise InputError(f"times {size:g} apart in {step.recording} may not be seconds: set --dt")
        dt = float(f"{size:.5g}")
    for step, size in timed:
        if not _agrees(step, size, dt):
            unit = " s" if step.tick_s or size <= _LONGEST_STEP_S else " ticks"
            raise InputError(
                f"dt is {dt:g}, but the clock disagrees: the samples of {step.recording} are "
                f"{size:g}{unit} apart. {remedy}"
            )
    return dt


def seconds_in_a_tick(step: Step, dt: float | None) -> float:
    """The unit of an uneven clock, in seconds. If the table states none, `dt` decides it."""
    if step.ticks is None:  # no agent has two samples, so that no window depends on the unit
        return step.tick_s or 1.0
    if dt is None:
        if step.tick_s or (step.fractional and step.ticks <= _LONGEST_STEP_S):
            return step.tick_s or 1.0
        raise InputError(
            f"the times of {step.recording} are about {step.ticks:g} apart, in no stated unit: name the "
            "column as in time_s or time_ms. If it counts frames, give --columns=frame=NAME and --dt"
        )
    for tick_s in [step.tick_s] if step.tick_s else [1 / rate for rate in _TICKS_PER_SECOND]:
        if dt / _UNEVENNESS <= step.ticks * tick_s <= dt * _UNEVENNESS:
            return tick_s
    raise InputError(
        f"dt is {dt:g}, but the times of {step.recording} are about {step.ticks:g} apart: with --resample, "
        "leave --dt out. If that column counts frames, give --columns=frame=NAME"
    )


def check_fixed_rate(steps: Sequence[Step], dt: float) -> None:
    """Refuses clocks that disagree with the one rate that a data set has."""
    seconds_between_samples(steps, dt, "Read a table at another rate with --dataset=tracks")


def _agrees(step: Step, size: float, dt: float) -> bool:
    rates = (1,) if step.tick_s else _TICKS_PER_SECOND
    if any(math.isclose(size, dt * rate, rel_tol=_SAME_STEP + step.slack) for rate in rates):
        return True
    # A column called t often counts frames, which say nothing of seconds.
    may_count_frames = size <= _USUAL_STRIDE or size / dt <= _USUAL_FRAME_RATE or size == step.frames
    return may_count_frames and size >= 1 - _SAME_STEP and not step.tick_s and not step.fractional


def follow_clock(recording: Recording) -> Followed | None:
    """Opens a hole wherever the clock stalls and the frame counter runs on. Scenes keep their frame numbers.

    Returns None if each agent counts its own frames, so that only the clock says who is there together.
    """
    time = recording.time
    assert time is not None
    first_row, last_row = recording.frame.argmin(), recording.frame.argmax()
    steps = (recording.frame - recording.frame[first_row]) / recording.stride
    ticks = float((time[last_row] - time[first_row]) / steps[last_row])
    if np.abs(time - time[first_row] - ticks * steps).max() < _EXACT * ticks:  # most clocks are this even
        return Followed(recording, ticks)

    starts = np.diff(recording.agent, prepend=-1) != 0
    along = np.diff(time)[~starts[1:] & (np.diff(recording.frame) == recording.stride)]
    along = along[np.isfinite(along)]
    if not (along > 0).any():
        return Followed(recording)
    # A clock that is coarser than the step stands still between its ticks.
    resolution = float(along[along > 0].min()) if np.mean(along == 0) > _FEW else 0.0
    rough = float(along[along >= 0].mean() if resolution else np.median(along))
    if rough <= 0:
        return Followed(recording)

    timed = np.flatnonzero(np.isfinite(time))
    frames, first, index = np.unique(recording.frame[timed], return_index=True, return_inverse=True)
    times = time[timed[first]]
    if np.mean(np.abs(time[timed] - times[index]) > rough + resolution) > _FEW:
        is_age_of_track = np.ptp(time[starts]) < rough
        return Followed(recording, rough, resolution / rough) if is_age_of_track else None

    counted, elapsed = np.diff(frames) / recording.stride, np.diff(times)
    adjacent = counted <= 1  # elsewhere the frames leave a hole themselves
    stalled = _lasting_shifts(np.where(adjacent, elapsed / rough - counted, 0), 0.5 + resolution / rough)
    even = adjacent & ~stalled
    if elapsed[even].sum() <= 0:
        return Followed(recording)
    ticks = float(elapsed[even].sum() / counted[even].sum())
    late = elapsed / ticks - counted
    slack = float(max(3 * late[even].std(), resolution / ticks) / counted[even].sum())
    if slack > _USELESS_SLACK:
        return Followed(recording)

    lag = np.cumsum(late[even])
    uneven = np.abs(lag[_RATE_STEPS:] - lag[:-_RATE_STEPS]) > _RATE_CHANGE * _RATE_STEPS + resolution / ticks
    if uneven.sum() > _FEW * len(uneven):
        raise InputError(
            f"the clock of {recording.name} changes its rate near frame {frames[1:][even][uneven.argmax()]}, "
            f"and samples must be evenly spaced. {RESAMPLE}. {IGNORE_THE_CLOCK}"
        )
    if stalled.any():
        recording = _with_holes(recording, frames[1:][stalled], late[stalled])
    return Followed(recording, ticks, slack)


def _lasting_shifts(late: np.ndarray, least: float) -> np.ndarray:
    """Which gaps shift all later times. After a timestamp that is merely late, the next is on time."""
    shifted = np.abs(late) > least
    lag = np.pad(np.cumsum(np.append(0, late)), _SETTLING_STEPS - 1, "edge")
    around = sliding_window_view(lag, 2 * _SETTLING_STEPS)[shifted]
    before, after = around[:, :_SETTLING_STEPS], around[:, _SETTLING_STEPS:]
    shifted[shifted] = np.maximum(after.min(1) - before.max(1), before.min(1) - after.max(1)) > least
    return shifted


def _with_holes(recording: Recording, before: np.ndarray, late: np.ndarray) -> Recording:
    """Leaves `late` empty steps before each of these frames. A change of phase ends every track."""
    steps = np.rint(late)
    in_phase = (steps > 0) & (steps < LONG_PAUSE) & (np.abs(late - steps) <= JITTER)
    shift = np.append(0, np.cumsum(np.where(in_phase, steps, LONG_PAUSE).astype(np.int64))) * recording.stride
    moved = before + shift[1:]
    return dataclasses.replace(
        recording,
        frame=recording.frame + shift[np.searchsorted(before, recording.frame, "right")],
        frame_label=lambda frames: frames - shift[np.searchsorted(moved, frames, "right")],
    )
