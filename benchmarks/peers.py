"""Masked minADE and minFDE as others would write them, and random inputs for all to share."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Inputs = tuple[np.ndarray, np.ndarray, np.ndarray]
PLAIN_JAX, BLOCKED_NUMPY = "plain JAX", "blocked NumPy"
_BLOCK_BYTES = 2**18


def random_inputs(
    leading: tuple[int, ...], modes: int, steps: int, *, dimensions: int = 2, masked: float = 0.1
) -> Inputs:
    """`pred`, `target` and `valid`. Every agent keeps its first step, so that no peer divides by zero."""
    random = np.random.default_rng(0)
    pred = random.random((*leading, modes, steps, dimensions), np.float32)
    pred *= 6
    valid = random.random((*leading, steps), np.float32) >= masked
    valid[..., 0] = True
    return pred, 6 * random.random((*leading, steps, dimensions), np.float32), valid


def plain_errors(pred: Any, target: Any, valid: Any) -> tuple[Any, Any, Any]:
    """The obvious JAX: each step's distance, each mode's ADE and each mode's FDE."""
    distances = jnp.linalg.norm(pred.astype(jnp.float32) - target[..., None, :, :], axis=-1)
    ade = jnp.where(valid[..., None, :], distances, 0).sum(-1) / valid.sum(-1)[..., None]
    last = valid.shape[-1] - 1 - jnp.argmax(valid[..., ::-1], axis=-1)
    return distances, ade, jnp.take_along_axis(distances, last[..., None, None], axis=-1)[..., 0]


@jax.jit
def plain_jax(pred: Any, target: Any, valid: Any) -> tuple[Any, Any]:
    _, ade, fde = plain_errors(pred, target, valid)
    return ade.min(-1), fde.min(-1)


def blocked_numpy(pred: np.ndarray, target: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In blocks that stay in the cache, and in place."""
    min_ade, min_fde = np.empty((2, len(pred)), np.float32)
    last, size = valid.shape[1] - 1 - valid[:, ::-1].argmax(1), max(1, _BLOCK_BYTES // pred[0].nbytes)
    for start in range(0, len(pred), size):
        block = np.s_[start : start + size]
        squares = pred[block] - target[block, None]
        squares *= squares
        distances = functools.reduce(np.add, np.moveaxis(squares, -1, 0))
        np.sqrt(distances, out=distances)
        min_fde[block] = distances[np.arange(len(distances)), :, last[block]].min(1)
        distances *= valid[block, None]
        min_ade[block] = distances.sum(2).min(1) / valid[block].sum(1)
    return min_ade, min_fde


def kernel_peers(inputs: Inputs, *, compiled: bool) -> dict[str, Callable[[], Any]]:
    """Every peer that is installed, each with the inputs already where it computes."""
    peers: dict[str, Callable[[], Any]] = {
        PLAIN_JAX: functools.partial(plain_jax, *jax.device_put(inputs)),
        BLOCKED_NUMPY: functools.partial(blocked_numpy, *inputs),
    }
    if importlib.util.find_spec("torch"):
        peers |= _torch_peers(inputs, compiled)
    if compiled and importlib.util.find_spec("numba") and inputs[0].shape[-1] == 2:
        peers["Numba loop"] = functools.partial(_numba_loop(), *inputs)
    return peers


def _torch_peers(inputs: Inputs, compiled: bool) -> dict[str, Callable[[], Any]]:
    import torch

    def errors(pred: Any, target: Any, valid: Any) -> Any:
        distances = torch.linalg.vector_norm(pred - target[:, None], dim=-1)
        ade = torch.where(valid[:, None], distances, 0).sum(-1) / valid.sum(-1, keepdim=True)
        last = (valid * torch.arange(valid.shape[1], device=valid.device)).amax(-1)
        fde = distances.gather(-1, last[:, None, None].expand(-1, pred.shape[1], 1))[..., 0]
        return ade.amin(-1), fde.amin(-1)

    on_gpu = jax.default_backend() == "gpu" and torch.cuda.is_available()
    tensors = [torch.from_numpy(array).to("cuda" if on_gpu else "cpu") for array in inputs]

    def run(function: Any) -> Any:
        result = function(*tensors)
        if on_gpu:
            torch.cuda.synchronize()
        return [_OnHostWhenRead(tensor) for tensor in result]

    forms = {"torch eager": errors}
    if compiled:
        torch.compiler.reset()  # or it would fall back to eager after a few shapes
        forms["torch.compile"] = torch.compile(errors, dynamic=False)
    return {name: functools.partial(run, function) for name, function in forms.items()}


class _OnHostWhenRead:
    """Keeps the copy from a GPU out of torch's time."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self._tensor.cpu().numpy()


@functools.cache
def _numba_loop() -> Any:
    import numba

    @numba.njit(fastmath=True, parallel=True)
    def loop(pred: np.ndarray, target: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        agents, modes, steps, _ = pred.shape
        min_ade, min_fde = np.empty(agents, np.float32), np.empty(agents, np.float32)
        for agent in numba.prange(agents):
            count = last = 0
            for step in range(steps):
                if valid[agent, step]:
                    count, last = count + 1, step
            truth, best_total, best_final = target[agent].ravel(), np.float32(3e38), np.float32(3e38)
            for mode in range(modes):
                path, total = pred[agent, mode].ravel(), np.float32(0)
                for step in range(steps):
                    x, y = path[2 * step] - truth[2 * step], path[2 * step + 1] - truth[2 * step + 1]
                    total += np.sqrt(x * x + y * y) * np.float32(valid[agent, step])
                x, y = path[2 * last] - truth[2 * last], path[2 * last + 1] - truth[2 * last + 1]
                best_total, best_final = min(best_total, total), min(best_final, np.sqrt(x * x + y * y))
            min_ade[agent], min_fde[agent] = best_total / count, best_final
        return min_ade, min_fde

    return loop
