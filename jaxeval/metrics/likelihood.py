"""Scores of the whole predicted distribution: KDE and mixture likelihoods, and the expected error.

Likelihoods are in nats, of a density per square unit of the positions.
"""

import functools
import math
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import ArrayLike, Float

from jaxeval.errors import InputError
from jaxeval.limits import BFLOAT16_SUM_TOLERANCE
from jaxeval.metrics.blocks import block_size, map_chosen
from jaxeval.metrics.densities import gaussian_log_density, laplace_log_density
from jaxeval.metrics.displacement import Error, ModeMask, Modes, Path, StepMask, checked_modes
from jaxeval.metrics.distance import widen
from jaxeval.metrics.inputs import as_array, as_mask, broadcasting, check_scales, check_shape, counted_modes
from jaxeval.metrics.masked import Masked, expectation, finite_or_nan, shares, take_along
from jaxeval.metrics.precision import unless_coarse
from jaxeval.metrics.reduction import fused_sum, path_errors
from jaxeval.metrics.sharding import on_each_shard

Probs = Float[ArrayLike, "*batch K"]
Family = Literal["gaussian", "laplace"]

_BLOCK_POINTS = 2**15


def kde_log_density(
    pred: Modes,
    target: Path,
    valid: StepMask | None = None,
    *,
    mode_valid: ModeMask | None = None,
    floor: float = -20.0,
) -> Masked:
    """The truth's log density at each step, `[..., T]`, under a Gaussian KDE of the K samples.

    The arrays are those of `min_ade`, with points of two coordinates.

    The bandwidth is Scott's, as in SciPy's `gaussian_kde`: the sample covariance times K^(-1/3).
    Values below `floor` are raised to it.

    A step whose covariance is singular has no value. That is so with fewer than three samples, and
    when they lie on a point or a line up to rounding: in float32, when their narrowest spread is under
    about 1e-4 of their widest, or 2e-7 of their coordinates.
    """
    pred, target, valid, mode_valid = checked_modes(pred, target, valid, mode_valid)
    if pred.shape[-1] != 2:
        raise InputError(f"pred has shape {pred.shape}, expected {(*pred.shape[:-1], 2)} for a planar KDE")
    return _kde(pred, target, valid, mode_valid, floor)


def kde_nll(
    pred: Modes,
    target: Path,
    valid: StepMask | None = None,
    *,
    mode_valid: ModeMask | None = None,
    floor: float = -20.0,
) -> Masked:
    """The negated mean of `kde_log_density`, `[...]` in nats, over the steps that have a value.

    Examples:
        >>> samples = [[[1.0, 0.0]], [[-1.0, 0.0]], [[0.0, 1.0]], [[0.0, -1.0]]]
        >>> print(f"{kde_nll(samples, [[0.0, 0.0]]).value:.4f}")
        2.1609
    """
    return _negated_mean(kde_log_density(pred, target, valid, mode_valid=mode_valid, floor=floor))


def mixture_nll(
    pred: Modes,
    target: Path,
    valid: StepMask | None = None,
    *,
    scales: Modes,
    probs: Probs | None = None,
    mode_valid: ModeMask | None = None,
    family: Family = "gaussian",
    correlations: Float[ArrayLike, "*batch K T"] | None = None,
) -> Masked:
    """The negative log likelihood of the target under a mixture, divided by the valid steps; `[...]`.

    The mixture is over whole trajectories, not drawn anew at each step: with n valid steps, this is
    -log(sum over k of p_k * product over t of density_kt) / n.

    Args:
        pred: `[..., K, T, D]` the components' means.
        target: `[..., T, D]`.
        valid: `[..., T]`.
        scales: `[..., K, T, D]` standard deviations or Laplace scales. They must be positive: others are
            refused, or give NaN under `jit`.
        probs: `[..., K]`, as for `expected_ade`.
        mode_valid: `[..., K]`.
        family: "gaussian" or "laplace".
        correlations: `[..., K, T]` between x and y, for the Gaussian.

    Examples:
        >>> print(f"{mixture_nll([[[1.0, 0.0]]], [[0.0, 0.0]], scales=[[[1.0, 1.0]]]).value:.4f}")
        2.3379
    """
    if family not in ("gaussian", "laplace"):
        raise InputError(f"family must be 'gaussian' or 'laplace', not {family!r}")
    if family == "laplace" and correlations is not None:
        raise InputError("correlations belong to the 'gaussian' family, not to 'laplace'")
    pred, target, valid, mode_valid, probs = _checked_with_probs(pred, target, valid, mode_valid, probs)
    shape, scales, correlations = pred.shape, as_array(scales), as_array(correlations)
    check_shape("scales", scales, shape, f"pred of shape {shape}")
    check_shape("correlations", correlations, shape[:-1], f"pred of shape {shape}")
    check_scales(scales, valid, mode_valid, allow_zero=False)
    return _mixture(pred, target, valid, mode_valid, probs, scales, correlations, family)


def expected_ade(
    pred: Modes,
    target: Path,
    valid: StepMask | None = None,
    *,
    probs: Probs | None = None,
    mode_valid: ModeMask | None = None,
) -> Masked:
    """The mean of the modes' ADEs, `[...]`, weighted by `probs [..., K]` or else equally.

    The other arguments are those of `min_ade`.

    The probabilities of the valid modes are scaled to sum to 1. The result is NaN if one is negative
    or their sum is 0 or above 1, as with logits.

    Examples:
        >>> float(expected_ade([[[3.0, 4.0]], [[0.0, 1.0]]], [[0.0, 0.0]], probs=[0.25, 0.75]).value)
        2.0
    """
    return _expected(*_checked_with_probs(pred, target, valid, mode_valid, probs), "average")


def expected_fde(
    pred: Modes,
    target: Path,
    valid: StepMask | None = None,
    *,
    probs: Probs | None = None,
    mode_valid: ModeMask | None = None,
) -> Masked:
    """The mean of the modes' FDEs, weighted as in `expected_ade`; `[...]`."""
    return _expected(*_checked_with_probs(pred, target, valid, mode_valid, probs), "final")


def _checked_with_probs(
    pred: Modes, target: Path, valid: StepMask | None, mode_valid: ModeMask | None, probs: Probs | None
) -> tuple[Array, Array, Array | None, Array | None, Array | None]:
    pred, target, valid, mode_valid = checked_modes(pred, target, valid, mode_valid)
    probs = as_array(probs)
    check_shape("probs", probs, pred.shape[:-2], f"pred of shape {pred.shape}")
    return pred, target, valid, mode_valid, probs


def _weights(probs: Array | None, counted: Array) -> tuple[Array, Array]:
    """Weights `[..., K]` that sum to 1 over the counted modes, and whether `probs` were probabilities."""
    weights = widen(counted) if probs is None else jnp.where(counted, widen(probs), 0)
    total = weights.sum(axis=-1)
    sound = total > 0
    if probs is not None:
        sound &= (weights >= 0).all(axis=-1) & (total <= 1 + BFLOAT16_SUM_TOLERANCE)
    return shares(weights), sound


@functools.partial(jax.jit, static_argnums=5)
def _expected(
    pred: Array,
    target: Array,
    valid: Array | None,
    mode_valid: Array | None,
    probs: Array | None,
    error: Error,
) -> Masked:
    valid = as_mask(valid, target.shape[:-1])
    counted = counted_modes(valid, mode_valid, pred.shape[:-2])
    weights, sound = _weights(probs, counted)
    mean = finite_or_nan(expectation(getattr(path_errors(pred, target, valid), error), weights, counted))
    result = Masked.where(counted.any(axis=-1), jnp.where(sound, mean, jnp.nan))
    return unless_coarse(result, pred, target, valid, mean)


@functools.partial(jax.jit, static_argnums=7)
def _mixture(
    pred: Array,
    target: Array,
    valid: Array | None,
    mode_valid: Array | None,
    probs: Array | None,
    scales: Array,
    correlations: Array | None,
    family: Family,
) -> Masked:
    valid = as_mask(valid, target.shape[:-1])
    counted = counted_modes(valid, mode_valid, pred.shape[:-2])
    read = counted[..., None] & valid[..., None, :]
    points = (
        jnp.where(read[..., None], pred, 0),
        jnp.where(read[..., None], target[..., None, :, :], 0),
        jnp.where(read[..., None], scales, 1),
    )
    if family == "laplace":
        density = laplace_log_density(*points)
    else:
        density = gaussian_log_density(
            *points, None if correlations is None else jnp.where(read, correlations, 0)
        )
    paths = fused_sum(jnp.where(read, density, 0))
    weights, sound = _weights(probs, counted)
    weighted = weights > 0
    terms = jnp.where(weighted, paths + jnp.log(jnp.where(weighted, weights, 1)), jnp.finfo(paths.dtype).min)
    nll = -jax.nn.logsumexp(terms, axis=-1) / jnp.maximum(valid.sum(axis=-1), 1)
    sound &= jnp.isfinite(paths).all(axis=-1)
    result = Masked.where(counted.any(axis=-1), jnp.where(sound, nll, jnp.nan))
    return unless_coarse(result, pred, target, valid)


@jax.jit
def _negated_mean(density: Masked) -> Masked:
    mean = density.mean_over(-1)
    return Masked.where(mean.valid, -mean.value)


@jax.jit
def _kde(pred: Array, target: Array, valid: Array | None, mode_valid: Array | None, floor: Array) -> Masked:
    valid = as_mask(valid, target.shape[:-1])
    arrays = pred, target, valid, as_mask(mode_valid, pred.shape[:-2])
    density = on_each_shard(_kde_of_any_axes, arrays, independent_axes=target.ndim - 2)
    # `where` keeps NaN on every platform.
    floored = Masked.where(density.valid, jnp.where(density.value < floor, floor, density.value))
    return unless_coarse(floored, pred, target, valid)


def _kde_of_any_axes(pred: Array, target: Array, valid: Array, mode_valid: Array) -> Masked:
    flat = (a.reshape(-1, *a.shape[valid.ndim - 1 :]) for a in (pred, target, valid, mode_valid))
    return jax.tree.map(lambda array: array.reshape(valid.shape), _kde_of_real_agents(*flat))


@jax.custom_jvp
@broadcasting
def _kde_of_real_agents(pred: Array, target: Array, valid: Array, mode_valid: Array) -> Masked:
    """The CPU skips the padding. An accelerator takes all agents at once, with no loop."""

    def in_blocks(*arrays: Array) -> Masked:
        size = block_size(math.prod(pred.shape[1:3]), _BLOCK_POINTS)
        return map_chosen(_kde_block, arrays, valid.any(axis=-1), size)

    return lax.platform_dependent(pred, target, valid, mode_valid, cpu=in_blocks, default=_kde_block)


@_kde_of_real_agents.defjvp
def _kde_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Masked, Masked]:
    """All agents at once, since the loop over blocks cannot be reversed."""
    return jax.jvp(lambda pred, target: _kde_block(pred, target, *primals[2:]), primals[:2], tangents[:2])


@broadcasting
def _kde_block(pred: Array, target: Array, valid: Array, mode_valid: Array) -> Masked:
    """For `pred [N, K, T, 2]`. The work is laid out as `[K, N, T]`, so that each loop is a long one."""
    valid &= mode_valid.any(axis=-1, keepdims=True)
    read = mode_valid.T[..., None] & valid
    # Offsets from one of the samples are small, so their sums lose little.
    pivot = lax.stop_gradient(widen(take_along(pred, mode_valid.argmax(axis=-1), 1)))
    pivot, target = (jnp.where(valid[..., None], widen(points), 0) for points in (pivot, target))
    x, y = (jnp.where(read, widen(pred[..., i]).swapaxes(0, 1) - pivot[..., i], 0) for i in range(2))
    x, y, read = lax.optimization_barrier((x, y, read))
    count = jnp.maximum(mode_valid.sum(axis=-1, keepdims=True), 1).astype(x.dtype)

    def mean(array: Array) -> Array:
        return array.sum(axis=0) / count

    dx, dy = (jnp.where(read, offset - mean(offset), 0) for offset in (x, y))
    xx, yy = mean(dx * dx), mean(dy * dy)
    # The determinant as xx * yy - xy^2 would cancel; the variance of y's residual on x does not.
    tiny, eps = jnp.finfo(x.dtype).tiny ** 0.5, jnp.finfo(x.dtype).eps
    slope = mean(dx * dy) / jnp.where(xx > tiny, xx, 1)
    rr = mean((dy - slope * dx) ** 2)
    rounding = eps / 16 * (xx + yy) + (2 * eps) ** 2 * (pivot[..., 0] ** 2 + pivot[..., 1] ** 2) + tiny
    regular = (xx * rr > rounding * (xx + yy)) & (count > 2)

    bandwidth = count ** (2 / 3) / jnp.maximum(count - 1, 1)
    xx, rr = (jnp.where(regular, variance * bandwidth, 1) for variance in (xx, rr))
    x, y = x - (target - pivot)[..., 0], y - (target - pivot)[..., 1]
    exponents = x * x * (-0.5 / xx) + (y - slope * x) ** 2 * (-0.5 / rr)
    total = jax.nn.logsumexp(jnp.where(read, exponents, jnp.finfo(x.dtype).min), axis=0)
    density = total - jnp.log(2 * math.pi * count * jnp.sqrt(xx) * jnp.sqrt(rr))
    finite = jnp.isfinite(yy + slope + target[..., 0] + target[..., 1])
    return Masked.where(valid & (regular | ~finite), jnp.where(finite, density, jnp.nan))
