"""Cuts Argoverse 2 scenarios into scenes: the benchmark's own 50 + 60 steps, or UniTraj's 21 + 60."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxeval.av2 import scenarios
from jaxeval.av2.scenarios import DT, OBJECT_TYPES, OBS_LEN, PRED_LEN, PRESENT
from jaxeval.data import unitraj
from jaxeval.data.scenes import Info, Role, Scenes, Source
from jaxeval.errors import InputError

WINDOWS = ("av2", "unitraj")
VERSION = "Argoverse 2 motion forecasting"
CREDIT = "Data: Argoverse 2 by Wilson et al. (NeurIPS 2021), (c) 2022 Argo AI, LLC, CC BY-NC-SA 4.0."
_ROLE_OF_CATEGORY = np.array([Role.CONTEXT, Role.CONTEXT, Role.SECONDARY, Role.SCORED])


def read(
    data: Path | None,
    *,
    windows: str = "av2",
    context: bool = True,
    split: str | None = None,
    agent_types: str | Sequence[str] | None = None,
    start_frame: int | None = None,
) -> Source:
    """One scene for each scenario, centred on the focal agent's present position.

    Args:
        data: A scenario file, a split's folder, or the folder that holds the splits.
        windows: "av2" or "unitraj".
        context: False leaves out the tracks that no protocol scores. The data's hash is the same.
        split: Which of the splits in `data` to read, "val" unless there is only one.
        agent_types: For UniTraj's windows, the types of focal agent to score: "vehicle" by default.
        start_frame: For UniTraj's windows, their first step: 0 by default, and 29 for the usual present.
    """
    if windows not in WINDOWS:
        raise InputError(f"unknown windows {windows!r} for av2: choose from {', '.join(WINDOWS)}")
    if data is None:
        raise InputError("av2 needs data: the folder of a split, from https://www.argoverse.org/av2.html")
    if windows == "av2" and (agent_types is not None or start_frame is not None):
        raise InputError("agent_types and start_frame apply to the unitraj windows only")
    folder = scenarios.split_folder(Path(data), split)
    files = scenarios.scenario_files(folder)
    future = scenarios.has_future(files[0])
    options = {"split": folder.name} if folder.name in scenarios.SPLITS else {}
    types, start = unitraj.type_names("vehicle" if agent_types is None else agent_types), start_frame or 0
    if windows == "av2":
        info = Info(
            "av2", VERSION, "av2", "av2", OBS_LEN, PRED_LEN, DT,
            slices={"agent_type": OBJECT_TYPES}, options=options, has_future=future, notes=(CREDIT,),
        )  # fmt: skip
    elif future:
        cut_options = {"agent_types": ",".join(types), "start_frame": start}
        info = unitraj.describe("av2", VERSION, options=options | cut_options, notes=(CREDIT,))
    else:
        raise InputError(f"{folder} has no future, and UniTraj's windows need {unitraj.PRED_LEN} steps of it")

    def read_chunk(chunk: Sequence[str]) -> tuple[np.ndarray, Scenes]:
        tracks, category, object_type = scenarios.read_tracks(chunk, future=future, context=context)
        if windows == "av2":
            return tracks.recording, _scenes(tracks, category, object_type)
        return tracks.recording, unitraj.cut(tracks, agent_types=types, start_frame=start, context=context)

    chunks = _each_scenario_once(scenarios.in_parallel(read_chunk, files), files)
    return Source(info, chunks, len(files) if windows == "av2" else None)


def _scenes(tracks: unitraj.Tracks, category: np.ndarray, object_type: np.ndarray) -> Scenes:
    # A track that appears only in the future would tell the predictor that it is coming.
    rows = np.flatnonzero(tracks.valid[:, :OBS_LEN].any(axis=1))
    scene = np.repeat(np.arange(len(tracks.recording)), tracks.agent_count)[rows]
    origin, valid = tracks.position[tracks.to_predict, PRESENT], tracks.valid[rows]
    # As complex numbers, the points subtract as single items, several times faster.
    points = tracks.position.view(np.complex128)[rows, :, 0]
    points -= origin.view(np.complex128)[scene]
    position = np.where(valid, points.astype(np.complex64), 0).view(np.float32)
    return Scenes(
        recording=tracks.recording,
        frame=np.full(len(origin), PRESENT),
        row=np.zeros(len(origin), np.int32),
        origin=origin,
        agent_count=np.bincount(scene),
        agent_id=tracks.agent_id[rows],
        role=_ROLE_OF_CATEGORY[category[rows]],
        position=position.reshape(*valid.shape, 2),
        valid=valid,
        velocity=tracks.velocity[rows, :OBS_LEN],
        heading=tracks.heading[rows],
        extras={"agent_type": object_type[rows]},
    )


def _each_scenario_once(chunks: Iterator[tuple[np.ndarray, Scenes]], files: list[str]) -> Iterator[Scenes]:
    """Passes on the scenes of each chunk, which comes with the scenario id of each of its files."""
    seen: dict[str, str] = {}
    for ids, scenes in chunks:
        for name in ids.tolist():
            file = files[len(seen)]
            if seen.setdefault(name, file) != file:
                raise InputError(f"scenario {name} is in both {seen[name]} and {file}")
        yield scenes
