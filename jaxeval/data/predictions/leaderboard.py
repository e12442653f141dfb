"""What the benchmarks' submission files have in common: ranked modes for each agent."""

import dataclasses
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.data.predictions.checks import check_declared_type, check_values
from jaxeval.data.predictions.value import Predictions
from jaxeval.errors import InputError
from jaxeval.files import StrPath
from jaxeval.limits import check_limit

COMMON_SUFFIXES = (".npz", ".csv", ".tsv")  # of the formats that serve every data set, and no server

_AnyArray = TypeVar("_AnyArray")


def require_own_format(path: StrPath, expected: str, writer: str) -> None:
    """Refuses a file that jaxeval can score but that the benchmark's server cannot read."""
    if Path(path).suffix.lower() in COMMON_SUFFIXES:
        raise InputError(
            f"{path} can be scored here but is not a submission, since the server takes {expected}: "
            f"convert it with {writer}"
        )


def to_write(
    path: StrPath,
    predictions: Predictions | None,
    arrays: dict[str, ArrayLike | None],
    *,
    steps: int,
    max_modes: int,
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
        predictions = Predictions(str(path), scenes, None, agents, positions, probs)  # type: ignore[arg-type]
    agent_count, modes, found_steps, _ = predictions.positions.shape
    if found_steps != steps:
        raise InputError(f"{path}: {predictions.name_row(0)} has {found_steps} steps, expected {steps}")
    check_limit(modes, max_modes, f"modes for {path}")
    if predictions.probs is None and modes > 1:
        raise InputError(f"{path}: {modes} modes need probabilities, by which the leaderboard ranks them")
    check_declared_type(predictions)
    predictions = dataclasses.replace(
        predictions,
        source=str(path),
        recording=_text_ids(predictions.recording, path),
        agent_id=_text_ids(predictions.agent_id, path),
        positions=np.asarray(predictions.positions, np.float64),
        probs=np.ones((agent_count, 1)) if predictions.probs is None else predictions.probs,
        headings=None,
        scales=None,
    )
    check_entries(predictions)
    return predictions


def check_entries(predictions: Predictions) -> None:
    """Refuses an agent that is repeated, has no mode, or has a value that is not finite."""
    _, first = np.unique(np.rec.fromarrays([predictions.recording, predictions.agent_id]), return_index=True)
    predictions.refuse(~np.isin(np.arange(len(predictions.agent_id)), first), "is predicted more than once")
    check_values(predictions)


def drops_a_better_mode(score: _AnyArray, counted: _AnyArray, kept: int) -> _AnyArray:
    """`[...]` where a mode beyond the first `kept` that count outranks one of them. NumPy or JAX."""
    xp = score.__array_namespace__()  # type: ignore[attr-defined]
    dropped = xp.cumsum(counted, axis=-1) > kept
    lowest_kept = xp.where(counted & ~dropped, score, xp.inf).min(axis=-1)
    return xp.where(counted & dropped, score, -xp.inf).max(axis=-1) > lowest_kept


def better_mode_dropped(kept: int) -> str:
    """What to say of an agent that `drops_a_better_mode`."""
    return (
        f"has a mode beyond the first {kept} that outranks one of them, and only the first {kept} count: "
        "sort the modes by falling score"
    )


def _text_ids(ids: np.ndarray, path: StrPath) -> np.ndarray:
    for name in ids.tolist():
        if isinstance(name, bool) or not isinstance(name, str | int) or name == "":
            raise InputError(f"{path}: an id must be text or a whole number, not {name!r}")
    return np.array([str(name) for name in ids.tolist()])
