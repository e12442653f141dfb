"""Predictors and prediction files behind one face: arrays from the host, then a function on the device.

What is scored is what the predictor, as it is now, returns for that scene. So each run traces it anew, and
compiled code is found by the traced program, never by the predictor's identity.
"""

import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxeval.baselines import BASELINE_MODES
from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.data.predictions.value import Predictions
from jaxeval.data.store.batch import Batch, Observed
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.evaluation.calls import (
    Request,
    SceneInputs,
    SceneShape,
    UnfitToCompileError,
    check_modes,
    on_host,
    over_scenes,
    scene_shape,
    with_jit,
)
from jaxeval.forecast import Forecast, Predictor, as_forecast
from jaxeval.limits import MAX_MODES, check_limit
from jaxeval.scoring.interface import Needs

_COMPILED = "compiled by JAX"
Apply = Callable[..., Forecast]


class Method(NamedTuple):
    """How to forecast the batches whose scenes have one shape.

    Attributes:
        inputs: On the host: `[scenes, ...]` arrays for a batch.
        apply: On the device: `(shared, inputs) -> Forecast`. Equal ones share their compiled code.
        shared: Arrays that every scene reads, such as a model's weights.
    """

    inputs: Callable[[Batch], SceneInputs | Forecast]
    apply: Apply
    shared: object = None

    @property
    def compiled(self) -> bool:
        return self.apply is not _given

    def finish(self, inputs: SceneInputs | Forecast) -> Forecast:
        return _applied(self.apply, self.shared, inputs) if self.compiled else typing.cast(Forecast, inputs)

    def forecast(self, batch: Batch) -> Forecast:
        """As NumPy arrays."""
        return jax.device_get(self.finish(self.inputs(batch)))


class Forecaster(typing.Protocol):
    """A source of forecasts for the batches of one view of the data.

    Attributes:
        modes: K.
        cheap: Padding costs it next to nothing.
        way: How the predictor has been run so far, and why; empty for a file.
    """

    modes: int
    cheap: bool
    way: str

    def method(self, batch: Batch) -> Method: ...


def forecaster(model: Predictor | Predictions, data: Dataset, *, seed: int, needs: Needs) -> Forecaster:
    if isinstance(model, Predictions):
        matched = MatchedPredictions(model, data, neighbours=needs.neighbours, stride=needs.stride)
        method = Method(lambda batch: Forecast(**matched.for_batch(batch)), _given)
        return _Fixed(method, model.positions.shape[1], way="")
    steps, probe = data.info.pred_len, next(data.batches(1, one_shape=True))
    if not probe.observed.valid.any():
        raise InputError(
            f"the {data.info.dataset} data holds no history for a predictor: score a file instead"
        )
    short_seed = np.uint32(seed % 2**32)
    for baseline, modes in BASELINE_MODES.items():
        if model is baseline:
            return _Fixed(Method(SceneInputs.of, _Baseline(baseline, steps), short_seed), modes, _COMPILED)
    source = _UsersPredictor(model, Request(steps, needs), short_seed, probe)
    check_limit(source.modes, MAX_MODES, "modes from the predictor")
    return source


@dataclasses.dataclass
class _Fixed:
    """A file or a baseline: neither can change, and one method serves every shape."""

    only: Method
    modes: int
    way: str
    cheap: bool = True

    def method(self, batch: Batch) -> Method:
        return self.only


@dataclasses.dataclass(frozen=True)
class _Baseline:
    predictor: Predictor
    steps: int

    def __call__(self, seed: np.uint32, inputs: SceneInputs) -> Forecast:
        def one_scene(observed: Observed, key: jax.Array) -> Forecast:
            return as_forecast(
                self.predictor(observed, self.steps, key), observed.valid.shape[:2], self.steps
            )

        return over_scenes(one_scene, seed, inputs)


class _UsersPredictor:
    """Compiled for each shape until a trace shows that it cannot be, and from then on called on the host."""

    def __init__(self, predictor: Predictor, request: Request, seed: np.uint32, probe: Batch) -> None:
        from jaxeval.evaluation.tracing import Tracer, is_cheap

        self._predictor, self._request, self._seed = predictor, request, seed
        self._tracer, self._traced = Tracer(predictor, request, seed), dict[SceneShape, Method]()
        self._host: Method | None = None
        try:
            trace = self._tracer.first(probe.observed)
            self.modes, self.cheap, self.way = trace.modes, is_cheap(trace, SceneInputs.of(probe)), _COMPILED
            self._traced[scene_shape(probe)] = Method(SceneInputs.of, trace.apply, trace.shared)
        except UnfitToCompileError as unfit:
            self._move_to_host(unfit)
        if self._host:
            self.modes = on_host(self._predictor, request, seed, probe).positions.shape[2]

    def method(self, batch: Batch) -> Method:
        shape = scene_shape(batch)
        if not self._host and shape not in self._traced:
            try:
                trace = self._tracer.further(batch.observed)
                check_modes({self.modes, trace.modes})
                self._traced[shape] = Method(SceneInputs.of, trace.apply, trace.shared)
            except UnfitToCompileError as unfit:
                self._move_to_host(unfit)
        return self._host or self._traced[shape]

    def _move_to_host(self, unfit: UnfitToCompileError) -> None:
        self._predictor = with_jit(self._predictor, unfit.jit)
        self._host, self.cheap = Method(self._on_host, _given), False
        self.way = f"called on the host for each scene, since {unfit}"

    def _on_host(self, batch: Batch) -> Forecast:
        forecast = on_host(self._predictor, self._request, self._seed, batch)
        check_modes({self.modes, forecast.positions.shape[2]})
        return forecast


def _given(shared: None, forecast: Forecast) -> Forecast:
    return forecast


@functools.partial(jax.jit, static_argnums=0)
def _applied(apply: Apply, shared: object, inputs: SceneInputs) -> Forecast:
    return apply(shared, inputs)
