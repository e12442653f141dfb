"""Any library's array as NumPy, without importing that library."""

import math
import sys

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

_ALIGNMENT = 64


def to_numpy(array: ArrayLike) -> np.ndarray:
    """Also takes a torch tensor on any device or with a gradient. One of bfloat16 becomes float32."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        tensor = array.detach().cpu()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    return np.asarray(array)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.empty`, at an address at which JAX on a CPU uses the memory and does not copy it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
