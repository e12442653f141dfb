"""Handles any library's array, without importing that library."""

import functools
import math
import sys
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

_ALIGNMENT = 64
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
    """For a function that also serves NumPy: JAX arrays get one program, and not one for each operation."""
    jitted = functools.cache(lambda: sys.modules["jax"].jit(function))

    @functools.wraps(function)
    def call(*arrays: ArrayLike) -> Result:
        return (jitted() if any(map(is_jax, arrays)) else function)(*arrays)

    return call


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.empty`, at an address at which JAX on a CPU uses the memory and does not copy it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
