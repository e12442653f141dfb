"""TrajNet++: scenes that each score one primary agent, and its submission format."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxeval.data.predictions.rows import Predictions
from jaxeval.data.predictions.tables import PointGrid, number_rows
from jaxeval.data.readers.releases import find_files
from jaxeval.data.recording import Recording
from jaxeval.data.scenes import Info, Role, Scenes, Source, ragged_range
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.tables.ndjson import read_ndjson
from jaxeval.data.tables.table import Table
from jaxeval.data.windows import check_lengths
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing

TAGS = ("static", "linear", "interacting", "non_interacting")
CREDIT = "Format and tags: TrajNet++ by Kothari, Kreiss and Alahi. The recordings have their own authors."
_USUAL_FPS, _MAX_FPS = 2.5, 1000
_CHUNK_POINTS = 2**19


def read(data: Path | None, *, obs_len: int = 9, pred_len: int = 12) -> Source:
    """The scenes of an ndjson file or a folder of them. Scene 7 of biwi_hotel.ndjson is "biwi_hotel/7".

    A scene holds its primary agent, then by id every neighbour seen before the first predicted frame.
    """
    check_lengths(obs_len, pred_len)
    files, skipped = [], []
    for name, path in find_files(data, "trajnetpp", "*.ndjson").items():
        scenes, tracks = read_ndjson(path)
        if "mode" in tracks:
            skipped.append(path.name)
        else:
            files.append(_Truth(name, scenes, tracks, obs_len, pred_len))
    if not files:
        raise InputError(f"{data} holds predictions, not the true tracks")
    for file in files:
        if (file.has_future, file.fps) != (files[0].has_future, files[0].fps):
            differs = "frame rate" if file.fps != files[0].fps else "having a future"
            raise InputError(f"{files[0].name} and {file.name} differ in {differs}: read them apart")
    info = Info(
        dataset="trajnetpp",
        version="TrajNet++ ndjson",
        protocol="trajnetpp",
        windows="trajnetpp",
        obs_len=obs_len,
        pred_len=pred_len,
        dt=1 / files[0].fps,
        slices={"tag": TAGS},
        has_future=files[0].has_future,
        notes=(CREDIT, *([f"Left out, as files of predictions: {', '.join(skipped)}."] if skipped else [])),
    )
    text = np.result_type(*(file.scene_names for file in files))
    chunks = (chunk for file in files for chunk in file.chunks(text))
    return Source(info, chunks, sum(len(file.scene_names) for file in files))


class _Truth:
    """One file's checked scenes."""

    def __init__(self, name: str, scenes: Table, tracks: Table, obs_len: int, pred_len: int) -> None:
        if "id" not in scenes:
            raise InputError(f"{scenes.source} has no scene lines")
        self.name, self.obs_len, self.steps = name, obs_len, obs_len + pred_len
        ids, self.primary, self.start = (scenes.whole(field) for field in ("id", "primary", "first frame"))
        first, index = number_rows(ids)
        scenes.refuse(first[index] != np.arange(len(ids)), "scene {} appears again", ids)
        self.scene_names = np.array([f"{name}/{scene}" for scene in ids.tolist()])
        self.stride, rest = np.divmod(scenes.whole("last frame") - self.start, self.steps - 1)
        scenes.refuse(
            (rest != 0) | (self.stride < 1), f"scene {{}} does not span {self.steps} even steps", ids
        )
        fps = np.nan_to_num(scenes.numbers["fps"], nan=_USUAL_FPS)
        scenes.refuse((fps <= 0) | (fps > _MAX_FPS), f"fps is {{}}, not between 0 and {_MAX_FPS}", fps)
        scenes.refuse(fps != fps[0], f"fps is {{}}, and {fps[0]:g} in the first scene", fps)
        self.fps, tag = float(fps[0]), np.nan_to_num(scenes.numbers["tag"])
        scenes.refuse(~np.isin(tag, range(len(TAGS) + 1)), f"the tag is {{}}, not 1 to {len(TAGS)}", tag)
        self.tag = tag.astype(np.int8) - 1

        frame, agent = tracks.whole("frame"), tracks.whole("id")
        self.rows = Recording.from_rows(name, frame, agent, tracks.points(), where=tracks.where)
        self.frames, rank = np.unique(self.rows.frame, return_inverse=True)
        self.keys = self.rows.agent * len(self.frames) + rank  # ascending, as the rows are sorted
        self.by_frame = np.argsort(rank, kind="stable")
        ordered = self.rows.frame[self.by_frame]
        self.first_row = np.searchsorted(ordered, self.start)
        self.row_count = np.searchsorted(ordered, self.start + obs_len * self.stride) - self.first_row

        self.primary_index = _index_in(self.rows.agent_names, self.primary)
        present = self._track_rows(np.arange(len(ids)), self.primary_index) >= 0
        self.has_future = bool(present[:, obs_len:].any())
        absent = ~present[:, : self.steps if self.has_future else obs_len].all(axis=1)
        scenes.refuse(absent, "the primary agent of scene {} misses a frame: the file may be cut off", ids)

    def chunks(self, text: np.dtype) -> Iterator[Scenes]:
        chunk_of_scene = np.cumsum(self.row_count) * self.steps // self.obs_len // _CHUNK_POINTS
        for scenes in np.split(np.arange(len(self.start)), np.flatnonzero(np.diff(chunk_of_scene)) + 1):
            seen = self.by_frame[ragged_range(self.first_row[scenes], self.row_count[scenes])]
            scene, agent = np.repeat(scenes, self.row_count[scenes]), self.rows.agent[seen]
            neighbour = agent != self.primary_index[scene]
            first, _ = number_rows(scene, neighbour, agent)
            scene, agent, neighbour = scene[first], agent[first], neighbour[first]
            rows = self._track_rows(scene, agent)
            valid = rows >= 0
            if not self.has_future:
                valid[:, self.obs_len :] = False
            origin, counts = (
                self.rows.position[rows[~neighbour, self.obs_len - 1]],
                np.bincount(scene - scenes[0]),
            )
            position = self.rows.position[rows] - np.repeat(origin, counts, axis=0)[:, None]
            yield Scenes(
                recording=self.scene_names[scenes].astype(text),
                frame=(self.start + (self.obs_len - 1) * self.stride)[scenes],
                row=np.zeros(len(scenes), int),
                origin=origin,
                agent_count=counts,
                agent_id=self.rows.agent_names[agent],
                role=np.where(neighbour, Role.CONTEXT, Role.SCORED),
                position=np.where(valid[..., None], position, 0).astype(np.float32),
                valid=valid,
                extras={"tag": self.tag[scene], "frame_stride": self.stride[scene]},
            )

    def _track_rows(self, scene: np.ndarray, agent: np.ndarray) -> np.ndarray:
        """`[N, steps]` the row of each agent at each of its scene's frames, or -1."""
        frames = self.start[scene, None] + self.stride[scene, None] * np.arange(self.steps)
        rank = _index_in(self.frames, frames)
        return np.where(rank < 0, -1, _index_in(self.keys, agent[:, None] * len(self.frames) + rank))


def _index_in(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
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


def _scenes_by_file(data: Dataset) -> dict[str, _SceneIndex]:
    found: dict[str, list[tuple]] = {}
    for batch in data.select(context=False).batches(4096):
        columns = (batch.recording, batch.frame, batch.extras["frame_stride"][:, 0], batch.agent_id[:, 0])
        for name, *rest in zip(*(column[batch.index >= 0].tolist() for column in columns), strict=True):
            file, _, scene = name.rpartition("/")
            found.setdefault(file, []).append((int(scene), name, *rest))
    return {
        file: _SceneIndex(*map(np.array, zip(*sorted(rows), strict=True))) for file, rows in found.items()
    }


def read_predictions(path: StrPath, data: Dataset) -> Predictions:
    """Reads a submission: one ndjson file, or a folder whose files are named as the true ones.

    A neighbour is NaN at the steps where the file has NaN or nothing for it.
    """
    path, truth = Path(path), _scenes_by_file(data)
    files = find_files(path, "trajnetpp", "*.ndjson")
    if len(truth) == len(files) == 1:
        files = dict(zip(truth, files.values(), strict=True))
    if missing := [name for name in truth if name not in files]:
        raise InputError(
            f"{path} has no {missing[0]}.ndjson. The data has {len(truth)} files: give a folder with "
            "predictions under each one's name, or one true file as --data"
        )
    parts = [_read_submission(files[name], scenes, data.info.pred_len) for name, scenes in truth.items()]
    if len(parts) == 1:
        return parts[0]
    modes = max(part.positions.shape[1] for part in parts)

    def joined(field: str) -> np.ndarray:
        arrays = [getattr(part, field) for part in parts]
        if arrays[0].ndim > 1:
            arrays = [np.pad(a, [(0, 0), (0, modes - a.shape[1])] + [(0, 0)] * (a.ndim - 2)) for a in arrays]
        return np.concatenate(arrays)

    recording, frame, agent_id, positions = map(joined, ("recording", "frame", "agent_id", "positions"))
    return Predictions(str(path), recording, frame, agent_id, positions, mode_valid=joined("mode_valid"))


def _read_submission(path: Path, scenes: _SceneIndex, steps: int) -> Predictions:
    _, tracks = read_ndjson(path)
    if "mode" not in tracks:
        raise InputError(f"{path} holds no predictions: its tracks have no prediction_number")
    tracks = tracks.take(~np.isnan(tracks.numbers["mode"]))  # the others repeat what was observed
    scene_id, frame, agent_id, mode = (tracks.whole(field) for field in ("scene", "frame", "id", "mode"))
    tracks.refuse(mode < 0, "prediction_number is {}, and must count from 0", mode)
    scene = _index_in(scenes.id, scene_id)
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
    return Predictions(*keys, grid.spread(points, np.nan), mode_valid=grid.mode_valid)


def write_predictions(path: StrPath, predictions: Predictions, data: Dataset) -> None:
    """Writes a submission for data read from one file. Positions keep their full precision."""
    scenes, *others = _scenes_by_file(data).values()
    if others:
        raise InputError("a submission has a file for each true file: prepare and write them one at a time")
    rows_of: dict[str, list[int]] = {name: [] for name in scenes.name.tolist()}
    for row, name in enumerate(predictions.recording.tolist()):
        if name not in rows_of:
            raise InputError(
                f"{predictions.source} predicts {predictions.name_row(row)}, which the data lacks"
            )
        rows_of[name].append(row)
    info, valid = data.info, predictions.mode_valid
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        for scene, name, present, stride, primary in zip(
            *(column.tolist() for column in scenes), strict=True
        ):
            start, end = present - (info.obs_len - 1) * stride, present + info.pred_len * stride
            header = {"id": scene, "p": primary, "s": start, "e": end, "fps": round(1 / info.dt, 9), "tag": 0}
            print(json.dumps({"scene": header}), file=file)
            for row in rows_of[name]:
                agent = int(predictions.agent_id[row])
                for mode, points in enumerate(predictions.positions[row].tolist()):
                    for step, (x, y) in enumerate(points if valid is None or valid[row, mode] else [], 1):
                        track = {"f": present + step * stride, "p": agent, "x": x, "y": y}
                        track |= {"prediction_number": mode, "scene_id": scene}
                        print(json.dumps({"track": track}), file=file)
