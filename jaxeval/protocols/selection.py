"""What metrics share within one batch: the errors, the kept modes and the best of them.

Each is computed on first use, so a protocol pays only for what its metrics read.
"""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxeval.errors import InputError
from jaxeval.limits import BFLOAT16_SUM_TOLERANCE, tolerance_of_bits
from jaxeval.metrics.distance import widen
from jaxeval.metrics.fusion import stored
from jaxeval.metrics.masked import Masked, at_mode, shares, take_path, unsigned
from jaxeval.metrics.off_road import Area
from jaxeval.metrics.precision import too_coarse
from jaxeval.metrics.ranking import largest
from jaxeval.metrics.reduction import (
    PathErrors,
    path_errors,
    quick_to_read,
    reduced_distances,
    step_distances,
)
from jaxeval.metrics.unrolled import any_of, folded, index_of_least, least
from jaxeval.protocols.rules import Rules
from jaxeval.protocols.scenes import Padded, Scenes


class Inputs(NamedTuple):
    """The arrays of `Protocol.tally`. If joint, a scene's agents share `probs` and `mode_valid`."""

    pred: Array
    target: Array
    valid: Array
    probs: Array | None = None
    mode_valid: Array | None = None
    last_position: Array | None = None
    headings: Array | None = None
    target_headings: Array | None = None
    target_valid: Array | None = None
    scales: Array | None = None
    drivable: Area | None = None
    scenes: Scenes = Padded()

    def with_arrays(self, arrays: Mapping[str, Array | None]) -> "Inputs":
        return self._replace(**arrays)  # type: ignore[arg-type]

    def first(self, steps: int) -> "Inputs":
        """The first steps alone."""
        points = {name: getattr(self, name) for name in ("pred", "target", "scales")}
        flags = {
            name: getattr(self, name) for name in ("valid", "headings", "target_headings", "target_valid")
        }
        return self._replace(
            **{name: array[..., :steps, :] for name, array in points.items() if array is not None},
            **{name: array[..., :steps] for name, array in flags.items() if array is not None},
        )


@dataclasses.dataclass(frozen=True)
class Errors:
    """All modes of a batch, up to one horizon. `whole` is the full horizon, if this is a shorter one."""

    rules: Rules
    inputs: Inputs
    whole: "Errors | None" = None

    @cached_property
    def distances(self) -> Array:
        """The first mode's."""
        return step_distances(self.inputs.pred[..., 0, :, :], self.inputs.target, self.inputs.valid)

    @cached_property
    def paths(self) -> PathErrors:
        pred, target, valid = self.inputs.pred, self.inputs.target, self.inputs.valid
        peak = self.rules.miss_rule == "peak"
        if pred.shape[-3] == 1 and self.rules.by_step:  # which reads the same distances
            return reduced_distances(self.distances[..., None, :], valid, peak)
        return path_errors(pred, target, valid, peak)

    @cached_property
    def scored(self) -> Array:
        has_step = self.paths.steps > 0
        return has_step & self.inputs.valid[..., -1] if self.rules.final_step == "required" else has_step

    @cached_property
    def valid(self) -> Array:
        if self.rules.final_step == "required":
            return self.inputs.valid & self.scored[..., None]
        return self.inputs.valid

    @cached_property
    def counted(self) -> Array:
        """`[..., A or 1, K]` the modes that exist."""
        if self.inputs.mode_valid is not None:
            return self.inputs.mode_valid
        return jnp.ones((*[1] * self.scored.ndim, self.inputs.pred.shape[-3]), bool)

    @cached_property
    def probs(self) -> Array | None:
        """0 for modes that do not exist. A lone mode is certain."""
        if self.inputs.probs is None:
            return jnp.ones(self.counted.shape, jnp.float32) if self.counted.shape[-1] == 1 else None
        return self.only_counted(widen(self.inputs.probs), 0)

    @cached_property
    def weights(self) -> Array:
        """Each mode's share of a mean over all modes: its probability, or an equal share if none came."""
        return self.shares(widen(self.counted) if self.probs is None else self.probs)

    def shares(self, probs: Array) -> Array:
        if self.rules.probabilities == "scores" and self.inputs.probs is not None:
            raise InputError('scores only rank the modes: this metric needs probabilities="normalised"')
        return shares(probs)

    @cached_property
    def non_finite(self) -> Array:
        """An agent with no mode at all has no finite forecast either."""
        total = folded(self.only_counted(self.paths.total, 0), lax.add)  # finite distances are below 2**64
        return ~(total < jnp.inf) | ~any_of(self.counted)

    @cached_property
    def invalid_probs(self) -> Array:
        if self.inputs.probs is None or self.probs is None:
            return jnp.zeros_like(self.scored)
        if self.rules.probabilities == "scores":
            sound = ~any_of(~jnp.isfinite(self.probs))
        else:
            probs = lax.stop_gradient(self.probs).astype(jnp.float32)
            in_range = (probs >= 0) & (probs <= 1 + BFLOAT16_SUM_TOLERANCE)
            total = folded(jnp.where(in_range, probs, -jnp.inf), lax.add)
            bits = folded(probs.view(jnp.int32), lax.bitwise_or)
            slack = tolerance_of_bits(bits)  # type: ignore[arg-type]
            sound = jnp.abs(total - 1) < slack if self.rules.probabilities == "normalised" else total > 0
        return self.scored & ~sound & any_of(self.counted)

    @cached_property
    def coarse(self) -> Array:
        smallest = self.mean_over_steps(least(self.only_counted(self.paths.total, jnp.inf)))
        return too_coarse(self.inputs.pred, self.inputs.target, self.inputs.valid, smallest)

    @cached_property
    def broken(self) -> Array:
        """Agents whose errors are NaN."""
        return self.whole.broken if self.whole else self.non_finite | self.invalid_probs | self.coarse

    @cached_property
    def ranking(self) -> Array:
        """Mode indices, most probable first, as far as any metric needs them."""
        modes = self.counted.shape[-1]
        if self.probs is None:
            raise InputError(
                f"protocol {self.rules.name} ranks the modes, and {modes} came with no probabilities: "
                "give probs"
            )
        scores = lax.stop_gradient(self.only_counted(self.probs, -jnp.inf))
        depths = self.rules.depths(modes)
        depth = modes if self.rules.always_rank else max(k for k in (1, *depths) if k < modes)
        return largest(scores, depth, last_wins=self.rules.probability_ties == "last")

    def mean_over_steps(self, total: Array) -> Array:
        """Each agent's mean from its `total`. Dividing last spares an array of every mode's mean."""
        return total / jnp.maximum(self.paths.steps, 1)

    def only_counted(self, per_mode: Array, filler: float) -> Array:
        return per_mode if self.inputs.mode_valid is None else jnp.where(self.counted, per_mode, filler)

    def per_agent(self, value: Array, *, if_non_finite: float | None = None) -> Masked:
        """A forecast that is not finite can count as a miss. Wrong input gives no rate at all."""
        value = jnp.where(self.broken, jnp.nan, value)
        if if_non_finite is not None:
            value = jnp.where((self.whole or self).non_finite, if_non_finite, value)
        return Masked.where(self.scored, value)

    def per_scene(self, value: Array) -> Masked:
        scenes = self.inputs.scenes
        broken = scenes.any(self.scored & self.broken)
        return Masked.where(scenes.any(self.scored), jnp.where(broken, jnp.nan, value))

    def marked(self, result: Masked) -> Masked:
        """Another kernel's per-agent result, with broken agents as NaN."""
        valid = self.scored & (result.valid | self.broken)
        return Masked.where(valid, jnp.where(self.broken, jnp.nan, result.value))


@dataclasses.dataclass(frozen=True)
class Top:
    """The k modes that count. Errors are `[..., A, k]`, and infinite for modes that do not exist."""

    errors: Errors
    k: int
    unranked: bool = False  # the modes are samples, of which the first k will do

    @cached_property
    def order(self) -> Array | None:
        """Indices of the kept modes, or None where they are simply the first k."""
        errors, modes = self.errors, self.errors.counted.shape[-1]
        ranks = self.k < modes or (errors.rules.always_rank and errors.inputs.probs is not None and modes > 1)
        if not ranks or (self.unranked and errors.probs is None):
            return None
        return errors.ranking[..., : self.k]

    def keep(self, per_mode: Array) -> Array:
        if self.order is None:
            return per_mode[..., : self.k]
        if self.k == 1:
            return at_mode(per_mode, self.order[..., 0])[..., None]
        return jnp.take_along_axis(per_mode, unsigned(self.order), -1, mode="promise_in_bounds")

    def _error(self, per_mode: Array) -> Array:
        return self.keep(self.errors.only_counted(per_mode, jnp.inf))

    @cached_property
    def ade(self) -> Array:
        return self._error(self.errors.paths.average)

    @cached_property
    def total(self) -> Array:
        return self._error(self.errors.paths.total)

    @cached_property
    def fde(self) -> Array:
        return self._error(self.errors.paths.final)

    @cached_property
    def miss_distance(self) -> Array:
        return self.fde if self.errors.paths.peak is None else self._error(self.errors.paths.peak)

    @cached_property
    def probs(self) -> Array:
        """Divided by their sum over the kept modes."""
        if self.errors.probs is None:
            raise InputError(
                f"protocol {self.errors.rules.name} scores probabilities, and none came: give probs"
            )
        shares = self.errors.shares(self.keep(self.errors.probs))
        return jnp.ones_like(shares) if self.k == 1 else shares  # which spares a gather

    def worlds(self, per_agent: Array) -> Array:
        """`[..., A or 1, k]`. Broken agents are left out, so that they cannot steer the others' world."""
        sound = self.errors.scored & ~self.errors.broken
        return self.errors.inputs.scenes.mean(per_agent, sound[..., None]).value

    @cached_property
    def world_ade(self) -> Array:
        return self.worlds(self.ade)

    @cached_property
    def world_fde(self) -> Array:
        return self.worlds(self.fde)

    @cached_property
    def best_world(self) -> Array:
        return index_of_least(self.world_fde)

    @cached_property
    def best(self) -> Array:
        """`[..., A]` the kept mode with the smallest FDE: the agent's own, or its scene's if joint."""
        if self.errors.rules.joint:
            return jnp.broadcast_to(self.best_world, self.errors.scored.shape)
        return index_of_least(self.fde)

    def at_best(self, kept: Array) -> Array:
        return at_mode(kept, self.best)

    @cached_property
    def best_mode(self) -> Array:
        """`best` as an index among all the modes."""
        return self.best if self.order is None else self.at_best(self.order)

    @cached_property
    def best_path(self) -> Array:
        pred = self.errors.inputs.pred
        if pred.shape[-3] == 1:
            return pred[..., 0, :, :]
        return lax.optimization_barrier(take_path(pred, stored(self.best_mode)))  # a fused gather is slower

    @cached_property
    def best_distances(self) -> Array:
        inputs = self.errors.inputs
        if inputs.pred.shape[-3] == 1:
            return self.errors.distances
        return step_distances(self.best_path, inputs.target, inputs.valid)

    @cached_property
    def by_step(self) -> Masked:
        distances = jnp.where(stored(self.errors.broken)[..., None], jnp.nan, self.best_distances)
        return Masked.where(
            quick_to_read(self.errors.inputs.valid) & self.errors.scored[..., None], distances
        )
