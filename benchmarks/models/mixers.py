"""Residual layers that mix `[T, ..., C]` sequences along time: Mamba and a GRU."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.models.layers import (
    LIGHT,
    NO_DROPOUT,
    Design,
    Dropout,
    Linear,
    Norm,
    Random,
    delayed,
    parameter,
)

_MOST_UNROLLED_STEPS = 12  # so few steps run much faster unrolled, and many more take too long to compile


def selective_scan(u: Array, delta: Array, a: Array, b: Array, c: Array) -> Array:
    """`y_t = c_t · h_t`, where `h_t = exp(delta_t a) h_(t-1) + delta_t b_t u_t` and `h` starts at 0.

    For `u` and `delta [T, ..., E]`, `a [N, E]`, and `b` and `c [T, ..., N]`.
    """

    def advance(state: Array | None, step: tuple[Array, ...]) -> tuple[Array, Array]:
        u_t, delta_t, b_t, c_t = step
        added = b_t[..., None] * (delta_t * u_t)[..., None, :]
        state = added if state is None else jnp.exp(delta_t[..., None, :] * a) * state + added
        return state, c_t[..., None] * state

    def summed(state: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        state, terms = advance(state, step)
        return state, terms.sum(axis=-2)

    if len(u) > _MOST_UNROLLED_STEPS:
        # The states are N times the size of anything else, so the gradient computes them again.
        start = jnp.zeros((*u.shape[1:-1], *a.shape), u.dtype)
        return jax.checkpoint(lambda: jax.lax.scan(jax.checkpoint(summed), start, (u, delta, b, c))[1])()
    state, outputs = None, []
    for step in zip(*map(jnp.unstack, (u, delta, b, c)), strict=True):
        state, terms = advance(state, step)
        outputs.append(sum(jnp.unstack(terms, axis=-2)))
    return jnp.stack(outputs)


class _Direction(eqx.Module):
    """What each direction of a Mamba layer has of its own."""

    taps: Array
    bias: Array
    selection: Linear
    delta: Linear
    log_decay: Array
    skip: Array

    def __init__(self, width: int, random: Random, design: Design) -> None:
        rank, inner, states = math.ceil(width / 16), design.expansion * width, design.state_size
        self.taps = parameter(random.normal(0, design.convolution**-0.5, (design.convolution, inner)))
        self.bias, self.skip = parameter(np.zeros(inner)), parameter(np.ones(inner))
        self.selection = Linear(inner, rank + 2 * states, random, design, bias=False)
        self.delta = Linear(rank, inner, random, design)
        decay = np.arange(1, states + 1) / (states if design.is_light else 1)
        self.log_decay = parameter(np.log(decay)[:, None].repeat(inner, 1))

    def __call__(self, x: Array) -> Array:
        u = jax.nn.silu(self.bias + sum(tap * delayed(x, lag) for lag, tap in enumerate(self.taps)))
        rank = len(self.delta.weight)
        low_rank, b, c = jnp.split(self.selection(u), [rank, rank + len(self.log_decay)], axis=-1)
        delta = jax.nn.softplus(self.delta(low_rank))
        return selective_scan(u, delta, -jnp.exp(self.log_decay), b, c) + self.skip * u


class Mamba(eqx.Module):
    """The two directions share the outer projections, and their outputs are added."""

    input: Linear
    gate: Linear
    forward: _Direction
    backward: _Direction | None
    output: Linear
    norm: Norm

    def __init__(self, width: int, random: Random, design: Design = LIGHT, *, two_way: bool = True) -> None:
        inner = design.expansion * width
        self.input, self.gate = (Linear(width, inner, random, design, bias=False) for _ in range(2))
        self.forward = _Direction(width, random, design)
        self.backward = _Direction(width, random, design) if two_way else None
        self.output = Linear(inner, width, random, design, gain=0.5, bias=False)
        self.norm = Norm(width, design, centred=False)

    def __call__(self, x: Array, dropout: Dropout = NO_DROPOUT) -> Array:
        normal = self.norm(x)
        inner = self.input(normal)
        mixed = self.forward(inner)
        if self.backward is not None:
            mixed += self.backward(inner[::-1])[::-1]
        return x + dropout(self.output(mixed * jax.nn.silu(self.gate(normal))), _sequences(x))


def _sequences(x: Array) -> tuple[int, ...]:
    """The shape of a mask with one entry for each sequence."""
    return (1, *x.shape[1:-1], 1)


class GRU(eqx.Module):
    """A two-way GRU in the same residual place as `Mamba`."""

    inputs: list[Linear]
    recurrent: list[Linear]
    output: Linear
    norm: Norm

    def __init__(self, width: int, random: Random, design: Design = LIGHT) -> None:
        self.inputs, self.recurrent = (
            [Linear(width, 3 * width, random, design) for _ in range(2)] for _ in range(2)
        )
        self.output = Linear(width, width, random, design, gain=0.5, bias=False)
        self.norm = Norm(width, design, centred=False)

    def __call__(self, x: Array, dropout: Dropout = NO_DROPOUT) -> Array:
        normal = self.norm(x)
        mixed = self._run(normal, backward=False) + self._run(normal, backward=True)
        return x + dropout(self.output(mixed), _sequences(x))

    def _run(self, x: Array, backward: bool) -> Array:
        def step(state: Array, inputs: Array) -> tuple[Array, Array]:
            new, old = jnp.split(inputs, 3, axis=-1), jnp.split(self.recurrent[backward](state), 3, axis=-1)
            reset, keep = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
            state = keep * state + (1 - keep) * jnp.tanh(new[2] + reset * old[2])
            return state, state

        inputs, unroll = self.inputs[backward](x), len(x) <= _MOST_UNROLLED_STEPS
        return jax.lax.scan(step, jnp.zeros_like(x[0]), inputs, reverse=backward, unroll=unroll)[1]


MIXERS: dict[str, type[Mamba] | type[GRU]] = {"mamba": Mamba, "gru": GRU}
