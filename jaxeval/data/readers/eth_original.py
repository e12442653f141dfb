"""The ETH recordings as first published: obsmat.txt, at their true rate."""

from pathlib import Path
from typing import Unpack

from jaxeval.data.readers.releases import Release, find_files, fixed_rate_recording, version_of
from jaxeval.data.recording import Recording
from jaxeval.data.scenes import Source
from jaxeval.data.tables.columns import Schema
from jaxeval.data.tables.sources import read_table
from jaxeval.data.windows import WindowOptions, windowed_pedestrians

DT = 0.4
CREDIT = "Data: ETH by Pellegrini et al. (ICCV 2009)."
# The velocity columns are central differences, which hold the future, so they are never read.
SCHEMA = Schema(
    names={"frame": "frame_number", "id": "pedestrian_id", "x": "pos_x", "y": "pos_y"},
    required=("frame", "id", "x", "y"),
    by_position=("frame id x - y - - -",),
)
_COMPANIONS = ("h.txt", "map.png", "destinations.txt", "groups.txt", "info.txt", "*.avi")
_RELEASES = {
    "seq_eth": Release(8908, "90a18441769e", "7ce93569621e", "53be3af79cfa"),
    "seq_hotel": Release(6544, "f6fc401307dd", "5d642218e38c", "aee7cf6d9731"),
}


def read(data: Path | None, *, unit: str | None = None, **window_options: Unpack[WindowOptions]) -> Source:
    """A row for each obsmat.txt, named after its folder: seq_eth is `eth` and seq_hotel is `hotel`."""
    rows: dict[str, list[Recording]] = {}
    others = []
    files = find_files(data, "eth_original", "obsmat.txt", companions=_COMPANIONS)
    for name, path in files.items():
        release = _RELEASES.get(path.absolute().parent.name)
        recording, is_pinned = fixed_rate_recording(read_table(path, SCHEMA), name, DT, release)
        rows.setdefault(name.removeprefix("seq_"), []).append(recording)
        if not is_pinned:
            others.append(name)
    return windowed_pedestrians(
        rows,
        dataset="eth_original",
        version=version_of("original ETH obsmat", others),
        dt=DT,
        unit=unit,
        average=tuple(rows) if len(rows) > 1 else (),
        notes=(CREDIT, *files.notes),
        **window_options,
    )
