"""Layers that act on the last axis of arrays with any leading axes."""

import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Weights are drawn on the host, since JAX would compile a program for each of their shapes.
Random = np.random.Generator


def parameter(values: np.ndarray) -> Array:
    return jax.device_put(values.astype(np.float32))


class Linear(eqx.Module):
    weight: Array
    bias: Array | None

    def __init__(
        self, inputs: int, outputs: int, random: Random, *, gain: float = 1, bias: bool = True
    ) -> None:
        self.weight = parameter(random.normal(0, gain / math.sqrt(inputs), (inputs, outputs)))
        self.bias = parameter(np.zeros(outputs)) if bias else None

    def __call__(self, x: Array) -> Array:
        y = x.reshape(-1, x.shape[-1]) @ self.weight
        return (y if self.bias is None else y + self.bias).reshape(*x.shape[:-1], -1)


class MLP(eqx.Module):
    """Linear layers through the given sizes. `gain` scales the last one's initial weights."""

    layers: list[Linear]

    def __init__(self, sizes: tuple[int, ...], random: Random, *, gain: float = 1) -> None:
        *hidden, last = itertools.pairwise(sizes)
        self.layers = [*(Linear(*pair, random) for pair in hidden), Linear(*last, random, gain=gain)]

    def __call__(self, x: Array) -> Array:
        for layer in self.layers[:-1]:
            x = jax.nn.relu(layer(x))
        return self.layers[-1](x)


def normalised(x: Array) -> Array:
    """RMS normalisation. It has no gain, since a linear layer always follows."""
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-5)


def delayed(x: Array, steps: int) -> Array:
    """`x [T, ...]` moved later in time, with zeros before it."""
    return jnp.concatenate([jnp.zeros_like(x[:steps]), x[: max(len(x) - steps, 0)]])


class Attention(eqx.Module):
    """A pre-norm block of attention and a feed-forward layer."""

    query: Linear
    key: Linear
    value: Linear
    output: Linear
    feed_forward: MLP
    heads: int = eqx.field(static=True)

    def __init__(self, width: int, heads: int, random: Random) -> None:
        self.query, self.key, self.value = (Linear(width, width, random, bias=False) for _ in range(3))
        self.output = Linear(width, width, random, gain=0.3, bias=False)
        self.feed_forward = MLP((width, 2 * width, width), random, gain=0.3)
        self.heads = heads

    def __call__(self, x: Array, memory: Array | None = None, valid: Array | None = None) -> Array:
        """`x [N, Q, C]` attends to the `valid [N, M]` tokens of `memory [N, M, C]`, or else to itself."""
        queries = normalised(x)
        memory = queries if memory is None else memory
        q, k, v = (
            a.reshape(*a.shape[:2], self.heads, -1)
            for a in (self.query(queries), self.key(memory), self.value(memory))
        )
        scores = jnp.einsum("nqhc,nmhc->nhqm", q, k / math.sqrt(k.shape[-1]))
        if valid is not None:
            scores = jnp.where(valid[:, None, None], scores, -1e9)
        mixed = jnp.einsum("nhqm,nmhc->nqhc", jax.nn.softmax(scores), v)
        x = x + self.output(mixed.reshape(x.shape))
        return x + self.feed_forward(normalised(x))
