"""The arrays for each step of `evaluate`: padded scenes, or the scored agents end to end."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxeval.arrays import aligned_empty
from jaxeval.data.store.packed import PackedBatch
from jaxeval.errors import InputError
from jaxeval.evaluation.feed import MODEL_SLOTS, most_slots, planned_batches, read_ahead
from jaxeval.evaluation.forecaster import GIVEN, Method
from jaxeval.evaluation.kept import AnyBatch
from jaxeval.evaluation.run import Part
from jaxeval.forecast import Forecast
from jaxeval.scoring.interface import Scorer, Tree

_MOST_AGENTS = 2**16  # in a packed step, so that its temporaries stay small
_LEAST_AGENTS, _LEAST_POINTS = 2**10, 2**17  # fewer take as long to score, so small data shares one program
_SIZE_BITS = 4  # sizes are rounded up to this many significant bits, so that like data shares compiled code


class Step(NamedTuple):
    """A batch, how it is forecast, and the inputs of the method and of the scorer."""

    batch: AnyBatch
    method: Method
    arrays: tuple[Tree, Tree]

    @classmethod
    def of(cls, batch: AnyBatch, method: Method, scorer: Scorer) -> "Step":
        return cls(batch, method, (method.inputs(batch), scorer.inputs(batch)))


def packs(part: Part, scorer: Scorer) -> bool:
    """Whether to score packed agents. On an accelerator, padding costs less than fetching forecasts."""
    is_at_hand = part.source.packed is not None or jax.devices()[0].platform == "cpu"
    return scorer.needs.packs and jax.device_count() == 1 and is_at_hand


def padded_steps(
    part: Part, scorer: Scorer, scenes: int | None, *, devices: int, shard: tuple[int, int]
) -> Iterator[Step]:
    """Steps of at most this many scenes."""
    batches = planned_batches(part.data, part.source, size=scenes, devices=devices, shard=shard)
    for batch in read_ahead(batches):
        yield Step.of(batch, part.source.method(batch), scorer)


def packed_steps(part: Part, scorer: Scorer, agents_in_all: int, scenes: int | None) -> Iterator[Step]:
    """Steps of one size, which `agents_in_all` decides, so that the folds of a run share it."""
    size = packed_size(part, agents_in_all, scenes)
    if (method := part.source.packed) is None:
        return _from_padded_forecasts(part, scorer, size, scenes)
    # No thread reads ahead: the device already works while the next step is read.
    return (Step.of(batch, method, scorer) for batch in packed_batches(part, size))


def packed_size(part: Part, agents_in_all: int, scenes: int | None = None) -> int:
    """The agents in each packed step, padding included."""
    is_light = part.source.cheap or part.source.packed is None  # in which case the model runs apart
    points = part.source.modes * part.data.info.pred_len
    most = most_slots(points, _MOST_AGENTS if is_light else MODEL_SLOTS)
    fullest = int(part.data.scored_counts()[1].max(initial=1))
    most = min(most, (scenes or most) * fullest)
    least = min(most, _LEAST_AGENTS, _LEAST_POINTS // points) if is_light else 0
    return _step_size(max(agents_in_all, least), most, fullest)


def packed_batches(part: Part, size: int) -> Iterator[PackedBatch]:
    index, counts = part.data.scored_counts()
    return (part.data.packed(index[run], size=size) for run in _runs(counts, size))


def _step_size(agents: int, most: int, fullest: int) -> int:
    """Equal steps of about `most` agents or fewer, with room to spare, since no scene is split."""
    steps = max(1, math.ceil(agents / max(most, 1)))
    size = max(agents, 1) if steps == 1 else math.ceil(agents / steps) + fullest
    unit = 1 << max(0, size.bit_length() - _SIZE_BITS)
    return size + -size % unit


def _runs(counts: np.ndarray, size: int, taken: int = 0) -> Iterator[slice]:
    """Consecutive scenes with at most `size` agents. The first run has `taken` fewer, and may be empty."""
    ends, start, reach = np.cumsum(counts), 0, size - taken
    while start < len(counts):
        stop = int(np.searchsorted(ends, reach, side="right"))
        yield np.s_[start:stop]
        start, reach = stop, (ends[stop - 1] if stop else 0) + size


def _from_padded_forecasts(part: Part, scorer: Scorer, size: int, scenes: int | None) -> Iterator[Step]:
    """The predictor sees padded scenes, and the scored agents' forecasts fill one step after another."""
    filling = _Filling(size)
    for batch in read_ahead(planned_batches(part.data.select(future=False), part.source, size=scenes)):
        forecast = part.source.method(batch).forecast(batch)
        is_real, rows = batch.index >= 0, np.flatnonzero(batch.scored)
        index, counts = batch.index[is_real], batch.scored.sum(axis=1)[is_real]
        for number, run in enumerate(_runs(counts, size, filling.agents)):
            if number:
                yield filling.step(part, scorer)
                filling = _Filling(size)
            chosen, rows = np.split(rows, [counts[run].sum()])
            filling.add(index[run], forecast, chosen)
    if filling.indices:
        yield filling.step(part, scorer)


class _Filling:
    """A packed step's forecasts, as they arrive."""

    def __init__(self, size: int) -> None:
        self._size, self.agents = size, 0
        self.indices: list[np.ndarray] = []
        self._arrays: dict[str, np.ndarray] = {}

    def add(self, indices: np.ndarray, forecast: Forecast[np.ndarray], rows: np.ndarray) -> None:
        """`rows` number the agents of the padded forecast, scene after scene."""
        given = {name: array for name, array in forecast.by_agent().items() if array is not None}
        if not self.indices:
            self._arrays = {
                name: aligned_empty((self._size, *a.shape[2:]), a.dtype) for name, a in given.items()
            }
        if given.keys() != self._arrays.keys():
            raise InputError("the predictor filled different fields of its Forecast in different scenes")
        for name, array in given.items():
            flat = array.reshape(-1, *array.shape[2:]).astype(self._arrays[name].dtype, copy=False)
            flat.take(rows, axis=0, out=self._arrays[name][self.agents :][: len(rows)], mode="clip")
        self.indices.append(indices)
        self.agents += len(rows)

    def step(self, part: Part, scorer: Scorer) -> Step:
        for array in self._arrays.values():
            array[self.agents :] = 0
        batch: PackedBatch = part.data.packed(np.concatenate(self.indices), size=self._size)
        return Step(batch, GIVEN, (Forecast(**self._arrays), scorer.inputs(batch)))
