"""Positions so far from the origin that their number type cannot show the errors between them."""

import functools
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxeval.limits import coordinate_limit
from jaxeval.metrics.distance import widen
from jaxeval.metrics.masked import Masked, take_along
from jaxeval.metrics.reduction import count_and_last

if TYPE_CHECKING:
    from chex import Numeric

_ROUNDINGS = 50  # an error of fewer roundings than this can be wrong by over 1%


def too_coarse(pred: Array, target: Array, valid: Array, error: "Numeric" = 0) -> Array:
    """`[...]` the paths `target [..., T, D]` that end beyond their type's limit, with a small `error`.

    It reads one point of each, and of `pred` only the type.
    """
    dtype = min(pred.dtype, target.dtype, key=coordinate_limit)
    rounding = float(jnp.finfo(dtype).eps) if jnp.issubdtype(dtype, jnp.floating) else 0
    steps, last = count_and_last(valid)
    end = take_along(target, last, -2)
    size = functools.reduce(jnp.maximum, (jnp.abs(widen(end[..., axis])) for axis in range(end.shape[-1])))
    return (steps > 0) & (size >= coordinate_limit(dtype)) & (error < _ROUNDINGS * rounding * size)


def unless_coarse(result: Masked, pred: Array, target: Array, valid: Array, error: "Numeric" = 0) -> Masked:
    """A result for each path, or for each of its steps, with NaN where the path is `too_coarse`."""
    coarse = too_coarse(pred, target, valid, error)
    coarse = coarse if coarse.ndim == result.valid.ndim else coarse[..., None]
    return Masked(jnp.where(coarse & result.valid, jnp.nan, result.value), result.valid)
