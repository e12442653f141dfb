"""Reads the user's own labels, from a table or a mapping."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxeval.data.tables.columns import RECORDING_NAMES, Chosen, Schema, plain
from jaxeval.data.tables.sources import read_table
from jaxeval.data.tables.table import Table
from jaxeval.errors import InputError

LABEL = "label."  # what starts the field of each column that is no key
_KEYS_BY_LENGTH = {1: ("recording",), 2: ("recording", "id"), 3: ("recording", "frame", "id")}


class _AllButFrame:
    """The fields that hold text, which are not known before the header is."""

    def __contains__(self, field: object) -> bool:
        return field != "frame"


class _LabelSchema(Schema):
    """Every named column that is no key holds labels."""

    def by_name(self, header: Sequence[str], chosen: Chosen, place: str) -> dict[str, int]:
        fields = super().by_name(header, chosen, place)
        keys = set(fields.values())
        for column, name in enumerate(header):
            is_label = column not in keys and plain(name)
            if is_label and fields.setdefault(LABEL + name.strip(), column) != column:
                raise InputError(f"{place}: two columns are called {name!r}. Rename one")
        if len(fields) == len(keys):
            raise InputError(f"{place}: there is no column of labels beside {', '.join(header)[:200]}")
        return fields

    def without_header(self, row: Sequence[object], chosen: Chosen, place: str) -> dict[str, int]:
        raise InputError(f"{place}: labels need a header, such as recording,id,weather")

    def units(self, header: Sequence[str], fields: Mapping[str, int]) -> dict[str, str]:
        return {}


_SCHEMA = _LabelSchema(
    names={
        "recording": RECORDING_NAMES,
        "frame": "frame_id frame_no frame_number frame_index frame_idx timestep",
        "id": "agent_id track_id object_id ped_id pedestrian_id person_id | agent track",
    },
    required=("recording|id|frame",),
    by_position=(),
    text=_AllButFrame(),
)


def label_tables(labels: object) -> Iterator[Table]:
    """Tables with some of the keys `recording`, `frame` and `id`, and with fields that start with `LABEL`.

    `labels` is a path, a data frame, a mapping of columns, `{key: label}` or `{name: {key: label}}`.
    """
    if isinstance(labels, str | os.PathLike):
        if not (path := Path(labels).expanduser()).is_file():
            raise InputError(f"{labels} is not a file of labels")
        yield read_table(path, _SCHEMA)
    elif not isinstance(labels, Mapping):
        yield read_table(labels, _SCHEMA)
    elif not labels:
        raise InputError("the labels are empty")
    elif all(isinstance(column, Mapping) for column in labels.values()):
        yield from (_table_of(str(name), column) for name, column in labels.items())
    elif any(np.ndim(column) for column in labels.values()):
        yield read_table(labels, _SCHEMA)
    else:
        yield _table_of("label", labels)


def _table_of(name: str, labels: Mapping[object, object]) -> Table:
    keys = [key if isinstance(key, tuple) else (key,) for key in labels]
    lengths = {len(key) for key in keys}
    if len(lengths) != 1 or not lengths <= _KEYS_BY_LENGTH.keys():
        raise InputError(
            f"the labels {name!r} need keys of one kind: recording, (recording, id) or (recording, frame, id)"
        )
    if _SCHEMA.matches([name], {}):
        raise InputError(f"labels cannot be called {name!r}, which names a key")
    columns = dict(zip(_KEYS_BY_LENGTH[lengths.pop()], zip(*keys, strict=True), strict=True))
    columns[name] = tuple(labels.values())
    return read_table({field: np.array(cells, object) for field, cells in columns.items()}, _SCHEMA)
