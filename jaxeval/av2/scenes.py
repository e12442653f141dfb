"""Cuts Argoverse 2 scenarios into scenes: the benchmark's own 50 + 60 steps, or UniTraj's 21 + 60."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxeval.av2 import scenarios
from jaxeval.av2.maps import read_map
from jaxeval.av2.scenarios import DT, OBJECT_TYPES, OBS_LEN, PRED_LEN, PRESENT, SPLITS
from jaxeval.data import unitraj
from jaxeval.data.parallel import in_processes, in_threads, runs_of
from jaxeval.data.scenarios import Window, to_scenes
from jaxeval.data.scenes import Info, Role, Scenes, Source
from jaxeval.data.split_folders import choose_split
from jaxeval.data.tables.parquet import arrow
from jaxeval.errors import InputError

VERSION = "Argoverse 2 motion forecasting"
CREDIT = "Data: Argoverse 2 by Wilson et al. (NeurIPS 2021), (c) 2022 Argo AI, LLC, CC BY-NC-SA 4.0."
_FILES_PER_CHUNK = 32
_WINDOW = Window(PRESENT, OBS_LEN, PRED_LEN)


def read(
    data: Path | None,
    *,
    windows: str = "av2",
    context: bool = True,
    maps: bool = False,
    split: str | None = None,
    agent_types: str | Sequence[str] | None = None,
    start_frame: int | None = None,
) -> Source:
    """One scene for each scenario, centred on the focal agent's present position.

    Args:
        data: A scenario file, a split's folder, or the folder that holds the splits.
        windows: "av2" or "unitraj".
        context: False leaves out the tracks that no protocol scores. The data's hash is the same.
        maps: Read the map that lies beside each scenario too.
        split: Which of the splits in `data` to read, "val" unless there is only one.
        agent_types: For UniTraj's windows, the types of focal agent to score: "vehicle" by default.
        start_frame: For UniTraj's windows, their first step: 0 by default, and 29 for the usual present.
    """
    setting = unitraj.setting_for(windows, "av2", agent_types, start_frame)
    if data is None:
        raise InputError("av2 needs data: the folder of a split, from https://www.argoverse.org/av2.html")
    folder, split = _choose_split(Path(data), split)
    files = scenarios.scenario_files(folder)
    info = Info(
        dataset="av2",
        version=VERSION,
        protocol="av2",
        windows="av2",
        obs_len=OBS_LEN,
        pred_len=PRED_LEN,
        dt=DT,
        slices={"agent_type": OBJECT_TYPES},
        options={"split": split} if split else {},
        has_future=scenarios.has_future(files[0]),
        notes=(CREDIT, *files.notes),
        has_context=context,
    )

    read_chunk = functools.partial(_read_chunk, setting=setting, info=info, maps=maps)
    runs = runs_of(_FILES_PER_CHUNK, files)
    # Parquet is decoded outside Python's lock, and a map's JSON under it.
    results = in_processes(read_chunk, runs) if maps else in_threads(read_chunk, runs, arrow().cpu_count())
    chunks = _each_scenario_once(results, files)
    return Source(setting.describe(info, folder), chunks) if setting else Source(info, chunks, len(files))


def _choose_split(data: Path, split: str | None) -> tuple[Path, str | None]:
    inside, name = {each: data / each for each in SPLITS if (data / each).is_dir()}, data.absolute().name
    return choose_split(data, split, inside=inside, own=name if name in SPLITS else None)


def _read_chunk(
    files: Sequence[str], *, setting: unitraj.Setting | None, info: Info, maps: bool
) -> tuple[np.ndarray, Scenes]:
    tracks, object_type = scenarios.read_tracks(files, future=info.has_future, context=info.has_context)
    if maps:
        tracks = dataclasses.replace(tracks, maps=list(map(read_map, files, tracks.recording.tolist())))
    if setting:
        return tracks.recording, setting.cut(tracks, context=info.has_context)
    origin = tracks.position[tracks.asked == Role.SCORED, PRESENT]
    return tracks.recording, to_scenes(tracks, _WINDOW, origin, extras={"agent_type": object_type})


def _each_scenario_once(chunks: Iterator[tuple[np.ndarray, Scenes]], files: list[str]) -> Iterator[Scenes]:
    """Passes on the scenes of each chunk, which comes with the scenario id of each of its files."""
    seen: dict[str, str] = {}
    for ids, scenes in chunks:
        for name in ids.tolist():
            file = files[len(seen)]
            if seen.setdefault(name, file) != file:
                raise InputError(f"scenario {name} is in both {seen[name]} and {file}")
        yield scenes
