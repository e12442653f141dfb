"""An open folder of prepared data, which turns chosen scenes into one padded batch."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxeval.data.map_types import POLYLINE_POINTS
from jaxeval.data.scenes import Role, ragged_range
from jaxeval.data.store.arrays import Rows, Runs, StoredArray, rows_of
from jaxeval.data.store.batch import Batch, Map, Observed, SceneId
from jaxeval.data.store.manifest import AGENT, COUNT, EXTRA, GROUP, MAP, SCENE, SHARED, Manifest, read_fields
from jaxeval.data.store.texts import CHARACTERS, SPANS, texts_of
from jaxeval.errors import InputError

_NAME_WIDTH = 64  # names are padded to a multiple of this, so that most data sets share one shape
_TRUE_FUTURE = ("target", "target_valid", "target_heading")
_LONG_RUN_BYTES = 2048  # from this size, copying scene by scene beats gathering and scattering rows


class Bucket:
    """The scenes that fit one padded agent count."""

    def __init__(self, width: int, arrays: Mapping[str, StoredArray]) -> None:
        self.width, self.arrays = width, arrays
        self._columns: dict[str, np.ndarray] = {}
        self._starts: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return self.arrays["index"].shape[0]

    def column(self, name: str) -> np.ndarray:
        """The whole of an array with a few bytes for each scene, which is kept for planning batches."""
        if name not in self._columns:
            self._columns[name] = np.array(self.arrays[name].read())
        return self._columns[name]

    def count(self, what: str, scenes: Rows = np.s_[:]) -> np.ndarray:
        """Each scene's number of rows on an axis, or of agents with at least a role such as "role_3"."""
        return self.column(COUNT + what)[scenes]

    def runs(self, axis: str, scenes: np.ndarray) -> Runs:
        """The rows of each of these scenes on an axis."""
        if axis == SCENE:
            return Runs(scenes, scenes + 1)
        if axis not in self._starts:
            self._starts[axis] = np.concatenate([[0], np.cumsum(self.count(axis), dtype=np.int64)])
        return Runs(self._starts[axis][scenes], self._starts[axis][scenes + 1])


class Part(NamedTuple):
    """Some of a bucket's scenes, by their places in it."""

    bucket: Bucket
    scenes: np.ndarray


@dataclasses.dataclass(frozen=True)
class BatchShape:
    """A batch's padded sizes: its scenes, its agents to predict, and its rows on each axis that is read.

    Without `has_future`, the true future is not read, and has no steps.
    """

    scenes: int
    to_predict: int
    rows: Mapping[str, int]
    has_future: bool = True


class StoreReader:
    """The arrays of one folder in the current format."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        by_folder: dict[str, dict[str, StoredArray]] = {SHARED: {}}
        on_damage = functools.partial(_check_not_replaced, folder, manifest)
        for file, rows in manifest.files.items():
            parent, _, name = file.removesuffix(".npy").partition("/")
            declared = manifest.arrays[name]
            shape, salt = (rows, *declared.row_shape), manifest.salt(file)
            array = StoredArray(folder / file, np.dtype(declared.dtype), shape, salt, on_damage)
            by_folder.setdefault(parent, {})[name] = array
        self.shared = by_folder.pop(SHARED)
        buckets = (Bucket(int(name.rpartition("_")[2]), arrays) for name, arrays in by_folder.items())
        self.buckets = sorted(buckets, key=lambda bucket: bucket.width)
        self.map_axes = sorted({array.axis for array in manifest.arrays.values()} - {SCENE, AGENT, SHARED})

    def texts(self, codes: np.ndarray) -> np.ndarray:
        return texts_of(codes, self.shared[CHARACTERS], self.shared[SPANS])

    def parts_of(self, indices: np.ndarray) -> list[Part]:
        """The scenes with these values of `Batch.index`, in this order."""
        bucket, place = (table[indices] for table in self._locations)
        runs = np.split(np.arange(len(indices)), np.flatnonzero(np.diff(bucket)) + 1)
        return [Part(self.buckets[bucket[run[0]]], place[run]) for run in runs if len(run)]

    @functools.cached_property
    def _locations(self) -> tuple[np.ndarray, np.ndarray]:
        """For each `Batch.index`, the number of its bucket and its place there."""
        scenes = sum(map(len, self.buckets))
        numbers, places = np.empty(scenes, np.int8), np.empty(scenes, np.int32)
        for number, bucket in enumerate(self.buckets):
            numbers[bucket.column("index")], places[bucket.column("index")] = number, np.arange(len(bucket))
        return numbers, places

    def batch(self, parts: Sequence[Part], shape: BatchShape, scored_from: Role, *, context: bool) -> Batch:
        """The parts' scenes, one after another. Without `context`, they hold their scored agents alone."""
        arrays = self._padded(parts, shape, Role.CONTEXT if context else scored_from)
        arrays["index"][sum(len(part.scenes) for part in parts) :] = -1
        scored = arrays["role"] >= scored_from
        visible = {name: array for name, array in arrays.items() if self.manifest.arrays[name].visible}
        return Batch(
            observed=self._observed(visible, shape, scored_from),
            valid=arrays["target_valid"] & scored[..., None],
            target_heading=arrays.get("target_heading"),
            scored=scored,
            drivable=None,
            has_context=context and self.manifest.info.has_context,
            groups=_with_prefix(GROUP, arrays),
            extras=_with_prefix(EXTRA, arrays),
            **{name: arrays[name] for name in ("target", "target_valid", "agent_id")},
            **{name: arrays[name] for name in ("index", "recording", "frame", "row", "origin")},
        )

    @functools.cached_property
    def _name_width(self) -> int:
        codes = np.unique(np.concatenate([bucket.arrays["recording"].read() for bucket in self.buckets]))
        longest = int(self.shared[SPANS].read(codes)[:, 1].max(initial=1))
        return longest + -longest % _NAME_WIDTH

    def _observed(self, visible: Mapping[str, np.ndarray], shape: BatchShape, scored_from: Role) -> Observed:
        to_predict = visible["asked"] >= scored_from
        slots = np.full((shape.scenes, shape.to_predict), -1, np.int32)
        slots[np.arange(shape.to_predict) < to_predict.sum(axis=1)[:, None]] = np.nonzero(to_predict)[1]
        map_arrays = _with_prefix(MAP, visible)
        names = visible["recording"].astype(f"U{self._name_width}")
        place = np.concatenate([visible["frame"][:, None], visible["origin"]], axis=1, dtype=np.float64)
        return Observed(
            **{name: visible[name] for name in ("position", "velocity", "heading", "valid", "agent_type")},
            size=visible.get("size", np.zeros((*to_predict.shape, 2), np.float32)),
            is_ego=visible.get("is_ego", np.zeros_like(to_predict)),
            to_predict=to_predict,
            predict_slots=slots,
            scene=SceneId(names[:, None].view(np.uint32), place.view(np.uint32)),
            map=_whole_map(map_arrays, shape.scenes, self.manifest.info.obs_len) if map_arrays else None,
        )

    def _padded(self, parts: Sequence[Part], shape: BatchShape, least_role: Role) -> dict[str, np.ndarray]:
        parts, arrays = [part for part in parts if len(part.scenes)], {}
        for axis, width in {SCENE: 1, **shape.rows}.items():
            placements, first_scene = [], 0
            for part in parts:
                placements.append(_Placement(part, axis, least_role, first_scene, width))
                first_scene += len(part.scenes)
            leading = (shape.scenes,) if axis == SCENE else (shape.scenes, width)
            for name, declared in self.manifest.arrays.items():
                if declared.axis != axis or name.startswith(COUNT):
                    continue
                if not shape.has_future and name in _TRUE_FUTURE:
                    arrays[name] = np.zeros((*leading, 0, *declared.row_shape[1:]), declared.dtype)
                    continue
                flat = np.zeros((shape.scenes * width, *declared.row_shape), declared.dtype)
                for placement in placements:
                    placement.copy(name, flat)
                if declared.is_text:
                    filled = np.concatenate([np.empty(0, np.intp), *(each.places for each in placements)])
                    texts = self.texts(flat[filled]) if len(filled) else np.empty((0, *flat.shape[1:]), "U1")
                    flat = np.zeros(flat.shape, np.result_type("U1", texts))
                    flat[filled] = texts
                arrays[name] = flat.reshape(*leading, *declared.row_shape)
        return arrays


def kept_rows(part: Part, axis: str, least_role: Role) -> tuple[Rows, np.ndarray]:
    """A part's rows on an axis, and each scene's count of them. Agents below `least_role` are left out."""
    bucket, scenes = part
    starts, stops = bucket.runs(axis, scenes)
    is_one_run = (starts[1:] == stops[:-1]).all()
    rows = np.s_[starts[0] : stops[-1]] if is_one_run else ragged_range(starts, stops - starts)
    if axis != AGENT or least_role == Role.CONTEXT:
        return rows, stops - starts
    counts = bucket.count(f"role_{least_role}", scenes)
    if counts.sum() == (stops - starts).sum():
        return rows, counts
    kept = np.flatnonzero(bucket.arrays["role"].read(rows) >= least_role)
    return rows.start + kept if isinstance(rows, slice) else rows[kept], counts


class _Placement:
    """A part's rows on one axis, and their places among a batch's, where each scene has `width` rows."""

    def __init__(self, part: Part, axis: str, least_role: Role, first_scene: int, width: int) -> None:
        self._bucket, scenes = part
        self._rows, counts = kept_rows(part, axis, least_role)
        is_scattered = not isinstance(self._rows, slice) and (axis != AGENT or least_role == Role.CONTEXT)
        self._runs = self._bucket.runs(axis, scenes) if is_scattered else None
        self._first_places = (first_scene + np.arange(len(scenes))) * width
        self.places = ragged_range(self._first_places, counts)

    def copy(self, name: str, flat: np.ndarray) -> None:
        """Places the array's rows in `flat`."""
        stored, size = self._bucket.arrays[name], len(self.places) * flat[0].nbytes
        if self._runs is not None and size > len(self._first_places) * _LONG_RUN_BYTES:
            stored.use(self._runs, functools.partial(self._copy_scenes, self._runs, flat))
        elif size:
            stored.use(self._rows, functools.partial(self._copy_rows, flat))

    def _copy_scenes(self, runs: Runs, flat: np.ndarray, array: np.ndarray) -> None:
        for place, start, stop in zip(*(each.tolist() for each in (self._first_places, *runs)), strict=True):
            flat[place : place + stop - start] = array[start:stop]

    def _copy_rows(self, flat: np.ndarray, array: np.ndarray) -> None:
        rows = rows_of(array, self._rows)
        if flat.ndim > 1:  # NumPy copies rows several times faster when each is viewed as one item
            item = np.dtype((np.void, flat[0].nbytes))
            flat, rows = flat.reshape(-1).view(item), rows.reshape(-1).view(item)
        flat[self.places] = rows


def _whole_map(stored: Mapping[str, np.ndarray], scenes: int, obs_len: int) -> Map:
    """A map with every field. What the data lacks is 0 or empty, since torch cannot stack None."""
    polylines = stored["type"].shape[1] if "type" in stored else 0
    fields: dict[str, tuple[tuple[int, ...], type]] = {
        "points": ((0, POLYLINE_POINTS, 2), np.float32),
        "valid": ((0, POLYLINE_POINTS), bool),
        "type": ((0,), np.int8),
        "feature": ((polylines,), np.int32),
        "width": ((polylines,), np.float32),
        "is_intersection": ((polylines,), bool),
        "speed_limit": ((polylines,), np.float32),
        "signal_position": ((0, 2), np.float32),
        "signal_state": ((0, obs_len), np.int8),
        "signal_valid": ((0, obs_len), bool),
        "signal_feature": ((0,), np.int32),
        "drivable_edges": ((0, 2, 2), np.float32),
        "drivable_valid": ((0,), bool),
    }
    lacking: dict[str, np.ndarray] = {
        name: np.zeros((scenes, *shape), dtype)
        for name, (shape, dtype) in fields.items()
        if name not in stored
    }
    return Map(**stored, **lacking)


def _check_not_replaced(folder: Path, manifest: Manifest) -> None:
    if (read_fields(folder) or {}).get("digests") not in (None, manifest.digests):
        raise InputError(f"{folder} was prepared again while it was open: load it again") from None


def _with_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
