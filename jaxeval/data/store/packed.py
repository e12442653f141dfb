"""Batches whose agents lie end to end, for work that needs no scenes. They read less than padded ones."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from jaxeval.arrays import aligned_empty
from jaxeval.data.scenes import Role
from jaxeval.data.store.arrays import Rows
from jaxeval.data.store.manifest import AGENT, GROUP
from jaxeval.data.store.reader import Part, StoreReader, kept_rows


class PackedBatch:
    """The N agents of S scenes, followed by padding up to `size`. Each array is read when it is first used.

    The arrays are named as in a `Batch`, with `[size]` in place of `[S, A]`.

    Attributes:
        counts: `[S]` each scene's agents.
        count: N.
    """

    def __init__(
        self, store: StoreReader, parts: Sequence[Part], scored_from: Role, least_role: Role, size: int | None
    ) -> None:
        self._store, self._parts, self._scored_from = store, parts, scored_from
        kept = [kept_rows(part, AGENT, least_role) for part in parts]
        self._rows = [(rows, int(counts.sum())) for rows, counts in kept]
        self.counts = np.concatenate([np.zeros(0, np.int32), *(counts for _, counts in kept)])
        self.count = int(self.counts.sum())
        self.size, self._all_scored = size or self.count, least_role >= scored_from
        self._arrays: dict[str, np.ndarray] = {}

    def by_agent(self, name: str) -> np.ndarray:
        """One of the store's arrays with a row for each agent, such as "velocity"."""
        if name not in self._arrays:
            self._arrays[name] = self._read(name, self._rows, self.size)
        return self._arrays[name]

    def at_present(self, name: str, steps: int = 1) -> np.ndarray:
        """The last observed steps of such an array, which are all that is read of it."""
        if name in self._arrays:
            return np.ascontiguousarray(self._arrays[name][:, -steps:])
        return self._read(name, self._rows, self.size, steps)

    def by_scene(self, name: str) -> np.ndarray:
        """One of the store's arrays with a row for each scene, such as "origin"."""
        if name not in self._arrays:
            self._arrays[name] = self._read(name, [(s, len(s)) for _, s in self._parts], len(self.counts))
        return self._arrays[name]

    @property
    def index(self) -> np.ndarray:
        return self.by_scene("index")

    @property
    def recording(self) -> np.ndarray:
        return self.by_scene("recording")

    @property
    def frame(self) -> np.ndarray:
        return self.by_scene("frame")

    @property
    def row(self) -> np.ndarray:
        return self.by_scene("row")

    @property
    def origin(self) -> np.ndarray:
        return self.by_scene("origin")

    @property
    def agent_id(self) -> np.ndarray:
        return self.by_agent("agent_id")

    @property
    def target(self) -> np.ndarray:
        return self.by_agent("target")

    @functools.cached_property
    def scene(self) -> np.ndarray:
        """`[size]` each agent's place among the scenes. Padding counts to the last."""
        counts = self.counts.copy()
        counts[-1:] += self.size - self.count
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts)

    @functools.cached_property
    def scored(self) -> np.ndarray:
        if self._all_scored:
            return np.arange(self.size) < self.count
        return self.by_agent("role") >= self._scored_from

    @property
    def valid(self) -> np.ndarray:
        known = self.by_agent("target_valid")
        return known if self._all_scored else known & self.scored[:, None]

    @property
    def target_heading(self) -> np.ndarray | None:
        return self.by_agent("target_heading") if "target_heading" in self._store.manifest.arrays else None

    @property
    def last_position(self) -> np.ndarray:
        return self.at_present("position")[:, 0]

    @functools.cached_property
    def groups(self) -> dict[str, np.ndarray]:
        return {name: self.by_agent(GROUP + name) for name in self._store.manifest.info.slices}

    def _read(self, name: str, rows: Sequence[tuple[Rows, int]], size: int, steps: int = 0) -> np.ndarray:
        """With `steps`, only so many of each row's last."""
        declared = self._store.manifest.arrays[name]
        row_shape = declared.row_shape
        if steps:
            row_shape = (min(steps, row_shape[0]), *row_shape[1:])
        packed, start = aligned_empty((size, *row_shape), declared.dtype), 0
        for part, (chosen, count) in zip(self._parts, rows, strict=True):
            out = packed[start : start + count]
            part.bucket.arrays[name].use(chosen, functools.partial(_copy, chosen, out))
            start += count
        packed[start:] = 0
        if not declared.is_text:
            return packed
        texts = self._store.texts(packed[:start])
        return np.concatenate([texts, np.zeros((size - start, *row_shape), texts.dtype)])


def _copy(rows: Rows, out: np.ndarray, stored: np.ndarray) -> None:
    """`out` may have room for only the end of each row."""
    if out.shape[1:] != stored.shape[1:]:
        # As one item each, the ends are gathered without the rest of their rows.
        whole, end = (array.itemsize * math.prod(array.shape[1:]) for array in (stored, out))
        ends = stored.reshape(-1).view(np.uint8).reshape(-1, whole)[:, -end:].view(f"V{end}")[:, 0]
        out.reshape(-1).view(ends.dtype)[:] = ends[rows]
    elif isinstance(rows, slice):
        out[:] = stored[rows]
    else:
        stored.take(rows, axis=0, out=out, mode="clip")  # the other modes go through a buffer
