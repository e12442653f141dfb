"""What the Argoverse 2 and nuScenes submission files have in common: ranked modes for each agent."""

import dataclasses
from typing import Any

import numpy as np

from jaxeval.data.predictions.rows import Predictions
from jaxeval.errors import InputError
from jaxeval.files import StrPath
from jaxeval.limits import check_limit


def to_write(
    path: StrPath, predictions: Predictions | None, arrays: dict[str, Any], *, steps: int, max_modes: int
) -> Predictions:
    """Checked predictions with text ids and probabilities, from either form that a writer takes.

    `arrays` holds the scenes' ids, the agents' ids, the positions and the probabilities, in that order,
    under the writer's own keywords.
    """
    scenes, agents, positions, probs = arrays.values()
    plain = [value is not None for value in arrays.values()]
    if any(plain) if predictions is not None else not all(plain[:3]):
        raise InputError(f"give either predictions, or {', '.join(arrays)}")
    if predictions is None:
        scenes, agents, positions = np.asarray(scenes), np.asarray(agents), np.asarray(positions)
        predictions = Predictions(
            str(path), scenes, None, agents, positions, None if probs is None else np.asarray(probs)
        )
    agent_count, modes, found_steps, _ = predictions.positions.shape
    if found_steps != steps:
        raise InputError(f"{path}: {predictions.name_row(0)} has {found_steps} steps, expected {steps}")
    check_limit(modes, max_modes, f"modes for {path}")
    if predictions.probs is None and modes > 1:
        raise InputError(f"{path}: {modes} modes need probabilities, by which the leaderboard ranks them")
    if predictions.positions.dtype.kind not in "iu" and predictions.positions.dtype.itemsize < 4:
        raise InputError(
            f"{path}: {predictions.positions.dtype} positions are metres off at map coordinates: "
            "widen them before leaving the agent's frame"
        )
    predictions = dataclasses.replace(
        predictions,
        source=str(path),
        recording=_text_ids(predictions.recording, path),
        agent_id=_text_ids(predictions.agent_id, path),
        positions=np.asarray(predictions.positions, np.float64),
        probs=np.ones((agent_count, 1)) if predictions.probs is None else np.asarray(predictions.probs),
        mode_valid=predictions.counted_modes,
    )
    check_entries(predictions)
    return predictions


def check_entries(predictions: Predictions) -> None:
    """Refuses an agent that is repeated, has no mode, or has a value that is not finite."""
    _, first = np.unique(np.rec.fromarrays([predictions.recording, predictions.agent_id]), return_index=True)
    refuse(predictions, ~np.isin(np.arange(len(predictions.agent_id)), first), "is predicted more than once")
    refuse(predictions, ~predictions.counted_modes.any(axis=1), "has no valid mode")
    check_finite(predictions)


def check_finite(predictions: Predictions) -> None:
    counted = predictions.counted_modes
    for name, array in (("positions", predictions.positions), ("probabilities", predictions.probs)):
        finite = np.isfinite(np.asarray(array, np.float64)).reshape(*counted.shape, -1).all(axis=2)
        refuse(predictions, (counted & ~finite).any(axis=1), f"has {name} that are not finite")


def refuse(predictions: Predictions, bad: np.ndarray | np.bool, fault: str) -> None:
    """Raises if any agent is `bad`, naming the first."""
    if bad.any():
        others = f" ({bad.sum():,} agents in all)" if bad.sum() > 1 else ""
        raise InputError(f"{predictions.source}: {predictions.name_row(int(bad.argmax()))} {fault}{others}")


def _text_ids(ids: np.ndarray, path: StrPath) -> np.ndarray:
    for name in ids.tolist():
        if isinstance(name, bool) or not isinstance(name, str | int) or name == "":
            raise InputError(f"{path}: an id must be text or a whole number, not {name!r}")
    return np.array([str(name) for name in ids.tolist()])
