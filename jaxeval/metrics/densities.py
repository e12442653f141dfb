"""Log densities of points. They broadcast and take no mask: the metrics and losses built on them do."""

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxeval.errors import InputError
from jaxeval.metrics.distance import widen
from jaxeval.metrics.inputs import as_array

if TYPE_CHECKING:
    from chex import Numeric

Points = Float[ArrayLike, "*#batch D"]


def gaussian_log_density(
    mean: Points, target: Points, scale: Points, correlation: Float[ArrayLike, "*#batch"] | None = None
) -> Array:
    """The log density of each `target` point under a Gaussian, `[...]`.

    Args:
        mean: `[..., D]`.
        target: `[..., D]`.
        scale: `[..., D]` positive standard deviations.
        correlation: `[...]` between x and y, inside (-1, 1). It needs D = 2.

    Examples:
        >>> print(f"{gaussian_log_density([0.0, 0.0], [1.0, 0.0], [1.0, 1.0]):.4f}")
        -2.3379
    """
    return _gaussian(*_points(mean, target), as_array(scale), as_array(correlation))


def laplace_log_density(mean: Points, target: Points, scale: Points) -> Array:
    """The log density of each `target` point, `[...]`, with an independent Laplace on each coordinate.

    All three are `[..., D]`. `scale` is the positive b of exp(-|x| / b) / 2b.

    Examples:
        >>> print(f"{laplace_log_density([0.0, 0.0], [1.0, 0.0], [0.5, 0.5]):.4f}")
        -2.0000
    """
    return _laplace(*_points(mean, target), as_array(scale))


def _points(mean: Points, target: Points) -> tuple[Array, Array]:
    """Host arrays subtract here, before `jit` narrows them, and the mean is then 0."""
    mean, target = as_array(mean), as_array(target)
    if isinstance(mean, Array) or isinstance(target, Array):
        return mean, target
    return as_array(np.float32(0)), widen(target) - widen(mean)


@jax.jit
def _gaussian(mean: Array, target: Array, scale: Array, correlation: Array | None) -> Array:
    offsets, log_scale = _standardised(mean, target, scale)
    if correlation is not None:
        if len(offsets) != 2:
            raise InputError(f"a correlation needs points of 2 coordinates, not {len(offsets)}")
        rho = widen(correlation)
        unexplained = jnp.sqrt((1 - rho) * (1 + rho))
        offsets[1] = (offsets[1] - rho * offsets[0]) / unexplained
        log_scale += jnp.log(unexplained)
    return -0.5 * (sum(z * z for z in offsets) + len(offsets) * math.log(2 * math.pi)) - log_scale


@jax.jit
def _laplace(mean: Array, target: Array, scale: Array) -> Array:
    offsets, log_scale = _standardised(mean, target, scale)
    # Unlike `abs`, this has gradient 0 at 0.
    return -(sum(z * jnp.sign(z) for z in offsets) + len(offsets) * math.log(2)) - log_scale


def _standardised(mean: Array, target: Array, scale: Array) -> tuple[list[Array], "Numeric"]:
    """Each coordinate's offset in units of its scale, and the sum of the log scales."""
    offset = widen(target) - widen(mean)
    axes = range(offset.shape[-1])
    scale = jnp.broadcast_to(widen(scale), (*scale.shape[:-1], len(axes)))
    return [offset[..., i] / scale[..., i] for i in axes], sum(jnp.log(scale[..., i]) for i in axes)
