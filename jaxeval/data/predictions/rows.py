"""Matches the rows of `Predictions` with a data set's agents, and lays them out as its batches."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from jaxeval.arrays import aligned_empty, subtract_origin
from jaxeval.data.predictions.checks import Present, check_against_data, check_values
from jaxeval.data.predictions.subset_rows import within_subset
from jaxeval.data.predictions.value import Predictions, numbered_alike
from jaxeval.data.scenes import ragged_range, scene_name
from jaxeval.data.store.batch import Batch
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.store.packed import PackedBatch
from jaxeval.errors import InputError

_PACK_AGENTS = 2**17
_BLOCK_BYTES = 2**20  # this many bytes of forecasts stay in the cache while they are recentred


class Scenes(NamedTuple):
    """The data's scenes, as arrays `[S]`."""

    index: np.ndarray  # type: ignore[assignment]
    recording: np.ndarray
    frame: np.ndarray
    agent_count: np.ndarray


class Agents(NamedTuple):
    """The data's agents, scene by scene, as arrays `[N]`. Points are complex, in the files' coordinates."""

    agent_id: np.ndarray
    scored: np.ndarray
    tracked: np.ndarray
    position: np.ndarray
    step: np.ndarray
    heading: np.ndarray
    origin: np.ndarray


class MatchedPredictions:
    """Predictions that cover each scored agent of a data set exactly once, ready to batch.

    Raises on a missing, repeated or unknown agent, a wrong length, and values that fail the checks.
    With `neighbours`, unscored agents of a scene may be predicted too. With a `stride`, the forecasts may
    hold only every such step.

    Attributes:
        scenes: The data's scenes.
        agents: Their agents.
        scene: `[N]` each agent's place among the scenes.
        rows: For each agent, its row in the predictions, or -1.
        left_out: Which of them are neighbours that should have a forecast and have none.
    """

    def __init__(
        self, predictions: Predictions, data: Dataset, *, neighbours: bool = False, stride: int = 1
    ) -> None:
        if predictions.positions.shape[2] * stride == data.info.pred_len and predictions.stride < stride:
            predictions = dataclasses.replace(predictions, stride=stride)
        predictions = within_subset(predictions, data)
        self.predictions, source = predictions, predictions.source
        if predictions.positions.shape[2] * predictions.stride != data.info.pred_len:
            raise InputError(
                f"{source}: {predictions.name_row(0)} has {predictions.positions.shape[2]} steps, "
                f"expected {data.info.pred_len // predictions.stride}"
            )
        with ThreadPoolExecutor(1) as beside:  # reading every value takes as long as matching the rows
            every_row = beside.submit(check_values, predictions)
            self.scenes, self.agents = scenes, agents = _scenes_and_agents(data, context=neighbours)
            self.scene = np.repeat(np.arange(len(scenes.index)), scenes.agent_count)
            self.rows, recording = _rows_for(scenes, self.scene, agents.agent_id, predictions)
        self._check_coverage(data.info.windows)

        scored = np.flatnonzero(agents.scored) if neighbours else np.s_[:]
        step = agents.step * predictions.stride
        now = Present(self.rows, recording, agents.position, step, agents.heading, agents.origin).take(scored)
        if every_row.exception():  # which counts only if it is a scored agent's
            check_values(predictions, np.isin(np.arange(len(predictions.agent_id)), now.row))
        check_against_data(predictions, now, data.info.unit)

        self.left_out = np.zeros(len(self.rows), bool)
        if neighbours:
            forecast = (self.rows >= 0) & np.take(predictions.counted_modes.any(axis=1), self.rows)
            self.left_out = ~forecast & (agents.tracked | predictions.lists_absent)
        self._first_agent = np.zeros(scenes.index.max() + 1, np.int64)  # by `Batch.index`
        self._first_agent[scenes.index] = np.cumsum(scenes.agent_count) - scenes.agent_count
        self._neighbours = neighbours

    def name(self, agent: int) -> str:
        """How messages name one of the data's agents."""
        place = scene_name(self.scenes.recording[self.scene[agent]], self.scenes.frame[self.scene[agent]])
        return f"agent {self.agents.agent_id[agent]} of {place}"

    def for_packed(self, packed: PackedBatch) -> dict[str, np.ndarray]:
        """The fields of a `Forecast` for scored agents end to end, recentred in float64."""
        return self._gathered(ragged_range(self._first_agent[packed.index], packed.counts), packed.size)

    def for_batch(self, batch: Batch) -> dict[str, np.ndarray]:
        """The fields of a `Forecast` for this batch, recentred in float64 and padded like it.

        A neighbour with no first mode is NaN there, and one that was left out is infinite.
        """
        wanted = _in_scene(batch) if self._neighbours else batch.scored
        scene, slot = np.nonzero(wanted)
        agent = self._first_agent[batch.index[scene]] + np.cumsum(wanted, axis=1)[wanted] - 1
        left_out = scene[self.left_out[agent]], slot[self.left_out[agent]]
        scene, slot, agent = (array[self.rows[agent] >= 0] for array in (scene, slot, agent))
        arrays = self._gathered(agent, len(agent))
        if self._neighbours:
            arrays["mode_valid"] = self.predictions.counted_modes[self.rows[agent]]
        padded = {name: np.zeros((*wanted.shape, *a.shape[1:]), a.dtype) for name, a in arrays.items()}
        for name, array in arrays.items():
            padded[name][scene, slot] = array
        if self._neighbours:
            first_mode, has_first = padded["positions"][:, :, 0], padded["mode_valid"][:, :, 0]
            absent = wanted & ~batch.scored & ~has_first
            first_mode[absent], has_first[absent] = np.nan, True
            first_mode[left_out] = np.inf
        return padded

    def _gathered(self, agents: np.ndarray, size: int) -> dict[str, np.ndarray]:
        """These agents' forecasts as a device takes them, followed by zeros up to `size`."""
        rows, given = self.rows[agents], self.predictions.per_mode()
        arrays = {
            name: aligned_empty((size, *array.shape[1:]), bool if name == "mode_valid" else np.float32)
            for name, array in given.items()
        }
        for name, array in arrays.items():
            array[len(rows) :] = 0
            if name != "positions":
                array[: len(rows)] = given[name].take(rows, axis=0)
        _recentre(given["positions"], rows, self.agents.origin[agents], out=arrays["positions"])
        return arrays

    def _check_coverage(self, windows: str) -> None:
        predictions, rows, scored = self.predictions, self.rows, self.agents.scored
        advice = f"check --protocol, and that --windows, here {windows}, is what the forecasts were made for"
        if len(missing := np.flatnonzero((rows < 0) & scored)):
            raise InputError(
                f"{predictions.source} has no prediction for {self.name(missing[0])} "
                f"({len(missing):,} of {scored.sum():,} scored agents are missing): {advice}"
            )
        unused = np.ones(len(predictions.agent_id), bool)
        unused[rows[rows >= 0]] = False
        if unused.any():
            raise InputError(
                f"{predictions.source} predicts {predictions.name_row(int(unused.argmax()))}, which is not "
                f"among the data's scored agents ({unused.sum():,} in all): {advice}"
            )


def _recentre(positions: np.ndarray, rows: np.ndarray, origin: np.ndarray, out: np.ndarray) -> None:
    """Subtracts each row's complex origin in float64, and only then narrows it."""
    block = max(1, _BLOCK_BYTES // positions[0].nbytes)
    jumps = np.cumsum(np.diff(rows, prepend=0) != 1)
    origin = origin.view(np.float64).reshape(-1, 1, 1, 2)
    for start in range(0, len(rows), block):
        end = min(start + block, len(rows))
        # Rows that follow each other, as most files' do, are read in place.
        in_order = jumps[start] == jumps[end - 1]
        points = positions[np.s_[rows[start] : rows[end - 1] + 1] if in_order else rows[start:end]]
        subtract_origin(points, origin[start:end], out[start:end])


def _rows_for(
    scenes: Scenes, scene: np.ndarray, agent_id: np.ndarray, predictions: Predictions
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the data's agents, its row in the predictions or -1, and a number for its recording."""
    count = len(scenes.index)
    place = recording = numbered_alike(scenes.recording, predictions.recording)
    if predictions.frame is not None:
        frame = numbered_alike(scenes.frame, predictions.frame)
        place = recording * (frame.max() + 1) + frame
    elif np.bincount(recording[:count]).max() > 1:
        raise InputError(f"{predictions.source} needs a frame for each row: the recordings have many scenes")
    place, ids = numbered_alike(place[:count], place[count:]), numbered_alike(agent_id, predictions.agent_id)
    ours, theirs = np.split(
        np.concatenate([place[scene], place[count:]]) * (ids.max() + 1) + ids, [len(scene)]
    )
    order = np.argsort(theirs, kind="stable")
    ordered = theirs[order]
    if len(repeated := order[:-1][ordered[1:] == ordered[:-1]]):
        raise InputError(
            f"{predictions.source} predicts {predictions.name_row(repeated.min())} more than once"
        )
    found = np.minimum(np.searchsorted(ordered, ours), len(order) - 1)
    return np.where(ordered[found] == ours, order[found], -1), recording[scene]


def _in_scene(batch: Batch) -> np.ndarray:
    return batch.scored | batch.observed.valid.any(axis=-1) | batch.target_valid.any(axis=-1)


def _scenes_and_agents(data: Dataset, *, context: bool) -> tuple[Scenes, Agents]:
    index, counts = data.scored_counts()
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PACK_AGENTS)) + 1
    packs = (data.packed(part, context=context) for part in np.split(index, cuts))
    scenes, agents = zip(
        *((_scenes_in(packed), _agents_in(packed, data.info.dt)) for packed in packs), strict=True
    )
    return (
        Scenes(*map(np.concatenate, zip(*scenes, strict=True))),
        Agents(*map(np.concatenate, zip(*agents, strict=True))),
    )


def _scenes_in(packed: PackedBatch) -> Scenes:
    return Scenes(packed.index, packed.recording, packed.frame, packed.counts)


def _agents_in(packed: PackedBatch, dt: float) -> Agents:
    position, seen = _complex(packed.last_position).copy(), packed.at_present("valid", 2)
    step = _complex(packed.at_present("velocity"))[:, 0] * np.float32(dt)
    heading = packed.at_present("heading")[:, 0].copy()
    if (unseen := ~seen[:, -1]).any():
        position[unseen] = np.nan
        if packed.target.shape[1] > 1:  # with no history, the first two true steps lead back to the present
            first, second = _complex(packed.target[:, :2]).T
            known = unseen & packed.by_agent("target_valid")[:, :2].all(axis=1)
            step[known] = (second - first)[known]
            position[known], heading[known] = (first - step)[known], np.angle(step[known])
    origin, tracked = _complex(packed.origin)[packed.scene], packed.scored | (seen[:, 0] & seen[:, -1])
    return Agents(packed.agent_id, packed.scored, tracked, position + origin, step, heading, origin)


def _complex(points: np.ndarray) -> np.ndarray:
    """`[..., 2]` points as `[...]`, which NumPy gathers much faster."""
    return np.ascontiguousarray(points).view(np.result_type(points, np.complex64))[..., 0]
