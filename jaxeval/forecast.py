"""What a predictor returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxeval.data.store.batch import Observed
from jaxeval.errors import InputError
from jaxeval.metrics.inputs import as_array


class Forecast(NamedTuple):
    """K futures for each agent, in the frame of the observed positions.

    Attributes:
        positions: `[scenes, agents, K, T, 2]`, or `[scenes, agents, T, 2]` for one mode.
        probs: `[scenes, agents, K]` probabilities, not logits; `[scenes, K]` for whole worlds.
        headings: `[scenes, agents, K, T]` orientations in radians; no K axis if `positions` has none.
        mode_valid: `[scenes, agents, K]`, where agents have different numbers of modes.
        scales: Per-coordinate standard deviations or Laplace scales, shaped as `positions`.
    """

    positions: Any
    probs: Any = None
    headings: Any = None
    mode_valid: Any = None
    scales: Any = None


Predictor = Callable[[Observed, int, jax.Array], object]


def fields_of(output: object) -> Forecast:
    """A predictor's output as a `Forecast`, its arrays untouched."""
    forecast = output if isinstance(output, Forecast) else Forecast(output)
    if not hasattr(forecast.positions, "shape"):
        raise InputError(
            f"the predictor returned a {type(forecast.positions).__name__}, not an array or a Forecast"
        )
    return forecast


def as_forecast(output: object, agents: tuple[int, ...], steps: int) -> Forecast:
    """A predictor's output with a mode axis and per-agent probabilities. `agents` is (scenes, agents)."""
    positions, probs, headings, mode_valid, scales = map(as_array, fields_of(output))
    shape = positions.shape
    if positions.ndim not in (4, 5) or shape[:2] + shape[-2:] != (*agents, steps, 2):
        raise InputError(
            f"the predictor returned shape {shape}, expected {(*agents, steps, 2)} or "
            f"({agents[0]}, {agents[1]}, K, {steps}, 2)"
        )
    if positions.ndim == 4:
        positions, headings, scales = (
            a if a is None else a[:, :, None] for a in (positions, headings, scales)
        )
    if probs is not None and probs.shape == (agents[0], positions.shape[2]):
        probs = probs[:, None].repeat(agents[1], axis=1)
    return Forecast(positions, probs, headings, mode_valid, scales)
