"""Matches the rows of `Predictions` with a data set's agents, and lays them out as its batches."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxeval.data.predictions.checks import Present, check_against_data, check_values
from jaxeval.data.predictions.value import Predictions
from jaxeval.data.scenes import scene_name
from jaxeval.data.store.batch import Batch
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError


class Agents(NamedTuple):
    """`[N]` for the data's agents. Points are complex, in the files' coordinates."""

    scene: np.ndarray  # its `Batch.index`
    recording: np.ndarray
    frame: np.ndarray
    agent_id: np.ndarray
    scored: np.ndarray
    tracked: np.ndarray
    position: np.ndarray
    step: np.ndarray
    heading: np.ndarray
    origin: np.ndarray

    def name(self, agent: int) -> str:
        return f"agent {self.agent_id[agent]} of {scene_name(self.recording[agent], self.frame[agent])}"


class MatchedPredictions:
    """Predictions that cover each scored agent of a data set exactly once, ready to batch.

    Raises on a missing, repeated or unknown agent, a wrong length, and values that fail the checks.
    With `neighbours`, unscored agents of a scene may be predicted too. With a `stride`, the forecasts may
    hold only every such step.

    Attributes:
        agents: The data's agents.
        rows: For each of them, its row in the predictions, or -1.
        left_out: Which of them are neighbours that should have a forecast and have none.
    """

    def __init__(
        self, predictions: Predictions, data: Dataset, *, neighbours: bool = False, stride: int = 1
    ) -> None:
        if predictions.positions.shape[2] * stride == data.info.pred_len and predictions.stride < stride:
            predictions = dataclasses.replace(predictions, stride=stride)
        self.predictions, source = predictions, predictions.source
        if predictions.positions.shape[2] * predictions.stride != data.info.pred_len:
            raise InputError(
                f"{source}: {predictions.name_row(0)} has {predictions.positions.shape[2]} steps, "
                f"expected {data.info.pred_len // predictions.stride}"
            )
        batches = data.select(context=neighbours, maps=False).batches(4096, max_agent_slots=2**15)
        self.agents = agents = _agents_of(batches, data.info.dt)
        self.rows, recording = _rows_for(agents, predictions)
        _check_coverage(predictions, agents, self.rows, data.info.windows)

        scored = np.flatnonzero(agents.scored) if neighbours else np.s_[:]
        step = agents.step * predictions.stride
        now = Present(self.rows, recording, agents.position, step, agents.heading, agents.origin).take(scored)
        is_scored = np.zeros(len(predictions.agent_id), bool)
        is_scored[now.row] = True
        check_values(predictions, is_scored)
        check_against_data(predictions, now, data.info.unit)

        forecast = (self.rows >= 0) & np.take(predictions.counted_modes.any(axis=1), self.rows)
        self.left_out = ~forecast & (agents.tracked | predictions.lists_absent)
        self._order = np.argsort(agents.scene, kind="stable")
        self._scene, self._neighbours = agents.scene[self._order], neighbours

    def for_batch(self, batch: Batch) -> dict[str, np.ndarray]:
        """The fields of a `Forecast` for this batch, recentred in float64 and padded like it.

        A neighbour with no first mode is NaN there, and one that was left out is infinite.
        """
        wanted = _in_scene(batch) if self._neighbours else batch.scored
        scene, slot = np.nonzero(wanted)
        rank = np.cumsum(wanted, axis=1)[wanted] - 1
        agent = self._order[np.searchsorted(self._scene, batch.index)[scene] + rank]
        left_out = scene[self.left_out[agent]], slot[self.left_out[agent]]
        rows = self.rows[agent]
        scene, slot, rows = scene[rows >= 0], slot[rows >= 0], rows[rows >= 0]
        arrays = {name: np.take(array, rows, axis=0) for name, array in self.predictions.per_mode().items()}
        points = arrays["positions"].astype(np.float64, copy=False).view(np.complex128)
        arrays["positions"] = (points - batch.origin.view(np.complex128)[scene, None, None]).view(np.float64)
        if self._neighbours:
            arrays["mode_valid"] = self.predictions.counted_modes[rows]
        padded = {}
        for name, array in arrays.items():
            padded[name] = np.zeros(
                (*wanted.shape, *array.shape[1:]), bool if name == "mode_valid" else np.float32
            )
            padded[name][scene, slot] = array
        if self._neighbours:
            first_mode, has_first = padded["positions"][:, :, 0], padded["mode_valid"][:, :, 0]
            absent = wanted & ~batch.scored & ~has_first
            first_mode[absent], has_first[absent] = np.nan, True
            first_mode[left_out] = np.inf
        return padded


def _rows_for(agents: Agents, predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """For each of the data's agents, its row in the predictions or -1, and a number for its recording."""
    count = len(agents.scene)
    key = recording = _numbered(agents.recording, predictions.recording)
    for ours, theirs in ((agents.frame, predictions.frame), (agents.agent_id, predictions.agent_id)):
        if theirs is not None:
            code = _numbered(ours, theirs)
            key = np.unique(key * (code.max() + 1) + code, return_inverse=True)[1]
    if predictions.frame is None and np.bincount(key[:count]).max() > 1:
        raise InputError(f"{predictions.source} needs a frame for each row: the recordings have many scenes")
    if len(repeated := np.flatnonzero(np.bincount(key[count:])[key[count:]] > 1)):
        raise InputError(f"{predictions.source} predicts {predictions.name_row(repeated[0])} more than once")
    row_of_key = np.full(len(key), -1)
    row_of_key[key[count:]] = np.arange(len(key) - count)
    return row_of_key[key[:count]], recording[:count]


def _numbered(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A number for each value of both, the same for 7, 7.0 and "7"."""
    arrays = [ours, theirs]
    for side, array in enumerate(arrays):
        if array.dtype.kind == "f":
            whole = (np.abs(array) < 2**53).all() and (array == np.rint(array)).all()
            arrays[side] = array.astype(np.int64) if whole else array.round(6)
    if any(array.dtype.kind in "SUTO" for array in arrays):
        arrays = [array.astype(str, copy=False) for array in arrays]
    values = np.concatenate(arrays)
    # Recordings and frames come in runs, and only the first of each run is sorted.
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
    return np.repeat(np.unique(values[starts], return_inverse=True)[1], np.diff(starts, append=len(values)))


def _check_coverage(predictions: Predictions, agents: Agents, rows: np.ndarray, windows: str) -> None:
    advice = f"check --protocol, and that --windows, here {windows}, is what the forecasts were made for"
    if len(missing := np.flatnonzero((rows < 0) & agents.scored)):
        raise InputError(
            f"{predictions.source} has no prediction for {agents.name(missing[0])} "
            f"({len(missing):,} of {agents.scored.sum():,} scored agents are missing): {advice}"
        )
    unused = np.ones(len(predictions.agent_id), bool)
    unused[rows[rows >= 0]] = False
    if unused.any():
        raise InputError(
            f"{predictions.source} predicts {predictions.name_row(int(unused.argmax()))}, which is not among "
            f"the data's scored agents ({unused.sum():,} in all): {advice}"
        )


def _in_scene(batch: Batch) -> np.ndarray:
    return batch.scored | batch.observed.valid.any(axis=-1) | batch.target_valid.any(axis=-1)


def _agents_of(batches: Iterable[Batch], dt: float) -> Agents:
    return Agents(*map(np.concatenate, zip(*(_agents_in(batch, dt) for batch in batches), strict=True)))


def _agents_in(batch: Batch, dt: float) -> Agents:
    agents, observed = _in_scene(batch), batch.observed
    scene = np.nonzero(agents)[0]
    position = _complex(observed.position)[..., -1][agents]
    step = _complex(observed.velocity)[..., -1][agents] * np.float32(dt)
    heading = observed.heading[..., -1][agents]
    if (unseen := ~observed.valid[..., -1][agents]).any():
        position[unseen] = np.nan
        if batch.target.shape[2] > 1:  # with no history, the first two true steps lead back to the present
            first, second = _complex(batch.target)[..., :2][agents].T
            known = unseen & batch.target_valid[..., :2][agents].all(axis=1)
            step[known] = (second - first)[known]
            position[known], heading[known] = (first - step)[known], np.angle(step[known])
    origin = _complex(batch.origin)[scene]
    return Agents(
        scene=batch.index[scene],
        recording=batch.recording[scene],
        frame=batch.frame[scene],
        agent_id=batch.agent_id[agents],
        scored=batch.scored[agents],
        tracked=batch.tracked[agents],
        position=position + origin,
        step=step,
        heading=heading,
        origin=origin,
    )


def _complex(points: np.ndarray) -> np.ndarray:
    """`[..., 2]` points as `[...]`, which NumPy gathers much faster."""
    return np.ascontiguousarray(points).view(np.result_type(points, np.complex64))[..., 0]
