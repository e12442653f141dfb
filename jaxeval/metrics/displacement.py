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
    """The distance between the forecast and the truth at each step, `[..., T]`.

    The arguments are those of `ade`.

    Examples:
        >>> displacement([[3.0, 4.0], [0.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]]).value.tolist()
        [5.0, 1.0]
    """
    return _displacement(*paths(pred, target, valid, modes=False))


def ade(pred: Path, target: Path, valid: StepMask | None = None) -> Masked:
    """The average displacement error of each path: its mean distance over the valid steps.

    Args:
        pred: `[..., T, D]` the forecast, with no axis of modes.
        target: `[..., T, D]` the truth.
        valid: `[..., T]`, True at the steps that count. None counts all.

    Returns:
        `[...]` in the unit of the positions. A path with no valid step is not valid.

    Examples:
        >>> float(ade([[3.0, 4.0], [0.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]]).mean())
        3.0
    """
    return _one_mode(*paths(pred, target, valid, modes=False), "average")


def fde(pred: Path, target: Path, valid: StepMask | None = None) -> Masked:
    """The final displacement error of each path, `[...]`: its distance at the last valid step.

    The arguments are those of `ade`.

    Examples:
        >>> float(fde([[3.0, 4.0], [0.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]], [True, False]).value)
        5.0
    """
    return _one_mode(*paths(pred, target, valid, modes=False), "final")


def min_ade(
    pred: Modes, target: Path, valid: StepMask | None = None, *, mode_valid: ModeMask | None = None
) -> Masked:
    """The smallest ADE among an agent's K modes. Only that mode has a gradient.

    Args:
        pred: `[..., K, T, D]` the forecasts.
        target: `[..., T, D]` the truth.
        valid: `[..., T]`, True at the steps that count. None counts all.
        mode_valid: `[..., K]`, True for the modes that exist.

    Returns:
        `[...]` in the unit of the positions.

    Examples:
        >>> float(min_ade([[[3.0, 4.0]], [[0.0, 1.0]]], [[0.0, 0.0]]).value)
        1.0
    """
    return _best_mode(*checked_modes(pred, target, valid, mode_valid), "average")


def min_fde(
    pred: Modes, target: Path, valid: StepMask | None = None, *, mode_valid: ModeMask | None = None
) -> Masked:
    """The smallest FDE among an agent's K modes, `[...]`. It need not be the mode of `min_ade`.

    The arguments are those of `min_ade`.
    """
    return _best_mode(*checked_modes(pred, target, valid, mode_valid), "final")


def joint_min_ade(
    pred: Float[ArrayLike, "*batch A K T D"],
    target: Float[ArrayLike, "*batch A T D"],
    valid: Bool[ArrayLike, "*batch A T"] | None = None,
    *,
    mode_valid: ModeMask | None = None,
) -> Masked:
    """For each scene, the smallest over the modes of its agents' mean ADE.

    Args:
        pred: `[..., A, K, T, D]`. Mode k of all the agents is one joint future.
        target: `[..., A, T, D]`.
        valid: `[..., A, T]`, True at the steps that count. An agent with none is left out.
        mode_valid: `[..., K]`, True for the scene's modes that exist.

    Returns:
        `[...]` in the unit of the positions.
    """
    return _best_world(*checked_modes(pred, target, valid, mode_valid, joint=True), "average")


def joint_min_fde(
    pred: Float[ArrayLike, "*batch A K T D"],
    target: Float[ArrayLike, "*batch A T D"],
    valid: Bool[ArrayLike, "*batch A T"] | None = None,
    *,
    mode_valid: ModeMask | None = None,
) -> Masked:
    """For each scene, `[...]`, the smallest over the modes of its agents' mean FDE.

    The arguments are those of `joint_min_ade`.
    """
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
    """Whether all of an agent's modes are further from the truth than a threshold.

    The defaults are Argoverse's rule. For nuScenes', pass `rule="peak", inclusive=True`. The arrays are those
    of `min_ade`.

    Args:
        threshold_m: The threshold, in the unit of the positions.
        rule: "final" reads the distance at the last valid step, and "peak" the largest distance.
        inclusive: Whether a distance equal to the threshold is a miss.

    Returns:
        `[...]` 1 for a miss and 0 for a hit. An agent with a mode that is not finite is a miss.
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
    """Whether the error is not a hit, so that NaN is a miss."""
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
    # Reading the points again is quicker than storing the distances for their mean.
    mean = path_errors(pred[..., None, :, :], target, valid).average[..., 0]
    return unless_coarse(result, pred, target, valid, mean)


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
