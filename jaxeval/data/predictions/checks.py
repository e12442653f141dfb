"""Checks forecasts of any format against the data: their coordinates, number type and angles.

A bad model is scored. Forecasts are refused only when a known mistake accounts for them far better.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxeval.data.predictions.value import Predictions
from jaxeval.errors import InputError

_WAY_OUT = "If the numbers are meant as they are, pass as_given=True or --as_given"
_SAMPLE = 1024  # agents whose values are looked at closely
_LEAST_STEP = 0.1  # the data's scale, where nobody moves
_FAR_BETTER = 4
_FIRST_STEPS, _LEAST_AGENTS = 3, 4  # that show which way forecasts set off
_EVIDENCE = 7  # in nats: an explanation fits this well by chance about once in a thousand times
_FULL_TURN = 2 * np.pi + 0.1
# The widest gap between neighbouring values that leaves the metrics' third decimal alone.
_COARSEST = {"m": 0.01, "px": 1.0}
_SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24}
_WHOLE_NUMBERS = "whole numbers"


class Present(NamedTuple):
    """What the data knows of each scored agent, as arrays `[N]`. Points are complex, in file coordinates."""

    row: np.ndarray  # in the predictions
    recording: np.ndarray  # a number for each
    position: np.ndarray  # NaN where it is not known
    step: np.ndarray  # how far it moves in one of the forecast's steps
    heading: np.ndarray
    origin: np.ndarray  # of its scene

    def take(self, agents: np.ndarray | slice) -> "Present":
        return Present(*(array[agents] for array in self))


class _Mistake(NamedTuple):
    cause: str
    undo: Callable[[np.ndarray, Present], np.ndarray]  # on `[T, N]` points
    shrinks: bool = False


_MISTAKES = (
    _Mistake(
        "in a local frame, relative to the scene's origin (add it with Batch.to_world)",
        lambda points, now: points + now.origin,
    ),
    _Mistake(
        "in a local frame, relative to the agent (add its last observed position)",
        lambda points, now: points + now.position,
    ),
    _Mistake(
        "in a local frame, the agent's rotated one (undo it with jaxeval.to_city_frame)",
        lambda points, now: points * np.exp(1j * now.heading) + now.position,
    ),
    _Mistake(
        "per-step displacements (add them up from the last observed position)",
        lambda points, now: points.cumsum(axis=0) + now.position,
    ),
    _Mistake("given with x and y swapped", lambda points, now: 1j * points.conj()),
    _Mistake("mirrored, with y negated", lambda points, now: points.conj()),
    _Mistake("in centimetres (divide them by 100)", lambda points, now: points / 100, shrinks=True),
    _Mistake("in millimetres (divide them by 1000)", lambda points, now: points / 1000, shrinks=True),
    _Mistake("in feet (multiply them by 0.3048)", lambda points, now: points * 0.3048, shrinks=True),
)


def check_values(predictions: Predictions, among: np.ndarray | bool = True) -> None:
    """Refuses an agent with no mode, a value that is not finite or a negative scale, in a mask's rows."""
    counted = predictions.counted_modes
    predictions.refuse(among & ~counted.any(axis=1), "has no valid mode")

    def refuse(wrong: np.ndarray, fault: str) -> None:
        in_mode = wrong.reshape(*counted.shape, -1).any(axis=2)
        predictions.refuse(among & (in_mode & counted).any(axis=1), fault)

    for name, array in predictions.per_mode().items():
        if not _all_finite(array):
            refuse(
                ~np.isfinite(array), f"has {'probabilities' if name == 'probs' else name} that are not finite"
            )
    if predictions.scales is not None and (negative := predictions.scales < 0).any():
        refuse(negative, "has negative scales: give standard deviations, not their logarithms")


def _all_finite(array: np.ndarray) -> bool:
    """A sum is finite only if its terms are, and needs no temporary. `einsum` adds the fastest."""
    if array.dtype.kind != "f":
        return True
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum(array, list(range(array.ndim)), [])))


def check_against_data(predictions: Predictions, now: Present, unit: str) -> None:
    """Refuses forecasts in another frame or unit, rounded by their type, or with headings in degrees."""
    if predictions.as_given:
        return
    sample = now.take(np.s_[:: math.ceil(len(now.row) / _SAMPLE)])
    usual_step = max(float(np.abs(sample.step).mean()), _LEAST_STEP)
    _check_coordinates(predictions, now, usual_step, unit)
    _check_axes(predictions, sample, usual_step)
    _check_number_type(predictions, sample, usual_step, unit)
    if predictions.headings is not None:
        _check_headings(predictions, sample, usual_step)


def check_declared_type(predictions: Predictions) -> None:
    """For a writer, which has no data: refuses a 16-bit type at coordinates that it cannot hold."""
    kind = predictions.position_type
    if kind in ("float16", "bfloat16") and not predictions.as_given:
        rows = np.arange(0, len(predictions.agent_id), math.ceil(len(predictions.agent_id) / _SAMPLE))
        gap = _spacing(np.abs(predictions.positions[rows, _first_mode(predictions, rows)]).max((1, 2)), kind)
        if np.median(gap) > _COARSEST["m"]:
            raise _too_coarse(predictions, int(rows[gap.argmax()]), kind, gap.max(), "m")


def _first_mode(predictions: Predictions, rows: np.ndarray) -> np.ndarray | int:
    return 0 if predictions.mode_valid is None else predictions.counted_modes[rows].argmax(axis=1)


def _paths(predictions: Predictions, rows: np.ndarray, steps: slice = np.s_[:]) -> np.ndarray:
    """`[T, N]` each row's first mode, as complex points."""
    points = predictions.positions[rows, _first_mode(predictions, rows), steps]
    return np.ascontiguousarray(points, np.float64).view(np.complex128)[..., 0].T


def _is_far(first: np.ndarray, now: Present, usual_step: float | np.ndarray) -> np.ndarray:
    """Where a forecast starts beyond what any speed or turn explains."""
    return np.abs(first - now.position) > _FAR_BETTER * np.abs(now.step) + usual_step


def _groups(now: Present) -> Iterator[np.ndarray]:
    """Numbers for the agents' groups: all together, and then by recording, as only one may be wrong."""
    yield np.zeros(len(now.row), np.intp)
    yield now.recording


def _check_coordinates(predictions: Predictions, now: Present, usual_step: float, unit: str) -> None:
    """Refuses a wrong frame or unit. The first step shows it, since even a bad model starts nearby."""
    first = _paths(predictions, now.row, np.s_[:1])
    far = np.flatnonzero(_is_far(first[0], now, usual_step))
    if not len(far):
        return
    far = far[:: math.ceil(len(far) / _SAMPLE)]
    now, first = now.take(far), first[:, far]

    def error(points: np.ndarray) -> np.ndarray:
        jump = points[0] - now.position
        return np.minimum(np.abs(jump), np.abs(jump - now.step)) + usual_step / 10

    given = error(first)
    fitting: dict[_Mistake, np.ndarray] = {}
    for mistake in _MISTAKES:
        left = error(mistake.undo(first, now))
        # Shrinking takes any forecast towards 0, which is no evidence if the agent is there.
        if mistake.shrinks:
            reach = np.minimum(given, np.abs(now.position) + usual_step / 10)
            close = np.minimum(6 * usual_step, np.abs(now.position) / 8)
        else:
            reach, close = given, 3 * usual_step + given / 20
        fits = left < np.minimum(given / _FAR_BETTER, close)
        if not fits.any():
            continue
        for group in _groups(now):
            size = np.bincount(group)
            # A point that may fall anywhere within `reach` lands this close with odds of (left / reach)^2.
            evidence = np.bincount(group, np.where(fits, 2 * np.log(reach / left), 0))
            wrong = (2 * np.bincount(group, fits) > size) & (evidence > _EVIDENCE + np.log((size > 0).sum()))
            if wrong.any():
                fitting[mistake] = fits & wrong[group]
                break
    if fitting:
        agents = max(fitting.values(), key=np.count_nonzero)
        raise InputError(
            f"{predictions.source}: forecasts such as that of {predictions.name_row(now.row[agents][0])} "
            f"start {np.median(given[agents]):,.1f} {unit} from their agents. They are probably "
            f"{_likeliest(predictions, now.take(agents))}. {_WAY_OUT}"
        )


def _check_axes(predictions: Predictions, now: Present, usual_step: float) -> None:
    """Refuses paths that start at their agents, but were never turned back from the agents' own axes."""
    steps = min(predictions.positions.shape[2], _FIRST_STEPS)
    now = now.take((np.abs(now.step) > usual_step / 4) & np.isfinite(now.position))
    if len(now.row) < _LEAST_AGENTS:
        return
    step = (_paths(predictions, now.row, np.s_[steps - 1 : steps])[0] - now.position) / steps
    speed, turned = np.abs(now.step), step * np.exp(1j * now.heading)
    left = np.abs(turned - now.step)
    fits = left < np.minimum(np.abs(step - now.step), speed) / _FAR_BETTER
    if fits.sum() < _LEAST_AGENTS or fits.mean() <= 0.5:
        return
    # One drift along x for everybody is merely a bad model. This mistake keeps each agent's own speed.
    if np.std(np.abs(step) - speed, where=fits) < np.std(speed, where=fits) / 2:
        raise InputError(
            f"{predictions.source}: forecasts such as that of {predictions.name_row(now.row[fits][0])} set "
            "off along x, whichever way their agents move. They are probably in the agents' own axes "
            f"(turn them back with jaxeval.to_city_frame). {_WAY_OUT}"
        )


def _likeliest(predictions: Predictions, now: Present) -> str:
    """The mistake that best explains the whole path, since several look alike at the first step."""
    paths = _paths(predictions, now.row)
    straight_on = now.position + now.step * np.arange(1, len(paths) + 1)[:, None]
    errors = [np.abs(mistake.undo(paths, now) - straight_on).mean() for mistake in _MISTAKES]
    near_best = 1.05 * min(errors) + 1e-3
    return ", or ".join(m.cause for m, error in zip(_MISTAKES, errors, strict=True) if error <= near_best)


def _spacing(values: np.ndarray, kind: str) -> np.ndarray:
    """The gap between a type's neighbouring values, at these."""
    if kind == _WHOLE_NUMBERS:
        return np.ones(values.shape)
    return np.ldexp(1.0, np.frexp(values)[1] - _SIGNIFICANT_BITS[kind])


def _fits_type(points: np.ndarray, kind: str) -> np.ndarray:
    """Whether the type holds both coordinates, also once they have been printed and read back."""
    values = np.stack([points.real, points.imag])
    gap = _spacing(values, kind)
    nearest = np.rint(values / gap) * gap
    fits = np.abs(values - nearest) < 6e-4  # printed with three decimals or more
    if kind == "float32":
        for decimals in (1, 2):
            fits |= np.abs(values - nearest.round(decimals)) < 1e-6
    return fits.all(axis=0)


def _mostly(hit: np.ndarray, among: np.ndarray, now: Present, share: float) -> int | None:
    """Finds a group in which more than `share` of the agents `among` are hit, and returns one of them."""
    for least, group in zip((1, 3), _groups(now), strict=True):
        hits = np.bincount(group, hit)
        wrong = hit & ((hits >= least) & (hits > share * np.bincount(group, among)))[group]
        if wrong.any():
            return int(wrong.argmax())
    return None


def _check_number_type(predictions: Predictions, now: Present, usual_step: float, unit: str) -> None:
    """Refuses positions that a narrow type has rounded, even if they were widened or printed since."""
    first = _paths(predictions, now.row, np.s_[:1])[0]
    size = np.maximum(np.abs(first.real), np.abs(first.imag))
    found = []
    for kind in (*_SIGNIFICANT_BITS, _WHOLE_NUMBERS):
        gap = _spacing(size, kind)
        hit, among = gap > _COARSEST[unit], np.ones(len(size), bool)
        if not hit.any():
            continue
        if predictions.position_type != kind:
            hit &= _fits_type(first, kind)
            if not hit.any():
                continue
            # Data on the same grid explains it, and so do made-up numbers that are far from the agent.
            among = ~_fits_type(now.position, kind) & np.isfinite(now.position)
            hit &= among & ~_is_far(first, now, 3 * usual_step + gap)
            hit[hit] = _fits_type(_paths(predictions, now.row[hit]), kind).all(axis=0)
        if (agent := _mostly(hit, among, now, 0.5)) is not None:
            found.append((kind, agent, gap[agent]))
    if found:  # the coarsest type is named, since its values also fit every finer one
        kind, agent, widest = max(found, key=lambda entry: entry[2])
        raise _too_coarse(predictions, now.row[agent], kind, widest, unit)


def _too_coarse(predictions: Predictions, row: int, kind: str, gap: float, unit: str) -> InputError:
    what = "positions in whole numbers" if kind == _WHOLE_NUMBERS else f"{kind} positions"
    return InputError(
        f"{predictions.source}: {what} cannot hold these coordinates, and those of "
        f"{predictions.name_row(row)} are rounded to {gap:.2g} {unit}. Widen the forecasts to float64 "
        f"before you add the origin, and keep them so. {_WAY_OUT}"
    )


def _check_headings(predictions: Predictions, now: Present, usual_step: float) -> None:
    """Refuses headings that go past a full turn and follow the path only when read as degrees."""
    assert predictions.headings is not None
    headings = predictions.headings[now.row, _first_mode(predictions, now.row)].T.astype(np.float64)
    size = np.abs(headings).mean(axis=0)
    if not (size > _FULL_TURN).any():
        return
    moves = np.diff(_paths(predictions, now.row), axis=0, prepend=now.position[None])
    moves = np.where(np.abs(moves) > usual_step / 10, moves, 0)
    length = np.abs(moves).sum(axis=0)
    as_radians, as_degrees = (
        (moves * np.exp(-1j * angles)).real.sum(axis=0) for angles in (headings, np.deg2rad(headings))
    )
    degrees_fit = as_degrees > np.maximum(as_radians, 0.7 * length)
    too_large = (size > 4 * _FULL_TURN) & (as_radians <= 0.95 * length)
    hit = (size > _FULL_TURN) & (degrees_fit | too_large)
    if (agent := _mostly(hit, np.ones(len(hit), bool), now, 0.25)) is not None:
        raise InputError(
            f"{predictions.source}: headings such as the {headings[0, agent]:.4g} of "
            f"{predictions.name_row(now.row[agent])} are probably in degrees. Give radians, or in a table "
            f"call the column heading_deg. {_WAY_OUT}"
        )
