"""The latest frames of a stream, and the predictor's input that follows from them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxeval.data.store.batch import Observed
from jaxeval.data.windows import RULES
from jaxeval.kinematics import backward_differences
from jaxeval.metrics.masked import Masked


class Traits(NamedTuple):
    """What the latest frame says of each slot's agent, beside where it is."""

    agent_type: Array
    size: Array
    is_ego: Array

    @classmethod
    def unknown(cls, agents: int) -> "Traits":
        return cls(jnp.zeros(agents, jnp.int8), jnp.zeros((agents, 2), jnp.float32), jnp.zeros(agents, bool))


class History(NamedTuple):
    """The latest frames of `Detections`, each array `[A, frames, ...]`, oldest first."""

    position: Array
    remainder: Array
    track: Array
    heading: Array | None

    def same_agent(self, present: int) -> Array:
        """`[A, frames]` where a slot holds the agent that it held at frame `present`."""
        track = self.track[:, present, None]
        return (self.track == track) & (track >= 0)

    def origin(self, present: int) -> tuple[Array, Array]:
        """The mean position at frame `present`, as a float32 point near it and the rest of the way."""
        position, remainder = self.position[:, present], self.remainder[:, present]
        usable = (self.track[:, present, None] >= 0) & jnp.isfinite(position)
        near = Masked(position, usable).mean_over(0).value
        return near, Masked(position - near + remainder, usable).mean_over(0).value

    def centred(self, present: int) -> tuple[Array, Array]:
        """Positions about the origin of frame `present`, and their mask, for the agents that it has."""
        (near, rest), valid = self.origin(present), self.same_agent(present)
        return jnp.where(valid[..., None], self.position - near + self.remainder - rest, 0), valid

    def to_predict(self, obs_len: int) -> Array:
        """`[A]` the agents that have been seen for long enough to be scored."""
        needed = min(RULES["sliding"].observed_steps or obs_len, obs_len)
        return self.same_agent(-1)[:, -needed:].all(axis=-1)


@functools.partial(jax.jit, static_argnums=(2, 3))
def observed_of(history: History, traits: Traits, obs_len: int, dt: float) -> Observed:
    """The latest frame's agents, as a batch of one scene."""
    position, valid = (array[:, -obs_len:] for array in history.centred(-1))
    velocity, heading = backward_differences(position, valid, dt)
    if history.heading is not None:
        heading = jnp.where(valid, history.heading[:, -obs_len:], 0)
    present, to_predict = valid[:, -1], history.to_predict(obs_len)
    scene = Observed(
        position,
        velocity,
        heading,
        valid,
        agent_type=jnp.where(present, traits.agent_type, 0),
        size=jnp.where(present[:, None], traits.size, 0),
        is_ego=present & traits.is_ego,
        to_predict=to_predict,
        predict_slots=jnp.flatnonzero(to_predict, size=len(present), fill_value=-1).astype(jnp.int32),
    )
    return jax.tree.map(lambda array: array[None], scene)
