"""One stored array: a plain .npy file, followed by its running CRC-32 at each boundary of its pages.

A page is what the system reads at once, so checking the rows of a batch reads nothing extra from the disk.
Since the checksum runs on from page to page, one call checks any run of them.
"""

import dataclasses
import io
import math
import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from zlib_ng.zlib_ng import crc32

from jaxeval.data.store import paging
from jaxeval.errors import InputError

_PAGE = 4096
_PAGES_AT_ONCE = 128
_SMALL_FILE_PAGES = 64
_DENSE_RUN_PAGES = 8  # runs that lie closer than this are checked as one
_CHECKSUM = np.dtype("<u4")
_T = TypeVar("_T")
Rows = slice | np.ndarray


class Runs(NamedTuple):
    """The rows from each start up to its stop."""

    starts: np.ndarray
    stops: np.ndarray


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


def _checksums(pages: bytes, first: int) -> list[int]:
    """`first`, and then the running checksum after each page."""
    view, checksum = memoryview(pages), first
    return [first] + [checksum := crc32(view[at : at + _PAGE], checksum) for at in range(0, len(view), _PAGE)]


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
        """The checksum starts from the salt, which exposes a sound file in the wrong place."""
        size, checksums = self._geometry().pages() * _PAGE, [crc32(salt.encode())]
        with self._path.open("r+b") as file:
            file.write(self._geometry().header())
            file.truncate(size)
            file.seek(0)
            while pages := file.read(_PAGES_AT_ONCE * _PAGE):
                checksums += _checksums(pages, checksums.pop())
            file.write(np.array(checksums, _CHECKSUM).tobytes())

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
        self.path, self.dtype, self.shape, self._first_checksum = path, dtype, shape, crc32(salt.encode())
        self._offset, self._row_bytes = len(geometry.header()), geometry.row_bytes
        self._pages = geometry.pages()
        self._stamp: tuple[int, ...] = ()
        self._unchecked: bytearray | None = None  # 1 for each page; None once every page has passed
        self._kept: np.ndarray | None = None  # the whole of a small array
        self._next_row, self._was_on_disk = 0, True
        try:
            self._check_size(path.stat())
        except OSError as error:
            raise DamagedFileError(path, error.strerror) from error

    def read(self, rows: Rows = np.s_[:]) -> np.ndarray:
        """These rows. A slice is a view, which keeps the file mapped for as long as it lives."""
        return self.use(rows, lambda array: rows_of(array, rows))

    def use(self, rows: Rows | Runs, reader: Callable[[np.ndarray], _T]) -> _T:
        """Calls `reader` with the whole array, of which it may read only these rows."""
        try:
            if self._kept is not None and _stamp(os.stat(self.path)) == self._stamp:
                return reader(self._kept)
            return self._use_file(rows, reader)
        except (OSError, DamagedFileError) as error:
            self._on_damage()
            if isinstance(error, OSError):
                raise DamagedFileError(self.path, error.strerror) from error
            raise

    def _use_file(self, rows: Rows | Runs, reader: Callable[[np.ndarray], _T]) -> _T:
        content = self._mapped()
        if self._pages <= _SMALL_FILE_PAGES:
            self._check_each_page(content, 0, self._pages)
            self._kept = np.ndarray(self.shape, self.dtype, content[:], self._offset)
            return reader(self._kept)
        spans = self._spans(rows) if self._was_on_disk or self._unchecked is not None else []
        disk_reads = paging.disk_reads()
        if not self._continues(rows):
            wanted = spans if self._was_on_disk else []
            paging.fetch_only(content, [(first * _PAGE, end * _PAGE) for first, end in wanted])
        self._check(content, spans)
        result = reader(np.ndarray(self.shape, self.dtype, content, self._offset))
        self._was_on_disk = paging.disk_reads() > disk_reads
        return result

    def _mapped(self) -> mmap.mmap:
        """Maps the file anew for each read, since an open mapping would keep every page that it touched."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            status = os.fstat(descriptor)
            self._check_size(status)
            if _stamp(status) != self._stamp:
                os.lseek(descriptor, self._pages * _PAGE, os.SEEK_SET)
                if int.from_bytes(os.read(descriptor, _CHECKSUM.itemsize), "little") != self._first_checksum:
                    raise DamagedFileError(self.path, "it belongs to other data, or under another name")
                self._unchecked, self._kept, self._stamp = bytearray([1]) * self._pages, None, _stamp(status)
            return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        finally:
            os.close(descriptor)

    def _continues(self, rows: Rows | Runs) -> bool:
        """Whether the file is being read in order."""
        if not isinstance(rows, slice):
            return False
        expected = self._next_row
        start, self._next_row, _ = rows.indices(self.shape[0])
        return start == expected

    def _check_size(self, status: os.stat_result) -> None:
        if status.st_size != (expected := self._pages * _PAGE + (self._pages + 1) * _CHECKSUM.itemsize):
            raise DamagedFileError(self.path, f"it has {status.st_size:,} bytes, not {expected:,}")

    def _check(self, content: mmap.mmap, spans: list[tuple[int, int]]) -> None:
        if (unchecked := self._unchecked) is None:
            return
        view, stored = memoryview(content), self._stored_checksums(content).data
        for start, stop in spans:
            if (first := unchecked.find(1, start, stop)) < 0:
                continue
            end = unchecked.rfind(1, first, stop) + 1
            if crc32(view[first * _PAGE : end * _PAGE], stored[first]) != stored[end]:
                self._check_each_page(content, first, end)
            unchecked[first:end] = b"\0" * (end - first)
        if not unchecked[-1] and 1 not in unchecked:
            self._unchecked = None

    def _stored_checksums(self, content: mmap.mmap) -> np.ndarray:
        return np.frombuffer(content, _CHECKSUM, self._pages + 1, self._pages * _PAGE)

    def _check_each_page(self, content: mmap.mmap, first: int, end: int) -> None:
        stored = self._stored_checksums(content)[first : end + 1]
        found = _checksums(content[first * _PAGE : end * _PAGE], int(stored[0]))
        if found != stored.tolist():
            page = first + int((stored != found).argmax()) - 1
            raise DamagedFileError(self.path, f"a checksum fails at byte {page * _PAGE:,}")

    def _spans(self, rows: Rows | Runs) -> list[tuple[int, int]]:
        """Ranges of pages that hold these rows."""
        offset, size = self._offset, self._row_bytes
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.shape[0])
            return [((offset + start * size) // _PAGE, -(-(offset + stop * size) // _PAGE))]
        starts, stops = rows if isinstance(rows, Runs) else _as_runs(rows)
        if not len(starts):
            return []
        firsts, ends = (offset + starts * size) // _PAGE, (offset + _PAGE - 1 + stops * size) // _PAGE
        apart = np.count_nonzero(firsts[1:] != firsts[:-1]) + 1
        if (end := int(ends.max())) - (first := int(firsts.min())) < apart * _DENSE_RUN_PAGES:
            return [(first, end)]
        return list(zip(firsts.tolist(), ends.tolist(), strict=True))


def rows_of(array: np.ndarray, rows: Rows) -> np.ndarray:
    return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _as_runs(rows: np.ndarray) -> Runs:
    if not len(rows):
        return Runs(rows, rows)
    rows = rows.astype(np.int64, copy=False)
    last = np.flatnonzero(rows[1:] - rows[:-1] != 1)
    return Runs(np.concatenate([rows[:1], rows[last + 1]]), np.concatenate([rows[last], rows[-1:]]) + 1)
