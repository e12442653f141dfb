"""Finds Argoverse 1's sequences and makes a scene of each."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxeval.av1 import sequences
from jaxeval.av1.records import DATASET
from jaxeval.av1.sequences import CITIES, DT, OBS_LEN, PRED_LEN, PRESENT, sequence_id
from jaxeval.data.discovery import Found, named, search
from jaxeval.data.parallel import in_threads, runs_of
from jaxeval.data.scenarios import Window, to_scenes
from jaxeval.data.scenes import Info, Role, Scenes, Source
from jaxeval.data.split_folders import choose_split
from jaxeval.data.tables.parquet import arrow
from jaxeval.errors import InputError

VERSION = "Argoverse 1 motion forecasting"
CREDIT = "Data: Argoverse 1 by Chang et al. (CVPR 2019), Argo AI, LLC, for non-commercial use."
_SPLIT_OF_FOLDER = {"train": "train", "val": "val", "test": "test", "test_obs": "test"}
_FILES_PER_CHUNK = 32
_TERMS = named("*terms_of_use*")
_WINDOW = Window(PRESENT, OBS_LEN, PRED_LEN)


def read(data: Path | None, *, split: str | None = None, context: bool = True) -> Source:
    """One scene for each sequence, centred on the AGENT's present position.

    Args:
        data: A sequence's file, a split's folder, or the folder that holds the splits.
        split: Which of the splits in `data` to read, "val" unless there is only one.
        context: False keeps only the AGENT. The data's hash is the same.
    """
    if data is None:
        raise InputError("av1 needs data: the folder of a split, from https://www.argoverse.org/av1.html")
    folder, split = _choose_split(Path(data), split)
    files = sequence_files(folder)
    info = Info(
        dataset="av1",
        version=VERSION,
        protocol="av1",
        windows="av1",
        obs_len=OBS_LEN,
        pred_len=PRED_LEN,
        dt=DT,
        slices={"city": CITIES},
        options={"split": split} if split else {},
        has_future=sequences.has_future(files[0]),
        notes=(CREDIT, *files.notes),
        has_context=context,
    )

    def read_chunk(chunk: Sequence[str]) -> Scenes:
        tracks, city = sequences.read_tracks(chunk, future=info.has_future)
        is_agent = tracks.asked == Role.SCORED
        role = None if context else np.where(is_agent, Role.SCORED, Role.PADDING)
        return to_scenes(
            tracks, _WINDOW, tracks.position[is_agent, PRESENT], role=role, extras={"city": city}
        )

    chunks = in_threads(read_chunk, runs_of(_FILES_PER_CHUNK, files), arrow().cpu_count())
    return Source(info, chunks, len(files))


def split_folders(data: Path) -> dict[str, Path]:
    """The splits that `data` holds."""
    return {split: data / name for name, split in _SPLIT_OF_FOLDER.items() if (data / name).is_dir()}


def sequence_files(data: Path) -> Found:
    """`data` itself, or the csv files under it, in order of number."""
    files = search(data, "av1", named(*DATASET.file_patterns))
    if not files:
        raise InputError(f"{data} holds no .csv file: give the unpacked folder of an Argoverse 1 split")
    files.others = [path for path in files.others if not _TERMS(path.lower())]
    files.sort(key=lambda file: (len(name := sequence_id(file)), name))
    for (one, name), (other, next_name) in itertools.pairwise((file, sequence_id(file)) for file in files):
        if name == next_name:
            raise InputError(f"sequence {name} is in both {one} and {other}: give the folder of one split")
    return files


def _choose_split(data: Path, split: str | None) -> tuple[Path, str | None]:
    folder = data.absolute()
    own = _SPLIT_OF_FOLDER.get((folder.parent if folder.name == "data" else folder).name)
    return choose_split(
        data, split and _SPLIT_OF_FOLDER.get(split, split), inside=split_folders(data), own=own
    )
