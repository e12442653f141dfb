"""The two ways to call a predictor: mapped over scenes on the device, or in a loop on the host.

Either way it sees one scene, as a batch of one with a key of its own. Overlapping windows put one scene's
future in another's history, and this also makes samples independent of batch size and device count.
"""

import contextlib
import enum
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeval.arrays import to_numpy
from jaxeval.data.scenes import scene_name
from jaxeval.data.store.batch import Batch, Observed
from jaxeval.errors import InputError
from jaxeval.forecast import Forecast, Predictor, as_forecast, fields_of
from jaxeval.scoring.interface import Needs

_LIBRARIES = (os.path.dirname(jax.__file__) + os.sep, os.path.dirname(__file__) + os.sep, contextlib.__file__)
_MAY_NEED_MAPS = ". observed.map is None unless the data has lanes and is prepared with --maps or maps=True"
SceneShape = tuple[tuple[int, ...], ...]


class Jit(enum.Enum):
    """How the host treats the JAX code of a predictor that it calls."""

    AS_WRITTEN = enum.auto()
    OFF = enum.auto()  # its own `jit` would hide a change or a draw
    WHOLE = enum.auto()  # it is pure but for its effects, and would be slow one operation at a time


class UnfitToCompileError(Exception):
    """Why the host must call a predictor for each scene."""

    def __init__(self, reason: str, jit: Jit = Jit.AS_WRITTEN) -> None:
        super().__init__(reason)
        self.jit = jit


class Request(NamedTuple):
    """What a predictor is asked for: its steps, and what the scorer reads of its forecast."""

    steps: int
    needs: Needs

    def checked(self, output: object, observed: Observed) -> Forecast:
        forecast = as_forecast(output, observed.valid.shape[:2], self.steps, self.needs.stride)
        if self.needs.neighbours and (mode_valid := forecast.mode_valid) is not None:
            # As in the file that `predict` would give, only a neighbour with a velocity has a forecast.
            tracked = observed.valid[..., -2:].all(axis=-1) | observed.to_predict
            return forecast._replace(mode_valid=mode_valid.astype(bool) & tracked[..., None])
        return forecast


class SceneInputs(NamedTuple):
    observed: Observed
    scene: np.ndarray | jax.Array

    @classmethod
    def of(cls, batch: Batch) -> "SceneInputs":
        return cls(batch.observed, batch.index.astype(np.int32))


def scene_shape(batch: Batch) -> SceneShape:
    return tuple(array.shape[1:] for array in jax.tree.leaves(batch.observed))


def is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


def over_scenes(
    forecast: Callable[[Observed, jax.Array], Forecast], seed: np.uint32, inputs: SceneInputs
) -> Forecast:
    def one_scene(observed: Observed, scene: jax.Array) -> Forecast:
        output = forecast(jax.tree.map(lambda array: array[None], observed), _scene_key(seed, scene))
        return jax.tree.map(lambda array: array[0], output)

    return jax.vmap(one_scene)(inputs.observed, jnp.asarray(inputs.scene))


def with_jit(predictor: Predictor, jit: Jit) -> Predictor:
    def call(observed: Observed, steps: int, key: jax.Array) -> Forecast | ArrayLike:
        return predictor(observed, steps, key)

    if jit is Jit.WHOLE:
        return jax.jit(call, static_argnums=1)  # of a new function, so that no older trace is found
    return jax.disable_jit()(call) if jit is Jit.OFF else predictor


def on_host(predictor: Predictor, request: Request, seed: np.uint32, batch: Batch) -> Forecast:
    """Inputs and outputs are copied: the predictor may write to either, and a view leads to other scenes."""
    forecasts, (arrays, structure) = [], jax.tree.flatten(batch.observed)
    for scene in range(max(1, int((batch.index >= 0).sum()))):
        views = [array[scene : scene + 1] for array in arrays]
        observed = jax.tree.unflatten(structure, [view.copy() for view in views])
        key = _compiled_key(seed, np.int32(batch.index[scene]))
        try:
            output = jax.block_until_ready(predictor(observed, request.steps, key))
        except Exception as error:
            place = scene_name(batch.recording[scene], batch.frame[scene])
            frame = _users_frame(error)
            may_need_maps = batch.observed.map is None and "NoneType" in str(error)
            raise InputError(
                f"the predictor failed on {place}, at {frame.filename}:{frame.lineno}: "
                f"{type(error).__name__}: {error}{_MAY_NEED_MAPS if may_need_maps else ''}"
            ) from error
        copies = Forecast(*[a if a is None else to_numpy(a).copy() for a in fields_of(output)])
        forecasts.append(request.checked(copies, jax.tree.unflatten(structure, views)))
    check_modes({forecast.positions.shape[2] for forecast in forecasts})
    forecasts += forecasts[-1:] * (len(batch.index) - len(forecasts))  # padding scenes are masked
    return Forecast(*map(_joined, zip(*forecasts, strict=True)))


def _joined(field: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """One field of each scene's forecast, as that of the batch."""
    filled = [array for array in field if array is not None]
    if 0 < len(filled) < len(field):
        raise InputError("the predictor filled different fields of its Forecast in different scenes")
    return np.concatenate(filled) if filled else None


def check_modes(modes: set[int]) -> None:
    if len(modes) > 1:
        raise InputError(
            f"the predictor returned {sorted(modes)} modes in different scenes: pad with mode_valid"
        )


def fault_line(error: Exception) -> str:
    """An error's type and place, in a few words."""
    frame = _users_frame(error)
    return f"{type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}"


def _users_frame(error: Exception) -> traceback.FrameSummary:
    frames, libraries = traceback.extract_tb(error.__traceback__), [*_LIBRARIES]
    if "torch" in sys.modules:  # `no_grad` and `Module` put their own frames above the user's
        libraries += [folder + os.sep for folder in sys.modules["torch"].__path__]
    return next((frame for frame in frames if not frame.filename.startswith(tuple(libraries))), frames[-1])


def _scene_key(seed: np.uint32, scene: jax.Array) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), scene)


_compiled_key = jax.jit(_scene_key)
