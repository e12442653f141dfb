"""One stored array: a plain .npy file, followed by a checksum for each of its pages.

A page is what the system reads at once, so checking the rows of a batch reads nothing extra from the disk.
"""

import dataclasses
import io
import math
import mmap
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xxhash

from jaxeval.data.scenes import ragged_range
from jaxeval.errors import InputError

_PAGE = 4096
_PAGES_AT_ONCE = 1024
_CHECKSUM = np.dtype("<u8")
Rows = slice | np.ndarray


class DamagedFileError(InputError):
    """A file of prepared data is not as it was written."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause}): prepare the data again")


@dataclasses.dataclass(frozen=True)
class _Geometry:
    """Where a file holds what. Its header has the same length for any number of rows."""

    dtype: np.dtype
    shape: tuple[int, ...]

    def header(self) -> bytes:
        fields = {"descr": np.lib.format.dtype_to_descr(self.dtype), "fortran_order": False}
        np.lib.format.write_array_header_1_0(stream := io.BytesIO(), fields | {"shape": self.shape})
        return stream.getvalue()

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def pages(self) -> int:
        return -(-(len(self.header()) + self.shape[0] * self.row_bytes) // _PAGE)


def _checksums(pages: np.ndarray, numbers: np.ndarray, salt: str) -> np.ndarray:
    """For `[n, _PAGE]` bytes. The salt and the pages' numbers expose a sound page in the wrong place."""
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, pages), _CHECKSUM, len(pages))
    return hashes ^ numbers.astype(_CHECKSUM) ^ np.uint64(xxhash.xxh3_64_intdigest(salt.encode()))


class ArrayWriter:
    """An array that grows along its first axis."""

    def __init__(self, path: Path, like: np.ndarray) -> None:
        self._path, self.dtype, self.row_shape, self.rows = path, like.dtype, like.shape[1:], 0
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(self._geometry().header())

    def append(self, array: np.ndarray) -> None:
        if array.shape[1:] != self.row_shape or not np.can_cast(array.dtype, self.dtype):
            raise InputError(
                f"the reader gave {self._path.stem} as {self.dtype} rows of shape {self.row_shape}, "
                f"and then as {array.dtype} rows of shape {array.shape[1:]}"
            )
        with self._path.open("ab") as file:
            file.write(np.ascontiguousarray(array, self.dtype).reshape(-1).view(np.uint8).data)
        self.rows += len(array)

    def finish(self, salt: str) -> None:
        pages = self._geometry().pages()
        with self._path.open("r+b") as file:
            file.write(self._geometry().header())
            file.truncate(pages * _PAGE)
            for start in range(0, pages, _PAGES_AT_ONCE):
                numbers = np.arange(start, min(start + _PAGES_AT_ONCE, pages))
                file.seek(start * _PAGE)
                content = np.frombuffer(file.read(len(numbers) * _PAGE), np.uint8).reshape(-1, _PAGE)
                file.seek(0, os.SEEK_END)
                file.write(_checksums(content, numbers, salt).data)

    def _geometry(self) -> _Geometry:
        return _Geometry(self.dtype, (self.rows, *self.row_shape))


class StoredArray:
    """Reads rows. Each page is checked when it is first read, and again once its file has changed."""

    def __init__(
        self, path: Path, dtype: np.dtype, shape: tuple[int, ...], salt: str, on_damage: Callable[[], None]
    ) -> None:
        """`on_damage` may raise a better explanation than that the file is damaged."""
        self._on_damage = on_damage
        geometry = _Geometry(dtype, shape)
        self.path, self.dtype, self.shape, self._salt = path, dtype, shape, salt
        self._offset, self._row_bytes = len(geometry.header()), geometry.row_bytes
        self._pages = geometry.pages()
        self._stamp: tuple[int, ...] = ()
        self._unchecked: np.ndarray | None = None  # None once every page has passed
        try:
            self._check_size(path.stat())
        except OSError as error:
            raise DamagedFileError(path, error.strerror) from error

    def read(self, rows: Rows = np.s_[:]) -> np.ndarray:
        """These rows. A slice is a view, which keeps the file mapped for as long as it lives."""
        try:
            return self._read(rows)
        except DamagedFileError:
            self._on_damage()
            raise

    def _read(self, rows: Rows) -> np.ndarray:
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise DamagedFileError(self.path, error.strerror) from error
        try:
            status = os.fstat(descriptor)
            self._check_size(status)
            # Mapped anew for each read: a mapping that stayed open would keep every page it had touched.
            content = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        finally:
            os.close(descriptor)
        if (stamp := (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)) != self._stamp:
            self._unchecked, self._stamp = np.ones(self._pages, bool), stamp
        if (unchecked := self._unchecked) is not None:
            self._check(content, rows, unchecked)
        array = np.ndarray(self.shape, self.dtype, content, self._offset)
        return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)

    def _check_size(self, status: os.stat_result) -> None:
        if status.st_size != (expected := self._pages * (_PAGE + _CHECKSUM.itemsize)):
            raise DamagedFileError(self.path, f"it has {status.st_size:,} bytes, not {expected:,}")

    def _check(self, content: mmap.mmap, rows: Rows, unchecked: np.ndarray) -> None:
        numbers = self._pages_of(rows)
        numbers = numbers[unchecked[numbers]]
        if not len(numbers):
            return
        pages = np.ndarray((self._pages, _PAGE), np.uint8, content)
        stored = np.ndarray(self._pages, _CHECKSUM, content, pages.nbytes)[numbers]
        is_one_run = numbers[-1] - numbers[0] + 1 == len(numbers)
        chosen = pages[numbers[0] : numbers[-1] + 1] if is_one_run else pages[numbers]
        if (wrong := _checksums(chosen, numbers, self._salt) != stored).any():
            raise DamagedFileError(self.path, f"a checksum fails at byte {numbers[wrong][0] * _PAGE:,}")
        unchecked[numbers] = False
        if not unchecked[-1] and not unchecked.any():
            self._unchecked = None

    def _pages_of(self, rows: Rows) -> np.ndarray:
        """The ascending numbers of the pages that hold these rows, or of a few more."""
        if self._pages <= _PAGES_AT_ONCE // 16:
            return np.arange(self._pages)
        if isinstance(rows, slice):
            return self._pages_between(*rows.indices(self.shape[0])[:2])
        if len(rows) and (rows.max() - rows.min()) * self._row_bytes < len(rows) * _PAGE:
            return self._pages_between(int(rows.min()), int(rows.max()) + 1)
        starts = self._offset + rows.astype(np.int64) * self._row_bytes
        first, last = starts // _PAGE, (starts + self._row_bytes - 1) // _PAGE
        return np.unique(ragged_range(first, last - first + 1))

    def _pages_between(self, start: int, stop: int) -> np.ndarray:
        first_byte, end = (self._offset + row * self._row_bytes for row in (start, stop))
        return np.arange(first_byte // _PAGE, -(-end // _PAGE))
