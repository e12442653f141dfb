"""Heading error in degrees, from orientations or from the direction of travel."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxeval.errors import InputError
from jaxeval.metrics.displacement import Path, StepMask
from jaxeval.metrics.distance import widen
from jaxeval.metrics.fusion import stored
from jaxeval.metrics.inputs import as_array, as_mask, check_shape, checked_paths, narrowed
from jaxeval.metrics.masked import Masked
from jaxeval.metrics.precision import unless_coarse
from jaxeval.metrics.sharding import by_first_axis

Angles = Float[ArrayLike, "*batch T"]

MIN_SPEED = 0.2
"""The default speed, in metres per second, below which a true step has no direction."""
_STILL = 1e-5  # a shorter predicted step is rounding, not movement
_TIE = 1 - 1e-4  # data in whole centimetres has steps exactly at the speed limit, which must not flicker
# Degrees of arctan(r) / r as a polynomial in r**2 on [0, 1], highest power first, good to float32's rounding.
_ARCTAN = (
    np.polynomial.Chebyshev.interpolate(lambda r2: np.degrees(np.arctan(r2**0.5)) / r2**0.5, 9, (0, 1))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .tolist()
)


def heading_error(
    pred: Path,
    target: Path,
    valid: StepMask | None = None,
    *,
    last_position: Float[ArrayLike, "*batch 2"] | None,
    dt: float,
    headings: Angles | None = None,
    target_headings: Angles | None = None,
    min_speed: float = MIN_SPEED,
) -> Masked:
    """The absolute heading error at each step, in degrees from 0 to 180, `[..., T]`.

    With both orientations given, they are compared at every valid step. Otherwise the true heading is
    the direction of its step, and a step slower than `min_speed`, or after a missing one, has none. The
    predicted heading is `headings` or the direction of its step; one that does not move is 90 degrees off.

    Args:
        pred: `[..., T, 2]`.
        target: `[..., T, 2]`.
        valid: `[..., T]`.
        last_position: `[..., 2]` the last observed position, where the first step starts.
        dt: Seconds between steps.
        headings: `[..., T]` predicted orientations in radians.
        target_headings: `[..., T]` recorded orientations in radians.
        min_speed: In the positions' unit per second.

    Examples:
        >>> error = heading_error([[0.0, 1.0]], [[1.0, 1.0]], last_position=[0.0, 0.0], dt=0.4)
        >>> round(float(error.mean()))
        45
    """
    pred, target, valid = checked_paths(pred, target, valid, modes=False)
    if last_position is None:
        raise InputError("heading errors need last_position, where the first step starts")
    last_position = as_array(last_position)
    headings, target_headings = as_array(headings), as_array(target_headings)
    reason = f"target of shape {target.shape}"
    check_shape("target", target, (*target.shape[:-1], 2), "headings in a plane")
    check_shape("last_position", last_position, (*target.shape[:-2], 2), reason)
    check_shape("headings", headings, target.shape[:-1], reason)
    check_shape("target_headings", target_headings, target.shape[:-1], reason)
    pred, target, last_position = narrowed(
        [pred, target, last_position], target, valid, own_axes=target.ndim - 2
    )
    return _heading_error(pred, target, valid, last_position, headings, target_headings, min_speed * dt)


@jax.jit
def _heading_error(
    pred: Array,
    target: Array,
    valid: Array | None,
    last_position: Array,
    headings: Array | None,
    target_headings: Array | None,
    min_step: Array,
) -> Masked:
    pred, target, valid, last_position, headings, target_headings = by_first_axis(
        (pred, target, valid, last_position, headings, target_headings)
    )
    scored = as_mask(valid, target.shape[:-1])
    recorded = None if headings is None else target_headings
    valid = scored.ravel()  # all steps end to end, which makes one long loop
    if recorded is not None:
        true_x, true_y = _unit_vector(recorded, valid)
    else:
        valid &= jnp.concatenate([jnp.ones_like(scored[..., :1]), scored[..., :-1]], axis=-1).ravel()
        true_x, true_y = _steps(target, last_position)
        valid &= ~(true_x**2 + true_y**2 < (min_step * _TIE) ** 2)
    x, y = _steps(pred, last_position) if headings is None else _unit_vector(headings, valid)
    true_x, true_y, x, y = (jnp.where(valid, part, 1) for part in (true_x, true_y, x, y))

    still = x**2 + y**2 < _STILL**2
    cross, dot = jnp.abs(x * true_y - y * true_x), x * true_x + y * true_y
    angle = _degrees(jnp.where(still, 1, cross), jnp.where(still, 0, dot))
    angle = jnp.where(valid, jnp.where(jnp.isfinite(cross + dot), angle, jnp.nan), -1)
    angle = stored(angle).reshape(scored.shape)  # with its mask, as one array
    result = Masked.where(angle != -1, angle)
    return unless_coarse(result, pred, target, scored) if recorded is None else result


def _exact_degrees(y: Array, x: Array) -> Array:
    return jnp.degrees(jnp.arctan2(y, x))


@jax.custom_jvp
def _degrees(y: Array, x: Array) -> Array:
    """The angle of a vector with `y >= 0`. XLA's `arctan2` is not vectorised, and takes ten times as long."""
    if y.dtype != jnp.float32:
        return _exact_degrees(y, x)
    larger = jnp.maximum(y, jnp.abs(x))
    ratio = jnp.minimum(y, jnp.abs(x)) / jnp.where(larger > 0, larger, 1)
    angle = ratio * functools.reduce(lambda total, term: total * (ratio * ratio) + term, _ARCTAN)
    angle = jnp.where(y > jnp.abs(x), 90 - angle, angle)
    return jnp.where(x < 0, 180 - angle, angle)


@_degrees.defjvp
def _degrees_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return _degrees(*primals), jax.jvp(_exact_degrees, primals, tangents)[1]


def _steps(path: Array, start: Array) -> tuple[Array, Array]:
    rows = widen(path).reshape(*path.shape[:-2], 2 * path.shape[-2])  # flat rows are faster to copy
    before = jnp.concatenate([widen(start), rows[..., :-2]], axis=-1)
    after, before = (
        points.reshape(path.size // 2, 2) for points in (widen(path), before.reshape(path.shape))
    )
    return after[:, 0] - before[:, 0], after[:, 1] - before[:, 1]


def _unit_vector(angle: Array, valid: Array) -> tuple[Array, Array]:
    angle = jnp.where(valid, widen(angle).ravel(), 0)
    return jnp.cos(angle), jnp.sin(angle)
