"""The value and gradient of the winner-takes-all loss beside the obvious JAX for it."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxeval
from benchmarks.harness import Case, Settings

# (agents, K, T). A training step has the small ones. Above 32 MB each gradient is fresh memory from the
# system, and both sides wait for its pages.
SHAPES = {
    "small": [(32 * 8, 20, 12), (32 * 8, 6, 60), (32 * 64, 20, 12), (32 * 64, 6, 60)],
    "validation": [(34_161, 20, 12), (25_000, 6, 60)],
}
PEER = "plain JAX"


def ours(pred: Array, logits: Array, target: Array, valid: Array) -> Array:
    return jaxeval.losses.winner_takes_all(pred, target, valid, logits=logits)


def plain(pred: Array, logits: Array, target: Array, valid: Array, *, gather_first: bool = True) -> Array:
    """It either gathers the winner before the regression, or computes every mode's loss and picks one."""
    distance = jnp.linalg.norm(pred - target[:, None], axis=-1)
    winner = jnp.arange(len(pred)), jnp.argmin((distance * valid[:, None]).sum(axis=-1), axis=-1)
    error = jnp.abs((pred[winner][:, None] if gather_first else pred) - target[:, None])
    smooth = jnp.where(error < 1, error**2 / 2, error - 0.5).mean(axis=-1)
    by_mode = (smooth * valid[:, None]).sum(axis=-1) / valid.sum(axis=-1, keepdims=True)
    return ((by_mode[:, 0] if gather_first else by_mode[winner]) - jax.nn.log_softmax(logits)[winner]).mean()


def cases(settings: Settings) -> Iterator[Case]:
    for size in settings.sizes:
        for agents, modes, steps in SHAPES.get(size, []):
            arrays = _inputs(agents, modes, steps)
            name = f"Winner-takes-all value and gradient, {agents:,} agents, K={modes}, T={steps}"
            for interface in ("jit", "eager"):
                sides = [
                    jax.value_and_grad(loss, (0, 1))
                    for loss in (ours, plain, functools.partial(plain, gather_first=False))
                ]
                calls = [functools.partial(jax.jit(f) if interface == "jit" else f, *arrays) for f in sides]
                repeats = 31 if size == "small" else 7
                peers = {PEER: calls[1], f"{PEER} over all modes": calls[2]}
                yield Case(name, size, interface, calls[0], peers, dict.fromkeys(peers, 4), repeats=repeats)


def _inputs(agents: int, modes: int, steps: int) -> Any:
    random = np.random.default_rng(0)
    shapes = [(agents, modes, steps, 2), (agents, modes), (agents, steps, 2)]
    valid = random.random((agents, steps)) > 0.1
    return jax.device_put([*(random.standard_normal(shape, np.float32) for shape in shapes), valid])
