"""Writing files so that an interruption leaves the old content or the new, never a part."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from jaxeval.errors import InputError, WriteError

StrPath = str | os.PathLike[str]

_KEPT_CHARACTERS = 50  # a temporary name keeps this much of the real one, to fit the system's limit
MANIFEST, PREPARED = "manifest.json", "jaxeval-prepared"  # the file that marks prepared data, and its format


def temporary_sibling(path: Path) -> Path:
    """An unused hidden name in the same folder, where renaming is atomic. It keeps the suffix."""
    return path.with_name(f".partial-{os.urandom(4).hex()}-{path.name[-_KEPT_CHARACTERS:]}")


def real_path(path: StrPath) -> Path:
    """Where a path leads, through `~`, `..` and links, whether or not anything is there."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def existing_path(path: StrPath) -> Path:
    """A user's path with `~` expanded. It is refused if nothing is there."""
    if not (found := Path(path).expanduser()).exists():
        raise InputError(f"{found} does not exist")
    return found


def check_writable(path: StrPath) -> None:
    """Refuses a place where no file can go, by trying to make one. Long jobs call it before they start."""
    try:
        with naming_failure(path):
            old = _check_place(path)
            if old and not stat.S_ISREG(old.st_mode):  # opening a pipe would end its reader's input
                return
            probe = temporary_sibling(real_path(path))
            probe.touch()
            probe.unlink()
    except WriteError as error:
        raise InputError(str(error)) from error
    folder = probe.parent.stat()
    if old and folder.st_mode & stat.S_ISVTX and os.geteuid() not in (0, old.st_uid, folder.st_uid):
        raise InputError(f"cannot write {path}: it belongs to another user")


@contextlib.contextmanager
def naming_failure(path: StrPath) -> Iterator[None]:
    """Gives an `OSError` in the block, such as a full disk, a message with `path` and the cause."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        if cause.endswith(" written"):  # NumPy reports a short write with its counts alone
            cause = f"the disk or the quota is full ({cause})"
        raise WriteError(error.errno, cause, os.fspath(path)) from error


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yields a temporary path, which takes the place and the permissions of `path` if the block succeeds."""
    with naming_failure(path):
        old = _check_place(path)
        if old and not stat.S_ISREG(old.st_mode):  # a pipe or a device must not be renamed over
            yield Path(path).expanduser()
            return
        destination = real_path(path)
        temporary = temporary_sibling(destination)
        try:
            if old:  # a private file stays private while it is written
                temporary.touch(stat.S_IRUSR | stat.S_IWUSR)
            yield temporary
            if old:
                _copy_permissions(old, temporary)
            temporary.replace(destination)
        finally:
            temporary.unlink(missing_ok=True)


def _check_place(path: StrPath) -> os.stat_result | None:
    """The status of what is at `path`, if anything. Refuses a folder, and any place in prepared data."""
    try:
        old = os.stat(os.path.expanduser(path))
    except (FileNotFoundError, NotADirectoryError):
        old = None
    if old and stat.S_ISDIR(old.st_mode):
        raise InputError(f"cannot write {path}: it is a folder")
    if not (folder := Path(os.path.expanduser(path)).parent).is_dir():
        raise InputError(f"cannot write {path}: there is no folder {folder}")
    if store := next(filter(holds_prepared_data, real_path(path).parents), None):
        raise InputError(f"cannot write {path}: {store} holds prepared data, so choose a place outside it")
    return old


def holds_prepared_data(folder: Path) -> bool:
    """Whether the folder has the manifest that `prepare` writes, sound or not."""
    try:
        with (folder / MANIFEST).open("rb") as file:
            return f'"{PREPARED}"'.encode() in file.read(2**20)
    except OSError:
        return False


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    """Copies the owner and the mode where that is allowed, which it is not on every file system."""
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(path, owner, group)
    with contextlib.suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))
