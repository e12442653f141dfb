"""Forecasts that need no training, to run on the same windows as any model.

Each is a predictor. It takes the `Observed` history, the number of steps to forecast and a random key.
"""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxeval.data.store.batch import Observed
from jaxeval.forecast import Forecast, Predictor
from jaxeval.metrics.inputs import broadcasting
from jaxeval.metrics.masked import Masked, take_along
from jaxeval.metrics.reduction import count_and_last

SAMPLES = 20
_TURN_DEG, _SPEED_SPREAD = 25.0, 0.15

BASELINES: dict[str, Predictor] = {}
BASELINE_MODES: dict[Predictor, int] = {}

_Function = TypeVar("_Function", bound=Callable[..., Array | Forecast])


def _baseline(*, modes: int) -> Callable[[_Function], _Function]:
    def register(predictor: _Function) -> _Function:
        compiled = jax.jit(broadcasting(predictor), static_argnums=1)

        @functools.wraps(predictor)
        def call(observed: Observed, steps: int, key: Array | None = None) -> Array | Forecast:
            return compiled(observed, steps, key)

        vars(call).update(reads_neighbours=False, needs_maps=False, parameter_count=0, trained_on=())
        BASELINES[predictor.__name__], BASELINE_MODES[call] = call, modes
        return cast(_Function, call)

    return register


def _last_motion(observed: Observed) -> tuple[Array, Array]:
    """Where the agent is at the present, and its displacement per step, from its last two valid steps."""
    valid, step = observed.valid, jnp.arange(observed.valid.shape[-1])
    count, last = count_and_last(valid)
    _, before = count_and_last(valid & (step < last[..., None]))
    position, earlier = take_along(observed.position, last, -2), take_along(observed.position, before, -2)
    velocity = jnp.where(
        count[..., None] > 1, (position - earlier) / jnp.maximum(last - before, 1)[..., None], 0
    )
    return jnp.where(
        count[..., None] > 0, position + velocity * (len(step) - 1 - last)[..., None], 0
    ), velocity


def _extrapolate(position: Array, velocity: Array, steps: int) -> Array:
    return position[..., None, :] + velocity[..., None, :] * jnp.arange(1, steps + 1)[:, None]


@_baseline(modes=1)
def constant_velocity(observed: Observed, steps: int, key: Array | None = None) -> Array:
    """Repeats the last observed displacement. Returns `[..., steps, 2]`."""
    return _extrapolate(*_last_motion(observed), steps)


@_baseline(modes=1)
def linear(observed: Observed, steps: int, key: Array | None = None) -> Array:
    """Continues the least-squares line through the valid history. Returns `[..., steps, 2]`."""
    valid = observed.valid[..., None]
    present, _ = _last_motion(observed)

    def mean(values: Array) -> Array:
        return Masked(values, valid).mean_over(-2).value[..., None, :]

    time = jnp.arange(1.0 - valid.shape[-2], 1)[:, None]
    offset = observed.position - present[..., None, :]  # so that a standing agent stays exactly still
    centred = time - mean(time)
    slope = mean(centred * offset) / jnp.maximum(mean(centred**2), 1e-6)
    return _extrapolate(present + (mean(offset) - slope * mean(time))[..., 0, :], slope[..., 0, :], steps)


@_baseline(modes=SAMPLES)
def sampled_constant_velocity(observed: Observed, steps: int, key: Array | None = None) -> Forecast:
    """Returns 20 equally likely straight paths: the last displacement, turned and scaled at random.

    The turn is normal, with a standard deviation of 25 degrees. The logarithm of the factor is normal too,
    with a standard deviation of 0.15. Without a key, the draw is that of seed 0.
    """
    position, velocity = _last_motion(observed)
    noise = jax.random.normal(jax.random.key(0) if key is None else key, (*position.shape[:-1], SAMPLES, 2))
    turn, factor = jnp.radians(_TURN_DEG) * noise[..., 0], jnp.exp(_SPEED_SPREAD * noise[..., 1])
    cos, sin, x, y = factor * jnp.cos(turn), factor * jnp.sin(turn), velocity[..., :1], velocity[..., 1:]
    turned = jnp.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)
    return Forecast(_extrapolate(position[..., None, :], turned, steps), jnp.full(turn.shape, 1 / SAMPLES))
