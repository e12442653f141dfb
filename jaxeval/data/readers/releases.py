"""Finds a public data set's files, and tells its pinned release from cut-off or other content."""

import fnmatch
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxeval.errors import InputError

_FIRST_ROWS = 3
_GENERIC_NAMES = ("obsmat", "annotation", "annotations")


class Release(NamedTuple):
    """Facts about a file's parsed values, which therefore hold whatever its separators and line ends."""

    rows: int
    first_rows: str
    all_but_last_value: str
    all_values: str

    @classmethod
    def of(cls, values: np.ndarray) -> "Release":
        """The facts of `[rows, columns]` values."""
        values = np.ascontiguousarray(values + 0.0, "<f8")  # adding 0 turns -0 into 0
        digest = hashlib.sha256(values.ravel()[:-1].data)
        all_but_last = digest.hexdigest()[:12]
        digest.update(values.ravel()[-1:].data)
        first = hashlib.sha256(values[:_FIRST_ROWS].data).hexdigest()[:12]
        return cls(len(values), first, all_but_last, digest.hexdigest()[:12])

    def matches(self, values: np.ndarray, path: Path) -> bool:
        """Whether these are the pinned values. Raises if they start like them and end early."""
        found = Release.of(values)
        if found.rows <= _FIRST_ROWS or (found.first_rows == self.first_rows and found.rows < self.rows):
            raise InputError(f"{path} is cut off: it has {found.rows:,} of its {self.rows:,} rows")
        if found != self and found.all_but_last_value == self.all_but_last_value:
            raise InputError(f"{path} is cut off inside its last number")
        return found == self


def version_of(release: str, others: Iterable[str]) -> str:
    """`Info.version`, given the recordings that are not the pinned ones."""
    names = ", ".join(others)
    return f"{release}; not the pinned release: {names}" if names else release


def find_files(data: Path | None, dataset: str, *patterns: str) -> dict[str, Path]:
    """`data` if it is a file, else the files under it that fit the first pattern that any fits.

    A subfolder named after the data set is searched instead, if there is one. Each file gets a name for
    its recording: its path from there without the suffix, or its folder's if the file's name is generic.
    """
    if not isinstance(data, Path):
        raise InputError(f"{dataset} needs its files: give their path as --data")
    if not data.is_dir():
        return {_recording_name(data, data.parent): data}
    root = data / dataset if (data / dataset).is_dir() else data
    visible = [
        path for path in sorted(root.rglob("*")) if "/." not in f"/{path.relative_to(root).as_posix()}"
    ]
    for pattern in patterns:
        if paths := [path for path in visible if fnmatch.fnmatchcase(path.name.lower(), pattern)]:
            files = {_recording_name(path, root): path for path in paths}
            if len(files) < len(paths):
                raise InputError(f"two files under {root} would be the same recording: give one")
            return files
    raise InputError(f"{root} has no {' or '.join(patterns)}")


def _recording_name(path: Path, root: Path) -> str:
    name = path.relative_to(root)
    if path.stem.lower() not in _GENERIC_NAMES:
        return name.with_suffix("").as_posix()
    return name.parent.as_posix() if name.parent.name else path.absolute().parent.name
