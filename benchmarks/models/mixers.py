"""Residual layers that mix `[T, ..., C]` sequences along time: Mamba and a GRU."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.models.layers import Linear, Random, delayed, normalised, parameter

_STATE_SIZE = 4
_CONVOLUTION = 2


def selective_scan(u: Array, delta: Array, a: Array, b: Array, c: Array) -> Array:
    """`y_t = c_t · h_t`, where `h_t = exp(delta_t a) h_(t-1) + delta_t b_t u_t` and `h` starts at 0.

    For `u` and `delta [T, ..., E]`, `a [N, E]`, and `b` and `c [T, ..., N]`.
    The loop is unrolled, which for these few steps is much faster than `lax.scan`.
    """
    state, outputs = None, []
    for u_t, delta_t, b_t, c_t in zip(*map(jnp.unstack, (u, delta, b, c)), strict=True):
        added = b_t[..., None] * (delta_t * u_t)[..., None, :]
        state = added if state is None else jnp.exp(delta_t[..., None, :] * a) * state + added
        outputs.append(sum(jnp.unstack(c_t[..., None] * state, axis=-2)))
    return jnp.stack(outputs)


class _Direction(eqx.Module):
    """What each direction of a Mamba layer has of its own."""

    taps: Array
    bias: Array
    selection: Linear
    delta: Linear
    log_decay: Array
    skip: Array

    def __init__(self, width: int, random: Random) -> None:
        rank = math.ceil(width / 16)
        self.taps = parameter(random.normal(0, _CONVOLUTION**-0.5, (_CONVOLUTION, width)))
        self.bias, self.skip = parameter(np.zeros(width)), parameter(np.ones(width))
        self.selection = Linear(width, rank + 2 * _STATE_SIZE, random, bias=False)
        self.delta = Linear(rank, width, random)
        self.log_decay = parameter(
            np.log(np.arange(1, _STATE_SIZE + 1) / _STATE_SIZE)[:, None].repeat(width, 1)
        )

    def __call__(self, x: Array) -> Array:
        u = jax.nn.silu(self.bias + sum(tap * delayed(x, lag) for lag, tap in enumerate(self.taps)))
        rank = len(self.delta.weight)
        low_rank, b, c = jnp.split(self.selection(u), [rank, rank + _STATE_SIZE], axis=-1)
        delta = jax.nn.softplus(self.delta(low_rank))
        return selective_scan(u, delta, -jnp.exp(self.log_decay), b, c) + self.skip * u


class Mamba(eqx.Module):
    """The two directions share the outer projections, and their outputs are added."""

    input: Linear
    gate: Linear
    forward: _Direction
    backward: _Direction | None
    output: Linear

    def __init__(self, width: int, random: Random, *, two_way: bool = True) -> None:
        self.input, self.gate = (Linear(width, width, random, bias=False) for _ in range(2))
        self.forward = _Direction(width, random)
        self.backward = _Direction(width, random) if two_way else None
        self.output = Linear(width, width, random, gain=0.5, bias=False)

    def __call__(self, x: Array) -> Array:
        normal = normalised(x)
        inner = self.input(normal)
        mixed = self.forward(inner)
        if self.backward is not None:
            mixed += self.backward(inner[::-1])[::-1]
        return x + self.output(mixed * jax.nn.silu(self.gate(normal)))


class GRU(eqx.Module):
    """A two-way GRU in the same residual place as `Mamba`."""

    inputs: list[Linear]
    recurrent: list[Linear]
    output: Linear

    def __init__(self, width: int, random: Random) -> None:
        self.inputs, self.recurrent = ([Linear(width, 3 * width, random) for _ in range(2)] for _ in range(2))
        self.output = Linear(width, width, random, gain=0.5, bias=False)

    def __call__(self, x: Array) -> Array:
        normal = normalised(x)
        return x + self.output(self._run(normal, backward=False) + self._run(normal, backward=True))

    def _run(self, x: Array, backward: bool) -> Array:
        def step(state: Array, inputs: Array) -> tuple[Array, Array]:
            new, old = jnp.split(inputs, 3, axis=-1), jnp.split(self.recurrent[backward](state), 3, axis=-1)
            reset, keep = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
            state = keep * state + (1 - keep) * jnp.tanh(new[2] + reset * old[2])
            return state, state

        return jax.lax.scan(
            step, jnp.zeros_like(x[0]), self.inputs[backward](x), reverse=backward, unroll=True
        )[1]


MIXERS: dict[str, type[Mamba] | type[GRU]] = {"mamba": Mamba, "gru": GRU}
