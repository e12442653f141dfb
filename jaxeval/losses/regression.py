"""Losses on one predicted path for each agent."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxeval.errors import InputError
from jaxeval.metrics.densities import gaussian_log_density, laplace_log_density
from jaxeval.metrics.displacement import Path, StepMask
from jaxeval.metrics.distance import widen
from jaxeval.metrics.inputs import as_array, as_mask, check_shape, paths
from jaxeval.metrics.masked import Masked, finite_or_nan

MIN_SCALE = 1e-6
MAX_CORRELATION = 1 - 1e-6


def smooth_l1(
    pred: Path, target: Path, valid: StepMask | None = None, *, beta: float = 1.0, reduce: bool = True
) -> Any:
    """The mean over coordinates of `e² / (2 beta)` where `|e| < beta`, and `|e| - beta / 2` elsewhere.

    `beta=0` is the absolute error. This is DeMo's L_ts.

    >>> float(smooth_l1([[1.0, 0.5], [2.0, 2.0]], [[1.0, 0.0], [2.0, 0.0]]))
    0.40625
    """
    check_range("beta", beta, 0, float("inf"))
    return _smooth_l1(*paths(pred, target, valid, modes=False), beta, reduce)


def laplace_nll(
    pred: Path, target: Path, valid: StepMask | None = None, *, scale: Path, reduce: bool = True
) -> Any:
    """The mean over coordinates of `log(2 scale) + |e| / scale`. A scale below 1e-6 counts as 1e-6.

    >>> float(laplace_nll([[1.0, 0.0]], [[0.0, 0.0]], scale=[[0.5, 0.5]]))
    1.0
    """
    pred, target, valid = paths(pred, target, valid, modes=False)
    return _laplace_nll(pred, target, valid, checked_scale(scale, pred), reduce)


def gaussian_nll(
    pred: Path,
    target: Path,
    valid: StepMask | None = None,
    *,
    scale: Path,
    correlation: Float[ArrayLike, "*batch T"] | None = None,
    reduce: bool = True,
) -> Any:
    """Minus the Gaussian log-density of each true point: for the point, not for each coordinate.

    `scale` holds standard deviations, of which one below 1e-6 counts as 1e-6. `correlation` is between
    x and y, and is kept 1e-6 inside -1 and 1, which a saturated `tanh` reaches.

    >>> round(float(gaussian_nll([[0.0, 0.0]], [[0.0, 0.0]], scale=[[1.0, 1.0]])), 4)
    1.8379
    """
    pred, target, valid = paths(pred, target, valid, modes=False)
    correlation = as_array(correlation)
    if correlation is not None:
        check_shape("pred", pred, (*pred.shape[:-1], 2), "a correlation between x and y")
        check_shape("correlation", correlation, pred.shape[:-1], f"pred of shape {pred.shape}")
    return _gaussian_nll(pred, target, valid, checked_scale(scale, pred), correlation, reduce)


def heading_loss(
    pred: Float[ArrayLike, "*batch T"],
    target: Float[ArrayLike, "*batch T"],
    valid: StepMask | None = None,
    *,
    reduce: bool = True,
) -> Any:
    """`1 - cos` of the difference between headings in radians: 0 when they agree, 2 when opposed.

    >>> float(heading_loss([jnp.pi], [0.0]))
    2.0
    """
    pred, target, valid = map(as_array, (pred, target, valid))
    if target.ndim == 0:
        raise InputError(f"pred has shape {pred.shape} and target has shape (), expected [..., steps]")
    for name, array in (("pred", pred), ("valid", valid)):
        check_shape(name, array, target.shape, f"target of shape {target.shape}")
    return _heading_loss(pred, target, valid, reduce)


def check_range(name: str, value: Any, low: float, high: float) -> None:
    """A traced value, as from a schedule, cannot be checked."""
    if not isinstance(value, Array) and not low <= value <= high:
        raise InputError(f"{name} must be from {low} to {high}, not {value}")


def checked_scale(scale: Any, pred: Any) -> Any:
    scale = as_array(scale)
    check_shape("scale", scale, pred.shape, f"pred of shape {pred.shape}")
    return scale


def reduced(losses: Masked, reduce: bool) -> Any:
    losses = Masked.where(losses.valid, finite_or_nan(losses.value))
    return losses.mean_over(None).value if reduce else losses


def smooth_l1_of_agents(pred: Array, target: Array, valid: Array, beta: Any) -> Masked:
    # Steps and coordinates as one axis, which the CPU vectorises.
    counted = jnp.repeat(valid, pred.shape[-1], axis=-1)
    error = _selected(pred.reshape(counted.shape), counted) - _selected(
        target.reshape(counted.shape), counted
    )
    size = error * jnp.sign(error)  # unlike `abs`, this has gradient 0 at 0
    near = size < beta
    loss = jnp.where(near, size * size / (2 * jnp.where(beta > 0, beta, 1)), size - beta / 2)
    steps = valid.sum(axis=-1)
    return Masked(loss.sum(axis=-1) / (jnp.maximum(steps, 1) * pred.shape[-1]), steps > 0)


def laplace_nll_of_agents(pred: Array, target: Array, valid: Array, scale: Array) -> Masked:
    density = laplace_log_density(_selected(pred, valid), _selected(target, valid), _floored(scale, valid))
    return Masked(-density / pred.shape[-1], valid).mean_over(-1)


def _selected(array: Array, valid: Array, filler: float = 0) -> Array:
    """Filler goes before any arithmetic, since a NaN that is dropped afterwards still reaches gradients."""
    return jnp.where(valid if array.ndim == valid.ndim else valid[..., None], widen(array), filler)


def _floored(scale: Array, valid: Array) -> Array:
    return jnp.maximum(finite_or_nan(_selected(scale, valid, 1)), MIN_SCALE)


@functools.partial(jax.jit, static_argnums=4)
def _smooth_l1(pred: Array, target: Array, valid: Array | None, beta: Array, reduce: bool) -> Any:
    return reduced(smooth_l1_of_agents(pred, target, as_mask(valid, target.shape[:-1]), beta), reduce)


@functools.partial(jax.jit, static_argnums=4)
def _laplace_nll(pred: Array, target: Array, valid: Array | None, scale: Array, reduce: bool) -> Any:
    return reduced(laplace_nll_of_agents(pred, target, as_mask(valid, target.shape[:-1]), scale), reduce)


@functools.partial(jax.jit, static_argnums=5)
def _gaussian_nll(
    pred: Array, target: Array, valid: Array | None, scale: Array, correlation: Array | None, reduce: bool
) -> Any:
    valid = as_mask(valid, target.shape[:-1])
    if correlation is not None:
        correlation = finite_or_nan(_selected(correlation, valid)).clip(-MAX_CORRELATION, MAX_CORRELATION)
    density = gaussian_log_density(
        _selected(pred, valid), _selected(target, valid), _floored(scale, valid), correlation
    )
    return reduced(Masked(-density, valid).mean_over(-1), reduce)


@functools.partial(jax.jit, static_argnums=3)
def _heading_loss(pred: Array, target: Array, valid: Array | None, reduce: bool) -> Any:
    valid = as_mask(valid, target.shape)
    # The half-angle form keeps its precision for small differences.
    loss = 2 * jnp.sin((_selected(pred, valid) - _selected(target, valid)) / 2) ** 2
    return reduced(Masked(loss, valid).mean_over(-1), reduce)
