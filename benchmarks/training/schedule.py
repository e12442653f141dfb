"""How long a run is, and its optimiser and rate."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import Array

import jaxeval
from benchmarks.models.reference import ReferenceModel

_WEIGHT_DECAY = 0.01
_WARM_UP, _DECAY = 0.03, 0.7  # shares of a short run
_EPOCHS, _WARM_UP_EPOCHS, _LAST_RATE = 60, 10, 1e-5


def _linear_rate(peak: float, progress: float) -> float:
    return peak * min(0.01 + progress / _WARM_UP, 1, (1 - progress) / _DECAY)


def _cosine_rate(peak: float, progress: float) -> float:
    """It changes 60 times, which is once an epoch in a run of the paper's length."""
    epoch = math.floor(round(progress * _EPOCHS, 9))
    if epoch < _WARM_UP_EPOCHS:
        return peak * (epoch + 1) / _WARM_UP_EPOCHS
    angle = math.pi * (epoch - _WARM_UP_EPOCHS) / (_EPOCHS - _WARM_UP_EPOCHS)
    return _LAST_RATE + (peak - _LAST_RATE) * (1 + math.cos(angle)) / 2


class _Recipe(NamedTuple):
    rate: Callable[[float, float], float]
    largest_norm: float
    second_moment: float
    decayed: tuple[str, ...] | None  # the names of the weights that decay, if not all do


_RECIPES = {
    "short": _Recipe(_linear_rate, 1.0, 0.98, None),
    "published": _Recipe(_cosine_rate, 5.0, 0.999, ("weight", "taps")),
}


@dataclasses.dataclass(frozen=True)
class Schedule:
    """`agents` are predicted in a step. `max_seconds` bounds the steps' time, without compiling."""

    steps: int
    agents: int
    learning_rate: float
    max_seconds: float | None = None
    recipe: str = "short"

    def __post_init__(self) -> None:
        for name in ("learning_rate", "max_seconds"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise jaxeval.InputError(f"{name} must be a number above 0, not {value}")

    def progress(self, step: int, seconds: float) -> float:
        """From 0 to 1, by steps or by time, whichever is ahead, so that a run cut short anneals too."""
        return max(step / self.steps, seconds / self.max_seconds if self.max_seconds else 0)

    def rate(self, progress: float) -> float:
        return _RECIPES[self.recipe].rate(self.learning_rate, progress)

    def optimiser(self, decay: Array) -> optax.GradientTransformation:
        """AdamW at a rate of 1, for one vector of weights."""
        recipe = _RECIPES[self.recipe]
        adam = optax.adamw(1.0, b2=recipe.second_moment, weight_decay=decay)
        return optax.chain(optax.clip_by_global_norm(recipe.largest_norm), adam)

    def decay(self, model: ReferenceModel) -> np.ndarray:
        """The weight decay of each entry of that vector, or one for all."""
        if (names := _RECIPES[self.recipe].decayed) is None:
            return np.array(_WEIGHT_DECAY, np.float32)
        parts = [
            np.full(leaf.size, _WEIGHT_DECAY if path[-1].name in names else 0, np.float32)
            for path, leaf in jax.tree.leaves_with_path(model)
        ]
        return np.concatenate(parts)
