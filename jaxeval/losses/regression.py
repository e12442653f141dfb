"""Losses on one predicted path for each agent."""

import functools
from typing import TYPE_CHECKING, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, PyTree

from jaxeval.errors import InputError
from jaxeval.metrics.densities import gaussian_log_density, laplace_log_density
from jaxeval.metrics.displacement import Path, StepMask
from jaxeval.metrics.distance import widen
from jaxeval.metrics.heading import Angles
from jaxeval.metrics.inputs import as_array, as_mask, check_scales, check_shape, paths
from jaxeval.metrics.masked import Masked, finite_or_nan
from jaxeval.metrics.precision import unless_coarse

if TYPE_CHECKING:
    from chex import Numeric

Loss: TypeAlias = PyTree[Array]  # a scalar, or with `reduce=False` a `Masked` of each agent's

MIN_SCALE = 1e-6
MAX_CORRELATION = 1 - 1e-6


def smooth_l1(
    pred: Path, target: Path, valid: StepMask | None = None, *, beta: float = 1.0, reduce: bool = True
) -> Loss:
    """The mean over coordinates of `e² / (2 beta)` where `|e| < beta`, and `|e| - beta / 2` elsewhere.

    Here e is the error of one coordinate. This is DeMo's L_ts.

    Args:
        pred: `[..., T, D]`.
        target: `[..., T, D]`.
        valid: `[..., T]`, True at the steps that count.
        beta: The error at which the loss turns from quadratic to linear. 0 gives the absolute error.
        reduce: False returns each agent's loss as a `Masked`.

    Examples:
        >>> float(smooth_l1([[1.0, 0.5], [2.0, 2.0]], [[1.0, 0.0], [2.0, 0.0]]))
        0.40625
    """
    check_range("beta", beta, 0, float("inf"))
    return _smooth_l1(*paths(pred, target, valid, modes=False), beta, reduce)


def laplace_nll(
    pred: Path, target: Path, valid: StepMask | None = None, *, scale: Path, reduce: bool = True
) -> Loss:
    """The mean over coordinates of `log(2 scale) + |e| / scale`, where e is the error.

    Args:
        pred: `[..., T, D]`.
        target: `[..., T, D]`.
        valid: `[..., T]`, True at the steps that count.
        scale: `[..., T, D]`. A scale from 0 to 1e-6 counts as 1e-6, and a negative one is refused.
        reduce: False returns each agent's loss as a `Masked`.

    Examples:
        >>> float(laplace_nll([[1.0, 0.0]], [[0.0, 0.0]], scale=[[0.5, 0.5]]))
        1.0
    """
    pred, target, valid = paths(pred, target, valid, modes=False)
    return _laplace_nll(pred, target, valid, checked_scale(scale, pred, valid), reduce)


def gaussian_nll(
    pred: Path,
    target: Path,
    valid: StepMask | None = None,
    *,
    scale: Path,
    correlation: Float[ArrayLike, "*batch T"] | None = None,
    reduce: bool = True,
) -> Loss:
    """The negative Gaussian log-density of each true point, summed over its coordinates.

    Args:
        pred: `[..., T, D]` the means.
        target: `[..., T, D]`.
        valid: `[..., T]`, True at the steps that count.
        scale: `[..., T, D]` standard deviations. One from 0 to 1e-6 counts as 1e-6.
        correlation: `[..., T]` between x and y. It is kept 1e-6 inside -1 and 1, which `tanh` can reach.
        reduce: False returns each agent's loss as a `Masked`.

    Examples:
        >>> round(float(gaussian_nll([[0.0, 0.0]], [[0.0, 0.0]], scale=[[1.0, 1.0]])), 4)
        1.8379
    """
    pred, target, valid = paths(pred, target, valid, modes=False)
    correlation = as_array(correlation)
    if correlation is not None:
        check_shape("pred", pred, (*pred.shape[:-1], 2), "a correlation between x and y")
        check_shape("correlation", correlation, pred.shape[:-1], f"pred of shape {pred.shape}")
    return _gaussian_nll(pred, target, valid, checked_scale(scale, pred, valid), correlation, reduce)


def heading_loss(
    pred: Angles,
    target: Angles,
    valid: StepMask | None = None,
    *,
    reduce: bool = True,
) -> Loss:
    """`1 - cos` of the difference between headings: 0 when they agree, and 2 when they are opposed.

    Args:
        pred: `[..., T]` in radians.
        target: `[..., T]` in radians.
        valid: `[..., T]`, True at the steps that count.
        reduce: False returns each agent's loss as a `Masked`.

    Examples:
        >>> float(heading_loss([jnp.pi], [0.0]))
        2.0
    """
    pred, target, valid = as_array(pred), as_array(target), as_array(valid)
    if target.ndim == 0:
        raise InputError(f"pred has shape {pred.shape} and target has shape (), expected [..., steps]")
    for name, array in (("pred", pred), ("valid", valid)):
        check_shape(name, array, target.shape, f"target of shape {target.shape}")
    return _heading_loss(pred, target, valid, reduce)


def check_range(name: str, value: "Numeric", low: float, high: float) -> None:
    """Refuses a number outside the range. A JAX array, as from a schedule, is not checked."""
    if not isinstance(value, Array) and not low <= value <= high:
        raise InputError(f"{name} must be from {low} to {high}, not {value}")


def checked_scale(scale: Path, pred: Array, valid: Array | None, mode_valid: Array | None = None) -> Array:
    scale = as_array(scale)
    check_shape("scale", scale, pred.shape, f"pred of shape {pred.shape}")
    check_scales(scale, valid, mode_valid, allow_zero=True)
    return scale


def reduced(losses: Masked, reduce: bool) -> Loss:
    losses = Masked.where(losses.valid, finite_or_nan(losses.value))
    return losses.mean_over(None).value if reduce else losses


def smooth_l1_of_agents(pred: Array, target: Array, valid: Array, beta: "Numeric") -> Masked:
    # Steps and coordinates as one axis, which the CPU vectorises.
    counted = jnp.repeat(valid, pred.shape[-1], axis=-1)
    error = _selected(pred.reshape(counted.shape), counted) - _selected(
        target.reshape(counted.shape), counted
    )
    size = error * jnp.sign(error)  # unlike `abs`, this has gradient 0 at 0
    near = size < beta
    loss = jnp.where(near, size * size / (2 * jnp.where(beta > 0, beta, 1)), size - beta / 2)
    steps = valid.sum(axis=-1)
    mean = loss.sum(axis=-1) / (jnp.maximum(steps, 1) * pred.shape[-1])
    return unless_coarse(Masked(mean, steps > 0), pred, target, valid, mean)


def laplace_nll_of_agents(pred: Array, target: Array, valid: Array, scale: Array) -> Masked:
    density = laplace_log_density(_selected(pred, valid), _selected(target, valid), _floored(scale, valid))
    return unless_coarse(Masked(-density / pred.shape[-1], valid).mean_over(-1), pred, target, valid)


def _selected(array: Array, valid: Array, filler: float = 0) -> Array:
    """Fills masked entries before any arithmetic, since a NaN dropped later still reaches gradients."""
    return jnp.where(valid if array.ndim == valid.ndim else valid[..., None], widen(array), filler)


def _floored(scale: Array, valid: Array) -> Array:
    """Raises tiny scales to `MIN_SCALE`. A negative one, such as a logarithm, becomes NaN."""
    scale = _selected(scale, valid, 1)
    return jnp.where((scale >= 0) & (scale < jnp.inf), jnp.maximum(scale, MIN_SCALE), jnp.nan)


@functools.partial(jax.jit, static_argnums=4)
def _smooth_l1(pred: Array, target: Array, valid: Array | None, beta: Array, reduce: bool) -> Loss:
    return reduced(smooth_l1_of_agents(pred, target, as_mask(valid, target.shape[:-1]), beta), reduce)


@functools.partial(jax.jit, static_argnums=4)
def _laplace_nll(pred: Array, target: Array, valid: Array | None, scale: Array, reduce: bool) -> Loss:
    return reduced(laplace_nll_of_agents(pred, target, as_mask(valid, target.shape[:-1]), scale), reduce)


@functools.partial(jax.jit, static_argnums=5)
def _gaussian_nll(
    pred: Array, target: Array, valid: Array | None, scale: Array, correlation: Array | None, reduce: bool
) -> Loss:
    valid = as_mask(valid, target.shape[:-1])
    if correlation is not None:
        correlation = finite_or_nan(_selected(correlation, valid)).clip(-MAX_CORRELATION, MAX_CORRELATION)
    density = gaussian_log_density(
        _selected(pred, valid), _selected(target, valid), _floored(scale, valid), correlation
    )
    return reduced(unless_coarse(Masked(-density, valid).mean_over(-1), pred, target, valid), reduce)


@functools.partial(jax.jit, static_argnums=3)
def _heading_loss(pred: Array, target: Array, valid: Array | None, reduce: bool) -> Loss:
    valid = as_mask(valid, target.shape)
    # The half-angle form keeps its precision for small differences.
    loss = 2 * jnp.sin((_selected(pred, valid) - _selected(target, valid)) / 2) ** 2
    return reduced(Masked(loss, valid).mean_over(-1), reduce)
