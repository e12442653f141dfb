"""What every reference model tells jaxeval about itself, and what it is trained on."""

import abc
import dataclasses
from typing import Generic, NamedTuple

import equinox as eqx
from jax import Array

import jaxeval
from jaxeval.data.store.batch import ArrayT


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The data that a model is for. `trained_on` is None where that is not known."""

    obs_len: int = 8
    pred_len: int = 12
    dt: float = 0.4
    trained_on: tuple[str, ...] | None = None


class Examples(NamedTuple, Generic[ArrayT]):
    """Scenes, and the N agents among them that are to be predicted.

    Attributes:
        observed: `[scenes, agents, H, ...]`.
        chosen: For a crowd, `[N]` indices into scenes x agents. For driving, `[scenes, N / scenes]` slots.
        target: `[N, T, 2]`.
        valid: `[N, T]`.
        future: For driving, `[scenes, agents, T, 2]`.
        future_valid: `[scenes, agents, T]`.
    """

    observed: jaxeval.Observed
    chosen: ArrayT
    target: ArrayT
    valid: ArrayT
    future: ArrayT | None = None
    future_valid: ArrayT | None = None


class ReferenceModel(eqx.Module):
    settings: eqx.AbstractVar[Settings]

    @property
    def trained_on(self) -> tuple[str, ...] | None:
        return self.settings.trained_on

    @property
    def needs_maps(self) -> bool:
        return False

    @property
    def expects(self) -> dict[str, float | str]:
        settings = self.settings
        return {"dt": settings.dt, "unit": "m", "obs_len": settings.obs_len, "pred_len": settings.pred_len}

    @abc.abstractmethod
    def __call__(self, observed: jaxeval.Observed, steps: int, key: Array | None = None) -> jaxeval.Forecast:
        """The model as a predictor."""

    @abc.abstractmethod
    def forecast(self, observed: jaxeval.Observed, chosen: Array | None) -> jaxeval.Forecast:
        """One row for each of the agents that `Examples.chosen` names, or for all that are predicted."""

    @abc.abstractmethod
    def loss(self, examples: Examples, key: Array | None = None) -> Array:
        """`key` draws the dropout, if the model has any."""
