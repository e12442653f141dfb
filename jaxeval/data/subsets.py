"""Chooses some of a data set's scenes: the first few, or those of given recordings."""

import dataclasses
import numbers
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from jaxeval.data.scenes import Ragged, Scenes, Source
from jaxeval.data.tables.columns import RECORDING_NAMES, Schema
from jaxeval.data.tables.sources import is_parquet, read_table
from jaxeval.data.tables.text_files import open_text
from jaxeval.errors import InputError
from jaxeval.files import StrPath

Ids = StrPath | Iterable[str | int]
FIRST = "first"  # the key in `Info.options` of data whose reading was stopped early
_SCHEMA = Schema({"recording": f"{RECORDING_NAMES} | id ids"}, ("recording",), (), text=("recording",))
_SEPARATORS = re.compile(r"""[\s,;|"'\[\]]+""")


def check_count(first: int) -> None:
    if isinstance(first, bool) or not isinstance(first, numbers.Integral) or first < 1:
        raise InputError(f"first must be a number of scenes, 1 or more, not {first!r}")


def with_ids(ids: Ids, recording: np.ndarray) -> np.ndarray:
    """Which scenes, whose recordings are given, belong to one of the ids. An unknown id is refused."""
    known, source = set(recording.tolist()), "ids"
    if isinstance(ids, os.PathLike) or (
        isinstance(ids, str) and ids not in known and os.path.isfile(os.path.expanduser(ids))
    ):
        source, names = str(ids), _listed_in(Path(ids).expanduser(), known)
    elif isinstance(ids, str):
        names = [ids] if ids in known else [name.strip() for name in ids.split(",") if name.strip()]
    else:
        given = ids.tolist() if hasattr(ids, "tolist") else ids
        listed = given if isinstance(given, Iterable) else [given]
        names = [name.decode() if isinstance(name, bytes) else str(name) for name in listed]
    if not names:
        raise InputError(f"{source} names no recording or scenario")
    if unknown := [name for name in dict.fromkeys(names) if name not in known]:
        others = f" ({len(unknown):,} ids are unknown)" if len(unknown) > 1 else ""
        nor_file = ", and there is no such file" if unknown == [ids] else ""
        raise InputError(
            f"{source}: the data has no recording or scenario {unknown[0][:300]!r}{others}{nor_file}. "
            f"Its ids are like {', '.join(sorted(known)[:3])}"
        )
    return np.isin(recording, names)


def _listed_in(path: Path, known: set[str]) -> list[str]:
    """A list of ids, or a table's column of them."""
    if not path.is_file():
        raise InputError(f"{path} is not a file of ids")
    if not is_parquet(path):
        with open_text(path) as file:
            lines = [line.strip() for line in file]
        words = [[line] if line in known else _SEPARATORS.split(line) for line in lines if line[:1] != "#"]
        names = [name for line in words for name in line if name]
        above = next((names[:place] for place, name in enumerate(names) if name in known), names)
        if not _SCHEMA.matches(above[:1000], {}):
            return names
    return read_table(path, _SCHEMA).named("recording").names.astype(str).tolist()


def stopping_after(source: Source, first: int) -> Source:
    """The source's first scenes. The rest are never read."""
    check_count(first)

    def chunks() -> Iterator[Scenes]:
        wanted = first
        for chunk in source.chunks:
            yield chunk if len(chunk.recording) <= wanted else _first_scenes(chunk, wanted)
            if (wanted := wanted - len(chunk.recording)) <= 0:
                return

    info = dataclasses.replace(source.info, options={**source.info.options, FIRST: int(first)})
    count = min(source.scene_count or first, first)
    return dataclasses.replace(source, info=info, chunks=chunks(), scene_count=count)


def _first_scenes(chunk: Scenes, count: int) -> Scenes:
    def first_rows(part: Ragged) -> Ragged:
        rows = part.count[:count].sum()
        return Ragged(part.count[:count], {name: array[:rows] for name, array in part.arrays.items()})

    chunk = chunk.with_agents(np.arange(len(chunk.role)) < chunk.agent_count[:count].sum())
    per_scene = ("recording", "frame", "row", "origin", "agent_count", "content")
    return dataclasses.replace(
        chunk,
        map={axis: first_rows(part) for axis, part in chunk.map.items()},
        **{name: array[:count] for name in per_scene if (array := getattr(chunk, name)) is not None},
    )
