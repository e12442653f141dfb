"""The training loop, with the checkpoint chosen on validation data."""

import dataclasses
import math
import sys
import time
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

import jaxeval
from benchmarks.models.examples import Crops, Examples

_CHECKS = 10
_VALIDATION_AGENTS = 4096
_WARM_UP = 0.03
_OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1.0, b2=0.98, weight_decay=0.01))


@dataclasses.dataclass(frozen=True)
class Schedule:
    """`agents` are predicted in a step. `max_seconds` bounds the steps' time, without compiling."""

    steps: int
    agents: int
    learning_rate: float
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        for name in ("learning_rate", "max_seconds"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise jaxeval.InputError(f"{name} must be a number above 0, not {value}")

    def progress(self, step: int, seconds: float) -> float:
        """From 0 to 1, by steps or by time, whichever is ahead, so that a run cut short anneals too."""
        return max(step / self.steps, seconds / self.max_seconds if self.max_seconds else 0)

    def rate(self, progress: float) -> float:
        return self.learning_rate * min(0.01 + progress / _WARM_UP, 1, (1 - progress) / 0.7)


class Check(NamedTuple):
    """The mean training loss since the last check, and the validation errors of the best mode."""

    step: int
    seconds: float
    loss: float
    val_ade: float
    val_fde: float


class Fitted(NamedTuple):
    model: Any
    chosen: Check
    checks: list[Check]


def fit(model: Any, train: Crops, val: Crops, schedule: Schedule, random: np.random.Generator) -> Fitted:
    """Trains a model that has `loss` and `forecast`, and keeps the check with the least ADE + FDE."""
    # One vector of weights makes the optimiser a few large operations, which compile and run faster.
    weights, as_model = ravel_pytree(model)
    state = _OPTIMISER.init(weights)

    def update(weights: Array, state: Any, examples: Examples, rate: Array) -> tuple[Array, Any, Array]:
        loss, gradient = jax.value_and_grad(lambda model: model.loss(examples))(as_model(weights))
        change, state = _OPTIMISER.update(ravel_pytree(gradient)[0], state, weights)
        return weights + rate * change, state, loss

    @jax.jit
    def errors(weights: Array, examples: Examples) -> tuple[Array, Array]:
        positions = as_model(weights).forecast(examples.observed, examples.chosen).positions
        arrays = (positions, examples.target, examples.valid)
        return jaxeval.min_ade(*arrays).mean(), jaxeval.min_fde(*arrays).mean()

    held_out = val.sample(
        math.ceil(_VALIDATION_AGENTS / schedule.agents), schedule.agents, np.random.default_rng(0)
    )
    batches = train.training(schedule.agents, random)
    compiled = jax.jit(update).lower(weights, state, next(batches), np.float32(0)).compile()

    checkpoints: list[tuple[Check, Array]] = []
    step, seconds, progress, losses = 0, 0.0, 0.0, []
    while progress < 1:
        start = time.perf_counter()
        weights, state, loss = compiled(weights, state, next(batches), np.float32(schedule.rate(progress)))
        losses.append(float(loss))
        step, seconds = step + 1, seconds + time.perf_counter() - start
        if not math.isfinite(losses[-1]):
            raise jaxeval.InputError(f"the loss is not finite at step {step}: lower the learning rate")
        progress = schedule.progress(step, seconds)
        if progress >= min(1, (len(checkpoints) + 1) / _CHECKS):
            ade, fde = np.mean([errors(weights, examples) for examples in held_out], axis=0).tolist()
            check, losses = Check(step, seconds, float(np.mean(losses)), ade, fde), []
            checkpoints.append((check, weights))
            print(
                f"{min(progress, 1):4.0%}  step {step}  {seconds:.0f} s  loss {check.loss:.4f}  "
                f"val {ade:.3f} / {fde:.3f}",
                file=sys.stderr,
            )
    chosen, weights = min(checkpoints, key=lambda pair: pair[0].val_ade + pair[0].val_fde)
    return Fitted(as_model(weights), chosen, [check for check, _ in checkpoints])
