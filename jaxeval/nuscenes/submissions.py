"""The nuScenes prediction challenge's submissions: a JSON file, which is uploaded in a zip."""

import contextlib
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.data.predictions import leaderboard
from jaxeval.data.predictions.value import Predictions
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing
from jaxeval.limits import MAX_ID_CHARACTERS, check_limit
from jaxeval.nuscenes.ground_truth import PRED_LEN
from jaxeval.nuscenes.json_files import as_array, load_json

MAX_MODES = 25
_KEYS = ("instance", "sample", "prediction", "probabilities")


def read_predictions(path: StrPath, data: Dataset | None = None) -> Predictions:
    """Reads a nuScenes submission. Each sample becomes a recording, and each instance an agent.

    Args:
        path: The JSON file, or the zip that holds it.
        data: Not read. Every reader of submissions takes it.
    """
    entries = load_json(Path(path))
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
            as_array(entry["prediction"], (modes, PRED_LEN, 2), f"{path}: the prediction of {agent}")
        )
        weights.append(as_array(entry["probabilities"], (modes,), f"{path}: the probability list of {agent}"))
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


def check_upload(path: StrPath, data: Dataset, protocol: str) -> None:
    """What the server demands beyond forecasts that can be scored."""
    leaderboard.require_own_format(path, "a zipped JSON file", "jaxeval.nuscenes.write_submission")


def write_submission(
    path: StrPath,
    predictions: Predictions | None = None,
    *,
    sample: ArrayLike | None = None,
    instance: ArrayLike | None = None,
    positions: ArrayLike | None = None,
    probs: ArrayLike | None = None,
) -> None:
    """Writes a nuScenes submission, from `Predictions` or from arrays.

    Args:
        path: The upload if it ends in .zip, and otherwise the plain JSON file.
        predictions: The forecasts, unless the four arrays are given.
        sample: `[N]` sample tokens, for each of N agents.
        instance: `[N]` instance tokens.
        positions: `[N, K, 12, 2]` in the global frame, with K at most 25.
        probs: `[N, K]`. Only their order counts, and one mode needs none.
    """
    arrays = {"sample": sample, "instance": instance, "positions": positions, "probs": probs}
    checked = leaderboard.to_write(path, predictions, arrays, steps=PRED_LEN, max_modes=MAX_MODES)
    with replacing(path) as temporary, contextlib.ExitStack() as stack:
        if Path(path).suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED))
            file = stack.enter_context(archive.open("submission.json", "w"))
        else:
            file = stack.enter_context(temporary.open("wb"))
        file.writelines(text.encode() for text in _as_json(checked))


def _as_json(predictions: Predictions) -> Iterator[str]:
    probs = np.asarray(predictions.probs, np.float64)
    for row, modes in enumerate(predictions.counted_modes):
        ids = predictions.agent_id[row], predictions.recording[row]
        values = (*ids, predictions.positions[row, modes], probs[row, modes])
        entry = {key: value.tolist() for key, value in zip(_KEYS, values, strict=True)}
        yield (",\n" if row else "[") + json.dumps(entry)
    yield "]\n"
