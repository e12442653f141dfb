"""The data sets and protocols by name: jaxeval's own, and those that other packages add.

A record only declares. Its functions are `deferred`, so flags and help need neither NumPy nor JAX.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Protocol, TypeVar

from jaxeval.errors import InputError

ENTRY_POINT_GROUP = "jaxeval"
# Each of these modules has a tuple named RECORDS.
_BUILT_IN = (
    "jaxeval.data.readers.records",
    "jaxeval.av1.records",
    "jaxeval.av2.records",
    "jaxeval.nuscenes.records",
    "jaxeval.waymo.records",
)


class Record(Protocol):
    """A `DatasetRecord` or a `ProtocolRecord`."""

    kind: ClassVar[str]

    @property
    def name(self) -> str: ...


_R = TypeVar("_R", bound=Record)
_Table = dict[tuple[str, str], Record]


def deferred(target: str) -> Callable[..., Any]:
    """The function "module:name", imported when it is first called."""
    return lambda *arguments, **options: pkgutil.resolve_name(target)(*arguments, **options)


def register(*records: Record) -> None:
    """Adds `DatasetRecord`s and `ProtocolRecord`s to this process.

    To add them to the command line too, name them in an entry point of the group `jaxeval`. The names of
    jaxeval's own data sets and protocols cannot be taken.
    """
    _add(_added(), records)


def find(kind: type[_R], name: str) -> _R | None:
    """The record of this name, if there is one. Other packages are imported only if jaxeval has none."""
    record = _built_in().get((kind.kind, name)) or _added().get((kind.kind, name))
    return record if isinstance(record, kind) else None


def get(kind: type[_R], name: str) -> _R:
    """As `find`, but an unknown name is refused with the choices."""
    if (record := find(kind, name)) is None:
        choices = ", ".join(known.name for known in every(kind))
        raise InputError(f"unknown {kind.kind} {name!r}: choose from {choices}")
    return record


def every(kind: type[_R]) -> list[_R]:
    """All records of one kind, jaxeval's own first."""
    return [record for record in (*_built_in().values(), *_added().values()) if isinstance(record, kind)]


@functools.cache
def _built_in() -> _Table:
    return {(r.kind, r.name): r for module in _BUILT_IN for r in importlib.import_module(module).RECORDS}


@functools.cache
def _added() -> _Table:
    from importlib.metadata import entry_points

    table: _Table = {}
    for point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            _add(table, point.load())
        except Exception as error:
            raise InputError(
                f"cannot load the jaxeval entry point {point.value}: {type(error).__name__}: {error}"
            ) from error
    return table


def _add(table: _Table, records: Iterable[Record]) -> None:
    for record in records:
        if (record.kind, record.name) in _built_in():
            raise InputError(f"jaxeval has its own {record.kind} {record.name!r}: choose another name")
        table[record.kind, record.name] = record
