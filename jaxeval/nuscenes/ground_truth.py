"""The nuScenes prediction challenge's ground truth, as exported from the devkit."""

from pathlib import Path

import numpy as np

from jaxeval.data.scenes import Info, Role, Scenes, Source
from jaxeval.errors import InputError
from jaxeval.limits import MAX_ID_CHARACTERS, check_limit
from jaxeval.nuscenes.json_files import as_array, load_json

PRED_LEN, DT = 12, 0.5
FILE_NAME = "ground_truth.json"
VERSION = "nuScenes prediction challenge"
CREDIT = "Data: nuScenes by Caesar et al. (CVPR 2020), Motional, for non-commercial use."


def read(data: Path) -> Source:
    """Ground truth from a JSON object that maps "<instance>_<sample>" to 12 global (x, y) points.

    Each sample is a scene. The file holds no history, so it serves to score files and not to run predictors.
    """
    path = data / FILE_NAME if data.is_dir() else data
    truth = load_json(path)
    if not isinstance(truth, dict) or not truth:
        raise InputError(f'{path} must be a JSON object that maps "<instance>_<sample>" to 12 points')
    entries = []
    for token, points in truth.items():
        instance, _, sample = token.partition("_")
        if not instance or not sample:
            raise InputError(f'{path}: the key {token[:80]!r} is not "<instance>_<sample>"')
        check_limit(len(token), MAX_ID_CHARACTERS, f"characters in a key of {path}")
        future = as_array(points, (PRED_LEN, 2), f"{path}: the ground truth of {token}")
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
    info = Info("nuscenes", VERSION, "nuscenes", "nuscenes", 1, PRED_LEN, DT, notes=(CREDIT,))
    return Source(info, [scenes], len(recording))
