"""What happens to arguments before a kernel sees them: conversion, shape checks and recentring."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar, cast, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxeval.arrays import subtract_origin, to_numpy
from jaxeval.errors import InputError
from jaxeval.limits import coordinate_limit
from jaxeval.metrics.distance import widen

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Paths = tuple[Array, Array, Array | None]  # pred, target and valid

_SCENE_SIZE = 1000
_RUN_SIZE = 4096  # float32 holds a smaller offset to an eighth of a millimetre


def broadcasting(kernel: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets a kernel, whose shapes are checked already, promote ranks even if its caller forbids that."""

    @functools.wraps(kernel)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with jax.numpy_rank_promotion("allow"):
            return kernel(*arguments, **options)

    return call


@overload
def as_array(array: ArrayLike) -> Array: ...
@overload
def as_array(array: None) -> None: ...
def as_array(array: ArrayLike | None) -> Array | np.ndarray | None:
    """An array that a jitted kernel takes, from any array, tensor or nested lists. None stays None.

    What is on the host stays NumPy's, so that float64 can be recentred before it is narrowed.
    """
    if array is None or isinstance(array, Array | np.ndarray):
        return array
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        if array.is_cuda and jax.default_backend() == "gpu" and array.dtype != torch.float64:
            return jnp.from_dlpack(array.detach().contiguous())
        if array.dtype == torch.bfloat16:
            return to_numpy(array).astype(jnp.bfloat16)
    return to_numpy(array)


def on_host(*arrays: Array | None) -> bool:
    """Whether the values can be read now, with no wait for an accelerator."""
    return not any(
        isinstance(array, jax.core.Tracer)
        or (isinstance(array, Array) and not (array.is_fully_addressable and _on_cpu(array)))
        for array in arrays
    )


def _on_cpu(array: Array) -> bool:
    return next(iter(array.devices())).platform == "cpu"


def as_mask(mask: Array | None, shape: tuple[int, ...]) -> Array:
    """The mask as booleans, or all True for None."""
    if mask is not None:
        return mask.astype(bool)
    # Not a constant, whose reductions XLA would spend seconds folding when it compiles.
    return lax.broadcasted_iota(jnp.int32, shape, len(shape) - 1) < shape[-1] if shape else jnp.asarray(True)


def counted_modes(valid: Array, mode_valid: Array | None, shape: tuple[int, ...]) -> Array:
    """`[..., K]` the modes that exist, of the agents with a step that is `valid [..., T]`."""
    return as_mask(mode_valid, shape) & valid.any(axis=-1, keepdims=True)


def mode_shape(pred: Array, *, joint: bool) -> tuple[int, ...]:
    """The shape of one value for each mode: of each agent or, if `joint`, of each scene."""
    return (*pred.shape[: -4 if joint else -3], pred.shape[-3])


def check_shape(name: str, array: Array | np.ndarray | None, expected: tuple[int, ...], reason: str) -> None:
    """Refuses any other shape, even one that would broadcast. None passes."""
    if array is not None and tuple(array.shape) != tuple(expected):
        raise InputError(f"{name} has shape {tuple(array.shape)}, expected {tuple(expected)} for {reason}")


def check_scales(scales: Array, valid: Array | None, mode_valid: Array | None, *, allow_zero: bool) -> None:
    """Refuses host `scales [..., (K,) T, D]` that are not positive where the masks count them."""
    if not on_host(scales, valid, mode_valid):
        return
    wrong = np.asarray(scales) < 0 if allow_zero else np.asarray(scales) <= 0
    if not wrong.any():
        return
    for mask, axis in ((valid, -2), (mode_valid, -3)):
        if mask is not None:  # its last axis lies at `axis`, and the others lead
            spread = (*range(mask.ndim - 1, scales.ndim + axis), *range(axis + 1, 0))
            wrong &= np.expand_dims(np.asarray(mask, bool), spread)
    if wrong.any():
        raise InputError(f"{wrong.sum()} scales are not positive: apply exp or softplus to raw outputs")


def checked_paths(
    pred: ArrayLike, target: ArrayLike, valid: ArrayLike | None, *, modes: bool, agents: bool = False
) -> Paths:
    """`pred [..., (A,) (K,) T, D]`, `target [..., (A,) T, D]` and `valid [..., (A,) T]` as checked arrays."""
    pred, target, valid = as_array(pred), as_array(target), as_array(valid)
    leading, own = ["agents"] if agents else [], ["modes", "steps", "D"] if modes else ["steps", "D"]
    fits = target.ndim >= len(leading) + 2 and pred.ndim - len(own) == target.ndim - 2
    if not fits or 0 in pred.shape[-len(own) :] or pred.shape[: -len(own)] + pred.shape[-2:] != target.shape:
        raise InputError(
            f"pred has shape {pred.shape} and target has shape {target.shape}, expected "
            f"[..., {', '.join(leading + own)}] and [..., {', '.join(leading + own[-2:])}]"
        )
    check_shape("valid", valid, target.shape[:-1], f"target of shape {target.shape}")
    return pred, target, valid


def paths(
    pred: ArrayLike, target: ArrayLike, valid: ArrayLike | None, *, modes: bool, agents: bool = False
) -> Paths:
    """`checked_paths`, with float64 host arrays recentred on each agent."""
    pred, target, valid = checked_paths(pred, target, valid, modes=modes, agents=agents)
    pred, target = narrowed([pred, target], target, valid, own_axes=target.ndim - 2)
    return pred, target, valid


def recentre(
    pred: ArrayLike,
    target: ArrayLike,
    valid: ArrayLike | None = None,
    *,
    also: Sequence[ArrayLike] = (),
    scene: ArrayLike | None = None,
) -> tuple[Array, ...]:
    """Moves float64 host arrays near the origin, so that narrowing them to float32 loses nothing.

    Eager calls do this themselves. Call it before your own `jit`, which narrows its arguments first.
    Each entry of the first axis is taken as a scene and moves as one, so distances within it hold.
    The rows of a `target [N, T, D]` may be agents that share a scene. Unless `scene` says which do, a
    gap of 1,000 units between two rows starts a scene, or a smaller one if a scene would span over 4,096.

    Args:
        pred: `[..., T, D]` or `[..., K, T, D]`.
        target: `[..., T, D]`.
        valid: `[..., T]`.
        also: More positions of the same scenes, such as `last_position`.
        scene: `[N]` the scene of each entry of the first axis, for packed agents.

    Returns:
        `pred`, `target` and each of `also`.

    Examples:
        >>> pred, target = recentre(np.array([[4_000_000.1, 0.0]]), np.array([[4_000_000.0, 0.0]]))
        >>> print(f"{pred[0, 0] - target[0, 0]:.6f}", pred.dtype)
        0.100000 float32
    """
    pred, target = as_array(pred), as_array(target)
    pred, target, valid = checked_paths(pred, target, valid, modes=pred.ndim != target.ndim)
    arrays, scene = [pred, target, *map(as_array, also)], as_array(scene)
    if scene is not None:
        check_shape("scene", scene, target.shape[:-2], f"target of shape {target.shape}")
    elif target.ndim == 3 and on_host(target, valid):
        scene = as_array(_nearby_runs(np.asarray(target), None if valid is None else np.asarray(valid, bool)))
    return narrowed(arrays, target, valid, own_axes=0 if target.ndim == 2 else 1, scene=scene, strict=True)


def _nearby_runs(target: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Numbers the runs of agents that lie near each other. Narrower gaps cut them if one reaches too far."""
    known = np.isfinite(target).all(axis=-1) & (True if valid is None else valid)
    if not known.any():
        return np.arange(len(target))
    agents = np.flatnonzero(known.any(axis=-1))
    points = target[agents, known[agents].argmax(axis=-1)].astype(np.float64)
    gaps, widest = np.abs(np.diff(points, axis=0, prepend=np.inf)).max(axis=-1), float(_SCENE_SIZE)
    while True:
        is_first = gaps > widest
        run = np.cumsum(is_first) - 1
        if np.abs(points - points[is_first][run]).max() <= _RUN_SIZE:
            return run[np.maximum(np.searchsorted(agents, np.arange(len(target)), "right") - 1, 0)]
        widest /= 2


def narrowed(
    arrays: Sequence[Array | None],
    reference: Array,
    valid: Array | None,
    *,
    own_axes: int,
    scene: Array | None = None,
    strict: bool = False,
) -> tuple[Array, ...]:
    """Subtracts an origin from `[..., D or more]` arrays if any is a host array that JAX would narrow.

    Each entry of the first `own_axes` axes takes its first valid point of `reference [..., D]` as its
    origin, or that of the first in its `scene [N]` that has one. None stays None. Nothing moves if the
    reference, or with `strict` any of the arrays, is too coarse already, since moving it would hide that
    from the kernel's check.
    """
    unmoved = cast(tuple[Array, ...], tuple(arrays))
    wide = [isinstance(a, np.ndarray) and a.dtype.itemsize > 4 and a.size > 0 for a in arrays]
    traced = any(isinstance(array, jax.core.Tracer) for array in (reference, valid, scene))
    if not any(wide) or traced or jax.dtypes.canonicalize_dtype(np.float64) == np.float64:
        return unmoved
    leading, dimensions = reference.shape[:own_axes], reference.shape[-1]
    points = np.asarray(reference).reshape(*leading, -1, dimensions)
    first = (
        np.zeros(leading, int) if valid is None else np.asarray(valid, bool).reshape(*leading, -1).argmax(-1)
    )
    with np.errstate(invalid="ignore", over="ignore"):
        # A float32 origin, so that arrays on a device move by exactly as much.
        origin = np.take_along_axis(points, first[..., None, None], axis=-2).astype(np.float32)
        if scene is not None:
            usable = np.asarray(np.isfinite(origin).all(axis=(1, 2)))
            usable &= True if valid is None else np.asarray(valid, bool).any(axis=-1)
            origin = origin[_first_in_scene(np.asarray(scene), usable)]
        origin[~np.isfinite(origin)] = 0
        judged = arrays if strict else [reference]
        if np.abs(origin).max() >= min(coordinate_limit(a.dtype) for a in judged if a is not None):
            return unmoved
        return cast(
            tuple[Array, ...], tuple(a if a is None else _shifted(a, origin, own_axes) for a in arrays)
        )


def _first_in_scene(scene: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """For each agent, the index of the first usable agent in its scene, or else of the first agent."""
    order = np.lexsort((~usable, scene))
    return order[np.searchsorted(scene[order], scene)]


def _shifted(array: Array | np.ndarray, origin: np.ndarray, own_axes: int) -> Array | np.ndarray:
    if further := array.shape[-1] - origin.shape[-1]:  # columns beyond the position stay as they are
        origin = np.concatenate([origin, np.zeros((*origin.shape[:-1], further), origin.dtype)], axis=-1)
    origin = origin.reshape(array.shape[:own_axes] + (1,) * (array.ndim - own_axes - 1) + array.shape[-1:])
    if not isinstance(array, np.ndarray):
        return widen(array) - origin
    return subtract_origin(array, origin, out=np.empty(array.shape, np.float32))
