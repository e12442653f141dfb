"""Reads, checks and writes TrajNet++'s submissions."""

import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxeval.data.predictions.leaderboard import require_own_format
from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.data.predictions.tables import PointGrid, number_rows
from jaxeval.data.predictions.value import Predictions
from jaxeval.data.readers.releases import find_files
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.tables.ndjson import read_ndjson
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing


def index_in(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each value is, or -1."""
    index = np.minimum(np.searchsorted(ascending, values), len(ascending) - 1)
    return np.where(ascending[index] == values, index, -1)


class _SceneIndex(NamedTuple):
    """One truth file's scenes, by ascending id."""

    id: np.ndarray
    name: np.ndarray
    present: np.ndarray
    stride: np.ndarray
    primary: np.ndarray
    place: np.ndarray  # in the order of the true file


def _scenes_by_file(data: Dataset) -> dict[str, _SceneIndex]:
    found: dict[str, list[tuple]] = {}
    for batch in data.select(context=False).batches(4096):
        stride, primary = batch.extras["frame_stride"][:, 0], batch.agent_id[:, 0]
        columns = (batch.recording, batch.frame, stride, primary, batch.index)
        for name, *rest in zip(*(column[batch.index >= 0].tolist() for column in columns), strict=True):
            file, _, scene = name.rpartition("/")
            found.setdefault(file, []).append((int(scene), name, *rest))
    return {
        file: _SceneIndex(*map(np.array, zip(*sorted(rows), strict=True))) for file, rows in found.items()
    }


def _files_for(path: Path, truth: dict[str, _SceneIndex]) -> dict[str, Path]:
    files = dict(find_files(path, "trajnetpp", "*.ndjson"))
    if len(truth) == len(files) == 1:
        files = dict(zip(truth, files.values(), strict=True))
    if missing := [name for name in truth if name not in files]:
        raise InputError(
            f"{path} has no {missing[0]}.ndjson. The data has {len(truth)} files: give a folder with "
            "predictions under each one's name, or one true file as --data"
        )
    return files


def read_predictions(path: StrPath, data: Dataset) -> Predictions:
    """Reads a TrajNet++ submission.

    A neighbour is NaN at the steps where the file has NaN or nothing for it.

    Args:
        path: One ndjson file, or a folder whose files are named as the true ones.
        data: The prepared true scenes.
    """
    wanted = _scenes_by_file(data)
    truth = _scenes_by_file(data.whole) if data.subset else wanted
    files = _files_for(Path(path), wanted)
    parts = [_read_submission(files[name], truth[name], data.info.pred_len) for name in wanted]
    if len(parts) == 1:
        return parts[0]
    modes = max(part.positions.shape[1] for part in parts)

    def joined(field: str) -> np.ndarray:
        arrays = [getattr(part, field) for part in parts]
        if arrays[0].ndim > 1:
            arrays = [np.pad(a, [(0, 0), (0, modes - a.shape[1])] + [(0, 0)] * (a.ndim - 2)) for a in arrays]
        return np.concatenate(arrays)

    recording, frame, agent_id, positions = map(joined, ("recording", "frame", "agent_id", "positions"))
    return Predictions(
        str(path), recording, frame, agent_id, positions, mode_valid=joined("mode_valid"), lists_absent=True
    )


def _read_submission(path: Path, scenes: _SceneIndex, steps: int) -> Predictions:
    _, tracks = read_ndjson(path)
    if "mode" not in tracks:
        raise InputError(f"{path} holds no predictions: its tracks have no prediction_number")
    tracks = tracks.take(~np.isnan(tracks.numbers["mode"]))  # the others repeat what was observed
    scene_id, frame, agent_id, mode = (tracks.whole(field) for field in ("scene", "frame", "id", "mode"))
    tracks.refuse(mode < 0, "prediction_number is {}, and must count from 0", mode)
    scene = index_in(scenes.id, scene_id)
    tracks.refuse(scene < 0, "scene {} is not in the data", scene_id)
    step, rest = np.divmod(frame - scenes.present[scene], scenes.stride[scene])
    outside = (rest != 0) | (step < 1) | (step > steps)
    tracks.refuse(outside, f"frame {{}} is not one of the {steps} that its scene predicts", frame)

    first, agent = number_rows(scene, agent_id)
    keys = (str(path), scenes.name[scene[first]], scenes.present[scene[first]], agent_id[first])
    names = Predictions(*keys, np.broadcast_to(0.0, (len(first), 1, steps, 2)))
    grid = PointGrid(tracks, names, agent, mode, step - 1)
    grid.require_whole_modes(agent_id[first] == scenes.primary[scene[first]])
    points = np.stack([tracks.numbers["x"], tracks.numbers["y"]], axis=1)
    return Predictions(*keys, grid.spread(points, np.nan), mode_valid=grid.mode_valid, lists_absent=True)


def check_upload(path: StrPath, data: Dataset, protocol: str) -> None:
    """What the official evaluator demands beyond forecasts that can be scored."""
    require_own_format(path, "ndjson files", "jaxeval.data.trajnetpp.write_predictions")
    truth = _scenes_by_file(data)
    files = _files_for(Path(path), truth)
    for name, scenes in truth.items():
        lines, _ = read_ndjson(files[name])
        listed = np.stack([lines.numbers["id"], lines.numbers["primary"]])
        if not np.array_equal(listed, np.stack([scenes.id, scenes.primary])[:, np.argsort(scenes.place)]):
            raise InputError(
                f"{files[name]} needs a scene line for each of the {len(scenes.id):,} true scenes, in their "
                "order and with their primary agents: the official evaluator pairs them by position"
            )


def write_predictions(path: StrPath, predictions: Predictions, data: Dataset) -> None:
    """Writes a TrajNet++ submission. Positions keep their full precision.

    The official evaluator wants rows even for neighbours that cannot be forecast, so those get rows of NaN. A
    neighbour that could be forecast but was left out gets no rows, and the file then has no Col-I.

    Args:
        path: The ndjson file to write.
        predictions: The forecasts, such as those from `jaxeval.predict`.
        data: The prepared true scenes, which must have been read from one file.
    """
    scenes, *others = _scenes_by_file(data).values()
    if others:
        raise InputError("a submission has a file for each true file: prepare and write them one at a time")
    matched, info = MatchedPredictions(predictions, data, neighbours=True), data.info
    agents_of = defaultdict(list)
    for agent in np.flatnonzero(~matched.left_out).tolist():
        agents_of[int(matched.scenes.index[matched.scene[agent]])].append(agent)
    counted, absent = predictions.counted_modes, {0: [[np.nan, np.nan]] * info.pred_len}

    def modes_of(row: int) -> dict[int, list[list[float]]]:
        modes = [] if row < 0 else np.flatnonzero(counted[row]).tolist()
        return {mode: predictions.positions[row, mode].tolist() for mode in modes} or absent

    in_order = (column[np.argsort(scenes.place)].tolist() for column in scenes)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        for scene, _, present, stride, primary, place in zip(*in_order, strict=True):
            start, end = present - (info.obs_len - 1) * stride, present + info.pred_len * stride
            header = {"id": scene, "p": primary, "s": start, "e": end, "fps": round(1 / info.dt, 9), "tag": 0}
            print(json.dumps({"scene": header}), file=file)
            for agent in agents_of[place]:
                agent_id = int(matched.agents.agent_id[agent])
                for mode, points in modes_of(matched.rows[agent]).items():
                    for step, (x, y) in enumerate(points, 1):
                        track = {"f": present + step * stride, "p": agent_id, "x": x, "y": y}
                        track |= {"prediction_number": mode, "scene_id": scene}
                        print(json.dumps({"track": track}), file=file)
