"""Finds a public data set's files, and tells its pinned release from cut-off or other content."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from jaxeval.data.discovery import Found, named, search
from jaxeval.data.recording import Recording
from jaxeval.data.records import COMPRESSED_SUFFIXES
from jaxeval.data.tables.table import Table
from jaxeval.data.tables.text_files import unpacked_name
from jaxeval.errors import InputError

_FIRST_ROWS = 3
_GENERIC_NAMES = ("obsmat", "annotation", "annotations")


class Release(NamedTuple):
    """A fingerprint of a file's parsed values, which does not depend on separators and line ends."""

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

    def matches(self, values: np.ndarray, path: object) -> bool:
        """Whether these are the pinned values. Raises if they start like them and end early."""
        found = Release.of(values)
        if found.rows <= _FIRST_ROWS or (found.first_rows == self.first_rows and found.rows < self.rows):
            raise InputError(f"{path} is cut off: it has {found.rows:,} of its {self.rows:,} rows")
        if found != self and found.all_but_last_value == self.all_but_last_value:
            raise InputError(f"{path} is cut off inside its last number")
        return found == self


def fixed_rate_recording(
    table: Table, name: str, dt: float, release: Release | None
) -> tuple[Recording, bool]:
    """A table of whole frames and ids, and whether it is the pinned release. Any other is checked."""
    frame, agent, position = table.whole("frame"), table.whole("id"), table.points()
    if release is not None and release.matches(np.column_stack([frame, agent, position]), table.source):
        return Recording.from_rows(name, frame, agent, position, where=table.where), True
    # A pinned file needs none of the code for clocks, whose import a short command would notice.
    from jaxeval.data.tables.clock import check_fixed_rate
    from jaxeval.data.tables.time_grid import recordings_of

    ((recording, step),) = recordings_of(table, lambda _: name, strict_frames=False)
    check_fixed_rate([step], dt)
    return recording, False


def version_of(release: str, others: Iterable[str]) -> str:
    """`Info.version`, given the recordings that are not the pinned ones."""
    names = ", ".join(others)
    return f"{release}; not the pinned release: {names}" if names else release


class NamedFiles(dict[str, Path]):
    """Files by the names of their recordings. `notes`, for `Info.notes`, account for the other files."""

    notes: tuple[str, ...] = ()


def find_files(data: Path | None, dataset: str, *patterns: str, companions: Sequence[str] = ()) -> NamedFiles:
    """`data` if it is a file, else the files under it that fit the first pattern that any fits.

    They may be compressed. `companions` are patterns of the files that belong beside them and need no note.
    """
    if not isinstance(data, Path):
        raise InputError(f"{dataset} needs its files: give their path as --data")
    for pattern in patterns:
        found = search(data, dataset, named(pattern, *(pattern + suffix for suffix in COMPRESSED_SUFFIXES)))
        if found:
            if companions:
                is_companion = named(*companions)
                found.others = [path for path in found.others if not is_companion(Path(path).name.lower())]
            return name_files(found, generic=_GENERIC_NAMES)
    raise InputError(f"{found.root} has no {' or '.join(patterns)}")


def name_files(found: Found, generic: Sequence[str] = ()) -> NamedFiles:
    """Names each file by its path without the suffix, or by its folder if its own name is `generic`."""
    files, present = NamedFiles(), set(found)
    for file in sorted(found, key=Path):
        if unpacked_name(file) != file and unpacked_name(file) in present:  # the archive that it came from
            found.others.append(file)
            continue
        path, inside = Path(file), PurePosixPath(unpacked_name(found.relative(file)).removeprefix("../"))
        if inside.stem.lower() not in generic:
            name = inside.with_suffix("").as_posix()
        else:
            name = inside.parent.as_posix() if inside.parent.name else path.absolute().parent.name
        if files.setdefault(name, path) != path:
            raise InputError(f"{files[name]} and {path} would be the same recording: keep one")
    files.notes = found.notes
    return files
