"""The two ways into Waymo's metrics: whole sets on the host, and one batch under `jit`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxeval.errors import InputError
from jaxeval.metrics.inputs import as_array, narrowed
from jaxeval.waymo.motion.config import MotionConfig, Settings
from jaxeval.waymo.motion.groups import GroupScores, score_groups
from jaxeval.waymo.motion.inputs import MotionArrays, scenario_names
from jaxeval.waymo.motion.state import MotionState
from jaxeval.waymo.motion.tables import Tables
from jaxeval.waymo.motion.truth import POSITION, STATES, Truth

# Scenarios sent to the device at a time: enough to hide a dispatch, few enough to stay in cache.
CHUNK_SCENARIOS = 64
CHUNKS_IN_FLIGHT = 4


def motion_metrics(
    prediction_trajectory: ArrayLike,
    prediction_score: ArrayLike,
    ground_truth_trajectory: ArrayLike,
    ground_truth_is_valid: ArrayLike,
    prediction_ground_truth_indices: ArrayLike,
    prediction_ground_truth_indices_mask: ArrayLike,
    object_type: ArrayLike,
    config: Settings = None,
    *,
    mode_valid: ArrayLike | None = None,
    scenario_id: ArrayLike | None = None,
    object_id: ArrayLike | None = None,
) -> Tables:
    """Waymo's six motion metrics, from the arrays that the official op takes.

    There are B scenarios of A agents and T states. Each has M groups of N agents that are
    predicted together, in K modes of P points. N is 1 for marginal prediction.

    Args:
        prediction_trajectory: `[B, M, K, N, P, 2]`. The first `max_predictions` modes count.
        prediction_score: `[B, M, K]`. Only their order matters, across the whole set.
        ground_truth_trajectory: `[B, A, T, 7]`: x, y, length, width, heading, and the velocity's x and y.
        ground_truth_is_valid: `[B, A, T]`.
        prediction_ground_truth_indices: `[B, M, N]` each member's row along A.
        prediction_ground_truth_indices_mask: `[B, M, N]`, False for padding.
        object_type: `[B, A]`: 1 vehicle, 2 pedestrian, 3 cyclist. Other codes are not reported.
        config: A `MotionConfig`, a mapping with its field names, or the official message. What is left out
            takes the challenge's value.
        mode_valid: `[B, M, K]`, True for the modes that exist, if groups have different numbers of them.
        scenario_id: `[B]`. They are checked for repeats, and name the scenarios in messages.
        object_id: `[B, A]`. They are checked for repeats.

    Returns:
        min_ade, min_fde, miss_rate, overlap_rate, mean_average_precision and
        soft_mean_average_precision. Each is `[3, horizons]`: vehicles, pedestrians and cyclists by
        measurement step, with NaN where nothing was measured.
    """
    return motion_state(
        prediction_trajectory,
        prediction_score,
        ground_truth_trajectory,
        ground_truth_is_valid,
        prediction_ground_truth_indices,
        prediction_ground_truth_indices_mask,
        object_type,
        config,
        mode_valid=mode_valid,
        scenario_id=scenario_id,
        object_id=object_id,
    ).compute()


def motion_state(
    prediction_trajectory: ArrayLike,
    prediction_score: ArrayLike,
    ground_truth_trajectory: ArrayLike,
    ground_truth_is_valid: ArrayLike,
    prediction_ground_truth_indices: ArrayLike,
    prediction_ground_truth_indices_mask: ArrayLike,
    object_type: ArrayLike,
    config: Settings = None,
    *,
    mode_valid: ArrayLike | None = None,
    scenario_id: ArrayLike | None = None,
    object_id: ArrayLike | None = None,
) -> MotionState:
    """Scores one batch, given as for `motion_metrics`, into a state that merges with others.

    It works under `jit`, `vmap`, `scan` and `shard_map`. There a bad index is reported by the
    state's `compute`, and ids cannot be given. Eager calls check indices at once, recentre
    float64 positions before narrowing them, and need little memory beyond their inputs. `compute`
    refuses positions whose type was too coarse for their errors, such as UTM in float32.
    """
    config = MotionConfig.of(config)
    given = (
        prediction_trajectory,
        prediction_score,
        ground_truth_trajectory,
        ground_truth_is_valid,
        prediction_ground_truth_indices,
        prediction_ground_truth_indices_mask,
        object_type,
        mode_valid,
    )
    traced = any(isinstance(array, jax.core.Tracer) for array in given)
    xp = jnp if traced else np
    arrays: MotionArrays = MotionArrays._make(None if a is None else xp.asarray(as_array(a)) for a in given)
    arrays.check_shapes(config)
    if traced:
        if scenario_id is not None or object_id is not None:
            raise InputError("Ids stay on the host: leave out scenario_id and object_id under jit")
        pred, score = arrays.prediction_trajectory, arrays.prediction_score
        groups = score_groups(config, pred, score, arrays.counted(), arrays.truth(config))
        return MotionState((groups,), None, config)
    names = scenario_names(arrays, scenario_id, object_id)
    return MotionState(_score_in_chunks(config, arrays, names), None, config)


def _score_in_chunks(
    config: MotionConfig, arrays: MotionArrays, names: list[object]
) -> tuple[GroupScores, ...]:
    """Cuts each chunk on the host while the device scores those before it."""
    if not names:
        return ()
    # Even chunks need little padding, and multiples of 8 keep the compiled shapes few.
    size = 8 * math.ceil(len(names) / math.ceil(len(names) / CHUNK_SCENARIOS) / 8)
    parts: list[GroupScores] = []
    for start in range(0, len(names), size):
        rows = slice(start, start + size)
        chunk = jax.tree.map(lambda array, rows=rows: array[rows], arrays)
        truth = chunk.truth(config)
        if truth.bad_index.any():
            raise _bad_index(chunk, truth, names[rows])
        pred = chunk.prediction_trajectory
        if np.float64 in (pred.dtype, truth.future.dtype):
            pred, truth = _recentred(pred, truth)
        inputs = (pred, chunk.prediction_score, chunk.counted(), truth)
        if missing := size - len(pred):
            inputs = jax.tree.map(lambda array, n=missing: _pad(array, n), inputs)
        parts.append(score_groups(config, *inputs))
        if len(parts) > CHUNKS_IN_FLIGHT:
            jax.block_until_ready(parts[-1 - CHUNKS_IN_FLIGHT])
    return tuple(parts)


def _pad(array: np.ndarray, rows: int) -> np.ndarray:
    return np.concatenate([array, np.zeros((rows, *array.shape[1:]), array.dtype)])


def _bad_index(chunk: MotionArrays, truth: Truth, names: list[object]) -> InputError:
    scenario, group, member = np.argwhere(truth.bad_index)[0]
    index = chunk.prediction_ground_truth_indices[scenario, group, member]
    agents = chunk.object_type.shape[1]
    cause = "has no valid state" if 0 <= index < agents else f"is not among rows 0 to {agents - 1}"
    return InputError(
        f"Scenario {names[scenario]!r}, group {group}: prediction_ground_truth_indices points to "
        f"object {index}, which {cause}"
    )


def _recentred(pred: Array, truth: Truth) -> tuple[Array, Truth]:
    """Moves each float64 scenario to where a predicted agent ends. Whole metres keep ties exact."""
    ends = truth.last[..., POSITION]
    usable = truth.is_member & truth.future_valid.any(-1) & np.isfinite(ends).all(-1)
    pred, *states = narrowed(
        [pred, *(getattr(truth, name) for name in STATES)], ends.round(), usable, own_axes=1, strict=True
    )
    return pred, truth._replace(**dict(zip(STATES, states, strict=True)))
