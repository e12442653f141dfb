"""Keeps a run's results off its inputs, by whatever path or link the two are named."""

import importlib.machinery
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from jaxeval.errors import InputError
from jaxeval.files import check_writable, real_path

# A signature, or the heading of per-agent CSV, lies this close to one end of every file of results.
_MARK_WITHIN_BYTES = 2**16
_SIGNATURE_END, _PER_AGENT_HEADING = b"|jaxeval:", b"model,scene,row,"


class Input(NamedTuple):
    """A file or a folder that the run reads. A result never replaces a file in it, except an earlier result.

    Attributes:
        names: Shell patterns for the lower-case names that a reader would take, at any depth, or from the
            folder down if they start with "/". No result gets such a name, or the next run would read it.
        unread: The suffixes of files that are known not to be read, unless they fit `names`.
        subfolder: If the folder has a subfolder of this name, readers leave its other subfolders alone.
    """

    path: str
    names: Sequence[str] = ()
    unread: Sequence[str] = ()
    subfolder: str = ""


def check(destinations: Mapping[str, str], inputs: Iterable[Input]) -> None:
    """Refuses a destination, given by its flag, that is an input or another one, or cannot be written."""
    inputs, earlier = list(inputs), dict[str, Path]()
    for flag, given in destinations.items():
        path, start = real_path(given), f"--{flag}={given} would overwrite"
        for other_flag, other in earlier.items():
            if _same(path, other):
                raise InputError(f"{start} the file of --{other_flag}: give each a name of its own")
        earlier[flag] = path
        if _is_module(path):
            raise InputError(f"{start} or hide a Python module: choose another name")
        for source in inputs:
            _check_input(source, path, f"--{flag}={given}")
        check_writable(given)


def _check_input(source: Input, path: Path, flag: str) -> None:
    root = real_path(source.path)
    if not os.path.isdir(root):
        if _same(root, path):
            raise InputError(
                f"{flag} would overwrite {source.path}, which the run reads: choose another name"
            )
        return

    def is_read(route: Path) -> bool:
        return any(map(PurePosixPath("/", route.as_posix().lower()).match, source.names))

    # Most destinations are new or hold earlier results, and have a name that no reader takes.
    # Those need no search, however large the folder is.
    is_precious = os.path.isfile(path) and not _holds_results(path)
    name = PurePosixPath(path.name.lower())
    if not is_precious and not any(name.match(PurePosixPath(pattern).name) for pattern in source.names):
        return
    for route in _routes(root, source.subfolder, path):
        shown = Path(source.path, route)
        if is_precious and (is_read(route) or route.suffix.lower() not in source.unread):
            raise InputError(
                f"{flag} would overwrite {shown}, which is among the inputs: choose another name"
            )
        if is_read(route):
            raise InputError(f"{flag} would be read as data, as {shown}: write it outside {source.path}")


def _routes(root: Path, subfolder: str, path: Path) -> Iterator[Path]:
    """Each way from `root` to `path` that passes no hidden name. Only links cost a system call each."""
    status = path.stat() if os.path.exists(path) else None
    hard_linked = status.st_ino if status and status.st_nlink > 1 else None
    start, parent = str(root), str(path.parent)
    waiting, seen = [(start, start)], {start}
    while waiting:
        folder, real = waiting.pop()
        if real == parent and not path.name.startswith("."):
            yield Path(folder, path.name).relative_to(root)
        subfolders = []
        for entry in _visible(folder):
            if entry.is_symlink():
                target = os.path.realpath(entry.path)
                if os.path.isdir(target):
                    if not root.is_relative_to(target):  # readers do not follow a link upwards
                        subfolders.append((entry, target))
                elif _same(Path(target), path):
                    yield Path(entry.path).relative_to(root)
            elif entry.is_dir():
                subfolders.append((entry, os.path.join(real, entry.name)))
            elif hard_linked == entry.inode() and _same(Path(entry.path), path):
                yield Path(entry.path).relative_to(root)
        own = [pair for pair in subfolders if folder == start and pair[0].name.lower() == subfolder]
        for entry, target in own or subfolders:
            if target not in seen:
                seen.add(target)
                waiting.append((entry.path, target))


def _visible(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".")]
    except OSError:  # no reader gets in either
        return []


def _holds_results(path: Path) -> bool:
    """Whether an earlier run wrote the file, or it is empty."""
    try:
        with path.open("rb") as file:
            head = file.read(_MARK_WITHIN_BYTES)
            file.seek(-len(head), os.SEEK_END)
            return not head or head.startswith(_PER_AGENT_HEADING) or _SIGNATURE_END in head + file.read()
    except OSError:
        return False


def _is_module(path: Path) -> bool:
    """The suffix also covers the modules that a predictor imports only once it runs."""
    if path.name.endswith(tuple(importlib.machinery.all_suffixes())):
        return True
    if not os.path.isfile(path) or _holds_results(path):
        return False
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return any(isinstance(file, str) and _same(Path(file), path) for file in files)


def _same(one: Path, other: Path) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:  # one of them does not exist yet
        return one == other
