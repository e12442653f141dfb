"""Cuts Waymo's scenarios into scenes for the store."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxeval.data import unitraj
from jaxeval.data.agent_types import AgentType
from jaxeval.data.parallel import in_processes, runs_of
from jaxeval.data.scenarios import Scenarios, Window, to_scenes
from jaxeval.data.scenes import Info, Role, Scenes, Source
from jaxeval.errors import InputError
from jaxeval.waymo.files.records import Place
from jaxeval.waymo.files.scenarios import (
    Scenario,
    check_not_repeated,
    record_files,
    scenario_at,
    scenario_places,
)
from jaxeval.waymo.motion.config import OBJECT_TYPES, SAMPLED

VERSION = "Waymo Open Motion Dataset"
OBSERVED, FUTURE, DT = 11, 80, 0.1
CHUNK_SCENARIOS = 32
_WINDOW = Window(OBSERVED - 1, OBSERVED, FUTURE)
CREDIT = "Data: Waymo Open Motion Dataset by Ettinger et al. (ICCV 2021), Waymo LLC, for non-commercial use."


def read(
    data: Path | None,
    *,
    windows: str = "challenge",
    maps: bool = False,
    agent_types: str | Sequence[str] | None = None,
    start_frame: int | None = None,
) -> Source:
    """Reads Scenario or tf.Example records.

    Args:
        data: A TFRecord file, or one split's folder of them.
        windows: "challenge" for Waymo's own 11 + 80 steps, or "unitraj" for UniTraj's 21 + 60.
        maps: Read each scenario's map too, with its signals up to the present.
        agent_types: For UniTraj's windows, the types of agent to score: "vehicle" by default.
        start_frame: For UniTraj's windows, their first step: 0 by default.
    """
    setting = unitraj.setting_for(windows, "challenge", agent_types, start_frame)
    if data is None:
        raise InputError("waymo needs data: a TFRecord file or a folder of them, from https://waymo.com/open")
    files = record_files(data)
    first = scenario_at(next(scenario_places(files)))
    info = Info(
        dataset="waymo",
        version=VERSION,
        protocol="waymo",
        windows="challenge",
        obs_len=OBSERVED,
        pred_len=FUTURE,
        dt=DT,
        slices={"agent_type": OBJECT_TYPES},
        has_future=bool(first.valid[:, OBSERVED:].any()),
        notes=(CREDIT, *files.notes),
    )
    info = setting.describe(info, data) if setting else info
    map_steps = info.obs_len + (setting.start_frame if setting else 0) if maps else None
    read_chunk = functools.partial(_read_chunk, setting=setting, info=info, map_steps=map_steps)
    full_maps: list[str] = []

    def chunks() -> Iterator[Scenes]:
        first_seen: dict[str, Path] = {}
        for chunk in in_processes(read_chunk, runs_of(CHUNK_SCENARIOS, scenario_places(files))):
            for scenario_id, file in chunk.found:
                check_not_repeated(scenario_id, file, first_seen)
            full_maps.extend(chunk.full_maps)
            yield chunk.scenes

    return Source(info, chunks(), closing_notes=lambda: _notes_on(full_maps))


class _Chunk(NamedTuple):
    scenes: Scenes
    found: list[tuple[str, Path]]  # each scenario's id and file, whether or not it gave a scene
    full_maps: list[str]


def _read_chunk(
    places: list[Place], *, setting: unitraj.Setting | None, info: Info, map_steps: int | None
) -> _Chunk:
    scenes, found, full_maps = [], [], []
    for place in places:
        scenario = scenario_at(place, map_steps)
        scenes.append(setting.cut(_tracks(scenario)) if setting else _scene(scenario, info.has_future))
        found.append((scenario.scenario_id, place.file))
        if scenario.map is not None and scenario.map.is_full:
            full_maps += scenes[-1].recording.tolist()
    filled = [scene for scene in scenes if len(scene.recording)]
    return _Chunk(Scenes.joined(filled or scenes), found, full_maps)


def _notes_on(full_maps: list[str]) -> tuple[str, ...]:
    if not full_maps:
        return ()
    return (
        f"The map fills its tf.Example in {len(full_maps):,} of the scenarios, such as {full_maps[0]}, so "
        "Waymo's converter has probably cut it. Scenario records hold whole maps.",
    )


def _tracks(scenario: Scenario) -> Scenarios:
    agents, codes = np.arange(len(scenario.object_id)), scenario.object_type
    return Scenarios(
        recording=np.array([scenario.scenario_id]),
        agent_count=np.array([len(agents)]),
        agent_id=scenario.object_id,
        agent_type=np.where((codes >= 0) & (codes < AgentType.OTHER), codes, AgentType.OTHER).astype(np.int8),
        asked=np.where(np.isin(agents, scenario.to_predict), Role.SCORED, Role.CONTEXT),
        position=scenario.states[..., :2],
        valid=scenario.valid,
        velocity=scenario.states[..., 5:],
        heading=scenario.states[..., 4],
        size=scenario.states[..., 2:4],
        is_ego=agents == scenario.ego,
        maps=None if scenario.map is None else [scenario.map],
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
    tracks, states, valid = _tracks(scenario), scenario.states, scenario.valid
    origin = _origin(states[:, :OBSERVED, :2], valid[:, :OBSERVED], tracks.asked == Role.SCORED)
    last, shift = steps - 1 - valid[:, ::-1].argmax(1), np.concatenate([origin, np.zeros(5)])
    # The metrics read speeds and sizes even from invalid states, so these are not zeroed.
    as_stored = {
        "current_state": states[:, OBSERVED - 1] - shift,
        "last_state": states[np.arange(len(states)), last] - shift,
        "box_size": _WINDOW.of(states[..., 2:4])[:, OBSERVED:][:, SAMPLED],
    }
    with np.errstate(over="ignore"):  # invalid states may hold anything
        extras = {name: array.astype(np.float32) for name, array in as_stored.items()}
    label = np.where(tracks.agent_type == AgentType.OTHER, -1, tracks.agent_type - 1)  # into `OBJECT_TYPES`
    extras["agent_type"] = label.astype(np.int8)
    return to_scenes(tracks, _WINDOW, origin[None], extras=extras)


def _origin(position: np.ndarray, valid: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """The middle of the scored agents' history, in whole metres, so that float32 inputs stay exact."""
    points = position[scored][valid[scored]]
    if not len(points):
        points = position[valid]
    return points.mean(0).round() if len(points) else np.zeros(2)
