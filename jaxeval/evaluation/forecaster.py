"""One interface for predictors and prediction files: arrays from the host, then a function on the device.

What is scored is what the predictor, as it is now, returns for that scene. So each run traces it anew, and
compiled code is found by the traced program, never by the predictor's identity.
"""

import contextlib
import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxeval.baselines import BASELINE_MODES
from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.data.predictions.value import Predictions
from jaxeval.data.store.batch import Batch, Observed
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.store.packed import PackedBatch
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
from jaxeval.scoring.interface import Needs, Tree

_COMPILED = "compiled by JAX"
_PROBED_SCENES = 16
Apply = Callable[..., Forecast]


class Method(NamedTuple):
    """How to forecast the batches whose scenes have one shape.

    Attributes:
        inputs: On the host: `[scenes, ...]` arrays for a batch.
        apply: On the device: `(shared, inputs) -> Forecast`. Equal ones share their compiled code.
        shared: Arrays that every scene reads, such as a model's weights.
    """

    inputs: Callable[..., Tree]
    apply: Apply
    shared: object = None

    @property
    def compiled(self) -> bool:
        return self.apply is not _given

    def finish(self, inputs: Tree, mesh: Mesh | None = None) -> Forecast:
        """With a mesh, each of its devices forecasts its own share of the scenes."""
        if not self.compiled:
            return inputs
        with sending():
            return _applied(self.apply, mesh, self.shared, inputs)

    def forecast(self, batch: Batch | PackedBatch) -> Forecast:
        """As NumPy arrays."""
        return jax.device_get(self.finish(self.inputs(batch)))


class Forecaster(typing.Protocol):
    """A source of forecasts for the batches of one view of the data.

    Attributes:
        modes: K.
        cheap: Padding costs it next to nothing.
        way: How the predictor has been run so far, and why; empty for a file.
        packed: Its method for a `PackedBatch`, if it needs no scene's structure.
    """

    modes: int
    cheap: bool
    way: str
    packed: Method | None

    def method(self, batch: Batch) -> Method: ...


def forecaster(model: Predictor | Predictions, data: Dataset, *, seed: int, needs: Needs) -> Forecaster:
    if isinstance(model, Predictions):
        matched = MatchedPredictions(model, data, neighbours=needs.neighbours, stride=needs.stride)
        method = Method(lambda batch: Forecast(**matched.for_batch(batch)), _given)
        packed = Method(lambda batch: Forecast(**matched.for_packed(batch)), _given)
        return _Fixed(method, model.positions.shape[1], "", packed)
    steps, short_seed = data.info.pred_len, np.uint32(seed % 2**32)
    if not data.packed(data.scored_counts()[0][:_PROBED_SCENES]).by_agent("valid").any():
        raise InputError(
            f"the {data.info.dataset} data holds no history for a predictor: score a file instead"
        )
    for baseline, modes in BASELINE_MODES.items():
        if model is baseline:
            method = Method(SceneInputs.of, _Baseline(baseline, steps), short_seed)
            # A sample depends on its scene's key, so only a baseline with one mode ignores scenes.
            alone = Method(_histories, _PackedBaseline(baseline, steps)) if modes == 1 else None
            return _Fixed(method, modes, _COMPILED, alone)
    probe = next(data.select(future=False).batches(1, one_shape=True))
    source = _UsersPredictor(model, Request(steps, needs), short_seed, probe)
    check_limit(source.modes, MAX_MODES, "modes from the predictor")
    return source


@dataclasses.dataclass
class _Fixed:
    """A file or a baseline: neither can change, and one method serves every shape."""

    only: Method
    modes: int
    way: str
    packed: Method | None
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


def _histories(batch: PackedBatch) -> SceneInputs:
    return SceneInputs(Observed(batch.by_agent("position"), None, None, batch.by_agent("valid")), batch.scene)


@dataclasses.dataclass(frozen=True)
class _PackedBaseline:
    predictor: Callable[..., object]
    steps: int

    def __call__(self, shared: None, inputs: SceneInputs) -> Forecast:
        return Forecast(typing.cast(jax.Array, self.predictor(inputs.observed, self.steps))[:, None])


class _UsersPredictor:
    """Compiled for each shape until a trace shows that it cannot be, and from then on called on the host."""

    def __init__(self, predictor: Predictor, request: Request, seed: np.uint32, probe: Batch) -> None:
        from jaxeval.evaluation.agent_by_agent import agent_by_agent
        from jaxeval.evaluation.tracing import Tracer, is_cheap

        self._predictor, self._request, self._seed = predictor, request, seed
        self._tracer, self._traced = Tracer(predictor, request, seed), dict[SceneShape, Method]()
        self._host: Method | None = None
        self.packed: Method | None = None
        try:
            trace = self._tracer.first(probe.observed)
            self.modes, self.cheap, self.way = trace.modes, is_cheap(trace, SceneInputs.of(probe)), _COMPILED
            self._traced[scene_shape(probe)] = Method(SceneInputs.of, trace.apply, trace.shared)
            if alone := agent_by_agent(trace.apply):
                self.packed = Method(alone.inputs, alone, trace.shared)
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


def sending() -> contextlib.AbstractContextManager[None]:
    """Lets `jit` take host arrays on purpose. It sends small ones several times faster than `device_put`."""
    return jax.transfer_guard_host_to_device("allow")


def _given(shared: None, forecast: Forecast) -> Forecast:
    return forecast


GIVEN = Method(lambda forecast: forecast, _given)  # for forecasts that are made already


@functools.partial(jax.jit, static_argnums=(0, 1))
def _applied(apply: Apply, mesh: Mesh | None, shared: object, inputs: Tree) -> Forecast:
    if mesh is None:
        return apply(shared, inputs)
    split, whole = PartitionSpec(*mesh.axis_names), PartitionSpec()
    # Unchecked, so that a predictor's scans need not declare what varies across devices.
    on_each = jax.shard_map(apply, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False)
    return on_each(shared, inputs)
