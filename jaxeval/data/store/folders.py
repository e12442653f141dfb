"""Where prepared data goes: a folder that is replaced as a whole, or a temporary one."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from jaxeval.data.store.manifest import FORMAT_VERSION, read_fields
from jaxeval.data.store.migrations import OLDER_FORMATS
from jaxeval.errors import InputError
from jaxeval.files import MANIFEST, naming_failure, temporary_sibling

# What file managers leave in any folder that they show.
_CLUTTER = (".ds_store", "thumbs.db", "desktop.ini", ".directory")


class TemporaryFolder:
    """Deleted when the process that made it drops it. `TemporaryDirectory` would warn of that as a leak."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="jaxeval-"))
        weakref.finalize(self, _remove_if_ours, self.path, os.getpid())


def _remove_if_ours(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child inherits the finalizer
        shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def replacing_store(out: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `out` on success. Only prepared data is ever replaced."""
    _check_replaceable(out)
    out = out.resolve()
    new, old = temporary_sibling(out), temporary_sibling(out)
    with naming_failure(out):
        new.mkdir(parents=True)
    try:
        yield new
        _check_replaceable(out)
        if out.exists():
            out.rename(old)
        new.rename(out)
    finally:
        if old.exists() and not out.exists():
            old.rename(out)
        shutil.rmtree(new, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)


def _check_replaceable(out: Path) -> None:
    for folder in out.resolve().parents:
        if (folder / MANIFEST).is_file() and read_fields(folder):
            raise InputError(f"{out} lies inside the prepared data {folder}: choose another folder")
    if not out.exists() or (out.is_dir() and all(map(_is_clutter, out.iterdir()))):
        return
    try:
        fields = read_fields(out) or {}
        version = fields["format_version"]
        files = fields["files"] if version == FORMAT_VERSION else OLDER_FORMATS[version].files(fields)
    except (KeyError, TypeError, InputError):
        raise InputError(
            f"{out} exists and is not data that this version prepared: remove it, or choose another folder"
        ) from None
    ours = {out / file for file in files}
    ours |= {path.parent for path in ours} | {out / MANIFEST}
    if stranger := next(
        (path for path in out.rglob("*") if path not in ours and not _is_clutter(path)), None
    ):
        raise InputError(f"{out} also holds {stranger.relative_to(out)}: move that, or choose another folder")


def _is_clutter(path: Path) -> bool:
    return path.is_file() and (path.name.lower() in _CLUTTER or path.name.startswith("._"))
