"""L-CAS: TrajNet++'s conversion (ndjson), or the original csv with orientation."""

from pathlib import Path
from typing import Unpack

import numpy as np

from jaxeval.data.readers.download import fetch
from jaxeval.data.readers.releases import Release, find_files, version_of
from jaxeval.data.recording import Recording
from jaxeval.data.scenes import Source
from jaxeval.data.splits import SPLITS, check_split
from jaxeval.data.tables.clock import check_fixed_rate
from jaxeval.data.tables.columns import TIME_NAMES, Schema
from jaxeval.data.tables.ndjson import read_ndjson
from jaxeval.data.tables.sources import read_table
from jaxeval.data.tables.text_files import unpacked_name
from jaxeval.data.tables.time_grid import Attributes, recordings_of
from jaxeval.data.windows import WindowOptions, windowed_pedestrians
from jaxeval.errors import InputError

DT = 0.4
CREDIT = (
    "Data: L-CAS by Sun et al. (ICRA 2018) and Yan et al. (IROS 2017); "
    "its ndjson form is by Kothari, Kreiss and Alahi (TrajNet++)."
)
_URL = (
    "https://raw.githubusercontent.com/vita-epfl/trajnetplusplusbaselines/"
    "99a6e9d8675face1aeeb17227b73dd3d1267f463/DATA_BLOCK/trajdata/train"
)
CHECKSUMS = {"lcas.ndjson": "6732a22c914b61fd5e86abba8f3c5bff13cf614e976dcefb02aa009038079a44"}
_RELEASE = Release(9610, "b4d56f51a07c", "992d1169bc2a", "bbb57df56fef")
_SPLIT_AT = (0.7, 0.8)
_CSV = Schema(
    names={
        "frame": "",
        "time": TIME_NAMES,
        "id": "person person_id",
        "x": "",
        "y": "",
        "rot_z": "",
        "rot_w": "",
        "recording": "scene scene_id",
    },
    required=("frame|time", "id", "x", "y", "rot_z", "rot_w"),
    by_position=("frame id x y rot_z rot_w recording",),
    text=("id", "recording"),
)


def read(
    data: Path | None, *, split: str = "all", unit: str | None = None, **window_options: Unpack[WindowOptions]
) -> Source:
    """All of L-CAS, or the first 70% (train), next 10% (val) or last 20% (test) of its frames."""
    check_split(split, ("all", *SPLITS))
    recordings, version, notes = read_recordings(data)
    if split != "all":
        recordings = [recording.split_in_time(*_SPLIT_AT)[SPLITS.index(split)] for recording in recordings]
    return windowed_pedestrians(
        {"all": recordings},
        dataset="lcas",
        version=version,
        dt=DT,
        unit=unit,
        options={"split": split},
        notes=(CREDIT, *notes),
        **window_options,
    )


def read_recordings(
    data: Path | None, *, any_name: bool = True
) -> tuple[list[Recording], str, tuple[str, ...]]:
    """The recordings, their version and notes. `any_name` is False in a folder with other data sets too."""
    if data is None:
        data = fetch("lcas", _URL, CHECKSUMS, CREDIT)
    if isinstance(data, Path) and (data / "lcas").is_dir():
        data, any_name = data / "lcas", True
    patterns = ("lcas.ndjson", "lcas*.csv", *(("*.ndjson", "*.csv") if any_name else ()))
    files = find_files(data, "lcas", *patterns)
    path, *others = files.values()
    notes = files.notes if any_name else ()
    if others:
        raise InputError(f"both {path} and {others[0]} could be L-CAS: give one file, or a folder with one")
    if unpacked_name(path.name).lower().endswith((".ndjson", ".jsonl", ".json")):
        return *_read_conversion(path), notes
    table = read_table(path, _CSV)
    yaw = np.angle((table.finite("rot_w") + 1j * table.finite("rot_z")) ** 2)  # 2 atan2(z, w), wrapped
    found = list(
        recordings_of(table, lambda scene: "lcas" if scene is None else f"lcas/{scene}", Attributes(yaw))
    )
    check_fixed_rate([step for _, step in found], DT)
    return [recording for recording, _ in found], "original L-CAS csv", notes


def _read_conversion(path: Path) -> tuple[list[Recording], str]:
    _, tracks = read_ndjson(path)
    frame, agent, position = tracks.whole("frame"), tracks.whole("id"), tracks.points()
    pinned = path.name.lower().startswith("lcas.") and _RELEASE.matches(
        np.column_stack([frame, agent, position]), path
    )
    recording = Recording.from_rows("lcas", frame, agent, position, where=tracks.where)
    return [recording], version_of("TrajNet++'s part of L-CAS", [] if pinned else [path.name])
