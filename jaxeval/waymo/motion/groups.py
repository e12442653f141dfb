"""What each group of jointly predicted agents contributes to the six metrics."""

import functools
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeval.metrics.distance import distance, widen
from jaxeval.metrics.inputs import broadcasting
from jaxeval.metrics.masked import minimum
from jaxeval.metrics.precision import too_coarse
from jaxeval.waymo.motion.buckets import group_bucket, speed
from jaxeval.waymo.motion.config import OBJECT_TYPES, MotionConfig
from jaxeval.waymo.motion.geometry import into_frame
from jaxeval.waymo.motion.overlap import overlaps
from jaxeval.waymo.motion.truth import HEADING, POSITION, Field, Truth


class GroupScores(NamedTuple, Generic[Field]):
    """Results for each group, at S horizons and for K counted modes. All zeros is padding."""

    object_type: Field  # [...] 1 to 3, or 0 for a group that is in no row
    bucket: Field  # [...] a `Shape`
    bad_index: Field  # [...]
    coarse: Field  # [...] the positions' type cannot show the error
    non_finite: Field  # [...]
    min_ade: Field  # [..., S]
    has_ade: Field  # [..., S]
    min_fde: Field  # [..., S]
    has_fde: Field  # [..., S] also says where matching is defined
    overlap: Field  # [..., S] 0, 1 or NaN
    score: Field  # [..., K]
    counted: Field  # [..., K]
    matched: Field  # [..., S, K]
    is_true: Field  # [..., S, K] the best-scored match, which is mAP's true sample


@functools.partial(jax.jit, static_argnums=0)
@broadcasting
def score_groups(
    config: MotionConfig, pred: Array, score: Array, counted: Array, truth: Truth[Array]
) -> GroupScores[Array]:
    """Scores `pred` [B, M, K, N, P, 2], with `score` and the mask `counted` [B, M, K]."""
    import chex  # not at the top, since importing it defines absl flags

    pred, score, counted = (x[:, :, : config.max_predictions] for x in (pred, score, counted))
    given = pred, truth.future[..., POSITION]  # in their own types
    pred, score, truth = widen(pred), score.astype(jnp.float32), truth.map_states(widen)
    ends = np.array(config.measurement_steps)
    within = np.arange(config.points) <= ends[:, None]  # [S, P]
    valid = truth.future_valid & truth.is_member[..., None]  # [B, M, N, P]
    target = truth.future[:, :, None, ..., POSITION]
    error = jnp.where(valid[:, :, None], distance(pred, target), 0)  # [B, M, K, N, P]
    # One flag for the whole group, so that no minimum or match passes over a failed mode.
    failed = (counted & ~jnp.isfinite(error).all((3, 4))).any(2) | ~counted.any(2)

    def for_all_members(flag: Array) -> Array:
        return (flag | ~truth.is_member[..., None]).all(2)

    def best_mean(member_error: Array) -> Array:
        mean = member_error.sum(3) / jnp.maximum(truth.is_member.sum(2), 1)[..., None, None]
        best = minimum(mean.swapaxes(2, 3), counted[:, :, None])
        return jnp.where(failed[..., None], jnp.nan, best)

    steps = jnp.stack([valid[..., : end + 1].sum(-1) for end in ends], -1)
    total = jnp.stack([error[..., : end + 1].sum(-1) for end in ends], -1)
    matched = _matches(config, pred, truth) & (counted & ~failed[..., None])[:, :, None]
    best_match = _first_best(score[:, :, None], matched)

    best_mode = _first_best(score, counted)
    path = jnp.take_along_axis(pred, best_mode[:, :, None, None, None, None], 2)[:, :, 0]
    overlap = (overlaps(path, truth)[:, :, None] & within).any(-1)
    unranked = (counted & jnp.isnan(score)).any(2)
    # Boxes are placed at invalid steps too, so the mode that they follow must be finite throughout.
    unplaced = (truth.is_member & ~jnp.isfinite(path).all((3, 4))).any(2)
    non_finite = failed | unranked | unplaced

    reported = truth.is_member & (truth.object_type <= len(OBJECT_TYPES))
    min_ade = best_mean(total / jnp.maximum(steps, 1)[:, :, None]).astype(jnp.float32)
    groups = GroupScores(
        object_type=jnp.where(reported, truth.object_type, 0).max(2, initial=0).astype(jnp.int8),
        bucket=group_bucket(truth).astype(jnp.int8),
        bad_index=truth.bad_index.any(2),
        coarse=too_coarse(*given, valid, min_ade.max(-1, keepdims=True)).any(2),
        non_finite=non_finite,
        min_ade=min_ade,
        has_ade=for_all_members(steps > 0),
        min_fde=best_mean(error[..., ends]).astype(jnp.float32),
        has_fde=for_all_members(valid[..., ends]),
        overlap=jnp.where(non_finite[..., None], jnp.nan, overlap.astype(jnp.float32)),
        score=score,
        counted=counted,
        matched=matched,
        is_true=matched & (best_match[..., None] == jnp.arange(score.shape[2])),
    )
    chex.assert_tree_shape_prefix(groups, score.shape[:2])
    return groups


def _first_best(score: Array, counted: Array) -> Array:
    """The first counted mode with the highest score, even if that is -inf."""
    highest = jnp.where(counted, score, -jnp.inf).max(-1, keepdims=True)
    return jnp.argmax(counted & (score == highest), -1)


def _matches(config: MotionConfig, pred: Array, truth: Truth) -> Array:
    """Whether every member ends within its speed-scaled thresholds, as [B, M, S, K]."""
    ends = np.array(config.measurement_steps)
    state = truth.future[:, :, None][..., ends, :]
    offset, heading = pred[..., ends, :] - state[..., POSITION], state[..., HEADING]
    along, across = into_frame(offset[..., 0], offset[..., 1], jnp.cos(heading), jnp.sin(heading))
    now = speed(truth.current)[:, :, None, :, None]
    slow, fast = config.speed_lower_bound, config.speed_upper_bound
    low, high = config.speed_scale_lower, config.speed_scale_upper
    # Selecting the ends keeps them exact, so an error equal to a threshold is within it.
    ramp = low + (now - slow) / (fast - slow) * (high - low)
    scale = jnp.where(now <= slow, low, jnp.where(now >= fast, high, ramp))
    steps = config.step_configurations
    lateral = np.array([step.lateral_miss_threshold for step in steps], np.float32)
    longitudinal = np.array([step.longitudinal_miss_threshold for step in steps], np.float32)
    close = (jnp.abs(across) <= lateral * scale) & (jnp.abs(along) <= longitudinal * scale)
    return (close | ~truth.is_member[:, :, None, :, None]).all(3).swapaxes(2, 3)
