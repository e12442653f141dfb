"""UniTraj's setting for any driving data: 21 + 60 steps at 10 Hz, with its three kinds of slice.

A reader passes each chunk of scenarios to its `Setting`. For other data, fill `Tracks` and call `cut`.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.data.agent_types import AgentType, types_of_labels
from jaxeval.data.frames import to_agent_frame
from jaxeval.data.scenarios import Scenarios, Window, to_scenes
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

# ScenarioNet, whose conversion UniTraj reads, counts a bus as a vehicle and a motorcyclist as none.
_LABELS = {AgentType.VEHICLE: 0, AgentType.BUS: 0, AgentType.PEDESTRIAN: 1, AgentType.CYCLIST: 2}
_LABEL_OF_TYPE = np.array([_LABELS.get(kind, -1) for kind in AgentType], np.int8)
_DIFFICULTY_FROM_M = (0.0, 30.0, 60.0)
_PROCESS_NOISE, _MEASUREMENT_NOISE = 1e-5, 1e-4
_STATIONARY_SPEED, _STATIONARY_M, _STRAIGHT_RAD, _SIDEWAYS_M, _BACKWARDS_M = 2.0, 5.0, np.pi / 6, 5.0, 5.0


@dataclasses.dataclass(frozen=True)
class Tracks:
    """The whole tracks of S scenarios with N agents in all, each scenario's in consecutive rows.

    L is the scenarios' length, at 10 Hz. What lies where `valid` is False is never read.

    Attributes:
        recording: `[S]` the scenario ids.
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


@dataclasses.dataclass(frozen=True)
class Setting:
    """A reader's choice of UniTraj's windows."""

    agent_types: tuple[str, ...]
    start_frame: int

    @classmethod
    def of(cls, agent_types: str | Sequence[str] | None, start_frame: int | None) -> "Setting":
        """`agent_types` are among `AGENT_TYPES`, as a sequence or as text with commas."""
        given = "vehicle" if agent_types is None else agent_types
        chosen = {name.strip().lower() for name in (given.split(",") if isinstance(given, str) else given)}
        if not chosen or not chosen <= set(AGENT_TYPES):
            raise InputError(f"agent_types must be among {', '.join(AGENT_TYPES)}, not {agent_types!r}")
        return cls(tuple(name for name in AGENT_TYPES if name in chosen), start_frame or 0)

    def describe(self, own: Info, path: object) -> Info:
        """Changes `own`, which describes the benchmark's own windows, to describe UniTraj's."""
        if not own.has_future:
            raise InputError(f"{path} has no future, and UniTraj's windows need {PRED_LEN} steps of it")
        return dataclasses.replace(
            own,
            protocol="unitraj",
            windows="unitraj",
            obs_len=OBS_LEN,
            pred_len=PRED_LEN,
            slices=SLICES,
            options={
                **own.options,
                "agent_types": ",".join(self.agent_types),
                "start_frame": self.start_frame,
            },
            notes=(*own.notes, NOTE),
        )

    def cut(self, scenarios: Scenarios, *, context: bool = True) -> Scenes:
        """Cuts UniTraj's windows from the scenarios, as the function `cut` describes."""
        steps, length, now = OBS_LEN + PRED_LEN, scenarios.valid.shape[1], OBS_LEN - 1
        if not 0 <= self.start_frame <= max(length - steps, 0):
            raise InputError(
                f"start_frame must be from 0 to {max(length - steps, 0)} for scenarios of {length} steps, "
                f"not {self.start_frame}"
            )
        window = Window(self.start_frame + now - max(steps - length, 0), OBS_LEN, PRED_LEN)
        valid, scenario = window.of(scenarios.valid), scenarios.scenario_of_agent
        label = _LABEL_OF_TYPE[scenarios.agent_type]
        is_wanted = np.isin(label, [AGENT_TYPES.index(name) for name in self.agent_types])
        is_asked = (scenarios.asked == Role.SCORED) & is_wanted & valid[:, now]
        is_scored = is_asked & valid[:, OBS_LEN:].any(axis=1)

        # The first track asked for, whether or not it has a future: the origin must not reveal that.
        origin = np.zeros((len(scenarios.recording), 2))
        with_targets, first = np.unique(scenario[is_asked], return_index=True)
        origin[with_targets] = window.observed.of(scenarios.position, np.flatnonzero(is_asked)[first])[:, -1]

        scored = np.flatnonzero(is_scored)
        labels = {name: np.full(len(valid), -1, np.int8) for name in SLICES}
        assert scenarios.velocity is not None and scenarios.heading is not None
        position = window.of(scenarios.position, scored) - origin[scenario[scored], None]
        velocity, heading = window.of(scenarios.velocity, scored), window.of(scenarios.heading, scored)
        difficulty = kalman_difficulty(position, valid[scored])
        labels["kalman"][scored] = np.searchsorted(_DIFFICULTY_FROM_M, difficulty, side="right") - 1
        labels["trajectory_type"][scored] = trajectory_type(position, velocity, heading, valid[scored])
        labels["agent_type"] = label

        is_context = np.isin(scenario, scenario[scored]) & context
        role = np.select([is_scored, is_context], [Role.SCORED, Role.CONTEXT], Role.PADDING)
        targets = dataclasses.replace(scenarios, asked=np.where(is_asked, Role.SCORED, Role.CONTEXT))
        return to_scenes(targets, window, origin, role=role, extras=labels)


def setting_for(
    windows: str, own: str, agent_types: str | Sequence[str] | None, start_frame: int | None
) -> Setting | None:
    """What a driving reader's three options ask for. None stands for its `own` windows."""
    if windows not in (own, "unitraj"):
        raise InputError(f"unknown windows {windows!r}: choose from {own}, unitraj")
    if windows == own and (agent_types is not None or start_frame is not None):
        raise InputError("agent_types and start_frame apply to the unitraj windows only")
    return None if windows == own else Setting.of(agent_types, start_frame)


def cut(
    tracks: Tracks,
    *,
    agent_types: str | Sequence[str] = "vehicle",
    start_frame: int = 0,
    context: bool = True,
) -> Scenes:
    """Cuts a scene of 81 steps from each scenario that has a target.

    A target is a track to predict that is valid at the present and at some future step. A scenario shorter
    than 81 steps is padded at the front.

    Args:
        tracks: The scenarios.
        agent_types: The types that a target may have: any of "vehicle", "pedestrian" and "bicycle".
        start_frame: The window's first step. The present is 20 steps later.
        context: False keeps only the targets. The origin is the same either way.
    """
    fields = {name: array for name, array in vars(tracks).items() if name != "to_predict"}
    fields["agent_type"] = types_of_labels(AGENT_TYPES, tracks.agent_type)
    scenarios = Scenarios(**fields, asked=np.where(tracks.to_predict, Role.SCORED, Role.CONTEXT))
    return Setting.of(agent_types, start_frame).cut(scenarios, context=context)


def kalman_difficulty(
    position: ArrayLike, valid: ArrayLike, *, obs_len: int = OBS_LEN, horizon: int = PRED_LEN
) -> np.ndarray:
    """How far UniTraj's constant-velocity Kalman filter ends from the truth, `horizon` steps ahead.

    At 60 steps, under 30 m is easy, and 60 m or more is hard. As in UniTraj, a track with a gap at the
    horizon is measured against its present position.

    Args:
        position: `[..., obs_len + T, 2]` in metres, in any frame.
        valid: `[..., obs_len + T]`, True where the position is known.
        obs_len: The number of observed steps, the present included.
        horizon: A number of steps from 1 to T.

    Returns:
        `[...]` distances in metres. A track that ends before the horizon, or lacks either of the last two
        observed steps, gets -1 and is in no slice.

    Examples:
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
    position: ArrayLike, velocity: ArrayLike, heading: ArrayLike, valid: ArrayLike, *, obs_len: int = OBS_LEN
) -> np.ndarray:
    """Classifies each future by UniTraj's rule, at its last valid step.

    The result `[...]` numbers these types from 0: stationary, straight, straight_right, straight_left,
    right_u_turn, right_turn, left_u_turn and left_turn.

    It is -1, in no slice, for a track that is not valid at the present or ends at the first future step.

    Args:
        position: `[..., obs_len + T, 2]` in metres, in any frame.
        velocity: `[..., obs_len + T, 2]` as recorded, in metres per second.
        heading: `[..., obs_len + T]` in that frame. Only the present's is read.
        valid: `[..., obs_len + T]`.
        obs_len: Observed steps, the present included.

    Examples:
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


def _checked_mask(valid: ArrayLike, obs_len: int, **arrays: ArrayLike) -> np.ndarray:
    valid = np.asarray(valid, bool)
    if valid.ndim < 1 or not 1 <= obs_len < valid.shape[-1]:
        raise InputError(f"valid has shape {valid.shape}, expected {obs_len} observed steps and a future")
    for name, array in arrays.items():
        expected = valid.shape if name == "heading" else (*valid.shape, 2)
        if np.shape(array) != expected:
            raise InputError(f"{name} has shape {np.shape(array)}, expected {expected} to match valid")
    return valid
