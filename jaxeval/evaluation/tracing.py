"""Traces a user's predictor as it is now, and finds out whether that trace can stand for every scene."""

import dataclasses
import functools
import itertools
from typing import NamedTuple, cast

import jax
import numpy as np

from jaxeval.data.store.batch import Observed
from jaxeval.errors import InputError
from jaxeval.evaluation.calls import (
    Jit,
    Request,
    SceneInputs,
    UnfitToCompileError,
    fault_line,
    is_array,
    over_scenes,
)
from jaxeval.evaluation.program import Program, contents
from jaxeval.evaluation.state import ReachableState
from jaxeval.forecast import Forecast, Predictor

CHEAP_FLOPS = 10_000  # for one agent: about what it costs to score it
_KEEPS_STATE = "it keeps state between calls"
_DRAWS = "it draws random numbers that do not come from its key"
_unused_names = (f"jaxeval_{number}" for number in itertools.count())


class Shared(NamedTuple):
    """What every scene reads: the arrays that the predictor closes over, its own leaves, and the seed."""

    constants: list[jax.Array | np.ndarray]
    leaves: list[jax.Array | np.ndarray]
    seed: np.uint32


@dataclasses.dataclass(frozen=True)
class MappedProgram:
    """One scene's program, mapped over a batch. `scene` holds the types that it was traced for."""

    program: Program
    scene: Observed

    def __call__(self, shared: Shared, inputs: SceneInputs) -> Forecast:
        def one_scene(observed: Observed, key: jax.Array) -> Forecast:
            return cast(Forecast, self.program(shared.constants, shared.leaves, observed, key))

        return over_scenes(one_scene, shared.seed, inputs)


class Trace(NamedTuple):
    """A predictor for one shape of scene. `draws` is the state in which it left its generators."""

    apply: MappedProgram
    shared: Shared
    modes: int
    draws: list[object]

    def computes_as(self, other: "Trace") -> bool:
        pairs = zip(self.shared.constants, other.shared.constants, strict=True)
        return self.apply.program.text == other.apply.program.text and all(
            ours is theirs or contents(ours) == contents(theirs) for ours, theirs in pairs
        )


class Tracer:
    """Makes the traces of one run. None of them outlives it, so none can be stale."""

    def __init__(self, predictor: Predictor, request: Request, seed: np.uint32) -> None:
        self._predictor, self._request, self._seed = predictor, request, seed
        self._state = ReachableState(predictor)
        self._axis = ""

    def first(self, observed: Observed) -> Trace:
        """Traces twice and compares. Raises `UnfitToCompileError` if the host must call the predictor."""
        before = self._trace(observed)
        nested = before.apply.program.may_be_cached
        trace = self._trace(observed, past_caches=nested)
        same = trace.computes_as(before)
        if nested and not (same and trace.draws == before.draws):  # the first may only have been stale
            before, trace = trace, self._trace(observed, past_caches=True)
        jit = Jit.OFF if nested else Jit.AS_WRITTEN
        if trace.draws != before.draws:
            raise UnfitToCompileError(_DRAWS, jit)
        if not same and not trace.computes_as(before):
            raise UnfitToCompileError("two traces of it differ, so it is not pure", jit)
        if trace.apply.program.calls_python:
            raise UnfitToCompileError("it has a callback or another effect", Jit.WHOLE if same else jit)
        return trace

    def further(self, observed: Observed) -> Trace:
        """For another shape of scene. One trace will do, unless it shows something new."""
        draws, trace = self._state.draws(), self._trace(observed)
        program = trace.apply.program
        doubtful = trace.draws != draws or program.calls_python or (program.may_be_cached and not self._axis)
        return self.first(observed) if doubtful else trace

    def _trace(self, observed: Observed, *, past_caches: bool = False) -> Trace:
        # JAX keeps the traces of inner functions for each set of named axes, so a new name renews them all.
        if past_caches:
            self._axis = next(_unused_names)
        leaves, structure = jax.tree.flatten(self._predictor)
        arrays = [leaf for leaf in leaves if is_array(leaf)]

        def one_scene(arrays: list[jax.Array], observed: Observed, key: jax.Array) -> Forecast:
            remaining = iter(arrays)
            given = [next(remaining) if is_array(leaf) else leaf for leaf in leaves]
            predictor = jax.tree.unflatten(structure, given)
            output = predictor(observed, self._request.steps, key)
            after = jax.tree.leaves(predictor)
            if len(after) != len(given) or any(map(_changed, given, after)):
                raise UnfitToCompileError(_KEEPS_STATE)
            return self._request.checked(output, observed)

        axes, scene = [(self._axis, 1)] if self._axis else None, jax.tree.map(_one_scene_of, observed)
        try:
            traced, output = jax.make_jaxpr(one_scene, axis_env=axes, return_shape=True)(
                arrays,
                scene,
                _key_type(jax.config.values["jax_default_prng_impl"]),
            )
            program = Program(traced, jax.tree.structure(output))
        except (InputError, UnfitToCompileError):
            raise
        except Exception as error:  # NumPy or torch code; a true fault is raised again on the host
            reason = f"JAX cannot trace it, as is usual for NumPy or torch code ({fault_line(error)})"
            raise UnfitToCompileError(reason) from error
        finally:
            leaked = self._state.remove_tracers()
        if leaked:
            raise UnfitToCompileError(_KEEPS_STATE)
        # NumPy's are copied, since the predictor may write to them again.
        constants = [np.array(c) if isinstance(c, np.ndarray) else c for c in traced.consts]
        shared = Shared(constants, arrays, self._seed)
        return Trace(MappedProgram(program, scene), shared, output.positions.shape[2], self._state.draws())


def is_cheap(trace: Trace, inputs: SceneInputs) -> bool:
    """Whether XLA counts few operations for each agent. Raises if the trace cannot be mapped over scenes."""
    arrays, structure = jax.tree.flatten((trace.shared, inputs))
    try:
        return _is_cheap(trace.apply, structure, tuple(map(jax.typeof, arrays)))
    except Exception as error:
        raise UnfitToCompileError(f"JAX cannot map it over scenes ({type(error).__name__})") from error


@functools.lru_cache(maxsize=64)
def _is_cheap(
    apply: MappedProgram, structure: jax.tree_util.PyTreeDef, types: tuple[jax.core.ShapedArray, ...]
) -> bool:
    shared, inputs = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(t.shape, t.dtype) for t in types])
    traced = jax.jit(apply).trace(shared, inputs)
    if sum(array.size for array in jax.tree.leaves(shared)) >= CHEAP_FLOPS:
        return False
    cost = traced.lower().cost_analysis()  # None on some platforms
    return cost is not None and cost.get("flops", 0) < CHEAP_FLOPS * inputs.observed.valid.shape[1]


def _changed(before: object, after: object) -> bool:
    return (is_array(before) or isinstance(before, int | float)) and before is not after


def _one_scene_of(array: np.ndarray) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((1, *array.shape[1:]), jax.dtypes.canonicalize_dtype(array.dtype))


@functools.cache
def _key_type(implementation: str) -> jax.ShapeDtypeStruct:
    return jax.eval_shape(lambda: jax.random.key(0, impl=implementation))
