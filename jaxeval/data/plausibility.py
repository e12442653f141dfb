"""Checks column order, units, number types and ids against how the agents move."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxeval.data.recording import Recording
from jaxeval.data.tables.table import Table, folded
from jaxeval.data.tables.units import METRES
from jaxeval.errors import InputError

UNITS = (*METRES, "px")
FASTEST_M_S = 65.0  # above road traffic, ships and drones, and below a stroll in centimetres
FASTEST_ON_FOOT_M_S = 15.0
_ON_FOOT = ("pedestrian", "ped", "person", "people", "human", "walker")
_FASTEST_DEGREES_S = 2.5e-3  # an airliner's, in latitude
_FAST_SHARE, _FEWEST_FAST = 0.1, 5  # fewer fast steps than these are taken for a tracker's glitches
_SPEED_SPAN_S = 1.0
_SAMPLED_ROWS, _SAMPLED_TRACKS = 512, 16
_COARSEST_M, _COARSEST_SHARE_OF_STEP = 0.01, 0.01
_SHORT_TRACK = 10
_IN_PROPORTION = 0.7
_LONGEST_STEP = 3  # in usual steps


def check_unit(unit: str | None) -> None:
    if unit is not None and unit not in UNITS:
        raise InputError(f"unknown unit {unit!r}: choose from {', '.join(UNITS)}")


def in_metres(recording: Recording, unit: str | None) -> Recording:
    """The recording converted from the user's unit, unless its header stated one. Pixels stay pixels."""
    if unit is not None and recording.unit not in (None, unit):
        raise InputError(
            f"the header of {recording.name} says {recording.unit}, but --unit says {unit}: "
            "leave --unit out, or mend the header"
        )
    scale = METRES.get(unit or "m", 1.0)
    if recording.unit is not None or scale == 1:
        return recording
    estimates = recording.estimates
    return dataclasses.replace(
        recording,
        position=recording.position * scale,
        resolution=recording.resolution * scale,
        estimates=estimates and estimates._replace(position=estimates.position * scale),
    )


def check_speed(recording: Recording, dt: float, types: Sequence[str] = ()) -> None:
    """Refuses positions that cannot be metres. Call it unless the user has stated their unit with `--unit`.

    Args:
        recording: Its positions, taken as metres.
        dt: Seconds between its samples.
        types: The names of its `type` labels, if it has any.
    """
    rows, speed = _speeds(recording, dt)
    if len(rows) < _FEWEST_FAST:
        return
    groups = [("agents", speed, FASTEST_M_S)]
    if walkers := [code for code, name in enumerate(types) if name in _ON_FOOT]:
        on_foot = np.isin(recording.labels["type"][rows], walkers)
        groups.append(("pedestrians", speed[on_foot], FASTEST_ON_FOOT_M_S))
    for who, speeds, limit in groups:
        fast = speeds[speeds > limit]
        if len(fast) >= max(_FEWEST_FAST, _FAST_SHARE * len(speeds)):
            raise InputError(
                f"{who} in {recording.name} would move at {np.median(fast):,.0f} m/s, with samples {dt:g} s "
                "apart. Give the unit of the positions: --unit=cm, mm, ft or px, or --unit=m if that is so"
            )
    if np.mean(speed > _FASTEST_DEGREES_S) < _FAST_SHARE:
        smaller, larger = np.sort(np.median(np.abs(recording.position[rows]), axis=0))
        if smaller <= 90 and 1 < larger <= 360:
            raise InputError(
                f"the positions in {recording.name} look like latitude and longitude: as metres, they move "
                f"at {np.median(speed):.1g} m/s. Project them to metres, or give their unit, as in --unit=m"
            )


def check_resolution(recording: Recording) -> None:
    """Refuses positions whose number type has rounded a visible share of each step away."""
    if recording.resolution > _COARSEST_M and (
        recording.resolution > _COARSEST_SHARE_OF_STEP * usual_step(recording)
    ):
        raise InputError(
            f"the positions in {recording.name} are float32 or narrower, which holds such coordinates "
            f"only to {recording.resolution:.2g}. Export them as float64, or cast them to accept that"
        )


def check_spellings(recording: Recording) -> None:
    """Refuses two ids such as "ann" and "Ann" where one carries on the other's track."""
    if recording.agent_names.dtype.kind != "U":
        return
    spellings = recording.agent_names.tolist()
    together = "\n".join([*spellings, ""])
    # Ids that are already folded cannot have two spellings.
    if folded(together) == together and ".\n" not in together:
        return
    names = [folded(name) for name in spellings]
    if len(set(names)) == len(names):
        return
    alike = np.unique(names, return_inverse=True)[1][recording.agent]
    order = np.lexsort((recording.frame, alike))
    rows, alike = recording.take(order), alike[order]
    changes, gap = (np.diff(alike) == 0) & (np.diff(rows.agent) != 0), np.diff(rows.frame)
    near = np.linalg.norm(np.diff(rows.position, axis=0), axis=1) <= _LONGEST_STEP * usual_step(recording)
    seen_together = np.isin(alike[1:], alike[1:][changes & (gap == 0)])
    if len(carried_on := np.flatnonzero(changes & (gap == recording.stride) & near & ~seen_together)):
        row = carried_on[0]
        one, other = rows.agent_names[rows.agent[row : row + 2]].tolist()
        raise InputError(
            f"{recording.name}, frame {rows.frame_label(rows.frame[row + 1])}: agent {other!r} carries on "
            f"the track of {one!r}. Spell them alike if they are one agent, or rename one if they are two"
        )


def check_strides(recordings: Sequence[Recording]) -> None:
    """Refuses recordings with no clock if their agents' steps grow with the frames between samples."""
    if not recordings:
        return
    longest_first = sorted(recordings, key=lambda recording: -len(recording.frame))
    dense, sparse = (pick(longest_first, key=lambda recording: recording.stride) for pick in (min, max))
    ratio = sparse.stride / dense.stride
    if ratio >= 2 and 0 < _IN_PROPORTION * ratio * usual_step(dense) < usual_step(sparse):
        raise InputError(
            f"samples are {dense.stride} frames apart in {dense.name} and {sparse.stride} in {sparse.name}, "
            "and agents move further in proportion, so one dt cannot fit both. "
            "Read them in separate runs, or add a time column"
        )


def usual_step(recording: Recording) -> float:
    """The median distance between the samples of agents that move."""
    _, distance = _speeds(recording, _SPEED_SPAN_S)
    return float(np.median(distance)) * _SPEED_SPAN_S if len(distance) else 0.0


def _speeds(recording: Recording, dt: float) -> tuple[np.ndarray, np.ndarray]:
    """Some rows at which an agent moves, and its speed there.

    That is the lesser of its speeds over one step and over a second. Noise raises only the first, and
    a jump raises both at one row alone.
    """
    last = len(recording.frame) - 1
    # Multiples of the golden ratio spread the sample evenly, whatever the tracks' length.
    spread = np.arange(_SAMPLED_ROWS) * 0.6180339887 % 1
    rows = np.arange(last) if last <= _SAMPLED_ROWS else (spread * last).astype(np.int64)
    later = np.minimum(rows + np.array([[1], [max(1, min(round(_SPEED_SPAN_S / dt), last))]]), last)
    steps = (recording.frame[later] - recording.frame[rows]) / recording.stride
    same_agent = recording.agent[later] == recording.agent[rows]
    distance = np.abs(recording.points[later] - recording.points[rows])
    speed = np.divide(distance, steps * dt, out=np.full(later.shape, np.inf), where=same_agent).min(axis=0)
    moves = same_agent[0] & (speed > 0)
    return rows[moves], speed[moves]


def check_column_order(table: Table) -> None:
    """Refuses a table with no header whose tracks make sense only if its id comes before its frame."""
    if not table.order_is_assumed or "frame" not in table.numbers:
        return
    frame = table.finite("frame")
    if "id" in table.labels:
        codes, names = table.labels["id"]
        try:
            agent = names.astype(float)[codes]
        except ValueError:
            return  # a column of words cannot be the frames
    else:
        agent = table.finite("id")
    x, y = table.finite("x"), table.finite("y")
    if "recording" in table:
        first = table.labels["recording"].codes == table.labels["recording"].codes[0]
        frame, agent, x, y = frame[first], agent[first], x[first], y[first]
    as_read = _Motion.of(agent, frame, x, y)
    if as_read.is_smooth:
        return
    swapped = _Motion.of(frame, agent, x, y)
    if (
        swapped.longest >= _SHORT_TRACK
        and swapped.swerve < as_read.swerve / 2
        and swapped.step < as_read.step / 2
    ):
        raise InputError(
            f"{table.source} has no header, and its tracks make sense only if the id comes before the frame. "
            "Add a header that names the columns, or use --dataset=tracks --columns=id=0,frame=1,x=2,y=3"
        )


class _Motion(NamedTuple):
    """How a few tracks move: the median step, the median change between steps, and the most rows in one."""

    step: float
    swerve: float
    longest: int

    @classmethod
    def of(cls, agent: np.ndarray, frame: np.ndarray, x: np.ndarray, y: np.ndarray) -> "_Motion":
        rows = np.flatnonzero(np.isin(agent, np.unique(agent[:: len(agent) // _SAMPLED_TRACKS + 1])))
        rows = rows[np.lexsort((frame[rows], agent[rows]))]
        same_agent, step = np.diff(agent[rows]) == 0, np.diff(x[rows] + 1j * y[rows])
        longest = int(np.unique(agent[rows], return_counts=True)[1].max())
        steps, swerves = np.abs(step[same_agent]), np.abs(np.diff(step)[same_agent[1:] & same_agent[:-1]])
        return cls(
            float(np.median(steps)) if len(steps) else np.inf,
            float(np.median(swerves)) if longest >= _SHORT_TRACK else np.inf,
            longest,
        )

    @property
    def is_smooth(self) -> bool:
        return self.longest >= _SHORT_TRACK and self.swerve <= self.step / 2
