"""The user's own tracks: a table of frame or time, id, x and y, with optional heading and type."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxeval.data.plausibility import check_strides, check_unit
from jaxeval.data.readers.track_files import find_tables
from jaxeval.data.recording import MAX_COORDINATE, Recording, check_every
from jaxeval.data.scenes import Source
from jaxeval.data.tables.clock import IGNORE_THE_CLOCK, TIME_NAMES, Step, seconds_between_samples
from jaxeval.data.tables.columns import Schema
from jaxeval.data.tables.sources import read_table
from jaxeval.data.tables.table import Table, folded
from jaxeval.data.tables.text_files import unpacked_name
from jaxeval.data.tables.time_grid import recordings_of
from jaxeval.data.tables.units import METRES
from jaxeval.data.windows import windowed
from jaxeval.errors import InputError
from jaxeval.limits import check_limit

MAX_TYPES = 127
_CASES = "case case_id episode episode_id sequence_id video_id clip_id trial_id"
SCHEMA = Schema(
    names={
        "frame": "frame_id frame_no frame_number frame_index frame_idx f timestep",
        "time": TIME_NAMES,
        "id": "agent agent_id track track_id ped ped_id pedestrian pedestrian_id person person_id object_id",
        "x": "x_m pos_x position_x x_pos x_center center_x",
        "y": "y_m pos_y position_y y_pos y_center center_y",
        "heading": "heading_rad yaw yaw_rad theta psi_rad orientation",
        "heading_deg": "heading_degrees yaw_deg orientation_deg",
        "type": "class label category agent_type object_type",
        "recording": f"recording_id scene scene_id scenario scenario_id sequence video | {_CASES}",
        "case": _CASES,
        "length": "agent_length object_length vehicle_length v_length",
        "width": "agent_width object_width vehicle_width v_width",
    },
    required=("frame|time", "id", "x", "y"),
    by_position=("frame id x y",),
    text=("id", "type", "recording", "case"),
    choosable=True,
    lenient=("length", "width"),
)
_OTHER_DT = f"Leave --dt out or mend it; to keep fewer samples, use --every. {IGNORE_THE_CLOCK}"


def read(
    data: object,
    *,
    windows: str = "complete",
    obs_len: int = 8,
    pred_len: int = 12,
    dt: float | None = None,
    every: int = 1,
    columns: str | None = None,
    unit: str | None = None,
) -> Source:
    """Reads a file, a folder of files, a mapping of arrays, a 2-D array or a data frame.

    Args:
        data: The table. Each file of a folder, and each value of a `recording` column, is one recording.
        windows: The rule that cuts scenes.
        obs_len: Observed steps.
        pred_len: Predicted steps.
        dt: Seconds between the table's consecutive samples. A clock with a known unit gives it itself.
        every: Keeps every n-th sample time, so that steps are `every * dt` apart.
        columns: Which column is which, by header name or index from 0: "frame=t,id=track,x=0".
        unit: Of the positions, such as "m", "cm", "mm", "ft" or "px". Results are in metres, or in pixels.
            Without it the header says, or else they are metres if the agents' speeds allow that.
    """
    if data is None:
        raise InputError("tracks needs a table: give its path as --data")
    check_unit(unit)
    if dt is not None and not 0 < dt < math.inf:
        raise InputError(f"dt must be a positive number of seconds, not {dt}")
    check_every(every)
    in_folder = isinstance(data, Path) and data.is_dir()
    notes: tuple[str, ...] = ()
    sources: Mapping[str, object] = {"tracks": data}
    if isinstance(data, Path) and in_folder:
        sources = files = find_tables(data, SCHEMA, SCHEMA.parse(columns))
        notes = files.notes
    elif isinstance(data, Path):
        sources = {Path(unpacked_name(data.name)).stem: data}
    types = Types()
    steps: list[Step] = []
    recordings: list[Recording] = []
    for stem, source in sources.items():
        table = read_table(source, SCHEMA, columns)
        name = functools.partial(_recording_name, stem, in_folder=in_folder)
        for recording, step in recordings_of(
            table, name, heading=heading_of(table), labels=types.labels(table), size=_size_of(table, unit)
        ):
            recordings.append(recording.thinned(every) if every > 1 else recording)
            steps.append(step)
        del table  # or it would be held while the next one is read
    dt = seconds_between_samples(steps, dt, _OTHER_DT)
    check_strides([r for r, step in zip(recordings, steps, strict=True) if step.frames and not step.ticks])
    strides = sorted({step.frames for step in steps if step.frames})
    if strides not in ([], [1]):
        apart = " or ".join(map(str, strides[:5]))
        notes += (f"The table's samples are {apart} frames apart, taken as {dt:g} s.",)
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
        notes=notes,
    )


def _recording_name(stem: str, value: str | None, *, in_folder: bool) -> str:
    return stem if value is None else f"{stem}/{value}" if in_folder else value


def _size_of(table: Table, unit: str | None) -> np.ndarray | None:
    """Lengths and widths, in the unit of the positions unless their header states another."""
    if "length" not in table or "width" not in table:
        return None
    scale = METRES.get(unit or "m", 1.0)
    size = np.stack(
        [table.numbers[f] * (1 if f in table.units else scale) for f in ("length", "width")], axis=1
    )
    return np.where((size > 0) & (size < MAX_COORDINATE), size, 0).astype(np.float32)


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
        ours = [
            self._code_of.setdefault(name, len(self._code_of)) if name else -1 for name in map(folded, names)
        ]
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
