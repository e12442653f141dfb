"""Layers that act on the last axis of arrays with any leading axes."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Weights are drawn on the host, since JAX would compile a program for each of their shapes.
Random = np.random.Generator


@dataclasses.dataclass(frozen=True)
class Design:
    """How blocks are built, whatever their width and number.

    Attributes:
        is_light: Norms have no weights and attention has no biases, and initial weights are normal, with a
            gain for each layer. Otherwise the norms are learned and the initial weights are Xavier's.
        expansion: Mamba's inner width, and half of a feed-forward layer's, as a multiple of the width.
        state_size: Of Mamba's state for each channel.
        convolution: The steps that Mamba's convolution reads.
    """

    is_light: bool
    activation: Callable[[Array], Array]
    expansion: int
    state_size: int
    convolution: int


LIGHT = Design(True, jax.nn.relu, expansion=1, state_size=4, convolution=2)
PUBLISHED = Design(
    False, functools.partial(jax.nn.gelu, approximate=False), expansion=2, state_size=16, convolution=4
)
DESIGNS = {"light": LIGHT, "published": PUBLISHED}


def parameter(values: np.ndarray) -> Array:
    return jax.device_put(values.astype(np.float32))


class Dropout:
    """The random masks of one pass through a model. Without a key it changes nothing."""

    def __init__(self, rate: float = 0, key: Array | None = None) -> None:
        self._rate, self._key, self._uses = rate, key, itertools.count()

    def __call__(self, x: Array, shape: tuple[int, ...] | None = None) -> Array:
        """A `shape` that broadcasts to that of `x` drops whole branches."""
        if self._key is None or not self._rate:
            return x
        key = jax.random.fold_in(self._key, next(self._uses))
        return jnp.where(jax.random.bernoulli(key, 1 - self._rate, shape or x.shape), x / (1 - self._rate), 0)


NO_DROPOUT = Dropout()


class Linear(eqx.Module):
    weight: Array
    bias: Array | None

    def __init__(
        self,
        inputs: int,
        outputs: int,
        random: Random,
        design: Design = LIGHT,
        *,
        gain: float = 1,
        bias: bool = True,
    ) -> None:
        if design.is_light:
            weight = random.normal(0, gain / math.sqrt(inputs), (inputs, outputs))
        else:
            weight = math.sqrt(6 / (inputs + outputs)) * random.uniform(-1, 1, (inputs, outputs))
        self.weight = parameter(weight)
        self.bias = parameter(np.zeros(outputs)) if bias else None

    def __call__(self, x: Array) -> Array:
        y = x.reshape(-1, x.shape[-1]) @ self.weight
        return (y if self.bias is None else y + self.bias).reshape(*x.shape[:-1], self.weight.shape[1])


class MLP(eqx.Module):
    """Linear layers through the given sizes. `gain` scales the last one's initial weights."""

    layers: list[Linear]
    design: Design = eqx.field(static=True)

    def __init__(
        self, sizes: tuple[int, ...], random: Random, design: Design = LIGHT, *, gain: float = 1
    ) -> None:
        *hidden, last = itertools.pairwise(sizes)
        self.layers = [Linear(*pair, random, design) for pair in hidden]
        self.layers.append(Linear(*last, random, design, gain=gain))
        self.design = design

    def __call__(self, x: Array, dropout: Dropout = NO_DROPOUT) -> Array:
        for layer in self.layers[:-1]:
            x = dropout(self.design.activation(layer(x)))
        return dropout(self.layers[-1](x))


def normalised(x: Array) -> Array:
    """RMS normalisation. It has no gain, since a linear layer always follows."""
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-5)


class Norm(eqx.Module):
    """LayerNorm, or RMSNorm if it is not `centred`. In the light design both are `normalised`."""

    gain: Array | None
    bias: Array | None

    def __init__(self, width: int, design: Design, *, centred: bool = True) -> None:
        self.gain = None if design.is_light else parameter(np.ones(width))
        self.bias = parameter(np.zeros(width)) if centred and not design.is_light else None

    def __call__(self, x: Array) -> Array:
        if self.gain is None:
            return normalised(x)
        if self.bias is None:
            return self.gain * normalised(x)
        return self.gain * normalised(x - x.mean(axis=-1, keepdims=True)) + self.bias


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
    norm: Norm
    feed_forward_norm: Norm
    heads: int = eqx.field(static=True)
    design: Design = eqx.field(static=True)

    def __init__(self, width: int, heads: int, random: Random, design: Design = LIGHT) -> None:
        projection = functools.partial(Linear, width, width, random, design, bias=not design.is_light)
        self.query, self.key, self.value = (projection() for _ in range(3))
        self.output = projection(gain=0.3)
        self.feed_forward = MLP((width, 2 * design.expansion * width, width), random, design, gain=0.3)
        self.norm, self.feed_forward_norm = Norm(width, design), Norm(width, design)
        self.heads, self.design = heads, design

    def __call__(
        self, x: Array, memory: Array | None = None, valid: Array | None = None, dropout: Dropout = NO_DROPOUT
    ) -> Array:
        """`x [N, Q, C]` attends to the `valid [F, M]` tokens of `memory [F, M, C]`, or else to itself.

        Consecutive rows of `x` share a memory where there are fewer of those. The light design takes the
        memory as it is given.
        """
        queries = self.norm(x)
        if memory is None:
            memory = queries
        elif not self.design.is_light:
            memory = self.norm(memory)
        q, k, v = (
            a.reshape(len(memory), -1, self.heads, a.shape[-1] // self.heads)
            for a in (self.query(queries), self.key(memory), self.value(memory))
        )
        scores = jnp.einsum("nqhc,nmhc->nhqm", q, k / math.sqrt(k.shape[-1]))
        if valid is not None:
            scores = jnp.where(valid[:, None, None], scores, -1e9)
        mixed = jnp.einsum("nhqm,nmhc->nqhc", dropout(jax.nn.softmax(scores)), v)
        rows = (len(x), 1, 1)
        x = x + dropout(self.output(mixed.reshape(x.shape)), rows)
        return x + dropout(self.feed_forward(self.feed_forward_norm(x), dropout), rows)
