"""Writes prepared data: scenes padded into agent-count buckets, as .npy files with a manifest."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxeval.data.scenes import Info, Role, Scenes, Source, ragged_range, scene_name
from jaxeval.errors import InputError
from jaxeval.files import temporary_sibling
from jaxeval.kinematics import backward_differences
from jaxeval.limits import MAX_AGENTS, check_limit
from jaxeval.progress import progress_bar

MANIFEST = "manifest.json"
FORMAT = "jaxeval-prepared"
FORMAT_VERSION = 1
SCENE_ARRAYS = ("index", "recording", "frame", "row", "origin")
_WIDTHS = np.array([2, 8, 32, 64, 128, 256, 512, 1024, 2048, MAX_AGENTS])


def bucket_width(agent_count: Any) -> Any:
    """The smallest of the few padded agent counts that holds this many agents."""
    return _WIDTHS[np.searchsorted(_WIDTHS, agent_count)]


def array_path(folder: Path, width: int, name: str) -> Path:
    return folder / f"agents_{width}" / f"{name}.npy"


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The folder's manifest, or None if it is not prepared data."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("format") == FORMAT else None


@contextlib.contextmanager
def replacing_store(out: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `out` on success. Only prepared data is ever replaced."""
    _check_replaceable(out)
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    new, old = temporary_sibling(out), temporary_sibling(out)
    new.mkdir()
    try:
        yield new
        _check_replaceable(out)
        if out.exists():
            out.rename(old)
        new.rename(out)
    finally:
        if old.exists() and not out.exists():
            old.rename(out)
        shutil.rmtree(new, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)


def _check_replaceable(out: Path) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    manifest = read_manifest(out)
    if manifest is None or manifest.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{out} exists and is not data that this version prepared: choose another folder")
    ours = {array_path(out, int(width), name) for width in manifest["buckets"] for name in manifest["arrays"]}
    ours |= {path.parent for path in ours} | {out / MANIFEST}
    if stranger := next((path for path in out.rglob("*") if path not in ours), None):
        raise InputError(f"{out} also holds {stranger.relative_to(out)}: move that, or choose another folder")


def write_store(source: Source, folder: Path) -> None:
    """Streams the source into an empty folder. The manifest comes last, so a part never opens."""
    info = source.info
    files: dict[tuple[int, str], _GrowingArray] = {}
    buckets: dict[int, dict[str, Any]] = {}
    fingerprint, scenes, agents = _Fingerprint(), 0, Counter[str]()
    with progress_bar(f"Preparing {info.dataset}", source.scene_count) as advance:
        for chunk in source.chunks:
            if not len(chunk.agent_count):
                continue
            fullest = int(chunk.agent_count.argmax())
            place = scene_name(chunk.recording[fullest], chunk.frame[fullest])
            check_limit(int(chunk.agent_count[fullest]), MAX_AGENTS, f"agents in {place}")
            fingerprint.update(chunk)
            for width, arrays in _padded(chunk, info, first_index=scenes):
                for name, array in arrays.items():
                    if (width, name) not in files:
                        files[width, name] = _GrowingArray(array_path(folder, width, name), array)
                    files[width, name].append(array)
                bucket = buckets.setdefault(width, {"scenes": 0, "most_agents": {}})
                bucket["scenes"] += len(arrays["index"])
                for role in (Role.CONTEXT, Role.SECONDARY, Role.SCORED):
                    counts, key = (arrays["role"] >= role).sum(axis=1), role.name.lower()
                    agents[key] += int(counts.sum())
                    bucket["most_agents"][key] = max(bucket["most_agents"].get(key, 0), int(counts.max()))
            scenes += len(chunk.agent_count)
            advance(len(chunk.agent_count))
    if not scenes:
        raise InputError(f"the {info.dataset} data holds no scene with an agent to score")
    for file in files.values():
        file.finish()
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "info": dataclasses.asdict(info),
        "hash": fingerprint.hexdigest(),
        "agents": agents,
        "arrays": sorted({name for _, name in files}),
        "buckets": dict(sorted(buckets.items())),
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def _padded(chunk: Scenes, info: Info, first_index: int) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """Each bucket's share of a chunk, with agent arrays as `[scenes, width, ...]`."""
    per_scene = {
        "index": first_index + np.arange(len(chunk.agent_count), dtype=np.int64),
        "recording": chunk.recording,
        "frame": chunk.frame,
        "row": chunk.row.astype(np.int32),
        "origin": chunk.origin,
    }
    per_agent = _agent_arrays(chunk, info)
    widths, starts = bucket_width(chunk.agent_count), np.cumsum(chunk.agent_count) - chunk.agent_count
    for width in np.unique(widths).tolist():
        scenes = np.flatnonzero(widths == width)
        rows = ragged_range(starts[scenes], chunk.agent_count[scenes])
        slots = ragged_range(np.arange(len(scenes)) * width, chunk.agent_count[scenes])
        arrays = {name: array[scenes] for name, array in per_scene.items()}
        for name, array in per_agent.items():
            padded = np.zeros((len(scenes) * width, *array.shape[1:]), array.dtype)
            padded[slots] = array if len(rows) == len(array) else np.take(array, rows, axis=0)
            arrays[name] = padded.reshape(len(scenes), width, *array.shape[1:])
        yield width, arrays


def _agent_arrays(chunk: Scenes, info: Info) -> dict[str, np.ndarray]:
    past, future = np.s_[:, : info.obs_len], np.s_[:, info.obs_len :]
    arrays = {
        "agent_id": chunk.agent_id,
        "role": chunk.role.astype(np.int8),
        "position": chunk.position[past],
        "valid": chunk.valid[past],
        "target": chunk.position[future],
        "target_valid": chunk.valid[future],
        **chunk.extras,
    }
    if chunk.velocity is None or chunk.heading is None:
        arrays["velocity"], arrays["heading"] = backward_differences(
            np.ascontiguousarray(arrays["position"]), arrays["valid"], info.dt
        )
    if chunk.velocity is not None:
        arrays["velocity"] = chunk.velocity.astype(np.float32, copy=False)
    if chunk.heading is not None:
        heading = chunk.heading.astype(np.float32, copy=False)
        arrays["heading"], arrays["target_heading"] = heading[past], heading[future]
    return arrays


class _Fingerprint:
    """A hash of the scored agents' tracks: the same however the files were laid out or chunked."""

    def __init__(self) -> None:
        self._parts = [hashlib.sha256() for _ in range(4)]

    def update(self, chunk: Scenes) -> None:
        scored = chunk.role >= Role.SECONDARY
        arrays = (
            chunk.origin,
            chunk.role[scored].astype(np.int8),
            chunk.position[scored],
            chunk.valid[scored],
        )
        for part, array in zip(self._parts, arrays, strict=True):
            part.update(np.ascontiguousarray(array).data)

    def hexdigest(self) -> str:
        return hashlib.sha256(b"".join(part.digest() for part in self._parts)).hexdigest()


class _GrowingArray:
    """An .npy file that grows along its first axis, for which NumPy's header leaves room."""

    def __init__(self, path: Path, like: np.ndarray) -> None:
        self._path, self._dtype, self._item_shape, self._length = path, like.dtype, like.shape[1:], 0
        path.parent.mkdir(exist_ok=True)
        path.touch()
        self.finish()

    def append(self, array: np.ndarray) -> None:
        with self._path.open("ab") as file:
            array.astype(self._dtype, casting="safe", copy=False).tofile(file)
        self._length += len(array)

    def finish(self) -> None:
        descr = np.lib.format.dtype_to_descr(self._dtype)
        header = {"descr": descr, "fortran_order": False, "shape": (self._length, *self._item_shape)}
        with self._path.open("r+b") as file:
            np.lib.format.write_array_header_1_0(file, header)
