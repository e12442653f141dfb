"""Handles any library's array, without importing that library."""

import functools
import math
import sys
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

_ALIGNMENT = 64
_BUFFER_ITEMS = 128  # NumPy copies rows that are shorter than its buffer, to join them
Result = TypeVar("Result")


def to_numpy(array: ArrayLike) -> np.ndarray:
    """Also takes a torch tensor on any device or with a gradient. One of bfloat16 becomes float32."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        tensor = array.detach().cpu()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    return np.asarray(array)


def is_jax(array: object) -> bool:
    return "jax" in sys.modules and isinstance(array, sys.modules["jax"].Array)


def jitted_for_jax(function: Callable[..., Result]) -> Callable[..., Result]:
    """For a function that also serves NumPy: if its first array is JAX's, it runs as one program."""
    jitted = functools.cache(lambda: sys.modules["jax"].jit(function))

    @functools.wraps(function)
    def call(first: ArrayLike, *others: ArrayLike) -> Result:
        return (jitted() if is_jax(first) else function)(first, *others)

    return call


def subtract_origin(points: np.ndarray, origin: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`points - origin` in float64, narrowed to the float32 `out`. An origin serves a whole path or more."""
    origin, result = np.ascontiguousarray(origin, np.float64), out
    are_pairs = points.shape[-1] == 2 and points.strides[-1] == points.itemsize
    if are_pairs and points.dtype in (np.float32, np.float64):
        # As complex numbers, all the points that share an origin make one loop.
        points, origin, out = (a.view(np.result_type(a, np.complex64)) for a in (points, origin, out))
    elif points.ndim > 1 and origin.shape[-2] == 1:  # the loop then runs over a whole path, not one point
        origin = np.repeat(origin, points.shape[-2], axis=-2)
    with np.errstate():  # which restores the size
        np.setbufsize(_BUFFER_ITEMS)
        np.subtract(points, origin, out=out)
    return result


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.empty`, at an address at which JAX on a CPU uses the memory and does not copy it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
