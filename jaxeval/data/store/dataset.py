"""Prepared data as views and fixed-shape batches, in memory that hardly grows with the data."""

import collections
import copy
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import overload

import numpy as np

from jaxeval import registry
from jaxeval.data.labels import Labelling
from jaxeval.data.records import ProtocolRecord
from jaxeval.data.scenes import Role
from jaxeval.data.store import schedule
from jaxeval.data.store.batch import Batch
from jaxeval.data.store.drivable import DrivableReader
from jaxeval.data.store.folders import TemporaryFolder
from jaxeval.data.store.identities import AgentNames, SceneNames
from jaxeval.data.store.items import Item, item_of
from jaxeval.data.store.manifest import AGENT, COUNT, Manifest
from jaxeval.data.store.migrations import known_fields, older_source
from jaxeval.data.store.packed import PackedBatch
from jaxeval.data.store.parts import agent_slots, at_places, most_of, where
from jaxeval.data.store.reader import BatchShape, Part, StoreReader
from jaxeval.data.store.writer import write_store
from jaxeval.data.subsets import FIRST, Ids, check_count, with_ids
from jaxeval.errors import InputError
from jaxeval.files import StrPath

NO_CONTEXT = {"context": "none"}  # in a signature
_LEAST_MAP_ROWS = 32


class Dataset:
    """Prepared scenes. Get one from `jaxeval.prepare` or `jaxeval.load`.

    `len(data)` counts scenes and `data[i]` is one scene, so it is also a random-access source for grain.

    Attributes:
        path: The folder that holds the arrays.
        info: What the data is: its windows, lengths, `dt`, unit, table rows and slices.
        hash: A SHA-256 of the scored agents' tracks.
    """

    def __init__(self, path: StrPath, *, keep_alive: TemporaryFolder | None = None) -> None:
        self.path = folder = Path(path).expanduser().absolute()
        if (source := older_source(folder)) is not None:
            keep_alive = TemporaryFolder()
            write_store(source, folder := keep_alive.path)
        self._keep_alive = keep_alive
        self._store = StoreReader(folder, Manifest.parse(known_fields(folder), folder))
        self._drivable = DrivableReader(self._store.shared)
        self.info, self.hash = self._store.manifest.info, self._store.manifest.digests["scored"]
        self._role = Role.SECONDARY if self.info.multi_agent else Role.SCORED
        self._context = self._maps = self._future = True
        self._parts = [Part(bucket, np.arange(len(bucket))) for bucket in self._store.buckets]
        self._labellings: tuple[Labelling, ...] = ()
        self._widest: BatchShape | None = None
        self._epochs = collections.Counter[tuple[int, int]]()  # by shard; all views share it

    def __repr__(self) -> str:
        return (
            f"Dataset({self.info.dataset}, {len(self)} scenes, {self.agent_count} scored, {self.hash[:12]})"
        )

    def __len__(self) -> int:
        return sum(len(part.scenes) for part in self._parts)

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...

    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        """One scene, padded to the largest sizes so that any of them stack. A slice gives a list."""
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[one] for one in chosen]
        return item_of(self._read(at_places(self._parts, np.array([chosen])), self._widest_shape()))

    def __getstate__(self) -> dict[str, object]:
        # A worker process reads the folder but must not delete it.
        return {**self.__dict__, "_keep_alive": None}

    @property
    def agent_count(self) -> int:
        """The number of scored agents in all scenes."""
        return sum(int(bucket.count(f"role_{self._role}", scenes).sum()) for bucket, scenes in self._parts)

    @property
    def widths(self) -> dict[int, int]:
        """For each padded agent count that `batches` gives, the number of scenes."""
        return {width: sum(len(p.scenes) for p in parts) for width, parts in self._by_width().items()}

    @property
    def has_context(self) -> bool:
        """Whether the unscored agents were kept when the data was prepared."""
        return self.info.has_context

    @property
    def has_maps(self) -> bool:
        """Whether the data was prepared with maps."""
        return "maps" in self._store.manifest.digests

    @property
    def has_polylines(self) -> bool:
        """Whether a predictor gets `observed.map`. Some data sets have only their drivable area."""
        return bool(self._store.map_axes)

    @property
    def whole(self) -> "Dataset":
        """The same view, but with every scene that was prepared."""
        view = self.select()
        view._parts = [Part(bucket, np.arange(len(bucket))) for bucket in self._store.buckets]
        return view

    @property
    def subset(self) -> str:
        """What a signature says of the chosen scenes. It is empty if they are all of the data."""
        chosen, total = len(self), sum(map(len, self._store.buckets))
        words = [f"{FIRST}{self.info.options[FIRST]}"] if FIRST in self.info.options else []
        if chosen < total:
            digest = hashlib.sha256(np.sort(self.scored_counts()[0]).astype("<i8").tobytes())
            words.append(f"{chosen}of{total}({digest.hexdigest()[:12]})")
        return ",".join(words)

    def signature_fields(self, *, reads_context: bool) -> dict[str, str]:
        """The data's part of a report's signature, for a run that does or does not read unscored agents."""
        info, digests = self.info, self._store.manifest.digests
        fields = {
            "windows": f"{info.windows}({info.obs_len}+{info.pred_len},{info.dt:g}s)",
            "data": f"{info.dataset}({self.hash[:12]})",
            "inputs": digests["inputs"][:8],
        }
        if subset := self.subset:
            fields["subset"] = subset
        if self._labellings:
            fields["labels"] = ",".join(labelling.digest for labelling in self._labellings)
        if self.has_maps:
            fields["maps"] = digests["maps"][:8]
        if reads_context and not self.has_context:
            fields |= NO_CONTEXT
        return fields

    def select(
        self,
        *,
        protocol: str | None = None,
        multi_agent: bool | None = None,
        context: bool | None = None,
        maps: bool | None = None,
        future: bool | None = None,
        rows: Iterable[str] | None = None,
        ids: Ids | None = None,
        first: int | None = None,
        labels: object = None,
    ) -> "Dataset":
        """Returns another view of the same stored data. What you do not name stays as it is in this view.

        Args:
            protocol: The name of the protocol to score by default. It decides which agents are scored.
            multi_agent: Also score the agents that only multi-agent protocols score.
            context: False leaves out unscored agents, which is faster where nothing reads them.
            maps: False leaves out the maps, which is faster too.
            future: False leaves out the true future. `target` and `valid` then have no steps.
            rows: Keep the scenes of these rows of the results table, such as "eth".
            ids: Keep the scenes of these recordings or scenarios: a list, or the path of a file of them.
            first: Of the scenes that are left, keep this many, from the start in the order of reading.
            labels: Your own slices: a table, the path of one, `{key: label}` or `{name: {key: label}}`. A key
                is a recording, `(recording, id)` or `(recording, frame, id)`.
        """
        view = copy.copy(self)
        view._keep_alive, view._widest = self._keep_alive, None
        if protocol is not None:
            multi_agent = registry.get(ProtocolRecord, protocol).multi_agent
            view.info = dataclasses.replace(self.info, protocol=protocol, multi_agent=multi_agent)
        if multi_agent is not None:
            view._role = Role.SECONDARY if multi_agent else Role.SCORED
        if context is not None:
            view._context = context
        if maps is not None:
            view._maps = maps
        if future is not None:
            view._future = future
        if rows is not None:
            view._parts = self._in_rows([rows] if isinstance(rows, str) else list(rows))
        if ids is not None:
            view._parts = view._with_ids(ids)
        if first is not None:
            view._parts = view._first_scenes(first)
        if labels is not None:
            view._label(labels)
        return view

    def batches(
        self,
        size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        shard: tuple[int, int] = (0, 1),
        max_agent_slots: int | None = None,
        one_shape: bool = False,
        multiple_of: int = 1,
        widths: Sequence[int] = (),
    ) -> Iterator[Batch]:
        """Yields every scene once, in padded batches.

        Scenes are grouped into buckets by their number of agents, and each batch comes from one bucket. A
        bucket's last batch is filled up with masked scenes.

        Args:
            size: The number of scenes in a batch.
            shuffle: Mix the scenes within each bucket, and the order of the batches. Each call gives a new
                order, and the n-th call gives the same one on every host.
            seed: Shuffle in this seed's order, which is the same at every call.
            shard: `(index, count)` gives one of `count` hosts its share. The shares are disjoint, and have
                the same shapes in the same order.
            max_agent_slots: Halve `size` for crowded buckets until scenes times agents is at most this.
            one_shape: Pad every batch to the largest sizes, which trades padding for a single compile.
            multiple_of: Round each batch's size up to a multiple of this, such as the device count.
            widths: Your own padded agent counts. A scene takes the smallest that holds it, or else the widest
                bucket's, and each count has one size of map. This compiles less often than the default does,
                and pads less than `one_shape`.
        """
        shard_index, shard_count = shard
        if size < 1 or not 0 <= shard_index < shard_count:
            raise InputError(f"batches needs a size of at least 1 and a valid shard, not {size} and {shard}")
        if shuffle and seed is None:
            seed = self._epochs[shard_index, shard_count]
            self._epochs[shard_index, shard_count] += 1
        parts = self._by_width()
        if fixed := bool(one_shape or widths):
            parts = self._by_width([*widths, max(parts, default=1)])
        groups, shapes = {}, {}
        for width, alike in parts.items():
            scenes = schedule.batch_size(size, width, max_agent_slots, multiple_of)
            groups[width] = schedule.Group(sum(len(part.scenes) for part in alike), scenes)
            shapes[width] = self._shape(alike, scenes, width)

        def read(width: int, chosen: np.ndarray) -> Batch:
            shape = shapes[width]
            if not fixed and (sizes := self._map_rows(at_places(parts[width], chosen))):
                shape = dataclasses.replace(shape, rows={**shape.rows, **sizes})
            own = chosen[shard_index * shape.scenes :][: shape.scenes]
            return self._read(at_places(parts[width], own), shape)

        return (read(*step) for step in schedule.epoch(groups, shard_count, seed))

    def scored_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Each scene's `Batch.index` and its number of scored agents, in the order that reads fastest."""
        columns = ("index", f"{COUNT}role_{self._role}")
        index, counts = (
            np.concatenate(
                [np.zeros(0, np.int32), *(bucket.column(name)[rows] for bucket, rows in self._parts)]
            )
            for name in columns
        )
        return index, counts

    def packed(self, indices: np.ndarray, *, size: int | None = None, context: bool = False) -> PackedBatch:
        """The scored agents of these scenes end to end, padded to `size`. `context` adds the others."""
        least_role = Role.CONTEXT if context else self._role
        packed = PackedBatch(self._store, self._store.parts_of(indices), self._role, least_role, size)
        if self._labellings:
            packed.groups = self._groups(packed)
        return packed

    def scene_names(self) -> SceneNames:
        """Each scene's recording and frame, whether or not it is in this view."""
        return SceneNames.of(self._everything())

    def scene(self, index: int) -> Batch:
        """The scene whose `Batch.index` is `index`, as a batch of one."""
        for width, parts in self._by_width().items():
            for bucket, scenes in parts:
                if len(found := scenes[bucket.column("index")[scenes] == index]):
                    shape, part = self._shape(parts, 1, width), Part(bucket, found)
                    rows = {**shape.rows, **self._map_rows([part])}
                    return self._read([part], dataclasses.replace(shape, rows=rows))
        raise IndexError(f"scene {index} is not among the {len(self)} scenes")

    def _in_rows(self, rows: list[str]) -> list[Part]:
        if unknown := [row for row in rows if row not in self.info.rows]:
            raise InputError(f"the data has no row {unknown[0]!r}: choose from {', '.join(self.info.rows)}")
        return where(self._parts, "row", np.isin(self.info.rows, rows))

    def _with_ids(self, ids: Ids) -> list[Part]:
        if not (parts := where(self._parts, "index", with_ids(ids, self.scene_names().recording))):
            raise InputError("none of these ids is among the scenes that were already selected")
        return parts

    def _first_scenes(self, first: int) -> list[Part]:
        check_count(first)
        last = np.sort(self.scored_counts()[0])[:first].max(initial=-1)
        return where(self._parts, "index", np.arange(len(self.whole)) <= last)

    def _label(self, labels: object) -> None:
        everything = self._everything()
        found = Labelling.of(labels, self.info, SceneNames.of(everything), AgentNames.of(everything))
        slices, notes = {**self.info.slices, **found.slices}, (*self.info.notes, *found.notes)
        self.info = dataclasses.replace(self.info, slices=slices, notes=notes)
        self._labellings = (*self._labellings, found)

    def _everything(self) -> PackedBatch:
        """Every agent that some protocol scores, in this view or not."""
        return PackedBatch(self._store, self.whole._parts, Role.SECONDARY, Role.SECONDARY, None)

    def _groups(self, scenes: Batch | PackedBatch) -> dict[str, np.ndarray]:
        groups = dict(scenes.groups)
        for labelling in self._labellings:
            groups |= labelling.groups(scenes.index, scenes.scored, self._role)
        return groups

    def _by_width(self, choices: Sequence[int] = ()) -> dict[int, list[Part]]:
        groups: dict[int, list[Part]] = {}
        for part in self._parts:
            width = part.bucket.width if self._context else agent_slots([part], f"role_{self._role}")
            width = min((choice for choice in choices if choice >= width), default=width)
            groups.setdefault(width, []).append(part)
        return dict(sorted(groups.items()))

    def _shape(self, parts: Sequence[Part], scenes: int, width: int) -> BatchShape:
        to_predict = min(agent_slots(parts, f"asked_{self._role}"), width)
        return BatchShape(scenes, to_predict, {AGENT: width, **self._map_rows(parts)}, self._future)

    def _widest_shape(self) -> BatchShape:
        self._widest = self._widest or self._shape(self._parts, 1, max(self.widths))
        return self._widest

    def _map_rows(self, parts: Sequence[Part]) -> dict[str, int]:
        """For each axis of the map, the power of two that holds the largest of these scenes."""
        axes = self._store.map_axes if self._maps else ()
        return {axis: 1 << (max(most_of(parts, axis), _LEAST_MAP_ROWS) - 1).bit_length() for axis in axes}

    def _read(self, parts: Sequence[Part], shape: BatchShape) -> Batch:
        batch = self._store.batch(parts, shape, self._role, context=self._context)
        if self._labellings:
            batch = dataclasses.replace(batch, groups=self._groups(batch))
        return dataclasses.replace(batch, drivable=self._drivable.of(batch)) if self._maps else batch


def load(path: StrPath) -> Dataset:
    """Opens a folder that `jaxeval prepare` wrote. An older format is converted in a temporary copy."""
    return Dataset(path)
