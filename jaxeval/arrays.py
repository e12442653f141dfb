"""Any library's array as NumPy, without importing that library."""

import sys

import numpy as np
from numpy.typing import ArrayLike


def to_numpy(array: ArrayLike) -> np.ndarray:
    """Also takes a torch tensor on any device or with a gradient. One of bfloat16 becomes float32."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        tensor = array.detach().cpu()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    return np.asarray(array)
