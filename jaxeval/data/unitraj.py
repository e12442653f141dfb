"""UniTraj's setting for any driving data: 21 + 60 steps at 10 Hz, with its three kinds of slice.

A reader describes its data with `describe`, and passes each chunk of whole tracks to `cut`.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxeval.data.frames import to_agent_frame
from jaxeval.data.scenes import Info, Role, Scenes
from jaxeval.errors import InputError

OBS_LEN, PRED_LEN, DT = 21, 60, 0.1
AGENT_TYPES = ("vehicle", "pedestrian", "bicycle")
DIFFICULTIES = ("easy", "medium", "hard")
TRAJECTORY_TYPES = (
    "stationary",
    "straight",
    "straight_right",
    "straight_left",
    "right_u_turn",
    "right_turn",
    "left_u_turn",
    "left_turn",
)
SLICES = {"kalman": DIFFICULTIES, "trajectory_type": TRAJECTORY_TYPES, "agent_type": AGENT_TYPES}
NOTE = "These are UniTraj's windows: the numbers are not comparable with the data set's own leaderboard."

_DIFFICULTY_FROM_M = (0.0, 30.0, 60.0)
_PROCESS_NOISE, _MEASUREMENT_NOISE = 1e-5, 1e-4
_STATIONARY_SPEED, _STATIONARY_M, _STRAIGHT_RAD, _SIDEWAYS_M, _BACKWARDS_M = 2.0, 5.0, np.pi / 6, 5.0, 5.0


@dataclasses.dataclass(frozen=True)
class Tracks:
    """The whole tracks of S scenarios with N agents in all, each scenario's in consecutive rows.

    L is the scenarios' length, at 10 Hz. What lies where `valid` is False is never read.

    Attributes:
        recording: `[S]` the scenario ids, in one text width for the whole source.
        agent_count: `[S]`.
        agent_id: `[N]`.
        agent_type: `[N]` index into `AGENT_TYPES`, or -1 for any other.
        to_predict: `[N]` True for the tracks that the data set asks for.
        position: `[N, L, 2]` float64, in the file's coordinates.
        velocity: `[N, L, 2]` as recorded.
        heading: `[N, L]` as recorded.
        valid: `[N, L]`.
    """

    recording: np.ndarray
    agent_count: np.ndarray
    agent_id: np.ndarray
    agent_type: np.ndarray
    to_predict: np.ndarray
    position: np.ndarray
    velocity: np.ndarray
    heading: np.ndarray
    valid: np.ndarray


def describe(dataset: str, version: str, *, notes: tuple[str, ...] = (), **fields: Any) -> Info:
    """The `Info` of what `cut` returns. `fields` are any further ones, such as `options`."""
    return Info(
        dataset, version, "unitraj", "unitraj", OBS_LEN, PRED_LEN, DT,
        slices=SLICES, notes=(*notes, NOTE), **fields,
    )  # fmt: skip


def type_names(agent_types: str | Sequence[str]) -> list[str]:
    """Checks a choice of `AGENT_TYPES`, given as a sequence or as text with commas."""
    names = agent_types.split(",") if isinstance(agent_types, str) else agent_types
    chosen = {name.strip().lower() for name in names}
    if not chosen or not chosen <= set(AGENT_TYPES):
        raise InputError(f"agent_types must be among {', '.join(AGENT_TYPES)}, not {agent_types!r}")
    return [name for name in AGENT_TYPES if name in chosen]


def cut(
    tracks: Tracks,
    *,
    agent_types: str | Sequence[str] = "vehicle",
    start_frame: int = 0,
    context: bool = True,
) -> Scenes:
    """One scene for each scenario that has a target: 81 steps, whose present is `start_frame + 20`.

    A target is a track to predict, of one of `agent_types`, that is valid at the present and at some
    future step. A scenario shorter than 81 steps is padded at the front. Without `context`, only the
    targets are kept. The origin is the same either way.
    """
    steps, length = OBS_LEN + PRED_LEN, tracks.valid.shape[1]
    if not 0 <= start_frame <= max(length - steps, 0):
        raise InputError(
            f"start_frame must be from 0 to {max(length - steps, 0)} for scenarios of {length} steps, "
            f"not {start_frame}"
        )
    padding, now = max(steps - length, 0), OBS_LEN - 1

    def window(array: np.ndarray, rows: Any) -> np.ndarray:
        array = array[rows, start_frame : start_frame + steps]
        return np.pad(array, [(0, 0), (padding, 0), (0, 0)][: array.ndim]) if padding else array

    valid = window(tracks.valid, np.s_[:])
    scenario = np.repeat(np.arange(len(tracks.recording)), tracks.agent_count)
    wanted = np.isin(tracks.agent_type, [AGENT_TYPES.index(name) for name in type_names(agent_types)])
    asked = np.flatnonzero(tracks.to_predict & wanted & valid[:, now])
    scored = np.zeros(len(valid), bool)
    scored[asked] = valid[asked, OBS_LEN:].any(axis=1)
    scenes = np.unique(scenario[scored])
    # The first track asked for, whether or not it has a future: the origin must not reveal that.
    centre = asked[np.searchsorted(scenario[asked], scenes)]
    origin = window(tracks.position, centre)[:, now].astype(np.float64)

    rows = np.flatnonzero(np.isin(scenario, scenes) & valid[:, :OBS_LEN].any(axis=1) if context else scored)
    scene, scored, valid = np.searchsorted(scenes, scenario[rows]), scored[rows], valid[rows]
    position = window(tracks.position, rows) - origin[scene, None]
    velocity, heading = window(tracks.velocity, rows), window(tracks.heading, rows)
    for array in (position, velocity, heading):
        array[~valid] = 0

    labels = {name: np.full(len(rows), -1, np.int8) for name in SLICES}
    labels["agent_type"][:] = tracks.agent_type[rows]
    difficulty = kalman_difficulty(position[scored], valid[scored])
    labels["kalman"][scored] = np.searchsorted(_DIFFICULTY_FROM_M, difficulty, side="right") - 1
    labels["trajectory_type"][scored] = trajectory_type(
        position[scored], velocity[scored], heading[scored], valid[scored]
    )
    return Scenes(
        recording=tracks.recording[scenes],
        frame=np.full(len(scenes), start_frame + now - padding),
        row=np.zeros(len(scenes), np.int32),
        origin=origin,
        agent_count=np.bincount(scene, minlength=len(scenes)),
        agent_id=tracks.agent_id[rows],
        role=np.where(scored, Role.SCORED, Role.CONTEXT),
        position=position.astype(np.float32),
        valid=valid,
        velocity=velocity[:, :OBS_LEN].astype(np.float32),
        heading=heading.astype(np.float32),
        extras=labels,
    )


def kalman_difficulty(
    position: Any, valid: Any, *, obs_len: int = OBS_LEN, horizon: int = PRED_LEN
) -> np.ndarray:
    """How far UniTraj's constant-velocity Kalman filter ends from the truth, `horizon` steps ahead.

    Under 30 m at 60 steps is easy, and from 60 m hard. It is -1, in no slice, for a track that ends before
    the horizon or lacks either of the last two observed steps. As in UniTraj, a track with a gap at the
    horizon is measured against its present position.

    Args:
        position: `[..., obs_len + T, 2]` in metres, in any frame.
        valid: `[..., obs_len + T]`.
        obs_len: Observed steps, the present included.
        horizon: From 1 to T.

    >>> stops = np.minimum(np.arange(81.0), 20)[:, None] * [1, 0]
    >>> float(kalman_difficulty(stops, np.ones(81, bool)).round(6))
    60.0
    """
    valid = _checked_mask(valid, obs_len, position=position)
    if not 1 <= horizon <= valid.shape[-1] - obs_len:
        raise InputError(f"horizon must be from 1 to {valid.shape[-1] - obs_len} steps, not {horizon}")
    position = np.where(valid[..., None], np.asarray(position, np.float64), 0)
    position = np.where(valid[..., None], position - position[..., obs_len - 1, None, :], 0)
    run = np.logical_and.accumulate(valid[..., obs_len - 1 :: -1], axis=-1).sum(axis=-1)
    forecast = (_kalman_weights(obs_len, horizon)[run][..., None] * position[..., :obs_len, :]).sum(axis=-2)
    end = obs_len + horizon - 1
    distance = np.linalg.norm(forecast - position[..., end, :], axis=-1)
    return np.where((run > 1) & valid[..., end:].any(axis=-1), distance, -1.0)


@functools.cache
def _kalman_weights(obs_len: int, horizon: int) -> np.ndarray:
    """Row n weighs the observed positions to give the forecast from a run of the last n.

    The gains never depend on the data, so the filter is linear and is run once, on unit vectors.
    """
    weights = np.zeros((obs_len + 1, obs_len))
    for run in range(2, obs_len + 1):
        state, *later = np.eye(obs_len)[-run:]
        velocity = (later[-1] - state) / (run - 1)
        variance = velocity_variance = 1.0
        for measured in later:
            variance += velocity_variance + _PROCESS_NOISE
            velocity_variance += _PROCESS_NOISE
            gain = variance / (variance + _MEASUREMENT_NOISE)
            state = (1 - gain) * (state + velocity) + gain * measured
            variance *= 1 - gain
            velocity_variance *= 1 - velocity_variance / (velocity_variance + _MEASUREMENT_NOISE)
        weights[run] = state + horizon * velocity
    return weights


def trajectory_type(
    position: Any, velocity: Any, heading: Any, valid: Any, *, obs_len: int = OBS_LEN
) -> np.ndarray:
    """The index into `TRAJECTORY_TYPES` of each future, judged at its last valid step.

    It is -1, in no slice, for a track that is not valid at the present or ends at the first future step.

    Args:
        position: `[..., obs_len + T, 2]` in metres, in any frame.
        velocity: `[..., obs_len + T, 2]` as recorded, in metres per second.
        heading: `[..., obs_len + T]` in that frame. Only the present's is read.
        valid: `[..., obs_len + T]`.
        obs_len: Observed steps, the present included.

    >>> path, along_x = np.arange(81.0)[:, None] * [1, 0], np.ones((81, 2)) * [10, 0]
    >>> TRAJECTORY_TYPES[trajectory_type(path, along_x, np.zeros(81), np.ones(81, bool))]
    'straight'
    """
    valid = _checked_mask(valid, obs_len, position=position, velocity=velocity, heading=heading)
    now = obs_len - 1
    last = np.maximum((valid * np.arange(valid.shape[-1])).max(axis=-1), obs_len)
    steps = np.stack([np.full_like(last, now), last - 1, last], axis=-1)
    known = np.take_along_axis(valid, steps, axis=-1)[..., None]
    points, velocities = (
        np.where(known, np.take_along_axis(np.asarray(array), steps[..., None], axis=-2), 0)
        for array in (position, velocity)
    )
    facing = np.where(valid[..., now], np.asarray(heading)[..., now], 0)
    # UniTraj takes the direction from the last step even where the point before it is missing, and so 0.
    local = np.where(known, to_agent_frame(points, points[..., 0, :], facing), 0)
    x, y, step = local[..., 2, 0], local[..., 2, 1], local[..., 2, :] - local[..., 1, :]
    direction = np.arctan2(step[..., 1], step[..., 0])
    speed = np.linalg.norm(velocities[..., ::2, :], axis=-1).max(axis=-1)

    straight, right = np.abs(direction) < _STRAIGHT_RAD, (direction < -_STRAIGHT_RAD) & (y < 0)
    first_match = {
        "stationary": (speed < _STATIONARY_SPEED) & (np.hypot(x, y) < _STATIONARY_M),
        "straight": straight & (np.abs(y) < _SIDEWAYS_M),
        "straight_right": straight & (y < 0),
        "straight_left": straight,
        "right_u_turn": right & (x < -_BACKWARDS_M),
        "right_turn": right,
        "left_u_turn": x < -_BACKWARDS_M,
        "left_turn": np.ones_like(straight),
    }
    label = np.argmax([first_match[name] for name in TRAJECTORY_TYPES], axis=0)
    return np.where(valid[..., now] & (last > obs_len), label, -1).astype(np.int8)


def _checked_mask(valid: Any, obs_len: int, **arrays: Any) -> np.ndarray:
    valid = np.asarray(valid, bool)
    if valid.ndim < 1 or not 1 <= obs_len < valid.shape[-1]:
        raise InputError(f"valid has shape {valid.shape}, expected {obs_len} observed steps and a future")
    for name, array in arrays.items():
        expected = valid.shape if name == "heading" else (*valid.shape, 2)
        if np.shape(array) != expected:
            raise InputError(f"{name} has shape {np.shape(array)}, expected {expected} to match valid")
    return valid
