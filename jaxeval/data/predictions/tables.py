"""Predictions as a long table: one row for each predicted point."""

from pathlib import Path

import numpy as np

from jaxeval.data.predictions.value import Predictions
from jaxeval.data.readers.tracks import SCHEMA as TRACKS
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.tables.columns import Schema
from jaxeval.data.tables.sources import read_table
from jaxeval.data.tables.table import Table, is_whole
from jaxeval.errors import InputError
from jaxeval.limits import MAX_MODES, check_limit

MAX_PREDICTION_BYTES = 8 * 2**30
_MAX_PADDING = 100  # modes laid out for each one given, which ragged mode counts never need
_SCHEMA = Schema(
    names={
        **{
            field: TRACKS.names[field]
            for field in ("recording", "frame", "id", "x", "y", "heading", "heading_deg")
        },
        "time": "t timestamp time_s",
        "mode": "sample k hypothesis prediction_number",
        "step": "horizon future_step",
        "prob": "probs probability confidence",
        "scale_x": "sigma_x std_x",
        "scale_y": "sigma_y std_y",
    },
    required=("id", "step", "x", "y"),
    by_position=("frame id step x y", "frame id mode step x y"),
    text=("recording", "id"),
)


def read_prediction_table(path: Path, data: Dataset) -> Predictions:
    """Columns frame (the last observed), id, step, x and y; optionally recording, mode, prob and more."""
    table, steps = read_table(path, _SCHEMA), data.info.pred_len
    step = table.whole("step")
    first_step = 0 if step.min() == 0 and step.max() < steps else 1
    wrong = (step < first_step) | (step >= first_step + steps)
    table.refuse(wrong, f"step is {{}}, and the data has steps 1 to {steps}", step)
    ids = table.named("id")
    if "recording" in table:
        recording, recordings = table.named("recording")
    else:
        recording, recordings = np.zeros(len(step), np.int32), np.array([only_recording(data, str(path))])
    clock = next((table.finite(field) for field in ("frame", "time") if field in table), None)
    first, agent = number_rows(recording, ids.codes, *([] if clock is None else [clock]))
    frame = None if clock is None else clock[first]
    names = Predictions(
        str(path),
        recordings[recording[first]],
        frame.astype(np.int64) if frame is not None and is_whole(frame).all() else frame,
        ids.names[ids.codes[first]],
        np.broadcast_to(0.0, (len(first), 1, steps, 2)),
    )
    mode = np.unique(table.whole("mode"), return_inverse=True)[1] if "mode" in table else np.zeros_like(step)
    grid = PointGrid(table, names, agent, mode, step - first_step)
    grid.require_whole_modes()

    probs = scales = None
    if "prob" in table:
        prob = table.finite("prob")
        probs = grid.spread(prob)[:, :, 0]
        table.refuse(prob != probs[agent, mode], "prob is {}, but differs at this mode's first step", prob)
    if "scale_x" in table.numbers and "scale_y" in table.numbers:
        scales = grid.spread(table.points("scale_x", "scale_y"))
    elif "scale_x" in table or "scale_y" in table:
        raise InputError(f"{path} needs both scale_x and scale_y, or neither")
    heading = table.finite("heading") if "heading" in table else None
    if "heading_deg" in table:
        heading = np.deg2rad(table.finite("heading_deg"))
    return Predictions(
        str(path),
        names.recording,
        names.frame,
        names.agent_id,
        grid.spread(table.points()),
        probs,
        None if grid.mode_valid.all() else grid.mode_valid,
        None if heading is None else grid.spread(heading),
        scales,
    )


class PointGrid:
    """Places a table's rows in `[agents, modes, steps]`. `names` says who the agents are, for messages."""

    def __init__(
        self, table: Table, names: Predictions, agent: np.ndarray, mode: np.ndarray, step: np.ndarray
    ) -> None:
        self._table, self._names = table, names
        self._shape = (len(names.agent_id), int(mode.max()) + 1, names.positions.shape[2])
        check_limit(self._shape[1], MAX_MODES, f"modes in {table.source}")
        size = self._shape[0] * self._shape[1] * self._shape[2]
        check_limit(16 * size, MAX_PREDICTION_BYTES, f"bytes of positions in {table.source}")
        if size > max(_MAX_PADDING * len(agent), 2**22):
            raise InputError(
                f"{table.source} has {self._shape[0]:,} agents and {self._shape[1]:,} modes in only "
                f"{len(agent):,} rows: number each agent's modes from 0, and give the last observed frame"
            )
        self._slot = np.ravel_multi_index((agent, mode, step), self._shape)
        row_at = np.full(size, -1, np.int32)
        row_at[self._slot] = np.arange(len(agent))
        if len(repeats := np.flatnonzero(row_at[self._slot] != np.arange(len(agent)))):
            row = int(repeats[0])
            raise InputError(
                f"{table.where(int(row_at[self._slot[row]]))}: {names.name_row(agent[row])} has this step "
                f"of this mode more than once (first at {table.where(row)})"
            )
        self._steps = (row_at >= 0).reshape(self._shape).sum(axis=2)
        self.mode_valid = self._steps > 0

    def require_whole_modes(self, agents: np.ndarray | bool = True) -> None:
        """Refuses a mode that has some of its steps only, among the agents that a mask selects."""
        short = self.mode_valid & (self._steps < self._shape[2]) & np.reshape(agents, (-1, 1))
        if short.any():
            agent, mode = np.argwhere(short)[0]
            row = int((self._slot // self._shape[2] == agent * self._shape[1] + mode).argmax())
            raise InputError(
                f"{self._table.where(row)}: {self._names.name_row(agent)} has {self._steps[agent, mode]} "
                f"steps, expected {self._shape[2]}"
            )

    def spread(self, values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """`[rows, ...]` values as `[agents, modes, steps, ...]`."""
        spread = np.full((*self._shape, *values.shape[1:]), fill)
        spread.reshape(-1, *values.shape[1:])[self._slot] = values
        return spread


def number_rows(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct combination of the keys, and every row's index among those."""
    # An agent's rows are usually consecutive, so only the first of each run is sorted.
    changes = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    starts = np.flatnonzero(np.concatenate([[True], changes]))
    index = np.zeros(len(starts), np.int64)
    for key in keys:
        distinct, code = np.unique(key[starts], return_inverse=True)
        _, first, index = np.unique(index * len(distinct) + code, return_index=True, return_inverse=True)
    return starts[first], np.repeat(index, np.diff(starts, append=len(keys[0])))


def only_recording(data: Dataset, source: str) -> str:
    """The name of the data's one recording, for predictions that give none."""
    names: set[str] = set()
    for batch in data.select(context=False).batches(4096, max_agent_slots=2**15):
        names.update(np.unique(batch.recording[batch.index >= 0]).tolist())
        if len(names) > 1:
            raise InputError(
                f"{source} needs a recording for each row: the data has several, such as "
                + " and ".join(sorted(names)[:2])
            )
    return names.pop()
