"""Finds an id that is given twice."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

_Id = TypeVar("_Id")


def first_repeated(ids: Sequence[_Id]) -> _Id | None:
    """The first id that occurs twice, or None."""
    if len(set(ids)) == len(ids):
        return None
    return next(each for each, count in Counter(ids).items() if count > 1)
