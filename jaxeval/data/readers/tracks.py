"""The user's own tracks: a table of frame or time, id, x and y, with optional heading and type."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from jaxeval.data.plausibility import check_strides, check_unit
from jaxeval.data.readers.track_columns import Types, heading_of, size_of, targets_of, without_dropouts
from jaxeval.data.readers.track_files import find_tables, read_found_table
from jaxeval.data.recording import Recording, check_every
from jaxeval.data.resampling import Grid
from jaxeval.data.scenes import Source
from jaxeval.data.splits import Split
from jaxeval.data.tables.clock import IGNORE_THE_CLOCK, Step, seconds_between_samples
from jaxeval.data.tables.columns import RECORDING_NAMES, TIME_NAMES, Chosen, Schema
from jaxeval.data.tables.sources import read_table
from jaxeval.data.tables.table import Table
from jaxeval.data.tables.text_files import unpacked_stem
from jaxeval.data.tables.time_grid import Attributes, recordings_of, resampled_recordings
from jaxeval.data.windows import WindowOptions, windowed
from jaxeval.errors import InputError
from jaxeval.limits import check_limit

MAX_RESULT_ROWS = 1000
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
        "recording": f"{RECORDING_NAMES} | {_CASES}",
        "case": _CASES,
        "length": "agent_length object_length vehicle_length v_length",
        "width": "agent_width object_width vehicle_width v_width",
        "target": "",
    },
    required=("frame|time", "id", "x", "y"),
    by_position=("frame id x y",),
    text=("id", "type", "recording", "case", "target"),
    choosable=True,
    lenient=("length", "width"),
)
_OTHER_DT = (
    f"Leave --dt out or mend it. For another step, use --every or --resample=SECONDS. {IGNORE_THE_CLOCK}"
)


def read(
    data: object,
    *,
    dt: float | None = None,
    every: int = 1,
    columns: str | None = None,
    unit: str | None = None,
    resample: float | None = None,
    max_gap: float | None = None,
    targets: str | None = None,
    window_stride: int = 1,
    split: str | None = None,
    split_by: str | None = None,
    split_shares: str | Sequence[float] | None = None,
    by_recording: bool = False,
    **window_options: Unpack[WindowOptions],
) -> Source:
    """Reads a file, a folder of files, a mapping of arrays, a 2-D array or a data frame.

    Args:
        data: The table. Each file of a folder, and each value of a `recording` column, is one recording.
        dt: Seconds between the table's consecutive samples. A clock with a known unit gives it itself.
        every: Keeps every n-th sample time, so that steps are `every * dt` apart.
        columns: Which column is which, by header name or index from 0: "frame=t,id=track,x=0".
        unit: The unit of the positions, such as "m", "cm" or "px". Results are in metres, or in pixels.
            Without it the header decides, or else they are metres if the agents' speeds allow that.
        resample: Puts samples with any timing on a grid with this many seconds between its steps.
        max_gap: The longest gap between two samples that `resample` bridges, in seconds. By default it
            is 2.2 steps, and at least half a second.
        targets: The name or index of a column that marks the agents to score.
        window_stride: Steps from one scene's present to the next one's.
        split: "train", "val" or "test". Without it, all of the data is read.
        split_by: "time" (the default) splits each recording, and "recording" keeps each one whole.
        split_shares: The three splits' percentages; "70,10,20" by default.
        by_recording: Gives each recording its own row of results.
        **window_options: `windows`, `obs_len` and `pred_len`, as for `windowed`.
    """
    if data is None:
        raise InputError("tracks needs a table: give its path as --data")
    check_unit(unit)
    if dt is not None and not 0 < dt < math.inf:
        raise InputError(f"dt must be a positive number of seconds, not {dt}")
    check_every(every)
    check_every(window_stride, "window_stride")
    grid, part = _grid(resample, max_gap, every), Split.of(split, split_by, split_shares)
    # A column that happens to be called target marks nothing unless it is chosen.
    chosen = {"target": None, **SCHEMA.parse(columns)}
    if targets is not None:
        chosen["target"] = int(targets) if str(targets).isdecimal() else targets

    log = _Log(data, chosen, unit, grid, dt)
    recordings, slices = log.types.finish(log.recordings)
    if grid is None:
        dt = log.seconds_between_samples(dt)
        step = float(f"{dt * every:.9g}")
        recordings = [recording.thinned(every) for recording in recordings] if every > 1 else recordings
    else:
        step = grid.step
    options = {"dt": dt, "every": every, "columns": columns}
    options |= {"resample": grid.step, "max_gap": grid.max_gap} if grid else {}
    options |= part.options if part else {}
    options |= {"targets": targets} if targets else {}
    options |= {"window_stride": window_stride} if window_stride > 1 else {}
    options |= {"by_recording": by_recording} if by_recording else {}
    advice = log.advice()
    if part is not None:
        recordings = part.part_of(recordings)
        advice += [f"That is in the {part.name} split by {part.by}: see --split_by and --split_shares."]
    return windowed(
        _rows_by_recording(recordings) if by_recording else {"all": recordings},
        unit=unit,
        window_stride=window_stride,
        needs_every_row=False,
        advice=advice,
        dataset="tracks",
        version="the user's own table",
        dt=step,
        slices=slices,
        options=options,
        notes=(*log.notes, *([part.note] if part else [])),
        **window_options,
    )


class _Log:
    """The recordings of all the tables, and what the report should say of them."""

    def __init__(
        self, data: object, chosen: Chosen, unit: str | None, grid: Grid | None, dt: float | None
    ) -> None:
        self.types, self._grid = Types(), grid
        self.recordings: list[Recording] = []
        self.notes: list[str] = []
        self._steps: list[Step] = []
        sources: Mapping[str, object] = {unpacked_stem(data) if isinstance(data, Path) else "tracks": data}
        in_folder = isinstance(data, Path) and data.is_dir()
        if isinstance(data, Path) and in_folder:
            sources = files = find_tables(data, SCHEMA, chosen)
            self.notes += files.notes
        table_of: Callable[..., Table] = read_found_table if in_folder else read_table
        dropouts, no_heading, has_headings = 0, 0, False
        for stem, source in sources.items():
            table, lost = without_dropouts(table_of(source, SCHEMA, chosen))
            name = functools.partial(_recording_name, stem, in_folder=in_folder)
            heading = heading_of(table)
            attributes = Attributes(
                heading, size_of(table, unit), targets_of(table), self.types.labels(table)
            )
            if grid is not None:
                self.recordings += resampled_recordings(table, name, attributes, grid, dt)
            else:
                for recording, step in recordings_of(table, name, attributes):
                    self.recordings.append(recording)
                    self._steps.append(step)
            dropouts += lost
            has_headings = has_headings or heading is not None
            no_heading += len(table.numbers["x"]) if heading is None else int(np.isnan(heading).sum())
            del table, attributes, heading  # or they would be held while the next table is read
        if dropouts:
            self.notes.append(f"Rows with no position, each a missing sample of its track: {dropouts:,}.")
        if has_headings and no_heading:
            self.notes.append(f"Rows with no heading, which take their direction of travel: {no_heading:,}.")
        if grid is not None:
            self.notes.append(
                f"Resampled to {grid.step:g} s. The truth is interpolated between samples at most "
                f"{grid.max_gap:g} s apart, and no history reads a sample from after its present."
            )

    def seconds_between_samples(self, dt: float | None) -> float:
        dt = seconds_between_samples(self._steps, dt, _OTHER_DT)
        pairs = zip(self.recordings, self._steps, strict=True)
        check_strides([recording for recording, step in pairs if step.frames and not step.ticks])
        strides = sorted({step.frames for step in self._steps if step.frames})
        if strides not in ([], [1]):
            apart = " or ".join(map(str, strides[:5]))
            self.notes.append(f"The table's samples are {apart} frames apart, taken as {dt:g} s.")
        self.notes += self.advice()
        return dt

    def advice(self) -> list[str]:
        """Sentences that say why there may be few windows, and what to do about it."""
        if self._grid is not None:
            return [f"Gaps above {self._grid.max_gap:g} s are holes: --max_gap bridges longer ones."]
        if not self._holes:
            return []
        return [f"Holes in the tracks: {self._holes:,}. --resample=SECONDS bridges the short ones."]

    @functools.cached_property
    def _holes(self) -> int:
        return sum(
            int(np.sum((np.diff(r.frame) > r.stride) & (np.diff(r.agent) == 0))) for r in self.recordings
        )


def _grid(resample: float | None, max_gap: float | None, every: int) -> Grid | None:
    if resample is None:
        if max_gap is not None:
            raise InputError("max_gap is the longest gap that --resample bridges: give that too")
        return None
    if every != 1:
        raise InputError("resample sets the step itself: leave --every out")
    return Grid.of(resample, max_gap)


def _recording_name(stem: str, value: str | None, *, in_folder: bool) -> str:
    return stem if value is None else f"{stem}/{value}" if in_folder else value


def _rows_by_recording(recordings: Sequence[Recording]) -> dict[str, list[Recording]]:
    check_limit(len(recordings), MAX_RESULT_ROWS, "recordings, each with a row of results")
    rows: dict[str, list[Recording]] = {}
    for recording in recordings:
        # These two names mean something else in a table of results.
        is_taken = recording.name in ("all", "average")
        rows.setdefault(f"recording {recording.name}" if is_taken else recording.name, []).append(recording)
    return rows
