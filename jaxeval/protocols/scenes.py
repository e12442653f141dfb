"""The agents of a scene, which lie along a padded axis or are packed end to end.

What a scene's agents share comes back for each of them: `[..., 1]` if padded, and `[N]` if packed. Either
broadcasts against the agents' own values, so a metric is written once for both.
"""

import abc
import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxeval.metrics.blocks import rows
from jaxeval.metrics.collision import collisions
from jaxeval.metrics.fusion import stored
from jaxeval.metrics.masked import Masked, take_along
from jaxeval.metrics.off_road import Area, off_road
from jaxeval.metrics.packed_collision import packed_collisions
from jaxeval.metrics.reduction import fused_sum
from jaxeval.metrics.unrolled import any_of


class Scenes(abc.ABC):
    """Flags are `[..., A]` or `[N]`. Values start with the same axes."""

    @abc.abstractmethod
    def any(self, flags: Array) -> Array:
        """Whether any of the scene's agents has the flag. More axes may lead."""

    @abc.abstractmethod
    def sum(self, values: Array) -> Array:
        """The sum of `values [..., A, K]` over the scene's agents."""

    @abc.abstractmethod
    def is_first(self, flags: Array) -> Array:
        """True for each scene's first agent with the flag."""

    @abc.abstractmethod
    def first(self, values: Array, flags: Array) -> Array:
        """The values of the scene's first agent with the flag. They mean nothing if there is none."""

    @abc.abstractmethod
    def collisions(
        self, pred: Array, valid: Array, mode_valid: Array | None, *, threshold_m: float, between_steps: bool
    ) -> Masked:
        """`jaxeval.collisions` within each scene."""

    @abc.abstractmethod
    def off_road(self, pred: Array, area: Area, valid: Array, mode_valid: Array | None) -> Masked:
        """`jaxeval.off_road`, with an area for each padded scene or for each packed agent."""

    @abc.abstractmethod
    def reported(self, metric: Masked, scored: Array) -> Masked:
        """A metric over scenes, as `Measurements` holds it."""

    @abc.abstractmethod
    def counted_once(self, members: Array, scored: Array) -> Array:
        """True for one agent of each scene that has a scored agent among `members [rows, ..., A]`."""

    def mean(self, values: Array, counted: Array) -> Masked:
        """The mean of `values [..., A, K]` over the scene's agents that are `counted [..., A, K or 1]`."""
        agents = self.sum(counted.astype(values.dtype))
        return Masked(self.sum(jnp.where(counted, values, 0)) / jnp.maximum(agents, 1), agents > 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Padded(Scenes):
    """The axis before the modes holds a scene's agents."""

    def any(self, flags: Array) -> Array:
        return any_of(flags)[..., None]

    def sum(self, values: Array) -> Array:
        return fused_sum(values, -2)[..., None, :]

    def is_first(self, flags: Array) -> Array:
        return flags & (jnp.arange(flags.shape[-1]) == flags.argmax(axis=-1, keepdims=True))

    def first(self, values: Array, flags: Array) -> Array:
        axis = flags.ndim - 1
        return jnp.expand_dims(take_along(values, flags.argmax(axis=-1), axis), axis)

    def collisions(
        self, pred: Array, valid: Array, mode_valid: Array | None, *, threshold_m: float, between_steps: bool
    ) -> Masked:
        return collisions(
            pred, valid, mode_valid=mode_valid, threshold_m=threshold_m, between_steps=between_steps
        )

    def off_road(self, pred: Array, area: Area, valid: Array, mode_valid: Array | None) -> Masked:
        return off_road(pred, area, valid, mode_valid=mode_valid)

    def reported(self, metric: Masked, scored: Array) -> Masked:
        return Masked(metric.value.squeeze(-1), metric.valid.squeeze(-1))

    def counted_once(self, members: Array, scored: Array) -> Array:
        agents, has_member = scored.shape[-1], self.any(members & scored)
        return has_member if agents == 1 else stored(has_member) & (jnp.arange(agents) == 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed(Scenes):
    """Agents lie end to end, scene after scene.

    Attributes:
        index: `[N]` each agent's scene, counted from 0 with no gap.
        misnumbered: `[N]` the agents whose scene, as the caller gave it, was out of order or had no row.
        max_agents: How far collisions are sought, from a scene's first scored agent to its last.
    """

    index: Array
    misnumbered: Array
    max_agents: int = dataclasses.field(metadata={"static": True})

    def any(self, flags: Array) -> Array:
        by_agent = jnp.moveaxis(flags, -1, 0)
        return jnp.moveaxis(self._shared(jax.ops.segment_max, by_agent), 0, -1)

    def sum(self, values: Array) -> Array:
        return self._shared(jax.ops.segment_sum, values)

    def is_first(self, flags: Array) -> Array:
        return flags & (self._places() == self._first_place(flags))

    def first(self, values: Array, flags: Array) -> Array:
        return rows(values, self._first_place(flags))

    def collisions(
        self, pred: Array, valid: Array, mode_valid: Array | None, *, threshold_m: float, between_steps: bool
    ) -> Masked:
        return packed_collisions(
            pred,
            valid,
            mode_valid,
            self._followers(valid.any(axis=-1)),
            max_agents=self.max_agents,
            threshold_m=threshold_m,
            between_steps=between_steps,
        )

    def off_road(self, pred: Array, area: Area, valid: Array, mode_valid: Array | None) -> Masked:
        pred, valid, mode_valid = jax.tree.map(lambda array: array[:, None], (pred, valid, mode_valid))
        return jax.tree.map(lambda array: array[:, 0], off_road(pred, area, valid, mode_valid=mode_valid))

    def reported(self, metric: Masked, scored: Array) -> Masked:
        return Masked.where(metric.valid & scored, metric.value)

    def counted_once(self, members: Array, scored: Array) -> Array:
        return self.any(members & scored) & self.is_first(scored)

    def crowded(self, scored: Array) -> Array:
        """The scored agents that are too far from the end of their scene for `collisions`."""
        return self._followers(scored) >= self.max_agents

    def _followers(self, flags: Array) -> Array:
        """How many places after each flagged agent its scene's last one lies."""
        last = self._shared(jax.ops.segment_max, jnp.where(flags, self._places(), 0))
        return jnp.where(flags, last - self._places(), 0)

    def _first_place(self, flags: Array) -> Array:
        return self._shared(jax.ops.segment_min, jnp.where(flags, self._places(), len(flags) - 1))

    def _places(self) -> Array:
        return jnp.arange(len(self.index), dtype=jnp.int32)

    def _shared(self, reduction: Callable[..., Array], values: Array) -> Array:
        by_scene = reduction(
            values, self.index, len(values), indices_are_sorted=True, mode="promise_in_bounds"
        )
        return rows(by_scene, self.index)
