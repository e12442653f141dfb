"""Finds a public data set's files, and tells its pinned release from cut-off or other content."""

import fnmatch
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxeval.errors import InputError

_FIRST_ROWS = 3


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

    A subfolder named after the data set is searched instead, if there is one. The keys are relative paths.
    """
    if not isinstance(data, Path):
        raise InputError(f"{dataset} needs its files: give their path as --data")
    if not data.is_dir():
        return {data.name: data}
    root = data / dataset if (data / dataset).is_dir() else data
    found = {path.relative_to(root).as_posix(): path for path in sorted(root.rglob("*"))}
    visible = {name: path for name, path in found.items() if "/." not in f"/{name}" and path.is_file()}
    for pattern in patterns:
        if fitting := {n: p for n, p in visible.items() if fnmatch.fnmatchcase(p.name.lower(), pattern)}:
            return fitting
    raise InputError(f"{root} has no {' or '.join(patterns)}")
