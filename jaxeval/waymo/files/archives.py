"""A submission's container: one serialized message, or a .tar.gz of several shards."""

import gzip
import io
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from jaxeval.errors import InputError

# After decompression. A whole split, with six modes for eight objects each, takes 0.3 GB.
MAX_SUBMISSION_BYTES = (2 << 30) - 1
MAX_ARCHIVE_MEMBERS = 100_000

_GZIP_MAGIC = b"\x1f\x8b"  # no protobuf message starts so


def write_archive(path: Path, shards: Iterable[bytes]) -> None:
    """Each shard's name holds their number, so they wait in a temporary file until that is known."""
    with tempfile.TemporaryFile() as waiting:
        sizes = [waiting.write(shard) for shard in shards]
        waiting.seek(0)
        # Coordinates hardly compress, so a higher level would only be slower.
        with tarfile.open(path, "w:gz", compresslevel=1) as archive:
            for number, size in enumerate(sizes):
                member = tarfile.TarInfo(f"submission.binproto-{number:05d}-of-{len(sizes):05d}")
                member.size = size
                archive.addfile(member, waiting)


def read_shards(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yields each serialized submission in the file, with its name for messages."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    with path.open("rb") as file:
        if not file.peek(2).startswith(_GZIP_MAGIC):
            _check_size(path.stat().st_size, path)
            yield str(path), file.read()
            return
        try:
            with gzip.open(file) as stream:
                yield from _members(_Bounded(stream, path), path)
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path} is not a whole, undamaged .tar.gz: {error}") from None


class _Bounded(io.RawIOBase):
    """A stream that raises once it has given more than a submission may hold."""

    def __init__(self, stream: gzip.GzipFile, path: Path) -> None:
        self.stream, self.path = stream, path

    def read(self, size: int = -1, /) -> bytes:
        _check_size(self.stream.tell() + size, self.path)
        return self.stream.read(size)


def _members(stream: _Bounded, path: Path) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
        for number, member in enumerate(archive):
            if number == MAX_ARCHIVE_MEMBERS:
                raise InputError(f"{path} has more than {MAX_ARCHIVE_MEMBERS:,} members")
            _check_size(member.offset_data + member.size, path)
            # Archives made on macOS carry hidden files beside the real ones.
            if member.isdir() or PurePosixPath(member.name).name.startswith("."):
                continue
            where = f"{path} ({member.name})"
            content = archive.extractfile(member) if member.isfile() else None
            if content is None or member.issparse():
                raise InputError(f"{where} is a link or a special file, not a submission")
            yield where, content.read()
    while stream.read(1 << 16):  # gzip checks its CRC only at the end
        pass


def _check_size(size: int, path: Path) -> None:
    if size > MAX_SUBMISSION_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_SUBMISSION_BYTES:,} bytes")
