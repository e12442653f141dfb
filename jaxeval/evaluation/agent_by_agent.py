"""Runs a predictor that ignores each agent's neighbours on the scored agents alone, packed end to end."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from jaxeval.data.store.batch import Observed
from jaxeval.data.store.packed import PackedBatch
from jaxeval.evaluation.calls import SceneInputs
from jaxeval.evaluation.independence import Common, Flow, Own, fields_read
from jaxeval.evaluation.tracing import MappedProgram, Shared
from jaxeval.forecast import Forecast

_PACKED_FIELDS = ("position", "velocity", "heading", "valid", "agent_type")  # which every store has
_AGENT_AXIS = 1


@dataclasses.dataclass(frozen=True)
class AgentByAgent:
    """A scene's program, for which any agents can stand in as a full scene."""

    trace: MappedProgram
    fields: frozenset[str]

    def inputs(self, batch: PackedBatch) -> dict[str, object]:
        return {name: batch.by_agent(name) for name in self.fields | {"valid"}}

    def __call__(self, shared: Shared, inputs: dict[str, jax.Array]) -> Forecast:
        scene, count = self.trace.scene, len(inputs["valid"])
        width = scene.valid.shape[_AGENT_AXIS]
        scenes = -(-count // width)

        def in_scenes(array: jax.Array) -> jax.Array:
            padded = jnp.pad(array, [(0, scenes * width - count), *[(0, 0)] * (array.ndim - 1)])
            return padded.reshape(scenes, width, *array.shape[1:])

        unread = jax.tree.map(lambda like: jnp.zeros((scenes, *like.shape[1:]), like.dtype), scene)
        observed = unread._replace(**jax.tree.map(in_scenes, inputs))
        forecast = self.trace(shared, SceneInputs(observed, jnp.zeros(scenes, jnp.int32)))
        return jax.tree.map(lambda array: array.reshape(scenes * width, *array.shape[2:])[:count], forecast)


@functools.lru_cache(maxsize=64)
def agent_by_agent(trace: MappedProgram) -> AgentByAgent | None:
    """None unless the trace shows that no agent's forecast depends on its scene, its slot or the key."""
    if trace.scene.valid.shape[_AGENT_AXIS] == 1:  # which cannot be told from any other axis of size 1
        return None
    observed: list[Flow] = [
        Own(_AGENT_AXIS, frozenset([name])) if name in _PACKED_FIELDS else None
        for name, field in zip(Observed._fields, trace.scene, strict=True)
        for _ in jax.tree.leaves(field)
    ]
    jaxpr = trace.program.jaxpr
    weights: list[Flow] = [Common()] * (len(jaxpr.invars) - len(observed) - 1)
    fields = fields_read(jaxpr, [*weights, *observed, None], _AGENT_AXIS)  # the last input is the key
    return None if fields is None else AgentByAgent(trace, fields)
