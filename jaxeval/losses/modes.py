"""Losses on K modes. The winner is chosen without a gradient, and only it is differentiated."""

import functools
from typing import TYPE_CHECKING, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float, Int, Shaped

from jaxeval.errors import InputError
from jaxeval.losses.regression import (
    Loss,
    check_range,
    checked_scale,
    laplace_nll_of_agents,
    reduced,
    smooth_l1_of_agents,
)
from jaxeval.metrics.displacement import (
    CheckedModes,
    ModeMask,
    Modes,
    Path,
    StepMask,
    checked_modes,
    world_errors,
)
from jaxeval.metrics.distance import widen
from jaxeval.metrics.inputs import as_array, as_mask, check_shape, mode_shape
from jaxeval.metrics.masked import Masked, argminimum, finite_or_nan, take_path
from jaxeval.metrics.reduction import path_errors

if TYPE_CHECKING:
    from chex import Numeric

By = Literal["ade", "fde"]
Logits = Float[ArrayLike, "*batch K"]


def best_mode(
    pred: Modes,
    target: Path,
    valid: StepMask | None = None,
    *,
    by: By = "ade",
    joint: bool = False,
    mode_valid: ModeMask | None = None,
) -> Array:
    """Finds the mode that is closest to the truth.

    The first mode wins a tie. A mode that is not finite at a valid step wins, so that no loss skips it.

    Args:
        pred: `[..., K, T, D]`, or with `joint` `[..., agents, K, T, D]`.
        target: `[..., T, D]`, or with `joint` `[..., agents, T, D]`.
        valid: True at the steps that count. It is shaped as `target` without its last axis.
        by: "ade" compares the mean distances, and "fde" the distances at the last valid step.
        joint: Whether a scene has one winner, which is chosen by the mean error of its agents.
        mode_valid: `[..., K]`, True for the modes that exist.

    Returns:
        `[...]` the index of each agent's winner, or with `joint` of each scene's.

    Examples:
        >>> int(best_mode([[[3.0, 4.0]], [[0.0, 1.0]]], [[0.0, 0.0]]))
        1
    """
    return _best_mode(*_checked(pred, target, valid, mode_valid, by, joint), by, joint)


def select_mode(
    array: Shaped[ArrayLike, "..."], mode: Int[ArrayLike, "*batch"], *, joint: bool = False
) -> Array:
    """Takes one mode from an array that has a mode axis.

    Args:
        array: `[..., K, *rest]`, or with `joint` `[..., agents, K, *rest]`.
        mode: `[...]` indices, such as those from `best_mode`. One that is out of range gives NaN.
        joint: Whether `mode` has an index for each scene, and not for each agent.

    Returns:
        `array` without its K axis. A float64 NumPy array stays one, so that a loss can recentre it.

    Examples:
        >>> select_mode([[1.0, 2.0], [3.0, 4.0]], [1, 0]).tolist()
        [2.0, 3.0]
    """
    array, mode = as_array(array), as_array(mode)
    axis, between = (mode.ndim + 1, "agents, ") if joint else (mode.ndim, "")
    if array.ndim <= axis or array.shape[: mode.ndim] != mode.shape:
        raise InputError(
            f"array has shape {array.shape} and mode has shape {mode.shape}, expected "
            f"[..., {between}modes, *rest] and [...]"
        )
    if array.dtype == np.float64 and isinstance(array, np.ndarray) and not isinstance(mode, jax.core.Tracer):
        index = np.asarray(_as_index(mode, array.ndim))
        within = np.clip(index, 0, array.shape[axis] - 1)
        return np.where(within == index, np.take_along_axis(array, within, axis), np.nan).squeeze(axis)
    return _selected(array, mode, axis)


@functools.partial(jax.jit, static_argnums=2)
def _selected(array: Array, mode: Array, axis: int) -> Array:
    index = _as_index(mode, array.ndim)
    # A negative index would count from the end. One past the end gives NaN.
    return jnp.take_along_axis(array, jnp.where(index < 0, array.shape[axis], index), axis).squeeze(axis)


def _as_index(mode: Array, axes: int) -> Array:
    return mode.reshape(mode.shape + (1,) * (axes - mode.ndim))


def cross_entropy(
    logits: Logits,
    label: Int[ArrayLike, "*batch"] | Float[ArrayLike, "*batch K"],
    valid: Bool[ArrayLike, "*batch"] | None = None,
    *,
    label_smoothing: float = 0.0,
    mode_valid: ModeMask | None = None,
    reduce: bool = True,
) -> Loss:
    """The cross-entropy between a label and the softmax of `logits`, over the valid modes.

    Args:
        logits: `[..., K]`.
        label: A mode's index `[...]`, or probabilities `[..., K]`. An index of no valid mode gives NaN.
        valid: `[...]`, True for the agents that count.
        label_smoothing: The share of the label that is spread evenly over the valid modes.
        mode_valid: `[..., K]`, True for the modes that exist.
        reduce: False returns each agent's loss as a `Masked`.

    Examples:
        >>> round(float(cross_entropy([0.5, 1.0, -2.0], 0, label_smoothing=0.2)), 5)
        1.13793
    """
    logits, label = as_array(logits), as_array(label)
    valid, mode_valid = as_array(valid), as_array(mode_valid)
    check_range("label_smoothing", label_smoothing, 0, 1)
    if logits.ndim == 0 or logits.shape[-1] == 0:
        raise InputError(f"logits has shape {logits.shape}, expected [..., modes]")
    reason = f"logits of shape {logits.shape}"
    if jnp.issubdtype(label.dtype, jnp.integer):
        check_shape("label", label, logits.shape[:-1], f"indices into {reason}")
    else:
        check_shape("label", label, logits.shape, f"probabilities beside {reason}")
    check_shape("valid", valid, logits.shape[:-1], reason)
    check_shape("mode_valid", mode_valid, logits.shape, reason)
    return _cross_entropy(logits, label, valid, mode_valid, label_smoothing, reduce)


def winner_takes_all(
    pred: Modes,
    target: Path,
    valid: StepMask | None = None,
    *,
    logits: Logits | None = None,
    by: By = "ade",
    joint: bool = False,
    mode_valid: ModeMask | None = None,
    beta: float = 1.0,
    label_smoothing: float = 0.0,
    classification_weight: float = 1.0,
    reduce: bool = True,
) -> Loss:
    """`smooth_l1` of the `best_mode`, plus the `cross_entropy` of `logits` with that mode as the label.

    This is DeMo's L_m, and on its final output L_reg + L_cls. Only the winner's positions have a gradient.

    Args:
        pred: `[..., K, T, D]`, or with `joint` `[..., agents, K, T, D]`.
        target: `[..., T, D]`, or with `joint` `[..., agents, T, D]`.
        valid: True at the steps that count. It is shaped as `target` without its last axis.
        logits: `[..., K]`. Without them there is no cross-entropy term.
        by: How the winner is chosen, as in `best_mode`.
        joint: Whether a scene has one winner. `logits` and `mode_valid` then belong to scenes, and a scene's
            agents are averaged before the scenes are.
        mode_valid: `[..., K]`, True for the modes that exist. An agent with none is left out.
        beta: As in `smooth_l1`.
        label_smoothing: As in `cross_entropy`.
        classification_weight: The factor on the cross-entropy.
        reduce: False returns each agent's loss as a `Masked`, or with `joint` each scene's.

    Examples:
        >>> pred = [[[1.0, 0.5], [2.0, 2.0]], [[1.0, 3.0], [2.0, 1.0]]]
        >>> float(winner_takes_all(pred, [[1.0, 0.0], [2.0, 0.0]]))
        0.40625
    """
    check_range("beta", beta, 0, float("inf"))
    check_range("label_smoothing", label_smoothing, 0, 1)
    pred, target, valid, mode_valid = _checked(pred, target, valid, mode_valid, by, joint)
    logits = _checked_logits(logits, pred, joint)
    return _winner_takes_all(
        pred,
        target,
        valid,
        mode_valid,
        logits,
        beta,
        label_smoothing,
        classification_weight,
        by,
        joint,
        reduce,
    )


def laplace_winner_takes_all(
    pred: Modes,
    target: Path,
    valid: StepMask | None = None,
    *,
    scale: Modes,
    logits: Logits | None = None,
    by: By = "ade",
    joint: bool = False,
    mode_valid: ModeMask | None = None,
    classification_weight: float = 0.5,
    reduce: bool = True,
) -> Loss:
    """`laplace_nll` of the `best_mode`, plus the `cross_entropy` of `logits` with `softmax(-error)`.

    This is the Laplace term of DeMo's released code. The error is the one that `by` names, and has no
    gradient. `scale` is shaped as `pred`, and only the winner's is read. The other arguments are those of
    `winner_takes_all`.
    """
    pred, target, valid, mode_valid = _checked(pred, target, valid, mode_valid, by, joint)
    scale, logits = checked_scale(scale, pred, valid, mode_valid), _checked_logits(logits, pred, joint)
    return _laplace_winner_takes_all(
        pred, target, valid, mode_valid, scale, logits, classification_weight, by, joint, reduce
    )


def _checked(
    pred: Modes, target: Path, valid: StepMask | None, mode_valid: ModeMask | None, by: str, joint: bool
) -> CheckedModes:
    if by not in ("ade", "fde"):
        raise InputError(f"by must be 'ade' or 'fde', not {by!r}")
    return checked_modes(pred, target, valid, mode_valid, joint=joint)


def _checked_logits(logits: Logits | None, pred: Array, joint: bool) -> Array | None:
    logits = as_array(logits)
    check_shape("logits", logits, mode_shape(pred, joint=joint), f"pred of shape {pred.shape}")
    return logits


class _Contest(NamedTuple):
    """Each mode's error `[..., K]`, the winner `[...]`, and the valid steps of agents that have a mode."""

    errors: Array
    winner: Array
    valid: Array


def _contest(
    pred: Array, target: Array, valid: Array | None, mode_valid: Array | None, by: By, joint: bool
) -> _Contest:
    valid = as_mask(valid, target.shape[:-1])
    if mode_valid is not None:
        valid &= jnp.expand_dims(mode_valid.any(axis=-1), (-2, -1) if joint else -1)
    paths = path_errors(lax.stop_gradient(pred), lax.stop_gradient(target), valid)
    errors = paths.average if by == "ade" else jnp.where(jnp.isfinite(paths.total), paths.final, jnp.nan)
    if joint:
        errors = world_errors(errors, paths.steps > 0).value
    return _Contest(errors, argminimum(errors, mode_valid), valid)


def _cross_entropies(
    logits: Array, label: Array, valid: Array, mode_valid: Array | None, smoothing: "Numeric"
) -> Masked:
    counted = as_mask(mode_valid, logits.shape) & valid[..., None]
    valid = counted.any(axis=-1)
    if label.ndim < logits.ndim:
        chosen = counted & (label[..., None] == lax.broadcasted_iota(jnp.int32, logits.shape, label.ndim))
        label = jnp.where(chosen.any(axis=-1, keepdims=True), chosen, jnp.nan)
    even = smoothing / jnp.maximum(counted.sum(axis=-1, keepdims=True), 1)
    weights = jnp.where(counted, (1 - smoothing) * jnp.where(counted, widen(label), 0) + even, 0)
    # Where nothing counts the logits are 0, since a softmax over nothing has NaN gradients.
    logits = jnp.where(counted, widen(logits), jnp.where(valid[..., None], -jnp.inf, 0))
    return Masked(-(weights * jnp.where(counted, jax.nn.log_softmax(logits), 0)).sum(axis=-1), valid)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _best_mode(
    pred: Array, target: Array, valid: Array | None, mode_valid: Array | None, by: By, joint: bool
) -> Array:
    return _contest(pred, target, valid, mode_valid, by, joint).winner


@functools.partial(jax.jit, static_argnums=5)
def _cross_entropy(
    logits: Array, label: Array, valid: Array | None, mode_valid: Array | None, smoothing: Array, reduce: bool
) -> Loss:
    valid = as_mask(valid, logits.shape[:-1])
    return reduced(_cross_entropies(logits, label, valid, mode_valid, smoothing), reduce)


@functools.partial(jax.jit, static_argnums=(8, 9, 10))
def _winner_takes_all(
    pred: Array,
    target: Array,
    valid: Array | None,
    mode_valid: Array | None,
    logits: Array | None,
    beta: Array,
    smoothing: Array,
    weight: Array,
    by: By,
    joint: bool,
    reduce: bool,
) -> Loss:
    _, winner, valid = _contest(pred, target, valid, mode_valid, by, joint)
    losses = smooth_l1_of_agents(take_path(pred, winner), target, valid, beta)
    losses = losses.mean_over(-1) if joint else losses
    if logits is not None:
        entropies = _cross_entropies(logits, winner, losses.valid, mode_valid, smoothing)
        losses = Masked(losses.value + weight * entropies.value, losses.valid)
    return reduced(losses, reduce)


@functools.partial(jax.jit, static_argnums=(7, 8, 9))
def _laplace_winner_takes_all(
    pred: Array,
    target: Array,
    valid: Array | None,
    mode_valid: Array | None,
    scale: Array,
    logits: Array | None,
    weight: Array,
    by: By,
    joint: bool,
    reduce: bool,
) -> Loss:
    errors, winner, valid = _contest(pred, target, valid, mode_valid, by, joint)
    losses = laplace_nll_of_agents(take_path(pred, winner), target, valid, take_path(scale, winner))
    losses = losses.mean_over(-1) if joint else losses
    if logits is not None:
        label = jax.nn.softmax(-finite_or_nan(errors), where=as_mask(mode_valid, errors.shape))
        entropies = _cross_entropies(logits, label, losses.valid, mode_valid, 0.0)
        losses = Masked(losses.value + weight * entropies.value, losses.valid)
    return reduced(losses, reduce)
