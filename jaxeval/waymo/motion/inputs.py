"""The official op's arrays, and their checks."""

from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.arrays import to_numpy
from jaxeval.errors import InputError
from jaxeval.waymo.motion.config import MotionConfig
from jaxeval.waymo.motion.truth import STATE_COLUMNS, Field, Truth, member_rows
from jaxeval.waymo.repeats import first_repeated


class MotionArrays(NamedTuple, Generic[Field]):
    """The op's seven arrays and a mask of modes, all NumPy's or all JAX's."""

    prediction_trajectory: Field
    prediction_score: Field
    ground_truth_trajectory: Field
    ground_truth_is_valid: Field
    prediction_ground_truth_indices: Field
    prediction_ground_truth_indices_mask: Field
    object_type: Field
    mode_valid: Field | None

    def check_shapes(self, config: MotionConfig) -> None:
        """Raises unless the shapes agree with each other and with `config`. Nothing broadcasts."""
        pred, tracks = self.prediction_trajectory.shape, self.ground_truth_trajectory.shape
        if len(pred) != 6 or len(tracks) != 4:
            raise InputError(
                "Expected prediction_trajectory [scenarios, groups, modes, members, points, 2] and "
                f"ground_truth_trajectory [scenarios, agents, steps, 7]; got {pred} and {tracks}"
            )
        (scenarios, groups, modes, members), agents = pred[:4], tracks[1]
        if pred[4] != config.points:
            raise InputError(
                f"prediction_trajectory has shape {pred}: {pred[4]} points for each object of "
                f"every scenario, expected {config.points} "
                f"({config.prediction_steps_per_second} a second, none for the current time)"
            )
        expected = (
            (scenarios, groups, modes, members, config.points, 2),
            (scenarios, groups, modes),
            (scenarios, agents, config.track_steps, STATE_COLUMNS),
            (scenarios, agents, config.track_steps),
            (scenarios, groups, members),
            (scenarios, groups, members),
            (scenarios, agents),
            (scenarios, groups, modes),
        )
        for name, array, shape in zip(self._fields, self, expected, strict=True):
            if array is not None and array.shape != shape:
                raise InputError(f"{name} has shape {array.shape}, expected {shape}")
        if 0 in (modes, members, agents):
            raise InputError(f"Shapes {pred} and {tracks} leave no mode, member or agent")
        if (dtype := self.prediction_ground_truth_indices.dtype).kind not in "iu":
            raise InputError(f"prediction_ground_truth_indices must hold integers, not {dtype}")

    def truth(self, config: MotionConfig) -> Truth:
        """Selects the states that the metrics read, which are about a fifth of the tracks.

        Cutting on the host spares most of the copy to the device, which would otherwise take longer than the
        metrics.
        """
        tracks, valid = self.ground_truth_trajectory, _flags(self.ground_truth_is_valid)
        indices = self.prediction_ground_truth_indices
        is_member = _flags(self.prediction_ground_truth_indices_mask)
        xp = tracks.__array_namespace__()
        now, sampled = config.track_history_samples, config.sampled
        _, agents, steps = valid.shape
        in_range = (indices >= 0) & (indices < agents)
        index = xp.where(is_member & in_range, indices, 0).astype(np.int32)
        member = member_rows(index)
        member_valid = valid[member]
        last = xp.where(member_valid, np.arange(steps, dtype=np.int32), 0).max(-1)
        obstacles = tracks[:, :, sampled]
        return Truth(
            index=index,
            is_member=is_member,
            bad_index=is_member & ~(in_range & member_valid.any(-1)),
            object_type=self.object_type[member].astype(np.int32),
            current=tracks[:, :, now][member],
            last=tracks[(*member, last)],
            has_class=member_valid[..., now] & (last > now),
            future=obstacles[member],
            future_valid=member_valid[..., sampled],
            obstacles=obstacles,
            obstacle_valid=valid[:, :, sampled] & valid[:, :, now, None],
        )

    def counted(self) -> Field | np.ndarray:
        """Which modes exist, [B, M, K]."""
        if self.mode_valid is None:
            return np.ones(self.prediction_score.shape, bool)
        return _flags(self.mode_valid)


def _flags(mask: Any) -> Any:
    # tf.Example records fill their integer flags with -1.
    return mask if mask.dtype == bool else mask > 0


def scenario_names(
    arrays: MotionArrays, scenario_id: ArrayLike | None, object_id: ArrayLike | None
) -> list[object]:
    """Checks that ids are unique, and returns what to call each scenario in a message."""
    scenarios = len(arrays.object_type)
    names = np.arange(scenarios) if scenario_id is None else to_numpy(scenario_id)
    if names.shape != (scenarios,):
        raise InputError(f"scenario_id has shape {names.shape}, expected {(scenarios,)}")
    if (repeated := first_repeated(names.tolist())) is not None:
        raise InputError(f"scenario_id holds scenario {repeated!r} more than once")
    if object_id is not None:
        ids, shape = to_numpy(object_id), arrays.object_type.shape
        if ids.shape != shape:
            raise InputError(f"object_id has shape {ids.shape}, expected {shape}")
        for name, row, valid in zip(names.tolist(), ids, arrays.ground_truth_is_valid, strict=True):
            if (repeated := first_repeated(row[_flags(valid).any(-1)].tolist())) is not None:
                raise InputError(f"Scenario {name!r} holds object {repeated} more than once")
    return list(names.tolist())
