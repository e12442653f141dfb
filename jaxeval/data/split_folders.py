"""Chooses the folder to read, for data sets that come as one folder for each split."""

from collections.abc import Mapping
from pathlib import Path

from jaxeval.data.splits import check_split
from jaxeval.errors import InputError


def choose_split(
    data: Path, split: str | None, *, inside: Mapping[str, Path], own: str | None
) -> tuple[Path, str | None]:
    """The folder to read, and its split if the names tell. The default is "val", unless there is only one.

    `inside` has the folders of the splits that `data` holds, and `own` is the split that it is named after.
    """
    if split is not None:
        check_split(split)
    if not inside and split in (None, own):
        return data, own
    split = split or (next(iter(inside)) if len(inside) == 1 else "val")
    if split not in inside:
        raise InputError(f"{data} has no folder {split}: give the folder of one split")
    return inside[split], split
