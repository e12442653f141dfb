"""The nuScenes prediction challenge's JSON, and ground truth exported from the devkit."""

import contextlib
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from jaxeval.data.predictions import leaderboard
from jaxeval.data.predictions.rows import Predictions
from jaxeval.data.scenes import Info, Role, Scenes, Source
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing
from jaxeval.limits import MAX_ID_CHARACTERS, check_limit

PRED_LEN, DT, MAX_MODES = 12, 0.5, 25
MAX_BYTES = 2**30  # 25 modes for the whole training split take about 0.4 GB
CREDIT = "Data: nuScenes by Caesar et al. (CVPR 2020), Motional, for non-commercial use."
NO_MAPS = "OffRoadRate needs the maps and is not computed."
_KEYS = ("instance", "sample", "prediction", "probabilities")


def read(data: Path | None) -> Source:
    """Ground truth from a JSON object that maps "<instance>_<sample>" to 12 global (x, y) points.

    Each sample is a scene. The file holds no history, so it serves to score files and not to run predictors.
    """
    if data is None:
        raise InputError('nuscenes needs data: a JSON file that maps "<instance>_<sample>" to 12 points')
    path = Path(data) / "ground_truth.json" if Path(data).is_dir() else Path(data)
    truth = _load(path)
    if not isinstance(truth, dict) or not truth:
        raise InputError(f'{path} must be a JSON object that maps "<instance>_<sample>" to 12 points')
    entries = []
    for token, points in truth.items():
        instance, _, sample = token.partition("_")
        if not instance or not sample:
            raise InputError(f'{path}: the key {token[:80]!r} is not "<instance>_<sample>"')
        check_limit(len(token), MAX_ID_CHARACTERS, f"characters in a key of {path}")
        future = _array(points, (PRED_LEN, 2), f"{path}: the ground truth of {token}")
        if not np.isfinite(future).all():
            raise InputError(f"{path}: the ground truth of {token} is not finite")
        entries.append((sample, instance, future))
    samples, instances, futures = map(np.array, zip(*sorted(entries, key=lambda e: e[:2]), strict=True))
    recording, first, counts = np.unique(samples, return_index=True, return_counts=True)
    origin = futures[first, 0]
    position = np.pad(futures - np.repeat(origin, counts, axis=0)[:, None], [(0, 0), (1, 0), (0, 0)])
    scenes = Scenes(
        recording=recording,
        frame=np.zeros(len(recording), np.int64),
        row=np.zeros(len(recording), np.int32),
        origin=origin,
        agent_count=counts,
        agent_id=instances,
        role=np.full(len(instances), Role.SCORED),
        position=position.astype(np.float32),
        valid=np.tile(np.arange(1 + PRED_LEN) > 0, (len(instances), 1)),
    )
    info = Info(
        "nuscenes", "nuScenes prediction challenge", "nuscenes", "nuscenes", 1, PRED_LEN, DT,
        notes=(CREDIT, NO_MAPS),
    )  # fmt: skip
    return Source(info, [scenes], len(recording))


def read_predictions(path: StrPath, data: Dataset | None = None) -> Predictions:
    """A submission's entries, with each sample as a recording and each instance as an agent."""
    entries = _load(Path(path))
    if not isinstance(entries, list) or not entries:
        raise InputError(f"{path} is not a nuScenes submission: a JSON list with an object for each agent")
    forecasts, weights = [], []
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or any(key not in entry for key in _KEYS):
            raise InputError(f"{path}: entry {number} must be an object with {', '.join(_KEYS)}")
        for key in _KEYS[:2]:
            if not isinstance(entry[key], str):
                raise InputError(f"{path}: the {key} of entry {number} must be text")
            check_limit(len(entry[key]), MAX_ID_CHARACTERS, f"characters in a token of {path}")
        agent = f"agent {entry['instance']} of scene {entry['sample']}"
        modes = len(entry["prediction"]) if isinstance(entry["prediction"], list | np.ndarray) else 1
        check_limit(modes, MAX_MODES, f"modes for {agent} in {path}")
        forecasts.append(
            _array(entry["prediction"], (modes, PRED_LEN, 2), f"{path}: the prediction of {agent}")
        )
        weights.append(_array(entry["probabilities"], (modes,), f"{path}: the probability list of {agent}"))
    counts = np.array([len(forecast) for forecast in forecasts])
    mode_valid = np.arange(counts.max()) < counts[:, None]
    positions, probs = np.zeros((*mode_valid.shape, PRED_LEN, 2)), np.zeros(mode_valid.shape)
    positions[mode_valid], probs[mode_valid] = np.concatenate(forecasts), np.concatenate(weights)
    predictions = Predictions(
        source=str(path),
        recording=np.array([entry["sample"] for entry in entries]),
        frame=None,
        agent_id=np.array([entry["instance"] for entry in entries]),
        positions=positions,
        probs=probs,
        mode_valid=None if mode_valid.all() else mode_valid,
    )
    leaderboard.check_entries(predictions)
    return predictions


def write_submission(
    path: StrPath,
    predictions: Predictions | None = None,
    *,
    sample: Any = None,
    instance: Any = None,
    positions: Any = None,
    probs: Any = None,
) -> None:
    """Writes a nuScenes submission, from `Predictions` or from arrays.

    Args:
        path: The JSON file to write.
        predictions: The forecasts, unless the four arrays are given.
        sample: `[N]` sample tokens, for each of N agents.
        instance: `[N]` instance tokens.
        positions: `[N, K, 12, 2]` in the global frame, with K at most 25.
        probs: `[N, K]`. Only their order counts, and one mode needs none.
    """
    arrays = {"sample": sample, "instance": instance, "positions": positions, "probs": probs}
    checked = leaderboard.to_write(path, predictions, arrays, steps=PRED_LEN, max_modes=MAX_MODES)
    probs = np.asarray(checked.probs, np.float64)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        for row, modes in enumerate(checked.counted_modes):
            values = (
                checked.agent_id[row],
                checked.recording[row],
                checked.positions[row, modes],
                probs[row, modes],
            )
            entry = {key: value.tolist() for key, value in zip(_KEYS, values, strict=True)}
            file.write((",\n" if row else "[") + json.dumps(entry))
        file.write("]\n")


def _load(path: Path) -> Any:
    def checked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
            raise ValueError(f"{key[:80]!r} occurs more than once")
        if isinstance(fields.get("prediction"), list):
            # At once, or a million small lists would pile up for the garbage collector to search.
            with contextlib.suppress(TypeError, ValueError, OverflowError):  # `_array` names the entry
                fields["prediction"] = np.array(fields["prediction"], np.float64)
        return fields

    if not path.is_file():
        raise InputError(f"there is no file {path}")
    check_limit(path.stat().st_size, MAX_BYTES, f"bytes in {path}")
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=checked_object)
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path} as JSON: {error}") from None


def _array(values: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} is not an array of numbers with shape {shape}") from None
    if array.shape != shape:
        raise InputError(f"{what} has shape {array.shape}, expected {shape}")
    return array
