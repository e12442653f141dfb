"""Stanford Drone annotations: the centres of boxes, in pixels."""

from pathlib import Path
from typing import Unpack

from jaxeval.data.readers.releases import find_files
from jaxeval.data.readers.track_columns import Types
from jaxeval.data.recording import Recording, check_every
from jaxeval.data.scenes import Source
from jaxeval.data.tables.columns import Schema
from jaxeval.data.tables.sources import read_table
from jaxeval.data.windows import WindowOptions, windowed

FRAMES_PER_SECOND = 30
CREDIT = "Data: Stanford Drone by Robicquet et al. (ECCV 2016), CC BY-NC-SA 3.0."
PIXELS = "Distances are in pixels, whose size differs between videos."
SCHEMA = Schema(
    names={
        "id": "track_id",
        "type": "label",
        **dict.fromkeys(("xmin", "ymin", "xmax", "ymax", "frame", "lost"), ""),
    },
    required=("id", "xmin", "ymin", "xmax", "ymax", "frame", "lost"),
    by_position=("id xmin ymin xmax ymax frame lost - - type",),
    text=("type",),
)


def read(data: Path | None, *, every: int = 12, **window_options: Unpack[WindowOptions]) -> Source:
    """Every annotations.txt, at each `every`-th video frame. A row marked lost is a hole in its track."""
    check_every(every)
    types, recordings = Types(), []
    files = find_files(data, "sdd", "annotations.txt", companions=("reference.jpg", "video.mov"))
    for name, path in files.items():
        table = read_table(path, SCHEMA)
        table = table.take((table.whole("frame") % every == 0) & (table.whole("lost") == 0))
        centre = (table.points("xmin", "ymin") + table.points("xmax", "ymax")) / 2
        frame, agent, labels = table.whole("frame"), table.whole("id"), types.labels(table)
        recordings.append(
            Recording.from_rows(name, frame, agent, centre, where=table.where, stride=every, labels=labels)
        )
    recordings, slices = types.finish(recordings)
    return windowed(
        {"all": recordings},
        dataset="sdd",
        version="Stanford Drone annotations",
        dt=every / FRAMES_PER_SECOND,
        unit="px",
        slices=slices,
        options={"every": every},
        notes=(CREDIT, PIXELS, *files.notes),
        **window_options,
    )
