"""What happens to arguments before a kernel sees them: conversion, shape checks and recentring."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeval.errors import InputError
from jaxeval.metrics.distance import widen

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def broadcasting(kernel: Kernel) -> Kernel:
    """Lets a kernel, whose shapes are checked already, promote ranks even if its caller forbids that."""

    @functools.wraps(kernel)
    def call(*arguments: Any, **options: Any) -> Any:
        with jax.numpy_rank_promotion("allow"):
            return kernel(*arguments, **options)

    return cast(Kernel, call)


def as_array(array: Any) -> Any:
    """A JAX or NumPy array, from those, a torch tensor or nested lists. None stays None."""
    if array is None or isinstance(array, Array | np.ndarray):
        return array
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        tensor = array.detach()
        # Float64 goes by the host, where it can be recentred before it is narrowed.
        return tensor.cpu().numpy() if tensor.dtype == torch.float64 else jnp.from_dlpack(tensor.contiguous())
    return np.asarray(array)


def as_mask(mask: Array | None, shape: tuple[int, ...]) -> Array:
    """The mask as booleans, or all True for None."""
    if mask is not None:
        return mask.astype(bool)
    # Not a constant, whose reductions XLA would spend seconds folding when it compiles.
    return lax.broadcasted_iota(jnp.int32, shape, len(shape) - 1) < shape[-1] if shape else jnp.asarray(True)


def check_shape(name: str, array: Any, expected: tuple[int, ...], reason: str) -> None:
    """Refuses any other shape, even one that would broadcast. None passes."""
    if array is not None and tuple(array.shape) != tuple(expected):
        raise InputError(f"{name} has shape {tuple(array.shape)}, expected {tuple(expected)} for {reason}")


def checked_paths(
    pred: Any, target: Any, valid: Any, *, modes: bool, agents: bool = False
) -> tuple[Any, Any, Any]:
    """`pred [..., (A,) (K,) T, D]`, `target [..., (A,) T, D]` and `valid [..., (A,) T]` as checked arrays."""
    pred, target, valid = as_array(pred), as_array(target), as_array(valid)
    fits = (
        pred.ndim == target.ndim + modes and target.ndim >= 2 + agents and 0 not in pred.shape[-2 - modes :]
    )
    if not fits or pred.shape[: -2 - modes] + pred.shape[-2:] != target.shape:
        leading = "..., agents" if agents else "..."
        raise InputError(
            f"pred has shape {pred.shape} and target has shape {target.shape}, expected "
            f"[{leading}, {'modes, ' * modes}steps, D] and [{leading}, steps, D]"
        )
    check_shape("valid", valid, target.shape[:-1], f"target of shape {target.shape}")
    return pred, target, valid


def paths(pred: Any, target: Any, valid: Any, *, modes: bool, agents: bool = False) -> tuple[Any, Any, Any]:
    """`checked_paths`, with float64 host arrays recentred on each agent."""
    pred, target, valid = checked_paths(pred, target, valid, modes=modes, agents=agents)
    pred, target = narrowed([pred, target], target, valid, own_axes=target.ndim - 2)
    return pred, target, valid


def recentre(pred: Any, target: Any, valid: Any = None, *, also: Sequence[Any] = ()) -> tuple[Any, ...]:
    """Moves float64 host arrays near the origin, so that narrowing them to float32 loses nothing.

    Eager calls do this themselves. Call it before your own `jit`, which narrows its arguments first.
    Each entry of the first axis is taken as a scene and moves as one, so distances within it hold.

    Args:
        pred: `[..., T, D]` or `[..., K, T, D]`.
        target: `[..., T, D]`.
        valid: `[..., T]`.
        also: More positions of the same scenes, such as `last_position`.

    Returns:
        `pred`, `target` and each of `also`.

    >>> pred, target = recentre(np.array([[4_000_000.1, 0.0]]), np.array([[4_000_000.0, 0.0]]))
    >>> print(f"{pred[0, 0] - target[0, 0]:.6f}", pred.dtype)
    0.100000 float32
    """
    pred, target, valid = checked_paths(pred, target, valid, modes=np.ndim(pred) != np.ndim(target))
    return narrowed([pred, target, *map(as_array, also)], target, valid, own_axes=min(1, target.ndim - 2))


def narrowed(arrays: Sequence[Any], reference: Any, valid: Any, *, own_axes: int) -> tuple[Any, ...]:
    """Subtracts an origin from `[..., D]` arrays if any is a host array that JAX would narrow.

    Each entry of the first `own_axes` axes takes its first valid point of `reference` as its origin.
    """
    wide = [isinstance(a, np.ndarray) and a.dtype.itemsize > 4 and a.size > 0 for a in arrays]
    traced = isinstance(reference, jax.core.Tracer) or isinstance(valid, jax.core.Tracer)
    if not any(wide) or traced or jax.dtypes.canonicalize_dtype(np.float64) == np.float64:
        return tuple(arrays)
    leading, dimensions = reference.shape[:own_axes], reference.shape[-1]
    points = np.asarray(reference).reshape(*leading, -1, dimensions)
    first = (
        np.zeros(leading, int) if valid is None else np.asarray(valid, bool).reshape(*leading, -1).argmax(-1)
    )
    with np.errstate(invalid="ignore", over="ignore"):
        # A float32 origin, so that arrays on a device move by exactly as much.
        origin = np.take_along_axis(points, first[..., None, None], axis=-2).astype(np.float32)
        origin[~np.isfinite(origin)] = 0
        return tuple(_shifted(array, origin, own_axes) for array in arrays)


def _shifted(array: Any, origin: np.ndarray, own_axes: int) -> Any:
    if array is None:
        return None
    origin = origin.reshape(array.shape[:own_axes] + (1,) * (array.ndim - own_axes - 1) + array.shape[-1:])
    if not isinstance(array, np.ndarray):
        return widen(array) - origin
    if array.ndim - own_axes > 1:  # NumPy's inner loop then runs over a whole path, not one point
        origin = np.repeat(origin, array.shape[-2], axis=-2)
    return np.subtract(array, origin.astype(np.float64), out=np.empty(array.shape, np.float32))
