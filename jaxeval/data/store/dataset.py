"""Reads prepared data as fixed-shape batches, in memory that does not grow with the data."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxeval.data.scenes import Info, Role
from jaxeval.data.store import writer as store
from jaxeval.data.store.batch import Batch, Observed
from jaxeval.errors import InputError
from jaxeval.files import StrPath


class _Bucket(NamedTuple):
    width: int
    scenes: int
    padded_width: int  # of the batches that come from it


class Dataset:
    """Prepared scenes. Get one from `jaxeval.prepare` or `jaxeval.load`.

    `len(data)` counts scenes and `data[i]` is one scene, so it is also a random-access source for grain.

    Attributes:
        path: The folder.
        info: What the data is: windows, lengths, `dt`, unit, table rows and slices.
        hash: A SHA-256 of the scored agents' tracks.
    """

    def __init__(self, path: StrPath, *, keep_alive: object = None) -> None:
        self.path = Path(path).absolute()
        manifest = store.read_manifest(self.path)
        if manifest is None:
            raise InputError(f"{path} is not prepared data: it has no readable {store.MANIFEST}")
        if manifest.get("format_version") != store.FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {manifest.get('format_version')}, and this jaxeval reads "
                f"{store.FORMAT_VERSION}: upgrade jaxeval"
            )
        self._manifest, self._role, self._context = manifest, Role.SCORED, True
        self._stamp = self._current_stamp()
        self._keep_alive = keep_alive  # whatever deletes a temporary folder when it is dropped
        try:
            self.info, self.hash = Info.from_json(manifest["info"]), str(manifest["hash"])
            self._layouts = {
                (bucket.width, name): self._layout(bucket, name)
                for bucket in self._buckets()
                for name in manifest["arrays"]
            }
        except (KeyError, TypeError, ValueError, OSError, EOFError) as error:
            raise InputError(f"{path} is damaged ({error}): prepare it again") from error

    def __repr__(self) -> str:
        return (
            f"Dataset({self.info.dataset}, {len(self)} scenes, {self.agent_count} scored, {self.hash[:12]})"
        )

    def __len__(self) -> int:
        return sum(bucket.scenes for bucket in self._buckets())

    def __getitem__(self, index: int) -> dict[str, Any]:
        """One scene, padded to the widest bucket so that any of them stack."""
        index, buckets = range(len(self))[index], self._buckets()
        for bucket in buckets:
            if index < bucket.scenes:
                break
            index -= bucket.scenes
        batch = self._read([(bucket, np.array([index]))], 1, max(b.padded_width for b in buckets))
        scene = {name: getattr(batch, name)[0] for name in ("target", "valid", "last_position", "index")}
        return {"observed": Observed(*(array[0] for array in batch.observed)), **scene}

    def __getstate__(self) -> dict[str, Any]:
        # A worker process reads the folder but must not delete it.
        return {**self.__dict__, "_keep_alive": None}

    @property
    def agent_count(self) -> int:
        """The scored agents of all scenes."""
        return int(self._manifest["agents"][self._role.name.lower()])

    @property
    def widths(self) -> dict[int, int]:
        """For each padded agent count that `batches` gives, the number of scenes."""
        widths: dict[int, int] = {}
        for bucket in self._buckets():
            widths[bucket.padded_width] = widths.get(bucket.padded_width, 0) + bucket.scenes
        return widths

    def select(self, *, multi_agent: bool | None = None, context: bool | None = None) -> "Dataset":
        """Another view of the same scenes.

        Args:
            multi_agent: Also score the agents that only multi-agent protocols score.
            context: False leaves out unscored agents, which is faster where nothing reads them.
        """
        view = copy.copy(self)
        view._keep_alive = self._keep_alive
        if multi_agent is not None:
            view._role = Role.SECONDARY if multi_agent else Role.SCORED
        if context is not None:
            view._context = context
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
    ) -> Iterator[Batch]:
        """Every scene once, in batches of `size` scenes. A bucket's last batch is filled with masked scenes.

        Args:
            size: Scenes in a batch.
            shuffle: Mix the scenes within each bucket, and the order of the batches.
            seed: Seeds the shuffle, and turns it on. The default seed is 0.
            shard: `(index, count)`. The shards are disjoint, and have the same shapes in the same order.
            max_agent_slots: Halve `size` for crowded buckets until scenes times agents is at most this.
            one_shape: Pad every bucket to the widest, which trades padding for a single compile.
            multiple_of: Round each batch's size up to a multiple of this, such as the device count.
        """
        shard_index, shard_count = shard
        if size < 1 or not 0 <= shard_index < shard_count:
            raise InputError(f"batches needs a size of at least 1 and a valid shard, not {size} and {shard}")
        buckets = self._buckets()
        if one_shape:
            buckets = [bucket._replace(padded_width=max(self.widths)) for bucket in buckets]
        random = np.random.default_rng(seed or 0) if shuffle or seed is not None else None
        plan: list[tuple[list[_Bucket], int, Any]] = []
        for width in sorted({bucket.padded_width for bucket in buckets}):
            group, scenes = [bucket for bucket in buckets if bucket.padded_width == width], size
            while max_agent_slots and scenes * width > max_agent_slots and scenes % 2 == 0:
                scenes //= 2
            scenes += -scenes % multiple_of
            total = sum(bucket.scenes for bucket in group)
            order = random.permutation(total) if random else range(total)
            starts = range(shard_index * scenes, total + shard_index * scenes, scenes * shard_count)
            plan += [(group, scenes, order[start : start + scenes]) for start in starts]
        for step in random.permutation(len(plan)) if random else range(len(plan)):
            group, scenes, chosen = plan[step]
            chosen, parts = np.asarray(chosen, np.int64), []
            for bucket in group:
                parts.append((bucket, chosen[(chosen >= 0) & (chosen < bucket.scenes)]))
                chosen = chosen - bucket.scenes
            yield self._read(parts, scenes, group[0].padded_width)

    def scene(self, index: int) -> Batch:
        """The scene whose `Batch.index` is `index`, as a batch of one."""
        for bucket in self._buckets():
            indices = self._array(bucket, "index")
            row = int(np.searchsorted(indices, index))
            if row < bucket.scenes and indices[row] == index:
                return self._read([(bucket, np.array([row]))], 1, bucket.padded_width)
        raise IndexError(f"scene {index} is not among the {len(self)} scenes")

    def _buckets(self) -> list[_Bucket]:
        buckets = []
        for width, bucket in self._manifest["buckets"].items():
            most = bucket["most_agents"][(Role.CONTEXT if self._context else self._role).name.lower()]
            padded = int(width) if self._context else 1 if most <= 1 else int(store.bucket_width(most))
            buckets.append(_Bucket(int(width), bucket["scenes"], padded))
        return buckets

    def _current_stamp(self) -> tuple[int, int]:
        status = (self.path / store.MANIFEST).stat()
        return status.st_ino, status.st_mtime_ns

    def _layout(self, bucket: _Bucket, name: str) -> tuple[np.dtype, int, tuple[int, ...]]:
        path = store.array_path(self.path, bucket.width, name)
        array = np.lib.format.open_memmap(path, mode="r")
        if len(array) != bucket.scenes:
            raise ValueError(f"{path.name} has {len(array)} scenes, not {bucket.scenes}")
        return array.dtype, array.offset, array.shape

    def _array(self, bucket: _Bucket, name: str) -> np.ndarray:
        # Mapped anew for each read: a mapping that stayed open would keep every page it had touched.
        dtype, offset, shape = self._layouts[bucket.width, name]
        with store.array_path(self.path, bucket.width, name).open("rb") as file:
            return np.asarray(np.memmap(file, dtype, "r", offset, shape))

    def _read(self, parts: list[tuple[_Bucket, np.ndarray]], size: int, width: int) -> Batch:
        """The given rows of each bucket, one after another, padded to `[size, width]`."""
        if self._current_stamp() != self._stamp:
            raise InputError(f"{self.path} was prepared again while it was open: load it again")
        arrays = {}
        for name in self._manifest["arrays"]:
            dtype, _, shape = self._layouts[parts[0][0].width, name]
            arrays[name] = np.zeros(
                (size, *(shape[1:] if name in store.SCENE_ARRAYS else (width, *shape[2:]))), dtype
            )
        arrays["index"][:] = -1
        start = 0
        for bucket, rows in parts:
            if len(rows):
                self._copy_rows(
                    bucket, rows, {name: a[start : start + len(rows)] for name, a in arrays.items()}
                )
                start += len(rows)

        scored, target_valid = arrays.pop("role") >= self._role, arrays.pop("target_valid")
        return Batch(
            observed=Observed(*(arrays.pop(name) for name in Observed._fields)),
            valid=target_valid & scored[..., None],
            target_valid=target_valid,
            target_heading=arrays.pop("target_heading", None),
            scored=scored,
            groups={name: arrays.pop(name) for name in self.info.slices},
            **{name: arrays.pop(name) for name in ("target", "agent_id", *store.SCENE_ARRAYS)},
            extras=arrays,
        )

    def _copy_rows(self, bucket: _Bucket, rows: np.ndarray, out: dict[str, np.ndarray]) -> None:
        run: Any = np.s_[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else rows
        source: Any = run
        destination: Any = np.s_[:, : bucket.width]
        if not self._context:
            kept = self._array(bucket, "role")[run] >= self._role
            scene, slot = np.nonzero(kept)
            source, destination = (rows[scene], slot), (scene, np.cumsum(kept, axis=1)[kept] - 1)
        for name, array in out.items():
            if name in store.SCENE_ARRAYS:
                array[:] = self._array(bucket, name)[run]
            else:
                array[destination] = self._array(bucket, name)[source]


def load(path: StrPath) -> Dataset:
    """Opens a folder that `jaxeval prepare` wrote."""
    return Dataset(path)
