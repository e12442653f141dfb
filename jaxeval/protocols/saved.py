"""A tally's stored form: its four arrays, with the names that say what they hold."""

import json
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from jaxeval.errors import InputError
from jaxeval.protocols.sums import Count, Sum

State = Mapping[str, np.ndarray | int | str]

_FORMAT = 2
_ARRAYS = ("sum_high", "sum_low", "count_high", "count_low")
# Format 1 did not name its counters. It had these, as far as its protocol did, and in the same order.
_FORMAT_1_COUNTERS = (
    "non_finite_agents",
    "agents_with_invalid_probabilities",
    "agents_not_valid_at_the_horizon",
    "steps_with_no_heading",
    "steps_with_singular_samples",
    "steps_with_singular_first_50_samples",
)


def state_of(sums: Sum, counts: Count, kind: str, counters: Sequence[str]) -> State:
    arrays = dict(zip(_ARRAYS, jax.device_get([*sums, *counts]), strict=True))
    return {"format_version": _FORMAT, "layout": kind, "counters": json.dumps(counters), **arrays}


def read(state: State, kind: str, counters: Sequence[str], source: str) -> tuple[Sum, Count]:
    """The arrays of a tally of this `kind`. Any of `counters` that is newer than the state is 0."""
    if state.get("format_version") == 1:
        known = [name for name in counters if name.partition("@")[0] in _FORMAT_1_COUNTERS]
        state = {**state, "format_version": 2, "counters": json.dumps(known)}
    if (version := state.get("format_version", _FORMAT)) != _FORMAT:
        raise InputError(f"{source} has format version {version}, and this jaxeval reads up to {_FORMAT}")
    if missing := [name for name in ("format_version", "layout", "counters", *_ARRAYS) if name not in state]:
        raise InputError(f"{source} is not a saved tally: it has no {missing[0]}")
    if str(state["layout"]) != kind:
        raise InputError(f"{source} holds a tally of {state['layout']}, not of {kind}")
    stored = json.loads(str(state["counters"]))

    def counted(words: np.ndarray) -> np.ndarray:
        others, named = np.split(words, [-len(stored)], axis=-1)
        by_name = dict(zip(stored, np.moveaxis(named, -1, 0), strict=True))
        columns = [by_name.get(name, np.zeros_like(named[..., 0])) for name in counters]
        return np.concatenate([others, np.stack(columns, axis=-1)], axis=-1)

    sum_high, sum_low, count_high, count_low = (np.asarray(state[name]) for name in _ARRAYS)
    sums, counts = (sum_high, sum_low), (counted(count_high), counted(count_low))
    return Sum(*jax.device_put(sums)), Count(*jax.device_put(counts))
