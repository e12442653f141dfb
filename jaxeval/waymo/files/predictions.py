"""One scenario's predictions, to and from the submission's message."""

import dataclasses
from typing import Any

import numpy as np

from jaxeval.arrays import to_numpy
from jaxeval.data.predictions.leaderboard import better_mode_dropped, drops_a_better_mode
from jaxeval.data.predictions.value import counted_modes
from jaxeval.errors import InputError
from jaxeval.limits import MAX_AGENTS
from jaxeval.waymo.files.messages import MESSAGES, parse, text
from jaxeval.waymo.motion.config import CHALLENGE
from jaxeval.waymo.repeats import first_repeated

POINTS, COUNTED_MODES = CHALLENGE.points, CHALLENGE.max_predictions
MAX_MODES = 64


@dataclasses.dataclass(frozen=True)
class ScenarioPrediction:
    """M groups of N objects with K modes, shaped as one scenario of the official op's arrays.

    The motion challenge has N = 1. The interaction challenge has M = 1 and N = 2.

    Attributes:
        scenario_id: The scenario's id.
        object_id: `[M, N]` the tracks' ids, and not their rows.
        trajectory: `[M, K, N, 16, 2]` in the records' own coordinates.
        score: `[M, K]` the modes' scores.
        mode_valid: `[M, K]`, True for the modes that exist. None means that every group has all K.
    """

    scenario_id: str
    object_id: np.ndarray
    trajectory: np.ndarray
    score: np.ndarray
    mode_valid: np.ndarray | None = None

    @property
    def joint(self) -> bool:
        """Whether this is a prediction for the interaction challenge."""
        return np.shape(self.object_id)[1] > 1

    def checked(self, file: str) -> tuple[list[list[int]], np.ndarray, np.ndarray, np.ndarray]:
        """Returns the ids and the three arrays as they are written, if all are fit for upload."""
        where = f"{file}: scenario {self.scenario_id!r}"
        if not (isinstance(self.scenario_id, str) and self.scenario_id):
            raise InputError(f"{where}: scenario_id must be text, and not empty")
        ids = to_numpy(self.object_id)
        with np.errstate(over="ignore"):  # too large for float32 is refused below, as infinity
            trajectory = np.asarray(to_numpy(self.trajectory), np.float32)
            score = np.asarray(to_numpy(self.score), np.float32)
        mode_valid = counted_modes(self.mode_valid, score.shape)
        if ids.ndim != 2 or (ids.shape[1] != 1 and ids.shape != (1, 2)):
            raise InputError(f"{where}: object_id has shape {ids.shape}, expected (M, 1) or (1, 2)")
        if ids.dtype.kind not in "iu" or (ids != ids.astype(np.int32)).any():
            raise InputError(f"{where}: object ids must be 32-bit integers; got {ids.ravel()}")
        if score.ndim != 2 or len(score) != len(ids) or mode_valid.shape != score.shape:
            raise InputError(
                f"{where}: score and mode_valid have shapes {score.shape} and {mode_valid.shape}, "
                f"expected ({len(ids)}, modes)"
            )
        if trajectory.shape != (expected := (*score.shape, ids.shape[1], POINTS, 2)):
            raise InputError(
                f"{where}: the trajectory of objects {ids.ravel().tolist()} has shape "
                f"{trajectory.shape}, expected {expected}"
            )
        if (repeated := first_repeated(ids.ravel().tolist())) is not None:
            raise InputError(f"{where} predicts object {repeated} more than once")
        finite = np.isfinite(trajectory).all((3, 4)) & np.isfinite(score)[..., None]
        if len(broken := np.argwhere(mode_valid[..., None] & ~finite)):
            group, mode, member = broken[0]
            raise InputError(f"{where}: object {ids[group, member]}, mode {mode} has NaN or infinity")
        for members, count in zip(ids.tolist(), mode_valid.sum(1).tolist(), strict=True):
            _check_modes(count, f"{where}: object {members[0]}")
        has_spare_modes = score.shape[1] > COUNTED_MODES
        if has_spare_modes and (bad := drops_a_better_mode(score, mode_valid, COUNTED_MODES)).any():
            raise InputError(f"{where}: object {ids[bad.argmax(), 0]} {better_mode_dropped(COUNTED_MODES)}")
        return ids.tolist(), trajectory, score, mode_valid


def decode(data: bytes, file: str) -> ScenarioPrediction:
    """Reads and checks one ChallengeScenarioPredictions. Its values are not looked at."""
    message = parse("ChallengeScenarioPredictions", data, f"{file}: a scenario's entry")
    name = text(message.scenario_id)
    where = f"{file}: scenario {name!r}"
    singles = message.single_predictions.predictions
    if message.HasField("joint_prediction"):
        if singles:
            raise InputError(f"{where} has both single and joint predictions")
        groups = [_joint_group(message.joint_prediction.joint_trajectories, where)]
    else:
        if len(singles) > MAX_AGENTS:
            raise InputError(f"{where} predicts {len(singles)} objects; the limit is {MAX_AGENTS}")
        groups = [_single_group(single, where) for single in singles]
    if (repeated := first_repeated([i for ids, _, _ in groups for i in ids])) is not None:
        raise InputError(f"{where} predicts object {repeated} more than once")

    members = len(groups[0][0]) if groups else 1
    counts = np.array([len(scores) for _, scores, _ in groups], int)
    mode_valid = np.arange(counts.max(initial=1)) < counts[:, None]
    score = np.zeros(mode_valid.shape, np.float32)
    score[mode_valid] = [value for _, scores, _ in groups for value in scores]
    trajectory = np.zeros((*mode_valid.shape, members, POINTS, 2), np.float32)
    values: list[float] = []
    for ids, _, paths in groups:
        for number, path in enumerate(paths):
            x, y = path.center_x, path.center_y
            if len(x) != POINTS or len(y) != POINTS:
                found = len(x) if len(x) == len(y) else f"{len(x)} x and {len(y)} y"
                raise InputError(
                    f"{where}: object {ids[number % members]}, mode {number // members} has "
                    f"{found} points, expected {POINTS} (2 Hz, from 0.5 s to 8 s)"
                )
            values += x[:]
            values += y[:]
    flat = np.fromiter(values, np.float32, len(values))
    trajectory[mode_valid] = flat.reshape(-1, members, 2, POINTS).swapaxes(2, 3)
    object_id = np.array([ids for ids, _, _ in groups], np.int64).reshape(-1, members)
    return ScenarioPrediction(name, object_id, trajectory, score, mode_valid)


# A group's object ids, its modes' scores, and its Trajectory messages by mode and then by object.
_Group = tuple[list[int], list[float], list[Any]]


def _single_group(single: Any, where: str) -> _Group:
    _check_modes(len(single.trajectories), f"{where}: object {single.object_id}")
    modes = single.trajectories[:]
    return [single.object_id], [m.confidence for m in modes], [m.trajectory for m in modes]


def _joint_group(modes: Any, where: str) -> _Group:
    _check_modes(len(modes), f"{where}: the joint prediction")
    ids = [member.object_id for member in modes[0].trajectories]
    if len(ids) != 2 or ids[0] == ids[1]:
        raise InputError(f"{where}: a joint prediction is of two objects; got objects {ids[:8]}")
    paths = []
    for number, mode in enumerate(modes):
        named = [member.object_id for member in mode.trajectories]
        if sorted(named) != sorted(ids):
            raise InputError(
                f"{where}: mode {number} predicts objects {named[:8]}, but mode 0 predicts {ids}"
            )
        paths += [mode.trajectories[named.index(i)].trajectory for i in ids]
    return ids, [mode.confidence for mode in modes], paths


def _check_modes(count: int, where: str) -> None:
    if not 0 < count <= MAX_MODES:
        raise InputError(f"{where} has {count} modes, expected 1 to {MAX_MODES}")


def encode(prediction: ScenarioPrediction, file: str) -> bytes:
    """Checks and serializes one scenario. Unlike `decode`, it refuses NaN and infinity."""
    ids, trajectory, score, mode_valid = prediction.checked(file)
    message = MESSAGES["ChallengeScenarioPredictions"](scenario_id=prediction.scenario_id.encode())
    if not prediction.joint:
        message.single_predictions.SetInParent()
    for members, paths, scores, kept in zip(ids, trajectory, score, mode_valid, strict=True):
        if prediction.joint:
            modes = message.joint_prediction.joint_trajectories
        else:
            modes = message.single_predictions.predictions.add(object_id=members[0]).trajectories
        by_axis = paths[kept].swapaxes(-1, -2).tolist()
        for path, confidence in zip(by_axis, scores[kept].tolist(), strict=True):
            mode = modes.add(confidence=confidence)
            for member, (x, y) in zip(members, path, strict=True):
                holder = mode.trajectories.add(object_id=member) if prediction.joint else mode
                holder.trajectory.center_x.extend(x)
                holder.trajectory.center_y.extend(y)
    return bytes(message.SerializeToString())
