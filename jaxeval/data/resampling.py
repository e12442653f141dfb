"""Puts samples with any timing on a common grid, without letting a history read the future."""

import dataclasses
import math

import numpy as np

from jaxeval.data.recording import Estimates, Recording
from jaxeval.data.scenes import ragged_range
from jaxeval.data.tables.table import EXACT, MAX_ROWS
from jaxeval.errors import InputError
from jaxeval.limits import check_limit

SHORTEST_STEP_S, LONGEST_STEP_S = 1e-3, 3600.0
_USUAL_GAP_STEPS, _USUAL_GAP_S = 2.2, 0.5  # enough for one dropped sample and a late next one
_MOST_ROWS_PER_SAMPLE = 100
_MOST_EXTRAPOLATION = 4  # a velocity is carried forward for at most this many times its own span
_NEVER = np.iinfo(np.int64).max


@dataclasses.dataclass(frozen=True)
class Grid:
    """The seconds between grid times, and the longest gap between two samples that is no hole."""

    step: float
    max_gap: float

    @classmethod
    def of(cls, resample: float, max_gap: float | None) -> "Grid":
        if not SHORTEST_STEP_S <= resample <= LONGEST_STEP_S:
            raise InputError(
                f"resample must be from {SHORTEST_STEP_S:g} to {LONGEST_STEP_S:g} seconds, not {resample}"
            )
        if max_gap is None:
            max_gap = round(max(_USUAL_GAP_STEPS * resample, _USUAL_GAP_S), 9)
        if not 0 < max_gap < math.inf:
            raise InputError(f"max_gap must be a positive number of seconds, not {max_gap}")
        return cls(resample, max_gap)


def resampled(samples: Recording, times: np.ndarray, tick_s: float, grid: Grid) -> Recording:
    """The tracks at the recording's first time and at every `grid.step` after it.

    A row's position is interpolated between the samples around it. That reads the next sample, so each row
    also has an estimate from earlier samples alone, which windows use until the next one has arrived.

    Args:
        samples: Its `frame` serves only to order each agent's rows.
        times: `[R]` what the clock reads at each row; int64 or float64.
        tick_s: The seconds in one unit of `times`.
        grid: The new step, and the longest gap to bridge.
    """
    start, ticks = times.min(), float(f"{grid.step / tick_s:.12g}")
    at = (times - start) / ticks
    if at.max() >= EXACT:
        raise InputError(f"the times of {samples.name} run from {start} to {times.max()}: remove stray rows")
    # A sample that only the clock's rounding keeps from a grid time lies on it.
    rounding = 4 * np.spacing(np.abs(times).astype(float).clip(min=abs(float(start)))) / ticks + 1e-9
    at = np.where(np.abs(at - np.rint(at)) <= rounding, np.rint(at), at)
    reach = grid.max_gap / grid.step + rounding
    next_at = np.append(np.where(np.diff(samples.agent) == 0, at[1:], np.inf), np.inf)
    is_bridged = next_at - at <= reach

    first = np.ceil(at)
    counts = np.minimum(np.ceil(next_at), np.floor(at + reach) + 1) - first
    total = counts.sum()
    if total > _MOST_ROWS_PER_SAMPLE * max(len(at), 1000):
        raise InputError(
            f"{len(at):,} samples of {samples.name} would become {total:,.0f}: "
            "give a longer --resample or a shorter --max_gap"
        )
    check_limit(int(total), MAX_ROWS, f"rows in {samples.name}, resampled")
    frame = ragged_range(first.astype(np.int64), counts.astype(np.int64))
    last = np.repeat(np.arange(len(at)), counts.astype(np.int64))
    age = frame - at[last]

    least_age = age - rounding[last]  # so that the clock's unit and rounding decide no tie
    base = _earlier_sample(at, is_bridged, last, least_age)
    span = at[last] - at[base]
    is_present, is_confirmed = least_age <= _MOST_EXTRAPOLATION * span, is_bridged[last] | (age == 0)
    kept = is_present | is_confirmed
    frame, last, age, base, span = frame[kept], last[kept], age[kept], base[kept], span[kept]
    is_present, is_confirmed = is_present[kept], is_confirmed[kept]

    rows, points = samples.take(last), samples.points
    ahead = np.divide(age, span, out=np.zeros_like(age), where=is_present & (age > 0))
    estimate = rows.points + ahead * (rows.points - points[base])
    next_at, following = next_at[last], last + is_bridged[last]
    share = age / (next_at - at[last])
    position = np.where(is_confirmed, rows.points + share * (points[following] - rows.points), estimate)
    until, has_next = np.full(len(frame), _NEVER), np.isfinite(next_at)
    until[has_next] = np.ceil(next_at[has_next])
    heading = None
    if samples.heading is not None:
        heading = _turned(samples.heading[last], samples.heading[following], share)

    def time_of(frames: np.ndarray) -> np.ndarray:
        if times.dtype.kind == "i" and ticks.is_integer():
            return start + frames * int(ticks)
        return np.round(start + frames * ticks, 6)

    return dataclasses.replace(
        rows,
        stride=1,
        frame=frame,
        position=_pairs(position),
        heading=heading,
        frame_label=time_of,
        time=None,
        estimates=Estimates(_pairs(estimate), rows.heading, until, is_present, is_confirmed),
    )


def _earlier_sample(at: np.ndarray, is_bridged: np.ndarray, last: np.ndarray, age: np.ndarray) -> np.ndarray:
    """The sample to measure a velocity from. It lies as far back as the estimate reaches forward."""
    index = np.arange(len(at))
    earliest = np.maximum.accumulate(np.where(np.append(False, is_bridged[:-1]), 0, index))[last]
    base, back = np.maximum(last - 1, earliest), 2
    short = np.flatnonzero((at[last] - at[base] < age) & (base > earliest))
    while len(short):
        base[short] = np.maximum(last[short] - back, earliest[short])
        short = short[(at[last[short]] - at[base[short]] < age[short]) & (base[short] > earliest[short])]
        back *= 2
    return base


def _turned(before: np.ndarray, after: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Angles between these two, by the short way round. If `after` is empty, `before` holds."""
    turn = np.nan_to_num(share * wrapped(after - before))
    return np.where(turn == 0, before, wrapped(before + turn))


def wrapped(angle: np.ndarray) -> np.ndarray:
    """Radians from -pi to pi."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _pairs(points: np.ndarray) -> np.ndarray:
    return points.view(np.float64).reshape(-1, 2)
