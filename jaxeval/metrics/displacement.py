"""Displacement errors: per step, per agent, best of K, and best of K for a whole scene.

Distances are in the unit of the positions. `valid` marks the steps that count, and `mode_valid` the
modes. A value that is not finite, at a step and in a mode that a metric reads, makes it NaN.
"""

import functools
from typing import TYPE_CHECKING, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Bool, Float

from jaxeval.errors import InputError
from jaxeval.metrics.distance import distance
from jaxeval.metrics.inputs import as_array, as_mask, check_shape, mode_shape, paths
from jaxeval.metrics.masked import Masked, argminimum, finite_or_nan, minimum, take_path
from jaxeval.metrics.precision import too_coarse, unless_coarse
from jaxeval.metrics.reduction import fused_sum, path_errors

if TYPE_CHECKING:
    from chex import Numeric

Path = Float[ArrayLike, "*batch T D"]
Modes = Float[ArrayLike, "*batch K T D"]
StepMask = Bool[ArrayLike, "*batch T"]
ModeMask = Bool[ArrayLike, "*batch K"]
Error = Literal["average", "final"]
CheckedModes = tuple[Array, Array, Array | None, Array | None]  # pred, target, valid and mode_valid
MissRule = Literal["final", "peak"]


def displacement(pred: Path, target: Path, valid: StepMask | None = None) -> Masked:
    """The distance at each step, `[..., T]`.

    >>> displacement([[3.0, 4.0], [0.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]]).value.tolist()
    [5.0, 1.0]
    """
    return _displacement(*paths(pred, target, valid, modes=False))


def ade(pred: Path, target: Path, valid: StepMask | None = None) -> Masked:
    """Average displacement error: the mean distance over the valid steps, `[...]`.

    >>> float(ade([[3.0, 4.0], [0.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]]).mean())
    3.0
    """
    return _one_mode(*paths(pred, target, valid, modes=False), "average")


def fde(pred: Path, target: Path, valid: StepMask | None = None) -> Masked:
    """Final displacement error: the distance at the last valid step, `[...]`.

    >>> float(fde([[3.0, 4.0], [0.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]], [True, False]).value)
    5.0
    """
    return _one_mode(*paths(pred, target, valid, modes=False), "final")


def min_ade(
    pred: Modes, target: Path, valid: StepMask | None = None, *, mode_valid: ModeMask | None = None
) -> Masked:
    """The smallest ADE among an agent's K modes, `[...]`. Only that mode has a gradient.

    >>> float(min_ade([[[3.0, 4.0]], [[0.0, 1.0]]], [[0.0, 0.0]]).value)
    1.0
    """
    return _best_mode(*checked_modes(pred, target, valid, mode_valid), "average")


def min_fde(
    pred: Modes, target: Path, valid: StepMask | None = None, *, mode_valid: ModeMask | None = None
) -> Masked:
    """The smallest FDE among an agent's K modes, `[...]`. It need not be the mode of `min_ade`."""
    return _best_mode(*checked_modes(pred, target, valid, mode_valid), "final")


def joint_min_ade(
    pred: Float[ArrayLike, "*batch A K T D"],
    target: Float[ArrayLike, "*batch A T D"],
    valid: Bool[ArrayLike, "*batch A T"] | None = None,
    *,
    mode_valid: ModeMask | None = None,
) -> Masked:
    """Per scene, `[...]`: the mean ADE of its A agents in each mode, then the smallest mode."""
    return _best_world(*checked_modes(pred, target, valid, mode_valid, joint=True), "average")


def joint_min_fde(
    pred: Float[ArrayLike, "*batch A K T D"],
    target: Float[ArrayLike, "*batch A T D"],
    valid: Bool[ArrayLike, "*batch A T"] | None = None,
    *,
    mode_valid: ModeMask | None = None,
) -> Masked:
    """Per scene, `[...]`: the mean FDE of its A agents in each mode, then the smallest mode."""
    return _best_world(*checked_modes(pred, target, valid, mode_valid, joint=True), "final")


def miss(
    pred: Modes,
    target: Path,
    valid: StepMask | None = None,
    *,
    mode_valid: ModeMask | None = None,
    threshold_m: float = 2.0,
    rule: MissRule = "final",
    inclusive: bool = False,
) -> Masked:
    """1 where every mode is further off than the threshold, or any is not finite, else 0; `[...]`.

    The defaults are Argoverse's rule, which reads the last valid step. nuScenes reads the largest
    distance and counts the threshold itself as a miss: `rule="peak", inclusive=True`.
    """
    if rule not in ("final", "peak"):
        raise InputError(f"rule must be 'final' or 'peak', not {rule!r}")
    return _miss(*checked_modes(pred, target, valid, mode_valid), threshold_m, rule, inclusive)


def checked_modes(
    pred: Modes, target: Path, valid: StepMask | None, mode_valid: ModeMask | None, *, joint: bool = False
) -> CheckedModes:
    """`paths` for K modes, with `mode_valid [..., K]` given per agent or, if `joint`, per scene."""
    pred, target, valid = paths(pred, target, valid, modes=True, agents=joint)
    mode_valid = as_array(mode_valid)
    check_shape("mode_valid", mode_valid, mode_shape(pred, joint=joint), f"pred of shape {pred.shape}")
    return pred, target, valid, mode_valid


def is_miss(error: Array, threshold: "Numeric", inclusive: bool) -> Array:
    """Written as "not a hit", so that NaN is a miss."""
    return ~(error < threshold if inclusive else error <= threshold)


def world_errors(errors: Array, scored: Array) -> Masked:
    """`[..., A, K]` errors averaged over each scene's scored agents, `[..., K]`."""
    agents = scored.sum(axis=-1, keepdims=True)
    return Masked(fused_sum(jnp.where(scored[..., None], errors, 0), -2) / jnp.maximum(agents, 1), agents > 0)


def _with_a_mode(valid: Array, mode_valid: Array | None) -> Array:
    return valid if mode_valid is None else valid & mode_valid.any(axis=-1)


@jax.jit
def _displacement(pred: Array, target: Array, valid: Array | None) -> Masked:
    valid = as_mask(valid, target.shape[:-1])
    result = Masked.where(valid, finite_or_nan(distance(pred, target)))
    return unless_coarse(result, pred, target, valid, result.mean_over(-1).value)


@functools.partial(jax.jit, static_argnums=3)
def _one_mode(pred: Array, target: Array, valid: Array | None, error: Error) -> Masked:
    valid = as_mask(valid, target.shape[:-1])
    errors = path_errors(pred[..., None, :, :], target, valid)
    result = Masked.where(errors.steps > 0, finite_or_nan(getattr(errors, error)[..., 0]))
    return unless_coarse(result, pred, target, valid, result.value)


@functools.partial(jax.custom_jvp, nondiff_argnums=(4,))
def _smallest(
    pred: Array, target: Array, valid: Array | None, mode_valid: Array | None, error: Error
) -> Masked:
    valid = as_mask(valid, target.shape[:-1])
    errors = path_errors(pred, target, valid)
    smallest = minimum(getattr(errors, error), mode_valid)
    result = Masked.where(_with_a_mode(errors.steps > 0, mode_valid), smallest)
    return unless_coarse(result, pred, target, valid, smallest)


@_smallest.defjvp
def _smallest_jvp(
    error: Error, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Masked, Masked]:
    """Differentiates the winner alone, which is 1/K of the work."""
    pred, target, valid, mode_valid = primals
    valid = as_mask(valid, target.shape[:-1])
    winner = argminimum(getattr(path_errors(pred, target, valid), error), mode_valid)

    def winners_error(pred: Array, target: Array) -> Masked:
        result = _one_mode(take_path(pred, winner), target, valid, error)
        return Masked.where(_with_a_mode(result.valid, mode_valid), result.value)

    return jax.jvp(winners_error, primals[:2], tangents[:2])


_best_mode = jax.jit(_smallest, static_argnums=4)


@functools.partial(jax.jit, static_argnums=4)
def _best_world(
    pred: Array, target: Array, valid: Array | None, mode_valid: Array | None, error: Error
) -> Masked:
    valid = as_mask(valid, target.shape[:-1])
    errors = path_errors(pred, target, valid)
    worlds = world_errors(getattr(errors, error), errors.steps > 0)
    smallest = minimum(worlds.value, mode_valid)
    coarse = too_coarse(pred, target, valid, smallest[..., None]).any(axis=-1)
    return Masked.where(_with_a_mode(worlds.valid[..., 0], mode_valid), jnp.where(coarse, jnp.nan, smallest))


@functools.partial(jax.jit, static_argnums=(5, 6))
def _miss(
    pred: Array,
    target: Array,
    valid: Array | None,
    mode_valid: Array | None,
    threshold: Array,
    rule: MissRule,
    inclusive: bool,
) -> Masked:
    valid = as_mask(valid, target.shape[:-1])
    errors = path_errors(pred, target, valid, rule == "peak")
    read = (
        errors.final if errors.peak is None else jnp.where(jnp.isfinite(errors.total), errors.peak, jnp.nan)
    )
    smallest = minimum(read, mode_valid)
    missed = is_miss(smallest, threshold, inclusive).astype(read.dtype)
    result = Masked.where(_with_a_mode(errors.steps > 0, mode_valid), missed)
    return unless_coarse(result, pred, target, valid, smallest)
