"""Predictors and prediction files behind one face: arrays from the host, then a function on the device."""

import dataclasses
import functools
import traceback
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxeval.baselines import BASELINES
from jaxeval.data.predictions.rows import MatchedPredictions, Predictions
from jaxeval.data.scenes import scene_name
from jaxeval.data.store.batch import Batch, Observed
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.forecast import Forecast, as_forecast
from jaxeval.limits import MAX_MODES, check_limit

_CHEAP_FLOPS = 10_000  # for one agent: about what it costs to score it


@dataclasses.dataclass(frozen=True)
class Forecaster:
    """A source of forecasts for the batches of one view of the data.

    Attributes:
        inputs: On the host: `[scenes, ...]` arrays for a batch.
        apply: On the device: `(shared, inputs) -> Forecast`. Hashable, so that its compiled form is kept.
        shared: Arrays that every scene reads, such as a model's weights.
        modes: K.
        cheap: Padding costs it next to nothing.
        traced: It runs inside the compiled step, not on the host.
    """

    inputs: Callable[[Batch], Any]
    apply: Callable[[Any, Any], Forecast]
    shared: Any
    modes: int
    cheap: bool
    traced: bool


def resolve(model: Any) -> Any:
    """A baseline's name as its function. Anything else is itself."""
    if isinstance(model, str) and model in BASELINES:
        return BASELINES[model]
    if not (callable(model) or isinstance(model, Predictions)):
        raise InputError(f"{model!r} is not a predictor, Predictions, or one of {', '.join(BASELINES)}")
    return model


def reads_neighbours(model: Any) -> bool:
    return not isinstance(model, Predictions) and getattr(model, "reads_neighbours", True)


def parameter_count(predictor: Any) -> int | None:
    """Its own `parameter_count`, or else the size of its floating-point leaves if it has any."""
    stated = getattr(predictor, "parameter_count", None)
    if stated is not None:
        return int(stated() if callable(stated) else stated)
    leaves = [leaf for leaf in jax.tree.leaves(predictor) if _is_array(leaf)]
    return sum(leaf.size for leaf in leaves if jax.dtypes.issubdtype(leaf.dtype, np.floating)) or None


def forecaster(model: Any, data: Dataset, *, seed: int, neighbours: bool = False) -> Forecaster:
    if isinstance(model, Predictions):
        matched = MatchedPredictions(model, data, neighbours=neighbours)
        modes = model.positions.shape[1]
        return Forecaster(
            lambda batch: Forecast(**matched.for_batch(batch)), _given, None, modes, True, False
        )

    steps, probe = data.info.pred_len, next(data.batches(1, one_shape=True))
    if not probe.observed.valid.any():
        raise InputError(
            f"the {data.info.dataset} data holds no history for a predictor: score a file instead"
        )
    leaves, structure = jax.tree.flatten(model)
    traced = _Traced(structure, tuple(None if _is_array(leaf) else _Constant(leaf) for leaf in leaves), steps)
    shared = ([leaf for leaf in leaves if _is_array(leaf)], np.uint32(seed % 2**32))
    try:
        modes, cheap = _measured(
            traced, shared, _traced_inputs(probe), (parameter_count(model) or 0) < _CHEAP_FLOPS
        )
        result = Forecaster(_traced_inputs, traced, shared, modes, cheap, True)
    except InputError:
        raise
    except Exception:  # NumPy or torch code cannot be traced; a true fault is raised again on the host
        result = None
    if result is None:
        on_host = functools.partial(_on_host, model, steps, shared[1])
        result = Forecaster(on_host, _given, None, on_host(probe).positions.shape[2], False, False)
    check_limit(result.modes, MAX_MODES, "modes from the predictor")
    return result


def _measured(traced: "_Traced", shared: Any, inputs: Any, may_be_cheap: bool) -> tuple[int, bool]:
    """The number of modes, and whether XLA counts few operations for each agent of the widest scene."""
    if not may_be_cheap:
        return jax.eval_shape(traced, shared, inputs).positions.shape[2], False
    lowered = jax.jit(traced).lower(shared, inputs)
    _, agents, modes, *_ = lowered.out_info.positions.shape
    cost = lowered.cost_analysis()  # None on some platforms
    return modes, cost is not None and cost.get("flops", 0) < _CHEAP_FLOPS * agents


def _given(shared: None, forecast: Forecast) -> Forecast:
    return forecast


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


def _traced_inputs(batch: Batch) -> tuple[Observed, np.ndarray]:
    return batch.observed, batch.index.astype(np.int32)


def _scene_key(seed: Any, index: Any) -> Any:
    return jax.random.fold_in(jax.random.key(seed), index)


class _Constant:
    """A predictor's leaf that is no array. Compiled code is reused only while these compare equal.

    A closure or an object may hold weights that have changed since it was traced, so it equals nothing.
    """

    def __init__(self, value: Any) -> None:
        self.value = value
        from_library = str(getattr(value, "__module__", "")).startswith(("jax.", "jaxeval.baselines"))
        self._key = (type(value), value) if from_library or isinstance(value, int | float | str) else object()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key == other._key


@dataclasses.dataclass(frozen=True)
class _Traced:
    """A predictor mapped over scenes, each a batch of one with a key of its own.

    Overlapping windows put one scene's future in another's history, so no predictor sees two. It also
    makes samples independent of batch size and device count.
    """

    structure: Any
    constants: tuple[_Constant | None, ...]
    steps: int

    def __call__(self, shared: Any, inputs: tuple[Observed, Any]) -> Forecast:
        arrays, seed = iter(shared[0]), shared[1]
        predictor = self.structure.unflatten([next(arrays) if c is None else c.value for c in self.constants])

        def one_scene(observed: Observed, index: Any) -> Forecast:
            observed = jax.tree.map(lambda array: array[None], observed)
            output = predictor(observed, self.steps, _scene_key(seed, index))
            return jax.tree.map(
                lambda array: array[0], as_forecast(output, observed.valid.shape[:2], self.steps)
            )

        return jax.vmap(one_scene)(*inputs)


def _on_host(predictor: Any, steps: int, seed: Any, batch: Batch) -> Forecast:
    """As `_Traced`, by a loop. Each call gets copies, since a view would lead back to the other scenes."""
    forecasts = []
    for scene in range(max(1, int((batch.index >= 0).sum()))):
        observed = jax.tree.map(lambda array, scene=scene: array[scene : scene + 1].copy(), batch.observed)
        try:
            output = predictor(observed, steps, _compiled_key(seed, np.int32(batch.index[scene])))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = frames[min(1, len(frames) - 1)]
            raise InputError(
                f"the predictor failed on {scene_name(batch.recording[scene], batch.frame[scene])}, at "
                f"{own.filename}:{own.lineno}: {type(error).__name__}: {error}"
            ) from error
        forecasts.append(jax.device_get(as_forecast(output, observed.valid.shape[:2], steps)))
    if len(modes := {forecast.positions.shape[2] for forecast in forecasts}) > 1:
        raise InputError(
            f"the predictor returned {sorted(modes)} modes in different scenes: pad with mode_valid"
        )
    forecasts += forecasts[-1:] * (len(batch.index) - len(forecasts))  # padding scenes are masked
    return jax.tree.map(lambda *parts: np.concatenate(parts), *forecasts)


_compiled_key = jax.jit(_scene_key)
