"""Waymo's metrics on prepared data, for `jaxeval.evaluate` and for a training loop."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxeval.data.predictions.leaderboard import better_mode_dropped, drops_a_better_mode
from jaxeval.data.scenes import Info
from jaxeval.data.store.batch import Batch
from jaxeval.errors import InputError
from jaxeval.forecast import Forecast, as_forecast
from jaxeval.metrics.inputs import check_shape
from jaxeval.results.report import Report
from jaxeval.scoring.interface import Needs, Scores
from jaxeval.waymo.motion.batches import TYPE_SLICE, batch_truth
from jaxeval.waymo.motion.config import CHALLENGE, SAMPLED, MotionConfig
from jaxeval.waymo.motion.groups import GroupScores, score_groups
from jaxeval.waymo.motion.slices import Sample, Slices, sliced_report
from jaxeval.waymo.motion.state import MotionState
from jaxeval.waymo.motion.tables import group_values
from jaxeval.waymo.motion.truth import Truth, member_rows
from jaxeval.waymo.records import INTERACTION, MOTION

_SET_BY_THE_RECORDS = (
    "track_steps_per_second",
    "prediction_steps_per_second",
    "track_history_samples",
    "track_future_samples",
)


class _Inputs(NamedTuple):
    truth: Truth
    scene: np.ndarray
    labels: Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class WaymoScorer:
    """Waymo's metrics for batches of prepared data. `evaluate` also takes one as its protocol.

    Attributes:
        config: The settings. Their horizons, thresholds and modes may differ from the challenge's.
        joint: Score each scenario's two agents together, as the interaction challenge does.
        slices: The labels that get a row of their own. `evaluate` takes them from the data.
    """

    config: MotionConfig = CHALLENGE
    joint: bool = False
    slices: Slices = ()

    @property
    def needs(self) -> Needs:
        """What the evaluation loop must read for these metrics."""
        return Needs(joint=self.joint, context=True, stride=CHALLENGE.stride)  # every agent is an obstacle

    @classmethod
    def of(cls, info: Info, name: str, settings: object = None) -> "WaymoScorer":
        """For one of the two challenges. `settings` are a configuration or a scorer."""
        if (info.dataset, info.windows) != ("waymo", "challenge"):
            raise InputError(
                f"Waymo's metrics need waymo data with challenge windows, not {info.dataset} data with "
                f"{info.windows} windows"
            )
        if not isinstance(settings, WaymoScorer):
            settings = cls(MotionConfig.of(settings), name == INTERACTION)
        slices = tuple((name, labels) for name, labels in info.slices.items() if name != TYPE_SLICE)
        return dataclasses.replace(settings._checked(), slices=slices)

    def truth(self, batch: Batch) -> Truth:
        """Cuts from a batch the ground truth that `state` reads. Call it on the host."""
        return batch_truth(batch, joint=self.joint)

    def state(self, forecast: Forecast | ArrayLike, truth: Truth) -> MotionState:
        """Scores one batch into a state that merges, with the numbers of `evaluate`. It works under `jit`.

        Args:
            forecast: Whatever a predictor may return for the batch's `observed`: 80 steps or 16 points, for
                every agent or for `Forecast.slots`. Modes without `probs` all tie.
            truth: From `truth`.
        """
        scorer, agents = self._checked(), truth.obstacle_valid.shape[:2]
        forecast = as_forecast(forecast, agents, CHALLENGE.track_future_samples, CHALLENGE.stride)
        groups, _ = scorer._scored_groups(jax.tree.map(jnp.asarray, forecast), truth)
        return MotionState((groups,), None, scorer.config)

    def inputs(self, batch: Batch) -> _Inputs:
        """The batch's truth, scene numbers and labels, for `score`."""
        truth = self.truth(batch)
        labels = {name: batch.groups[name][member_rows(truth.index)] for name, _ in self.slices}
        return _Inputs(truth, batch.index.astype(np.int32), labels)

    def empty(self, modes: int) -> None:
        """Nothing is added up before the end."""

    def score(self, forecast: Forecast, inputs: _Inputs) -> Scores:
        """Scores one batch for the evaluation loop."""
        truth, agents = inputs.truth, forecast.positions.shape[:2]
        groups, misranked = self._scored_groups(forecast, truth)

        def by_agent(values: Array, default: float) -> Array:
            place = member_rows(jnp.where(truth.is_member, truth.index, agents[1]))
            return jnp.full(agents, default).at[place].set(values[..., None], mode="drop")

        not_finite = "has a forecast that is not finite"
        if self.joint:
            not_finite += " or scores unlike its partner's"
        faults = {
            not_finite: by_agent(groups.non_finite & ~misranked, False),
            better_mode_dropped(self.config.max_predictions): by_agent(misranked, False),
        }
        # The leaderboard's mean is over types and horizons, so its interval needs each of them apart.
        per_agent = {"group_type": by_agent(groups.object_type, 0)}
        for name, (value, measured) in group_values(groups).items():
            per_agent[name] = by_agent(jnp.mean(value, axis=-1, where=measured), jnp.nan)
            for step, seconds in enumerate(self.config.horizons_s):
                at_horizon = jnp.where(measured[..., step], value[..., step], jnp.nan)
                per_agent[f"{name}@{seconds:g}s"] = by_agent(at_horizon, jnp.nan)
        sample = Sample(groups, truth.is_member.sum(2, dtype=jnp.int8), inputs.scene, inputs.labels)
        return Scores(None, sample, faults, per_agent)

    def report(self, additive: None, samples: Sequence[Sample]) -> tuple[Report, int]:
        """The report of all the batches, and the number of agents in them."""
        report = sliced_report(samples, self.config, INTERACTION if self.joint else MOTION, self.slices)
        return report, sum(int(sample.members.sum()) for sample in samples)

    def _checked(self) -> "WaymoScorer":
        config = MotionConfig.of(self.config)
        for field in _SET_BY_THE_RECORDS:
            if getattr(config, field) != (fixed := getattr(CHALLENGE, field)):
                raise InputError(f"{field} is {fixed} for prepared data; motion_metrics takes any other")
        return dataclasses.replace(self, config=config)

    @functools.partial(jax.jit, static_argnums=0)
    def _scored_groups(self, forecast: Forecast, truth: Truth) -> tuple[GroupScores[Array], Array]:
        """Each group's results, and `[S, M]` where a mode that is dropped outranks one that counts."""
        positions, probs, mode_valid = forecast.positions, forecast.probs, forecast.mode_valid
        per_mode = positions.shape[:3]
        for name, array in (("probs", probs), ("mode_valid", mode_valid)):
            check_shape(name, array, per_mode, f"positions of shape {positions.shape}")
        if positions.shape[3] != self.config.points:
            positions = positions[:, :, :, SAMPLED]
        member = member_rows(truth.index)
        scores = (jnp.ones(per_mode) if probs is None else probs)[member]  # [S, M, N, K]
        counted = (jnp.ones(per_mode, bool) if mode_valid is None else mode_valid.astype(bool))[member]
        # A pair's mode has one score; members that disagree leave it with none.
        score = jnp.where(jnp.isclose(scores, scores[:, :, :1], atol=0).all(2), scores[:, :, 0], jnp.nan)
        paths, counted, kept = positions[member].swapaxes(2, 3), counted.all(2), self.config.max_predictions
        misranked = jnp.zeros(score.shape[:2], bool)
        if per_mode[2] > kept:
            misranked = drops_a_better_mode(score, counted, kept)
            # Masked modes are not written to a submission, so they take none of its places.
            first = jnp.argsort(~counted, axis=2, stable=True)[..., :kept]
            score, counted = (jnp.take_along_axis(array, first, 2) for array in (score, counted))
            paths = jnp.take_along_axis(paths, first[..., None, None, None], 2)
            paths = jnp.where(misranked[..., None, None, None, None], jnp.nan, paths)
        return score_groups(self.config, paths, score, counted, truth), misranked
