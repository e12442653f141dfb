"""Writes prepared data: each array's rows end to end, in a folder for each bucket of agent counts."""

import dataclasses
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from jaxeval.data.scenes import Info, Ragged, Role, Scenes, Source, ragged_range, scene_name
from jaxeval.data.store.arrays import ArrayWriter
from jaxeval.data.store.batch import Observed
from jaxeval.data.store.digests import Digests
from jaxeval.data.store.manifest import (
    AGENT,
    COUNT,
    EXTRA,
    GROUP,
    MAP,
    SCENE,
    SHARED,
    Declared,
    Manifest,
    bucket_folder,
    bucket_width,
)
from jaxeval.data.store.texts import TextTable
from jaxeval.errors import InputError
from jaxeval.files import naming_failure
from jaxeval.kinematics import backward_differences
from jaxeval.limits import MAX_AGENTS, check_limit
from jaxeval.progress import progress_bar

_VISIBLE = {*Observed._fields, "asked", "recording", "frame", "origin"}


def write_store(source: Source, folder: Path) -> None:
    """Streams the source into an empty folder. The manifest comes last, so unfinished data never opens."""
    with (
        ThreadPoolExecutor(1) as hasher,
        progress_bar(f"Preparing {source.info.dataset}", source.scene_count) as advance,
    ):
        writer = _Writer(source, folder, hasher)
        for chunk in source.chunks:
            if len(chunk.agent_count):
                writer.add(chunk)
                advance(len(chunk.agent_count))
    writer.finish(source.closing_notes())


class _Writer:
    def __init__(self, source: Source, folder: Path, hasher: Executor) -> None:
        """`hasher` takes the digests of a chunk while it is written."""
        self._info, self._folder, self._hasher, self._scenes = source.info, folder, hasher, 0
        self._files: dict[str, ArrayWriter] = {}
        self._declared: dict[str, Declared] = {}
        self._texts, self._digests = TextTable(), Digests(source.shared)
        for name, array in source.shared.items():
            self._append(SHARED, MAP + name, SHARED, array)

    def add(self, chunk: Scenes) -> None:
        fullest = int(chunk.agent_count.argmax())
        place = scene_name(chunk.recording[fullest], chunk.frame[fullest])
        check_limit(int(chunk.agent_count[fullest]), MAX_AGENTS, f"agents in {place}")
        chunk, heading = _completed(chunk, self._info)
        hashed = self._hasher.submit(self._digests.update, chunk)
        axes = _by_axis(chunk, heading, self._info, first_index=self._scenes)
        widths = bucket_width(chunk.agent_count)
        for axis, part in axes.items():
            arrays = {name: self._encoded(array) for name, array in part.arrays.items()}
            starts = np.cumsum(part.count) - part.count
            for width in sorted(set(widths.tolist())):
                scenes = np.flatnonzero(widths == width)
                rows = ragged_range(starts[scenes], part.count[scenes])
                for name, array in arrays.items():
                    share = array if len(rows) == len(array) else array.take(rows, axis=0)
                    self._append(bucket_folder(width), name, axis, share, _is_text(part.arrays[name]))
        self._scenes += len(widths)
        hashed.result()

    def finish(self, notes: tuple[str, ...]) -> None:
        if not self._scenes:
            raise InputError(f"the {self._info.dataset} data holds no scene with an agent to score")
        rows = {file: writer.rows for file, writer in sorted(self._files.items())}
        info = dataclasses.replace(self._info, notes=(*self._info.notes, *notes))
        manifest = Manifest(info, self._digests.finish(), self._declared, rows)
        with naming_failure(self._folder):
            for file, writer in self._files.items():
                writer.finish(manifest.salt(file))
            manifest.write(self._folder)

    def _encoded(self, array: np.ndarray) -> np.ndarray:
        if not _is_text(array):
            return array
        codes, table = self._texts.add(array)
        for name, rows in table.items():
            self._append(SHARED, name, SHARED, rows)
        return codes

    def _append(self, folder: str, name: str, axis: str, array: np.ndarray, is_text: bool = False) -> None:
        is_visible = axis != SHARED and (name in _VISIBLE or name.startswith(MAP))
        first = Declared(axis, array.dtype.str, array.shape[1:], is_visible, is_text)
        declared, file = self._declared.setdefault(name, first), f"{folder}/{name}.npy"
        with naming_failure(self._folder / file):
            if file not in self._files:
                like = np.empty((0, *declared.row_shape), declared.dtype)
                self._files[file] = ArrayWriter(self._folder / file, like)
            self._files[file].append(array)


def _is_text(array: np.ndarray) -> bool:
    return array.dtype.kind in "USO"


def _completed(chunk: Scenes, info: Info) -> tuple[Scenes, np.ndarray]:
    """The chunk with its velocity, types and float32 arrays, and the observed heading."""
    past = np.s_[:, : info.obs_len]
    velocity, heading = chunk.velocity, None if chunk.heading is None else chunk.heading[past]
    if velocity is None or heading is None:
        position = np.ascontiguousarray(chunk.position[past])
        differences, direction = backward_differences(position, chunk.valid[past], info.dt)
        velocity = differences if velocity is None else velocity
        heading = direction if heading is None else heading
    floats = {"velocity": velocity, "heading": chunk.heading, "size": chunk.size}
    agent_type = np.zeros(len(chunk.role)) if chunk.agent_type is None else chunk.agent_type
    completed = dataclasses.replace(
        chunk,
        agent_type=agent_type.astype(np.int8),
        **{name: array.astype(np.float32, copy=False) for name, array in floats.items() if array is not None},  # type: ignore[arg-type]
    )
    return completed, heading.astype(np.float32, copy=False)


def _by_axis(chunk: Scenes, heading: np.ndarray, info: Info, first_index: int) -> dict[str, Ragged]:
    """Every array to store, under its name in the store."""
    past, future = np.s_[:, : info.obs_len], np.s_[:, info.obs_len :]
    role = chunk.role.astype(np.int8)
    asked = np.full_like(role, Role.SCORED) if chunk.asked is None else np.maximum(chunk.asked, role)
    per_agent = {
        **{name: getattr(chunk, name) for name in ("agent_id", "velocity", "agent_type", "size", "is_ego")},
        "role": role,
        "asked": asked.astype(np.int8),
        "position": chunk.position[past],
        "heading": heading,
        "valid": chunk.valid[past],
        "target": chunk.position[future],
        "target_valid": chunk.valid[future],
        "target_heading": None if chunk.heading is None else chunk.heading[future],
        **{(GROUP if name in info.slices else EXTRA) + name: array for name, array in chunk.extras.items()},
    }
    axes = {AGENT: Ragged(chunk.agent_count, {name: a for name, a in per_agent.items() if a is not None})}
    for axis, part in chunk.map.items():
        axes[axis] = Ragged(part.count, {MAP + name: array for name, array in part.arrays.items()})

    scenes = len(chunk.agent_count)
    scene_of_agent = np.repeat(np.arange(scenes), chunk.agent_count)
    counts = {axis: part.count for axis, part in axes.items()}
    for name, roles in (("role", role), ("asked", asked)):
        for level in (Role.SECONDARY, Role.SCORED):
            counts[f"{name}_{level}"] = np.bincount(scene_of_agent[roles >= level], minlength=scenes)
    per_scene = {
        "index": first_index + np.arange(scenes, dtype=np.int64),
        "recording": chunk.recording,
        "frame": chunk.frame,
        "row": chunk.row.astype(np.int32),
        "origin": chunk.origin.astype(np.float64),
        **{COUNT + name: count.astype(np.int32) for name, count in counts.items()},
    }
    return {SCENE: Ragged(np.ones(scenes, np.int64), per_scene), **axes}
