"""What a predictor returns."""

from collections.abc import Callable
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeval.data.predictions.value import RANKS
from jaxeval.data.store.batch import ArrayT, Observed
from jaxeval.errors import InputError
from jaxeval.metrics.inputs import as_array, check_shape


class Forecast(NamedTuple, Generic[ArrayT]):
    """What a predictor returns: K futures for each agent, in the frame of the observed positions.

    Attributes:
        positions: `[scenes, agents, K, T, 2]`, or `[scenes, agents, T, 2]` for one mode.
        probs: `[scenes, agents, K]` probabilities, not logits. For joint futures they may be `[scenes, K]`.
        headings: `[scenes, agents, K, T]` orientations in radians, with no K axis if `positions` has none.
        mode_valid: `[scenes, agents, K]`, True for the modes that exist, if agents have different numbers.
        scales: Per-coordinate standard deviations or Laplace scales, shaped as `positions`.
        slots: `[scenes, N]`, to forecast only N of the agents: their places along the agent axis, or -1. The
            other fields then have N in place of `agents`. You can pass `Observed.predict_slots` as it is.
    """

    positions: ArrayT
    probs: ArrayT | None = None
    headings: ArrayT | None = None
    mode_valid: ArrayT | None = None
    scales: ArrayT | None = None
    slots: ArrayT | None = None

    def by_agent(self) -> dict[str, ArrayT | None]:
        """The fields that have an entry for each agent, by name."""
        return {name: array for name, array in self._asdict().items() if name != "slots"}


Predictor = Callable[[Observed, int, jax.Array], Forecast | ArrayLike]


def fields_of(output: object) -> Forecast:
    """A predictor's output as a `Forecast`, its arrays untouched."""
    forecast = output if isinstance(output, Forecast) else Forecast(output)
    if not hasattr(forecast.positions, "shape"):
        raise InputError(
            f"the predictor returned a {type(forecast.positions).__name__}, not an array or a Forecast"
        )
    return forecast


def as_forecast(output: object, agents: tuple[int, ...], steps: int, stride: int = 1) -> Forecast:
    """A predictor's output with a mode axis, per-agent probabilities, and an entry for every agent.

    `agents` is (scenes, agents). The output may hold only every `stride`-th of the steps.
    """
    fields = fields_of(output)
    positions = as_array(fields.positions)
    probs, headings, mode_valid, scales, slots = (a if a is None else as_array(a) for a in fields[1:])
    if slots is not None and (slots.ndim != 2 or len(slots) != agents[0] or slots.dtype.kind not in "iu"):
        raise InputError(f"slots must be integers of shape ({agents[0]}, N), not {slots.dtype} {slots.shape}")
    shape, given = positions.shape, agents if slots is None else slots.shape
    fits = shape[:2] == given and shape[-2:] in ((steps, 2), (steps // stride, 2))
    if positions.ndim not in (4, 5) or not fits:
        is_partial = slots is None and positions.ndim > 3 and shape[1] < agents[1]
        raise InputError(
            f"the predictor returned shape {shape}, expected {(*given, steps, 2)} or "
            f"({given[0]}, {given[1]}, K, {steps}, 2)"
            + (". To forecast only some agents, return a Forecast with their slots" if is_partial else "")
        )
    if positions.ndim == 4:
        positions, headings, scales = (
            a if a is None else a[:, :, None] for a in (positions, headings, scales)
        )
    if probs is not None and probs.shape == (agents[0], positions.shape[2]):
        probs = probs[:, None].repeat(given[1], axis=1)
    forecast = Forecast(positions, probs, headings, mode_valid, scales)
    for name, array in forecast.by_agent().items():
        check_shape(name, array, positions.shape[: RANKS[name] + 1], f"positions of shape {positions.shape}")
    return forecast if slots is None else _in_their_slots(forecast, slots, agents[1])


def _in_their_slots(forecast: Forecast, slots: jax.Array | np.ndarray, agents: int) -> Forecast:
    """Places each forecast at its agent. An agent with none is put at infinity, so its metrics are NaN."""
    on_host = all(isinstance(array, np.ndarray) for array in jax.tree.leaves((forecast, slots)))
    xp = np if on_host else jnp
    matches = slots[:, None, :] == np.arange(agents)[None, :, None]
    entry, has_slot = matches.argmax(axis=-1), matches.any(axis=-1)
    placed = {}
    for name, array in forecast.by_agent().items():
        if array is not None:
            placed[name] = xp.asarray(array)[np.arange(len(slots))[:, None], entry]
    positions = xp.where(has_slot[..., None, None, None], placed.pop("positions"), np.inf)
    return Forecast(positions, **placed)
