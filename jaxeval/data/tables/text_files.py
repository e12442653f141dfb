"""Opens a text file, compressed or not."""

import bz2
import contextlib
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TextIO

from jaxeval.data.records import COMPRESSED_SUFFIXES
from jaxeval.errors import InputError
from jaxeval.limits import check_limit

MAX_FILE_BYTES = 16 * 2**30
MAX_PACKED_LINE_BYTES = 2**24
_BUFFER_BYTES = 2**20


def unpacked_name(name: str) -> str:
    """A file's name without the suffix of its compression: a.csv for a.csv.gz."""
    return name.rpartition(".")[0] if name.lower().endswith(COMPRESSED_SUFFIXES) else name


def unpacked_stem(path: Path) -> str:
    """A file's name without its suffixes: a for a.csv.gz."""
    return Path(unpacked_name(path.name)).stem


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    check_limit(path.stat().st_size, MAX_FILE_BYTES, f"bytes in {path}")
    try:
        with _open_bytes(path) as stream, io.TextIOWrapper(stream, encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as that") from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _open_bytes(path: Path) -> IO[bytes]:
    packed: IO[bytes] | io.BufferedIOBase
    match path.suffix.lower():
        case ".gz":
            packed = gzip.GzipFile(path)
        case ".bz2":
            packed = bz2.BZ2File(path)
        case ".xz":
            packed = lzma.LZMAFile(path)  # noqa: SIM115
        case ".zip":
            packed = _only_member(path)
        case _:
            return path.open("rb")
    return io.BufferedReader(_Limited(packed, path), _BUFFER_BYTES)


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # an open member keeps the file open
        members = [m for m in archive.infolist() if not m.is_dir() and "/." not in f"/{m.filename}"]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} files, not one table: unpack it")
        try:
            return archive.open(members[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise InputError(f"cannot read {path}: it is encrypted or packed unusually. Unpack it") from error


class _Limited(io.RawIOBase):
    """Unpacked bytes within the limits, since a small file can unpack to any size, or to one endless line."""

    def __init__(self, packed: IO[bytes] | io.BufferedIOBase, path: Path) -> None:
        self._packed, self._path, self._size, self._line_size = packed, path, 0, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        block = self._packed.read(len(buffer))
        self._size += len(block)
        self._line_size = 0 if b"\n" in block or b"\r" in block else self._line_size + len(block)
        check_limit(self._size, MAX_FILE_BYTES, f"bytes or more in {self._path}, unpacked")
        check_limit(self._line_size, MAX_PACKED_LINE_BYTES, f"bytes or more in one line of {self._path}")
        buffer[: len(block)] = block
        return len(block)

    def close(self) -> None:
        self._packed.close()
        super().close()
