"""An open folder of prepared data, which turns chosen scenes into one padded batch."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxeval.data.map_types import POLYLINE_POINTS
from jaxeval.data.scenes import Role, ragged_range
from jaxeval.data.store.arrays import Rows, StoredArray
from jaxeval.data.store.batch import Batch, Map, Observed, SceneId
from jaxeval.data.store.manifest import AGENT, COUNT, EXTRA, GROUP, MAP, SCENE, SHARED, Manifest, read_fields
from jaxeval.data.store.texts import CHARACTERS, SPANS, texts_of
from jaxeval.errors import InputError

_NAME_WIDTH = 64  # a multiple of this many characters, so that most data sets share one shape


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
        """These scenes' rows on an axis, or their agents of at least some role, such as "role_3"."""
        return self.column(COUNT + what)[scenes]

    def rows(self, axis: str, scenes: np.ndarray) -> Rows:
        """The rows of these scenes on an axis, as a slice where they lie together."""
        is_one_run = (np.diff(scenes) == 1).all()
        if axis == SCENE:
            return np.s_[scenes[0] : scenes[-1] + 1] if is_one_run else scenes
        if axis not in self._starts:
            self._starts[axis] = np.concatenate([[0], np.cumsum(self.count(axis), dtype=np.int64)])
        starts = self._starts[axis]
        if is_one_run:
            return np.s_[starts[scenes[0]] : starts[scenes[-1] + 1]]
        return ragged_range(starts[scenes], self.count(axis, scenes))


class Part(NamedTuple):
    """Some of a bucket's scenes, by their places in it."""

    bucket: Bucket
    scenes: np.ndarray


@dataclasses.dataclass(frozen=True)
class BatchShape:
    """A batch's padded sizes: its scenes, its agents to predict, and its rows on each axis that is read."""

    scenes: int
    to_predict: int
    rows: Mapping[str, int]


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
            placed, first_scene = [], 0
            for part in parts:
                rows, counts = _rows_and_counts(part, axis, least_role)
                places = ragged_range((first_scene + np.arange(len(counts))) * width, counts)
                placed.append((part.bucket, rows, places))
                first_scene += len(counts)
            leading = (shape.scenes,) if axis == SCENE else (shape.scenes, width)
            for name, declared in self.manifest.arrays.items():
                if declared.axis != axis or name.startswith(COUNT):
                    continue
                pieces = [bucket.arrays[name].read(rows) for bucket, rows, _ in placed]
                dtype = np.dtype(declared.dtype)
                if declared.is_text:
                    pieces = [self.texts(codes) for codes in pieces]
                    dtype = np.result_type("U1", *pieces)
                flat = np.zeros((shape.scenes * width, *declared.row_shape), dtype)
                for piece, (_, _, places) in zip(pieces, placed, strict=True):
                    flat[places] = piece
                arrays[name] = flat.reshape(*leading, *declared.row_shape)
        return arrays


def _whole_map(stored: Mapping[str, np.ndarray], scenes: int, obs_len: int) -> Map:
    """What the data set lacks is 0 or empty, and never None, which torch cannot stack."""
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
    lacking = {
        name: np.zeros((scenes, *shape), dtype)
        for name, (shape, dtype) in fields.items()
        if name not in stored
    }
    return Map(**stored, **lacking)


def _check_not_replaced(folder: Path, manifest: Manifest) -> None:
    if (read_fields(folder) or {}).get("digests") not in (None, manifest.digests):
        raise InputError(f"{folder} was prepared again while it was open: load it again") from None


def _rows_and_counts(part: Part, axis: str, least_role: Role) -> tuple[Rows, np.ndarray]:
    bucket, scenes = part
    rows = bucket.rows(axis, scenes)
    if axis == SCENE:
        return rows, np.ones(len(scenes), np.int64)
    if axis != AGENT or least_role == Role.CONTEXT:
        return rows, bucket.count(axis, scenes)
    kept = np.flatnonzero(bucket.arrays["role"].read(rows) >= least_role)
    rows = rows.start + kept if isinstance(rows, slice) else rows[kept]
    return rows, bucket.count(f"role_{least_role}", scenes)


def _with_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
