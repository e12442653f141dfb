"""Finds the ids of forecasts that have none but lie in the order of a known data loader."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.data.predictions.value import Predictions
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError

_NEARBY_ROWS = 64  # more than a crowded scene's agents
_SAMPLE = 4096
_LEAST_STEP = 0.1


class _Rows(NamedTuple):
    """`[N]` the scored agents in the loader's order. Points are complex, in the files' coordinates."""

    scene: np.ndarray
    recording: np.ndarray
    frame: np.ndarray
    agent_id: np.ndarray
    expected: np.ndarray  # one step ahead, at constant velocity
    step: np.ndarray

    def take(self, rows: np.ndarray) -> "_Rows":
        return _Rows(*(column[rows] for column in self))


def view_with(predictions: Predictions, data: Dataset, order: str) -> Dataset:
    """The data's scenes, or its whole folds, or all of it: whichever has an agent for each row."""
    source, (rows, _, steps, _) = predictions.source, predictions.positions.shape
    if data.info.windows != order:
        raise InputError(
            f"{source}: that loader's rows are the agents of {order} windows, and this data has "
            f"{data.info.windows} windows: give --windows={order}"
        )
    if steps * predictions.stride != data.info.pred_len:
        raise InputError(
            f"{source} holds {rows:,} agents of {steps} steps, expected {data.info.pred_len} steps: "
            "put its axes in the order [agents, modes, steps, 2]"
        )
    whole = data.whole
    folds = [row for row in data.info.rows if len(data.select(rows=[row]))]
    for view in (data, whole.select(rows=folds), whole):
        if view.agent_count == rows:
            return view
    counts = {row: whole.select(rows=[row]).agent_count for row in data.info.rows}
    advice = "check the split, and that positions is [agents, modes, steps, 2]"
    if len(counts) > 1:
        advice = (
            f"the folds have {', '.join(f'{count:,} in {row}' for row, count in counts.items())}. "
            "For one fold give --test_scene, and for a file each put {test_scene} in the name"
        )
    raise InputError(f"{source} has {rows:,} rows, and the data scores {data.agent_count:,} agents: {advice}")


def with_ids(predictions: Predictions, data: Dataset) -> Predictions:
    """Names the rows: file by file, each file's scenes by frame, and each scene's agents by id.

    The loader takes the files in whatever order the file system lists them, so the forecasts decide that.
    """
    counted = predictions.counted_modes
    points = np.where(counted, predictions.positions[:, :, 0].astype(np.float64) @ [1, 1j], 0)
    start = points.sum(axis=1) / np.maximum(counted.sum(axis=1), 1)
    rows = _scored_rows(data)
    start = np.where(np.isfinite(start), start, 0)  # the usual checks name what is not finite
    rows = rows.take(_recordings_in_order(rows, start))
    named = dataclasses.replace(
        predictions, recording=rows.recording, frame=rows.frame, agent_id=rows.agent_id
    )
    if not named.as_given and (row := _misplaced(rows, start)) is not None:
        MatchedPredictions(named, data)  # another frame or unit is the likelier cause, if one fits
        raise InputError(
            f"{named.source}: the rows are not in the loader's order. Row {row} would be "
            f"{named.name_row(row)}, but starts {abs(start[row] - rows.expected[row]):.1f} {data.info.unit} "
            "from it. Run the loader with shuffle=False, and save absolute positions. If the order is right, "
            "pass as_given=True or --as_given"
        )
    return named


def _scored_rows(data: Dataset) -> _Rows:
    parts = []
    for batch in data.select(context=False, maps=False).batches(4096, max_agent_slots=2**15):
        scene, slot = np.nonzero(batch.scored)
        step = batch.observed.velocity[scene, slot, -1] @ [1, 1j] * data.info.dt
        position = batch.to_world(batch.last_position)[scene, slot] @ [1, 1j]
        names = batch.index[scene], batch.recording[scene], batch.frame[scene], batch.agent_id[scene, slot]
        parts.append(_Rows(*names, position + step, step))
    rows = _Rows(*map(np.concatenate, zip(*parts, strict=True)))
    return rows.take(np.lexsort((rows.agent_id, rows.scene)))


def _recordings_in_order(rows: _Rows, start: np.ndarray) -> np.ndarray:
    """Orders the recordings: the next is always the one whose agents the next forecasts follow best."""
    changes = np.flatnonzero(rows.recording[1:] != rows.recording[:-1]) + 1
    waiting, order, done = np.split(np.arange(len(start)), changes), [], 0
    while waiting:
        # Steps between rows, in place of positions, so that a constant offset has no say.
        misfit = [
            np.median(np.abs(np.diff(start[done : done + len(own)] - rows.expected[own]))) for own in waiting
        ]
        order.append(waiting.pop(int(np.argmin(misfit))))
        done += len(order[-1])
    return np.concatenate(order)


def _misplaced(rows: _Rows, start: np.ndarray) -> int | None:
    """A row that shows the order to be wrong, or None. Even a bad model follows its own agents."""
    usual_step = max(float(np.abs(rows.step).mean()), _LEAST_STEP)
    for recording in np.unique(rows.recording):
        own = np.flatnonzero(rows.recording == recording)
        expected, agent_id = rows.expected[own], rows.agent_id[own]
        found = start[own] - _median(start[own] - expected)
        error = np.abs(found - expected)
        far = np.flatnonzero(error > 2 * np.abs(rows.step[own]) + usual_step)
        if not len(far):
            continue
        # Either many are about as far from their agents as any two agents are from each other,
        between_any = np.median(np.abs(np.random.default_rng(0).permutation(expected) - expected))
        unrelated = far[error[far] > between_any / 2]
        if len(unrelated) > len(own) / 4:
            return int(own[unrelated[0]])
        # or those that are far start right at another agent of the rows around them.
        far = far[:: len(far) // _SAMPLE + 1]
        around = np.clip(far[:, None] + np.arange(-_NEARBY_ROWS, _NEARBY_ROWS + 1), 0, len(own) - 1)
        is_other = agent_id[around] != agent_id[far, None]
        is_close = np.abs(start[own][far, None] - expected[around]) < usual_step / 2
        at_another = far[(is_other & is_close).any(axis=1)]
        if len(at_another) >= 2 and len(at_another) > len(far) / 2:
            return int(own[at_another[0]])
    return None


def _median(points: np.ndarray) -> complex:
    return complex(np.median(points.real), np.median(points.imag))
