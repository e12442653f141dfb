"""Hashes of the data's values: the same however its files were named, laid out or chunked."""

import collections
import hashlib
from collections.abc import Mapping

import numpy as np
import xxhash

from jaxeval.data.scenes import Role, Scenes


class Digests:
    """What `Manifest.digests` holds, gathered chunk by chunk."""

    def __init__(self, shared: Mapping[str, np.ndarray]) -> None:
        self._scored = [hashlib.sha256() for _ in range(4)]
        self._others: dict[str, dict[str, xxhash.xxh3_64]] = collections.defaultdict(
            lambda: collections.defaultdict(xxhash.xxh3_64)
        )
        self._add("inputs", {})
        if shared:
            self._add("maps", shared)

    def update(self, chunk: Scenes) -> None:
        scored = np.flatnonzero(chunk.role >= Role.SECONDARY)
        tracks = (chunk.role.astype(np.int8), chunk.position, chunk.valid)
        arrays = (chunk.origin, *(array.take(scored, axis=0) for array in tracks))
        for digest, array in zip(self._scored, arrays, strict=True):
            digest.update(_bytes(array))
        self._add("inputs", _inputs(chunk) if chunk.content is None else {"content": chunk.content})
        for axis, part in chunk.map.items():
            self._add("maps", {axis: part.count.astype(np.int64), **part.arrays})

    def finish(self) -> dict[str, str]:
        found = {"scored": hashlib.sha256(b"".join(part.digest() for part in self._scored)).hexdigest()}
        for kind in sorted(self._others):
            parts = (name.encode() + digest.digest() for name, digest in sorted(self._others[kind].items()))
            found[kind] = xxhash.xxh3_64_hexdigest(b"".join(parts))
        return found

    def _add(self, kind: str, arrays: Mapping[str, np.ndarray | None]) -> None:
        digests = self._others[kind]
        for name, array in arrays.items():
            if array is not None:
                digests[name].update(_bytes(array))


def _inputs(chunk: Scenes) -> dict[str, np.ndarray | None]:
    recorded = ("position", "valid", "velocity", "heading", "agent_type", "size", "is_ego")
    return {
        **{name: getattr(chunk, name).astype(np.int64) for name in ("row", "agent_count", "role")},
        **{name: getattr(chunk, name) for name in recorded},
        **{f"extra {name}": array for name, array in chunk.extras.items()},
    }


def _bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
