"""Cuts Waymo's scenarios into scenes for the store."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxeval.data import unitraj
from jaxeval.data.scenes import Info, Role, Scenes, Source
from jaxeval.errors import InputError
from jaxeval.waymo.files.scenarios import MAX_SCENARIO_ID_CHARACTERS, Scenario, read_scenarios

WINDOWS = ("challenge", "unitraj")
VERSION = "Waymo Open Motion Dataset"
OBSERVED, FUTURE, DT = 11, 80, 0.1
SAMPLED = slice(4, None, 5)  # the future steps that the challenge scores, at 2 Hz
TYPES = ("vehicle", "pedestrian", "cyclist")
CHUNK_AGENTS = 4096
CREDIT = "Data: Waymo Open Motion Dataset by Ettinger et al. (ICCV 2021), Waymo LLC, for non-commercial use."


def read(
    data: Path | None,
    *,
    windows: str = "challenge",
    agent_types: str | Sequence[str] | None = None,
    start_frame: int | None = None,
) -> Source:
    """Reads Scenario or tf.Example records.

    Args:
        data: A TFRecord file, or one split's folder of them.
        windows: "challenge" for Waymo's own 11 + 80 steps, or "unitraj" for UniTraj's 21 + 60.
        agent_types: For UniTraj's windows, the types of agent to score: "vehicle" by default.
        start_frame: For UniTraj's windows, their first step: 0 by default.
    """
    if windows not in WINDOWS:
        raise InputError(f"unknown windows {windows!r} for waymo: choose from {', '.join(WINDOWS)}")
    if data is None:
        raise InputError("waymo needs data: a TFRecord file or a folder of them, from https://waymo.com/open")
    if windows != "unitraj" and (agent_types is not None or start_frame is not None):
        raise InputError("agent_types and start_frame apply to the unitraj windows only")
    remaining = read_scenarios(data)
    first = next(remaining)
    has_future = bool(first.valid[:, OBSERVED:].any())
    scenarios = itertools.chain([first], remaining)
    if windows == "challenge":
        info = Info(
            "waymo", VERSION, "waymo", windows, OBSERVED, FUTURE, DT,
            slices={"agent_type": TYPES}, has_future=has_future, notes=(CREDIT,),
        )  # fmt: skip
        return Source(info, _chunks(_scene(scenario, has_future) for scenario in scenarios))
    if not has_future:
        raise InputError(f"{data} has no future, and UniTraj's windows need {unitraj.PRED_LEN} steps of it")
    types, start = unitraj.type_names("vehicle" if agent_types is None else agent_types), start_frame or 0
    options = {"agent_types": ",".join(types), "start_frame": start}
    scenes = (unitraj.cut(_tracks(s), agent_types=types, start_frame=start) for s in scenarios)
    return Source(unitraj.describe("waymo", VERSION, options=options, notes=(CREDIT,)), _chunks(scenes))


def _recording(scenario: Scenario) -> np.ndarray:
    return np.array([scenario.scenario_id], f"U{MAX_SCENARIO_ID_CHARACTERS}")


def _type_labels(scenario: Scenario) -> np.ndarray:
    """Indices into `TYPES`, whose order UniTraj shares, or -1."""
    codes = scenario.object_type
    return np.where((codes >= 1) & (codes <= len(TYPES)), codes - 1, -1).astype(np.int8)


def _tracks(scenario: Scenario) -> unitraj.Tracks:
    agents = len(scenario.object_id)
    return unitraj.Tracks(
        recording=_recording(scenario),
        agent_count=np.array([agents]),
        agent_id=scenario.object_id,
        agent_type=_type_labels(scenario),
        to_predict=np.isin(np.arange(agents), scenario.to_predict),
        position=scenario.states[..., :2],
        velocity=scenario.states[..., 5:],
        heading=scenario.states[..., 4],
        valid=scenario.valid,
    )


def _scene(scenario: Scenario, has_future: bool) -> Scenes:
    steps = scenario.valid.shape[1]
    if steps != OBSERVED + FUTURE and (has_future or steps != OBSERVED):
        expected = OBSERVED + FUTURE * has_future
        raise InputError(
            f"{scenario.where}: object {scenario.object_id[0]} has {steps} states, expected {expected}"
        )
    if not has_future and scenario.valid[:, OBSERVED:].any():
        raise InputError(f"{scenario.where} has a future and the first scenario has none: give one split")
    role = np.full(len(scenario.object_id), Role.CONTEXT, np.int8)
    role[scenario.to_predict] = Role.SCORED
    # An agent that first appears in the future is no obstacle, and no predictor may know of it.
    kept = scenario.valid[:, :OBSERVED].any(1) | (role == Role.SCORED)
    states, valid, role = scenario.states[kept], scenario.valid[kept], role[kept]
    if steps == OBSERVED:
        states, valid = np.pad(states, [(0, 0), (0, FUTURE), (0, 0)]), np.pad(valid, [(0, 0), (0, FUTURE)])

    origin = _origin(states[:, :OBSERVED, :2], valid[:, :OBSERVED], role == Role.SCORED)
    states[..., 0] -= origin[0]
    states[..., 1] -= origin[1]
    with np.errstate(over="ignore"):  # invalid states may hold anything
        states = states.astype(np.float32)
    last = valid.shape[1] - 1 - valid[:, ::-1].argmax(1)
    return Scenes(
        recording=_recording(scenario),
        frame=np.array([OBSERVED - 1]),
        row=np.zeros(1, int),
        origin=origin[None],
        agent_count=np.array([len(role)]),
        agent_id=scenario.object_id[kept],
        role=role,
        position=np.stack([np.where(valid, states[..., axis], 0) for axis in (0, 1)], -1),
        valid=valid,
        velocity=np.where(valid[:, :OBSERVED, None], states[:, :OBSERVED, 5:], 0),
        heading=np.where(valid, states[..., 4], 0),
        extras={
            "agent_type": _type_labels(scenario)[kept],
            # The metrics read speeds and sizes even from invalid states, so these are not zeroed.
            "current_state": states[:, OBSERVED - 1].copy(),
            "last_state": states[np.arange(len(states)), last],
            "box_size": states[:, OBSERVED:][:, SAMPLED, 2:4].copy(),
        },
    )


def _origin(position: np.ndarray, valid: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """The middle of the scored agents' history, in whole metres, so that float32 inputs stay exact."""
    points = position[scored][valid[scored]]
    if not len(points):
        points = position[valid]
    return points.mean(0).round() if len(points) else np.zeros(2)


def _chunks(scenes: Iterable[Scenes]) -> Iterator[Scenes]:
    run: list[Scenes] = []
    agents = 0
    for scene in scenes:
        run.append(scene)
        agents += len(scene.role) + 1
        if agents >= CHUNK_AGENTS:
            yield _joined(run)
            run, agents = [], 0
    if run:
        yield _joined(run)


def _joined(run: list[Scenes]) -> Scenes:
    names = [name for name in vars(run[0]) if isinstance(getattr(run[0], name), np.ndarray)]
    return dataclasses.replace(
        run[0],
        **{name: np.concatenate([getattr(scene, name) for scene in run]) for name in names},  # type: ignore[arg-type]
        extras={name: np.concatenate([scene.extras[name] for scene in run]) for name in run[0].extras},
    )
