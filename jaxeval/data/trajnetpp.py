"""TrajNet++: scenes that each score one primary agent, and its submission format."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxeval.data import plausibility
from jaxeval.data.agent_types import AgentType
from jaxeval.data.predictions.ndjson import index_in, read_predictions, write_predictions
from jaxeval.data.predictions.tables import number_rows
from jaxeval.data.readers.releases import find_files
from jaxeval.data.recording import Recording
from jaxeval.data.scenes import Info, Role, Scenes, Source, ragged_range
from jaxeval.data.tables.ndjson import read_ndjson
from jaxeval.data.tables.table import Table
from jaxeval.data.windows import check_lengths
from jaxeval.errors import InputError

__all__ = ["read", "read_predictions", "write_predictions"]

TAGS = ("static", "linear", "interacting", "non_interacting")
CREDIT = "Format and tags: TrajNet++ by Kothari, Kreiss and Alahi. The recordings have their own authors."
_USUAL_FPS, _MAX_FPS = 2.5, 1000
_CHUNK_POINTS = 2**19


def read(data: Path | None, *, obs_len: int = 9, pred_len: int = 12, unit: str | None = None) -> Source:
    """Reads the scenes of an ndjson file, or of a folder of them.

    Scene 7 of biwi_hotel.ndjson is named "biwi_hotel/7".

    A scene holds its primary agent, then by id every neighbour seen before the first predicted frame.
    `unit="m"` says that the positions are metres, however fast the agents move.
    """
    check_lengths(obs_len, pred_len)
    if unit not in (None, "m"):
        raise InputError(f"TrajNet++'s files are in metres, not {unit}: convert their positions first")
    files, skipped = [], []
    found = find_files(data, "trajnetpp", "*.ndjson")
    for name, path in found.items():
        scenes, tracks = read_ndjson(path)
        if "mode" in tracks:
            skipped.append(path.name)
        else:
            files.append(_Truth(name, scenes, tracks, obs_len, pred_len))
    if not files:
        raise InputError(f"{data} holds predictions, not the true tracks")
    for file in files:
        if unit is None:
            file.check_speed()
        if (file.has_future, file.fps) != (files[0].has_future, files[0].fps):
            differs = "frame rate" if file.fps != files[0].fps else "having a future"
            raise InputError(f"{files[0].name} and {file.name} differ in {differs}: read each on its own")
    info = Info(
        dataset="trajnetpp",
        version="TrajNet++ ndjson",
        protocol="trajnetpp",
        windows="trajnetpp",
        obs_len=obs_len,
        pred_len=pred_len,
        dt=1 / files[0].fps,
        options={} if unit is None else {"unit": unit},
        slices={"tag": TAGS},
        has_future=files[0].has_future,
        notes=(
            CREDIT,
            *found.notes,
            *([f"Left out, as files of predictions: {', '.join(skipped)}."] if skipped else []),
        ),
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

        # Where a test file's scenes overlap, one scene's history holds some of another's future.
        is_test = _only_observed(tracks.whole("frame"), self.start, self.start + obs_len * self.stride)
        if is_test:  # each scene of a test file may repeat the rows that it shares with another
            first, _ = number_rows(tracks.whole("frame"), tracks.whole("id"), *tracks.points().T)
            tracks = tracks.take(np.isin(np.arange(len(tracks.numbers["x"])), first))
        frame, agent = tracks.whole("frame"), tracks.whole("id")
        self.rows = Recording.from_rows(name, frame, agent, tracks.points(), where=tracks.where)
        self.frames, rank = np.unique(self.rows.frame, return_inverse=True)
        self.keys = self.rows.agent * len(self.frames) + rank  # ascending, as the rows are sorted
        self.by_frame = np.argsort(rank, kind="stable")
        ordered = self.rows.frame[self.by_frame]
        self.first_row = np.searchsorted(ordered, self.start)
        self.row_count = np.searchsorted(ordered, self.start + obs_len * self.stride) - self.first_row

        self.primary_index = index_in(self.rows.agent_names, self.primary)
        present = self._track_rows(np.arange(len(ids)), self.primary_index) >= 0
        self.has_future = not is_test and bool(present[:, obs_len:].any())
        absent = ~present[:, : self.steps if self.has_future else obs_len].all(axis=1)
        scenes.refuse(absent, "the primary agent of scene {} misses a frame: the file may be cut off", ids)

    def check_speed(self) -> None:
        plausibility.check_speed(dataclasses.replace(self.rows, stride=int(self.stride.min())), 1 / self.fps)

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
            role = np.where(neighbour, Role.CONTEXT, Role.SCORED)
            yield Scenes(
                recording=self.scene_names[scenes].astype(text),
                frame=(self.start + (self.obs_len - 1) * self.stride)[scenes],
                row=np.zeros(len(scenes), int),
                origin=origin,
                agent_count=counts,
                agent_id=self.rows.agent_names[agent],
                role=role,
                position=np.where(valid[..., None], position, 0).astype(np.float32),
                valid=valid,
                extras={"tag": self.tag[scene], "frame_stride": self.stride[scene]},
                agent_type=np.full(len(role), AgentType.PEDESTRIAN),
                asked=role,
            )

    def _track_rows(self, scene: np.ndarray, agent: np.ndarray) -> np.ndarray:
        """`[N, steps]` the row of each agent at each of its scene's frames, or -1."""
        frames = self.start[scene, None] + self.stride[scene, None] * np.arange(self.steps)
        rank = index_in(self.frames, frames)
        return np.where(rank < 0, -1, index_in(self.keys, agent[:, None] * len(self.frames) + rank))


def _only_observed(frames: np.ndarray, start: np.ndarray, end: np.ndarray) -> bool:
    """Whether each frame lies in some scene's history, from its `start` to just before its `end`."""
    frames = np.unique(frames)
    begun, ended = (np.searchsorted(np.sort(bound), frames, side="right") for bound in (start, end))
    return bool((begun > ended).all())
