"""Finds a data set's files under a folder, and accounts for every other file there."""

import collections
import fnmatch
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from jaxeval.errors import InputError
from jaxeval.files import existing_path

_SYSTEM_NAMES = {"lost+found", "system volume information", "$recycle.bin", "thumbs.db", "desktop.ini"}
_UNFINISHED_SUFFIXES = (".part", ".partial", ".crdownload", ".download", ".gstmp", ".aria2")
_SPLIT = re.compile(r"(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)(?:_(?:interactive|private|20s))?")
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|citation|changelog)([-.](en|mit|cc.*))?(\.txt)?"
    r"|readme.*\.txt|.*\.(md|rst|pdf|html?|docx?|png|jpe?g|gif|svg|mp4|mov|avi|py|ipynb|sh)"
)
_NAMED_IN_A_NOTE = 5


class Found(list[str]):
    """The paths of the files to read, in order.

    Attributes:
        root: The folder that was searched.
        others: The paths of the files there that are not to be read.
        remarks: What else a report should say of the search.
    """

    def __init__(
        self, root: str, files: Iterable[str], others: Iterable[str] = (), remarks: Iterable[str] = ()
    ) -> None:
        super().__init__(sorted(files))
        self.root, self.others, self.remarks = root, list(others), tuple(remarks)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for `Info.notes` that account for the other files."""
        if not self.others:
            return self.remarks
        names = [self.relative(path) for path in sorted(self.others)[:_NAMED_IN_A_NOTE]]
        more = f" and {len(self.others) - len(names):,} more" if len(self.others) > len(names) else ""
        return (*self.remarks, f"Files that were not read: {', '.join(names)}{more}.")

    def relative(self, path: str) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()


def named(*patterns: str) -> Callable[[str], object]:
    """A test for `search`: whether a name fits one of these shell patterns."""
    return re.compile("|".join(map(fnmatch.translate, patterns))).match


def is_document(name: str) -> bool:
    """Whether a lower-case name is plainly not that of data: a README, a picture or a script."""
    return bool(_DOCUMENT.fullmatch(name))


def search(
    data: Path,
    dataset: str,
    wanted: Callable[[str], object],
    *,
    confirm: Callable[[str], bool] | None = None,
    deep: bool = True,
) -> Found:
    """Finds the files to read: `data` if it is a file, and else those under it whose names are `wanted`.

    If a subfolder is named after the data set, the folder holds several data sets, and only that subfolder is
    searched. Links are followed, hidden files are skipped, and files from several splits are refused.
    `wanted` is given lower-case names. `confirm` is given each wanted file's path, and may look inside it.
    `deep` is False for a format with no subfolders.
    """
    if not data.is_dir():
        file = existing_path(data)
        return Found(str(file.parent), [str(file)])
    root, remarks = str(data), []
    names, subfolders = _listing(root)
    own = next((entry for entry in subfolders if entry.name.lower() == dataset), None)
    if own is None:
        folders = _walk(root)
    else:
        folders = itertools.chain([(root, names)], _walk(own.path))
        root = own.path
        if len(subfolders) > 1:
            remarks.append(f"Of the subfolders, only {own.name} was read.")
    if not deep:
        folders = itertools.islice(folders, 1 if own is None else 2)

    files, others = [], []
    for folder, names in folders:
        prefix = os.path.join(folder, "")
        for name in names:
            lower = name.lower()
            if lower.endswith(_UNFINISHED_SUFFIXES):
                if wanted(lower.rpartition(".")[0]) and name.rpartition(".")[0] not in names:
                    raise InputError(f"{prefix}{name} is an unfinished download: finish it, or delete it")
            elif wanted(lower) and (confirm is None or confirm(prefix + name)):
                files.append(prefix + name)
                continue
            others.append(prefix + name)
    return Found(root, files, others, [*remarks, *_check_splits(root, files)])


def _walk(root: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder once, with its files' names. Links come last, so that a folder keeps its own name."""
    real_root = os.path.realpath(root)
    waiting, seen = collections.deque([(root, real_root)]), set()
    while waiting:
        folder, real = waiting.popleft()
        if real in seen:
            continue
        seen.add(real)
        names, subfolders = _listing(folder)
        yield folder, names
        for entry in subfolders:
            if not entry.is_symlink():
                waiting.appendleft((entry.path, os.path.join(real, entry.name)))
                continue
            target = os.path.realpath(entry.path)
            above = os.path.join(target, "")
            if not real.startswith(above) and not real_root.startswith(above):  # a link upwards is a loop
                waiting.append((entry.path, target))


def _listing(folder: str) -> tuple[list[str], list[os.DirEntry[str]]]:
    """A folder's visible files and subfolders. Only links cost a system call each."""
    names, subfolders = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith((".", "~$")) or entry.name.lower() in _SYSTEM_NAMES:
                    continue
                if entry.is_symlink() and not os.path.exists(entry.path):
                    if is_document(entry.name.lower()):
                        continue
                    raise InputError(
                        f"{entry.path} is a link to {os.readlink(entry.path)}, which cannot be reached: "
                        "mend the link, or delete it"
                    )
                if entry.is_dir():
                    subfolders.append(entry)
                elif entry.is_file():  # reading a pipe would wait for ever
                    names.append(entry.name)
    except OSError as error:
        raise InputError(f"cannot list the folder {folder}: {error.strerror}") from error
    subfolders.sort(key=lambda entry: entry.name)
    return names, subfolders


def _check_splits(root: str, files: Sequence[str]) -> list[str]:
    """Refuses files from the folders of several splits. Files named after several get a remark."""
    example_in: dict[str, str] = {}
    in_names, prefix = set(), os.path.join(root, "")
    for path in files:
        inside = path[len(prefix) :] if path.startswith(prefix) else os.path.basename(path)
        *folders, name = inside.lower().split(os.sep)
        example_in.setdefault(next(filter(_SPLIT.fullmatch, folders), ""), path)
        if _SPLIT.fullmatch(stem := name.partition(".")[0]):
            in_names.add(stem)
    if len(example_in) > 1:
        one, other, *_ = sorted(example_in.values())
        raise InputError(f"{one} and {other} lie in different splits: give the folder of one split")
    return [f"These splits are read together: {', '.join(sorted(in_names))}."] if len(in_names) > 1 else []
