"""The user's own tracks: a table of frame or time, id, x and y, with optional heading and type."""

import dataclasses
import math
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxeval.data.recording import Recording, check_every
from jaxeval.data.scenes import Source
from jaxeval.data.tables.columns import Schema
from jaxeval.data.tables.sources import PARQUET_SUFFIXES, TEXT_SUFFIXES, read_table
from jaxeval.data.tables.table import Table, is_whole
from jaxeval.data.tables.time_grid import recordings_of
from jaxeval.data.windows import windowed
from jaxeval.errors import InputError
from jaxeval.limits import check_limit

MAX_TYPES = 127
UNITS = ("m", "px")
SCHEMA = Schema(
    names={
        "frame": "frame_id frame_no frame_number frame_index frame_idx f timestep",
        "time": "t timestamp time_s t_s time_sec seconds time_ms timestamp_ms timestamp_us timestamp_ns",
        "id": "agent agent_id track track_id ped ped_id pedestrian pedestrian_id person person_id object_id",
        "x": "x_m pos_x position_x x_pos x_center center_x",
        "y": "y_m pos_y position_y y_pos y_center center_y",
        "heading": "heading_rad yaw yaw_rad theta psi_rad orientation",
        "heading_deg": "heading_degrees yaw_deg orientation_deg",
        "type": "class label category agent_type object_type",
        "recording": "recording_id scene scene_id scenario scenario_id sequence video",
    },
    required=("frame|time", "id", "x", "y"),
    by_position=("frame id x y", "frame id x y heading", "frame id x y type", "frame id x y heading type"),
    text=("id", "type", "recording"),
    choosable=True,
)
_SAME_STEP = 0.02
_LONGEST_STEP_S = 2.0


def read(
    data: Any,
    *,
    windows: str = "complete",
    obs_len: int = 8,
    pred_len: int = 12,
    dt: float | None = None,
    every: int = 1,
    columns: str | None = None,
    unit: str = "m",
) -> Source:
    """Reads a file, a folder of files, a mapping of arrays, a 2-D array or a data frame.

    Args:
        data: The table. Each file of a folder, and each value of a `recording` column, is one recording.
        windows: The rule that cuts scenes.
        obs_len: Observed steps.
        pred_len: Predicted steps.
        dt: Seconds between the table's consecutive samples. Fractional times give it themselves.
        every: Keeps every n-th sample time, so that steps are `every * dt` apart.
        columns: Which column is which, by header name or index from 0: "frame=t,id=track,x=0".
        unit: Of the positions, "m" or "px".
    """
    if unit not in UNITS:
        raise InputError(f"unknown unit {unit!r}: choose from {', '.join(UNITS)}")
    if dt is not None and not 0 < dt < math.inf:
        raise InputError(f"dt must be a positive number of seconds, not {dt}")
    check_every(every)
    types = Types()
    steps: list[_Step] = []
    recordings: list[Recording] = []
    for stem, source in _sources(data).items():
        for recording, step in _read_one(source, stem, columns, types, in_folder=source is not data):
            recordings.append(recording.thinned(every) if every > 1 else recording)
            steps += [step] if math.isfinite(step.size) else []
    dt = _seconds_between_samples(steps, dt)
    strides = sorted({int(step.size) for step in steps if not step.is_time})
    spacing = f"The table's samples are {' or '.join(map(str, strides[:5]))} frames apart, taken as {dt:g} s."
    recordings, slices = types.finish(recordings)
    return windowed(
        {"all": recordings},
        windows=windows,
        obs_len=obs_len,
        pred_len=pred_len,
        dataset="tracks",
        version="the user's own table",
        dt=float(f"{dt * every:.9g}"),
        unit=unit,
        slices=slices,
        options={"dt": dt, "every": every, "columns": columns},
        notes=(spacing,) if strides not in ([], [1]) else (),
    )


def heading_of(table: Table) -> np.ndarray | None:
    """The table's headings in radians, if it has any."""
    if "heading_deg" in table:
        return np.deg2rad(table.finite("heading_deg"))
    if "heading" not in table:
        return None
    heading = table.finite("heading")
    table.refuse(
        np.abs(heading) > 2 * np.pi + 0.1,
        "heading is {}, more than a full turn in radians. If it is in degrees, call the column heading_deg",
        heading,
    )
    return heading


class Types:
    """Gathers the `type` columns of several tables into one slice, whatever their letter case."""

    def __init__(self) -> None:
        self._code_of: dict[str, int] = {}

    def labels(self, table: Table) -> dict[str, np.ndarray]:
        """A table's labels, numbered provisionally until `finish`."""
        if "type" not in table:
            return {}
        codes, names = table.labels["type"]
        folded = [unicodedata.normalize("NFKC", str(name)).casefold().rstrip(".") for name in names.tolist()]
        ours = [self._code_of.setdefault(name, len(self._code_of)) if name else -1 for name in folded]
        check_limit(len(self._code_of), MAX_TYPES, f"types in {table.source}")
        return {"type": np.array(ours, np.int8)[codes]}

    def finish(self, recordings: list[Recording]) -> tuple[list[Recording], dict[str, tuple[str, ...]]]:
        """The recordings with labels in alphabetical order, and `Info.slices`."""
        if not self._code_of:
            return recordings, {}
        names = sorted(self._code_of)
        final = np.array([*map(names.index, self._code_of), -1], np.int8)
        return [
            dataclasses.replace(r, labels={"type": final[r.labels.get("type", np.full(len(r.frame), -1))]})
            for r in recordings
        ], {"type": tuple(names)}


@dataclasses.dataclass(frozen=True)
class _Step:
    """The distance between a recording's samples, in its table's own frames or times."""

    source: str
    size: float
    is_time: bool
    in_seconds: bool


def _sources(data: Any) -> dict[str, Any]:
    if data is None:
        raise InputError("tracks needs a table: give its path as --data")
    if not isinstance(data, Path):
        return {"tracks": data}
    if not data.is_dir():
        return {data.stem: data}
    folder = data / "tracks" if (data / "tracks").is_dir() else data
    sources: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_table = path.suffix.lower() in TEXT_SUFFIXES + PARQUET_SUFFIXES and not path.is_dir()
        if not is_table or path.name.lower().startswith((".", "readme", "license")):
            continue
        if sources.setdefault(path.stem, path) != path:
            raise InputError(f"{sources[path.stem]} and {path} would be the same recording: keep one")
    if not sources:
        raise InputError(f"{folder} has no {', '.join(TEXT_SUFFIXES)} or .parquet file")
    return sources


def _read_one(
    source: Any, stem: str, columns: str | None, types: Types, *, in_folder: bool
) -> Iterable[tuple[Recording, _Step]]:
    table = read_table(source, SCHEMA, columns)
    clock = table.finite("frame" if "frame" in table.numbers else "time")
    fractional = not (clock == np.rint(clock)).all()
    is_time = "frame" not in table.numbers or not is_whole(clock).all()

    def name(value: str | None) -> str:
        return stem if value is None else f"{stem}/{value}" if in_folder else value

    for recording, size in recordings_of(table, name, heading=heading_of(table), labels=types.labels(table)):
        yield recording, _Step(recording.name, size, is_time, fractional)


def _seconds_between_samples(steps: list[_Step], dt: float | None) -> float:
    timed = [step for step in steps if step.is_time]
    for step in timed:
        if not math.isclose(step.size, timed[0].size, rel_tol=_SAME_STEP):
            raise InputError(
                f"samples are {timed[0].size:g} apart in {timed[0].source} and {step.size:g} in "
                f"{step.source}: all recordings need the same step"
            )
    measured = next((step for step in steps if step.in_seconds), None)
    if measured is None:
        if dt is None:
            raise InputError("frames or whole-number times do not give the seconds between samples: set --dt")
        return dt
    if dt is None:
        if measured.size > _LONGEST_STEP_S:
            raise InputError(
                f"times {measured.size:g} apart in {measured.source} may not be seconds: set --dt"
            )
        return float(f"{measured.size:.5g}")
    # Fractional times may also be in milliseconds or a finer unit.
    if not any(math.isclose(measured.size, dt * scale, rel_tol=_SAME_STEP) for scale in (1, 1e3, 1e6, 1e9)):
        raise InputError(
            f"dt is {dt:g}, but the samples of {measured.source} are {measured.size:g} s apart. "
            "To keep fewer of them, use --every"
        )
    return dt
