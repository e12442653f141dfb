"""Forecasts as files hold them, one row per agent, and their match with a data set's scored agents."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxeval.data.scenes import scene_name
from jaxeval.data.store.batch import Batch
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.limits import MAX_MODES, check_limit

_FAR = {"m": 100.0, "px": 1000.0}  # no agent covers this much in one step


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Forecasts for N agents, in any order, in the data files' own coordinates.

    Attributes:
        source: The file's name, for messages.
        recording: `[N]` the recording or scenario id.
        frame: `[N]` the last observed frame. None where a recording is one scene.
        agent_id: `[N]`.
        positions: `[N, K, T, 2]`.
        probs: `[N, K]`, if the modes are ranked. A world's probability is repeated for each agent.
        mode_valid: `[N, K]`, if agents have different numbers of modes.
        headings: `[N, K, T]` in radians, if predicted.
        scales: `[N, K, T, 2]` per-coordinate standard deviations or Laplace scales, if predicted.
        stride: The T points are every `stride`-th of the data's steps, as in Waymo's submissions.
        joint: The file says that a scene's agents were predicted together.
    """

    source: str
    recording: np.ndarray
    frame: np.ndarray | None
    agent_id: np.ndarray
    positions: np.ndarray
    probs: np.ndarray | None = None
    mode_valid: np.ndarray | None = None
    headings: np.ndarray | None = None
    scales: np.ndarray | None = None
    stride: int = 1
    joint: bool = False

    def __post_init__(self) -> None:
        shape = self.positions.shape
        if len(shape) != 4 or shape[-1] != 2 or 0 in shape:
            raise InputError(
                f"{self.source}: positions has shape {shape}, expected [agents, modes, steps, 2]"
            )
        check_limit(shape[1], MAX_MODES, f"modes in {self.source}")
        ranks = {
            "recording": 1,
            "frame": 1,
            "agent_id": 1,
            "probs": 2,
            "mode_valid": 2,
            "headings": 3,
            "scales": 4,
        }
        for name, rank in ranks.items():
            array = getattr(self, name)
            if array is not None and array.shape != shape[:rank]:
                raise InputError(f"{self.source}: {name} has shape {array.shape}, expected {shape[:rank]}")

    def name_row(self, row: int) -> str:
        scene = self.recording[row]
        place = f"scene {scene}" if self.frame is None else scene_name(scene, self.frame[row])
        return f"agent {self.agent_id[row]} of {place}"

    @property
    def counted_modes(self) -> np.ndarray:
        """`[N, K]` the modes that exist."""
        if self.mode_valid is None:
            return np.ones(self.positions.shape[:2], bool)
        return np.asarray(self.mode_valid, bool)

    def per_mode(self) -> dict[str, np.ndarray]:
        """The `[N, K, ...]` arrays that are present."""
        names = ("positions", "probs", "mode_valid", "headings", "scales")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


class MatchedPredictions:
    """Predictions that cover each scored agent of a data set exactly once, ready to batch.

    Raises on a missing, repeated or unknown agent, a wrong length, a value that is not finite, and
    coordinates in another frame. With `neighbours`, unscored agents of a scene may be predicted too.
    """

    def __init__(self, predictions: Predictions, data: Dataset, *, neighbours: bool = False) -> None:
        self.predictions, source = predictions, predictions.source
        if predictions.positions.shape[2] * predictions.stride != data.info.pred_len:
            raise InputError(
                f"{source}: {predictions.name_row(0)} has {predictions.positions.shape[2]} steps, "
                f"expected {data.info.pred_len // predictions.stride}"
            )
        view = data.select(context=neighbours)
        agents = _agents_of(view.batches(4096, max_agent_slots=2**15))
        rows = self._rows_for(agents)
        if len(missing := np.flatnonzero((rows < 0) & agents["scored"])):
            first = missing[0]
            place = scene_name(agents["recording"][first], agents["frame"][first])
            raise InputError(
                f"{source} has no prediction for agent {agents['agent_id'][first]} of {place} "
                f"({len(missing):,} of {agents['scored'].sum():,} scored agents are missing)"
            )
        if len(extra := np.setdiff1d(np.arange(len(predictions.agent_id)), rows)):
            raise InputError(
                f"{source} predicts {predictions.name_row(extra[0])}, which is not among the data's scored "
                f"agents ({len(extra):,} in all): check the protocol and the windows"
            )
        scored = agents["scored"]
        self._check_values(rows[scored], agents["last_position"][scored], data.info.unit)
        order = np.argsort(agents["index"], kind="stable")
        self._scene, self._rows, self._neighbours = agents["index"][order], rows[order], neighbours

    def for_batch(self, batch: Batch) -> dict[str, np.ndarray]:
        """The fields of a `Forecast` for this batch, recentred in float64 and padded like it."""
        wanted = _in_scene(batch) if self._neighbours else batch.scored
        scene, slot = np.nonzero(wanted)
        rank = np.cumsum(wanted, axis=1)[wanted] - 1
        rows = self._rows[np.searchsorted(self._scene, batch.index)[scene] + rank]
        scene, slot, rows = scene[rows >= 0], slot[rows >= 0], rows[rows >= 0]
        arrays = {name: np.take(array, rows, axis=0) for name, array in self.predictions.per_mode().items()}
        points = arrays["positions"].astype(np.float64, copy=False).view(np.complex128)
        arrays["positions"] = (points - batch.origin.view(np.complex128)[scene, None, None]).view(np.float64)
        if self._neighbours:
            arrays.setdefault("mode_valid", np.ones(arrays["positions"].shape[:2], bool))
        padded = {}
        for name, array in arrays.items():
            padded[name] = np.zeros(
                (*wanted.shape, *array.shape[1:]), bool if name == "mode_valid" else np.float32
            )
            padded[name][scene, slot] = array
        return padded

    def _rows_for(self, agents: dict[str, np.ndarray]) -> np.ndarray:
        """For each of the data's agents, its row in the predictions, or -1."""
        predictions, count = self.predictions, len(agents["index"])
        key = np.zeros(count + len(predictions.agent_id), np.int64)
        for name in ("recording", "frame", "agent_id"):
            if getattr(predictions, name) is not None:
                distinct, code = np.unique(
                    _comparable(agents[name], getattr(predictions, name)), return_inverse=True
                )
                key = np.unique(key * len(distinct) + code, return_inverse=True)[1]
        if predictions.frame is None and len(np.unique(key[:count])) < count:
            raise InputError(
                f"{predictions.source} needs a frame for each row: the recordings have many scenes"
            )
        if len(repeated := np.flatnonzero(np.bincount(key[count:])[key[count:]] > 1)):
            raise InputError(
                f"{predictions.source} predicts {predictions.name_row(repeated[0])} more than once"
            )
        row_of_key = np.full(len(key), -1)
        row_of_key[key[count:]] = np.arange(len(key) - count)
        return row_of_key[key[:count]]

    def _check_values(self, rows: np.ndarray, last_position: np.ndarray, unit: str) -> None:
        predictions = self.predictions
        counted = predictions.counted_modes
        if len(bare := rows[~counted[rows].any(axis=1)]):
            raise InputError(f"{predictions.source}: {predictions.name_row(bare[0])} has no valid mode")
        for name, array in predictions.per_mode().items():
            finite = np.isfinite(array).reshape(*counted.shape, -1).all(axis=2)
            if len(bad := rows[(counted & ~finite)[rows].any(axis=1)]):
                raise InputError(
                    f"{predictions.source}: the {name} of {predictions.name_row(bad[0])} are not finite "
                    f"({len(bad):,} agents in all)"
                )
        first_step = predictions.positions[rows, counted[rows].argmax(axis=1), 0]
        jump = np.median(np.linalg.norm(first_step - last_position, axis=1))
        from_zero = np.median(np.linalg.norm(first_step, axis=1))
        if jump > _FAR[unit] and from_zero < jump / 2:
            raise InputError(
                f"{predictions.source}: forecasts start {jump:,.0f} {unit} from the agents (median). "
                "They are probably in a local frame, and must be in the data's global coordinates"
            )


def _in_scene(batch: Batch) -> np.ndarray:
    return batch.scored | batch.observed.valid.any(axis=-1) | batch.target_valid.any(axis=-1)


def _agents_of(batches: Iterable[Batch]) -> dict[str, np.ndarray]:
    parts: list[dict[str, Any]] = []
    for batch in batches:
        scene, slot = np.nonzero(_in_scene(batch))
        parts.append(
            {name: getattr(batch, name)[scene] for name in ("index", "recording", "frame")}
            | {name: getattr(batch, name)[scene, slot] for name in ("agent_id", "scored")}
            | {"last_position": batch.last_position[scene, slot] + batch.origin[scene]}
        )
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _comparable(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Both joined in one dtype, in which 7, 7.0 and "7" are equal."""
    arrays = [ours, theirs]
    for side, array in enumerate(arrays):
        if array.dtype.kind == "f":
            whole = (np.abs(array) < 2**53).all() and (array == np.rint(array)).all()
            arrays[side] = array.astype(np.int64) if whole else array.round(6)
    if any(array.dtype.kind in "SUTO" for array in arrays):
        arrays = [array.astype(str) for array in arrays]
    return np.concatenate(arrays)
