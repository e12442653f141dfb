"""The forecasts that `evaluate` scored, made again a few at a time, since a report keeps none."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np

from jaxeval.data.predictions.value import counted_modes
from jaxeval.data.store.batch import Batch
from jaxeval.data.store.dataset import Dataset
from jaxeval.evaluation.feed import planned_batches
from jaxeval.evaluation.folds import fold_rows
from jaxeval.evaluation.models import Model
from jaxeval.evaluation.run import Run
from jaxeval.forecast import Forecast

BINS = 10
_CALIBRATION_AGENTS = 50_000


class Calibration(NamedTuple):
    """For each bin of stated probability that has a mode: `[bins]` arrays."""

    stated: np.ndarray
    observed: np.ndarray
    modes: np.ndarray


def models_by_name(models: Model | Mapping[str, Model], data: Dataset) -> Mapping[str, Model]:
    """A mapping with a key for each of the data's folds is one model, as it is for `evaluate`."""
    if isinstance(models, Mapping) and not callable(models) and not fold_rows(data).keys() <= models.keys():
        return models
    return {"": cast(Model, models)}


class Forecasts:
    """One model's forecasts for a data set, with the seed and the agents that `evaluate` gives it."""

    def __init__(self, model: Model, data: Dataset, protocol: object = None, seed: int = 0) -> None:
        self._run = Run(model, data, protocol, seed=seed)
        self.multi_agent = self._run.scorer.needs.multi_agent

    def scene(self, index: int) -> tuple[Batch, Forecast]:
        row = self._run.data.info.rows[self._run.data.scene(index).row[0]]
        part = next(part for part in self._run.parts if part.row in ("", row))
        batch = part.data.scene(index)
        return batch, part.source.method(batch).forecast(batch)

    def calibration(self) -> Calibration | None:
        """How often a mode of each stated probability ends closest to the truth; None without such modes.

        Weights are divided by their sum. A joint protocol counts each scene's worlds once.
        """
        if self._run.modes == 1:
            return None
        totals = np.zeros((3, BINS))
        for batch, forecast in self._sample():
            if forecast.probs is None:
                return None
            probs, closest = _outcomes(batch, forecast, self._run.scorer.needs.joint)
            if (probs < 0).any():  # scores that only rank
                return None
            index = np.minimum(probs * BINS + 1e-6, BINS - 1).astype(int)
            totals += [np.bincount(index, weights, BINS) for weights in (probs, closest, None)]
        stated, observed, modes = totals[:, totals[2] > 0]
        return Calibration(stated / modes, observed / modes, modes.astype(int))

    def _sample(self) -> Iterator[tuple[Batch, Forecast]]:
        every = math.ceil(self._run.data.agent_count / _CALIBRATION_AGENTS)
        for part in self._run.parts:
            for batch in planned_batches(part.data, part.source, shard=(0, every)):
                yield batch, part.source.method(batch).forecast(batch)


def _outcomes(batch: Batch, forecast: Forecast, joint: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each mode's probability, and 1 if it has the smallest FDE. Modes that tie share the 1."""
    assert forecast.probs is not None
    # A forecast may hold only the steps that are scored.
    stride = batch.valid.shape[-1] // forecast.positions.shape[-2]
    valid, target = batch.valid[..., stride - 1 :: stride], batch.target[..., stride - 1 :: stride, :]
    scene, slot = np.nonzero(valid.any(axis=-1))
    last = valid.shape[-1] - 1 - valid[scene, slot, ::-1].argmax(axis=-1)
    ends = forecast.positions[scene, slot, :, last].astype(float)
    errors = np.linalg.norm(ends - target[scene, slot, last, None], axis=-1)
    exists = counted_modes(forecast.mode_valid, forecast.probs.shape)[scene, slot]
    errors = np.where(exists, errors, np.inf)
    probs = np.where(exists, forecast.probs[scene, slot].astype(float), 0)
    if joint and len(scene):
        first = np.unique(scene, return_index=True)[1]
        errors, probs, exists = np.add.reduceat(errors, first), probs[first], exists[first]
    closest, total = errors == errors.min(axis=-1, keepdims=True), np.abs(probs).sum(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        probs, shares = probs / total, closest / closest.sum(axis=-1, keepdims=True)
    kept = exists & np.isfinite(probs) & np.isfinite(shares)
    return probs[kept], shares[kept]
