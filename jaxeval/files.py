"""Writing files so that an interruption leaves the old content or the new, never a part."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from jaxeval.errors import InputError, WriteError

StrPath = str | os.PathLike[str]


def temporary_sibling(path: Path) -> Path:
    """An unused hidden name in the same folder, where renaming is atomic. It keeps the suffix."""
    return path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")


def check_writable(path: StrPath) -> None:
    """Refuses a place where no file can go. Long jobs call it before they start."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")


@contextlib.contextmanager
def naming_failure(path: StrPath) -> Iterator[None]:
    """Gives an `OSError` in the block, such as a full disk, a message with `path` and the cause."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        # NumPy reports a short write with its counts alone.
        cause = os.strerror(error.errno) if error.errno else f"the disk or the quota is full ({error})"
        raise WriteError(error.errno, cause, os.fspath(path)) from error


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` when the block succeeds."""
    check_writable(path)
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or a device must not be renamed over
        yield path
        return
    path = path.resolve()
    temporary = temporary_sibling(path)
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
