"""The rows of Argoverse 1's csv files, a few dozen files at a time."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxeval.data.tables.columns import Schema
from jaxeval.data.tables.parquet import codes, numbers
from jaxeval.data.tables.sources import read_table
from jaxeval.data.tables.table import Labels, Table
from jaxeval.errors import InputError
from jaxeval.limits import MAX_AGENTS, check_limit

_COLUMNS = ("TIMESTAMP", "TRACK_ID", "OBJECT_TYPE", "X", "Y", "CITY_NAME")
_NUMBERS, _TEXT = ("TIMESTAMP", "X", "Y"), ("TRACK_ID", "OBJECT_TYPE", "CITY_NAME")
_SCHEMA = Schema(dict.fromkeys(_COLUMNS, ""), _COLUMNS, (" ".join(_COLUMNS),), _TEXT)
_HEADER = ",".join(_COLUMNS).encode()
_PLAIN_NAME = re.compile(r"[A-Za-z0-9-]+")
_MAX_USUAL_BYTES = 2**20  # enough for 200 whole tracks


class Rows(NamedTuple):
    """The columns `[R]` of the rows of several files, one file after another."""

    files: Sequence[str]
    file: np.ndarray
    line: np.ndarray
    time: np.ndarray
    x: np.ndarray
    y: np.ndarray
    track: Labels
    object_type: Labels
    city: Labels

    def refuse(self, wrong: np.ndarray, fault: str) -> None:
        """Raises at the first row where `wrong` holds. `fault` follows the track's name."""
        if wrong.any():
            row = wrong.argmax()
            track = self.track.names[self.track.codes[row]] or "with no id"
            raise InputError(f"{self.files[self.file[row]]}, line {self.line[row]}: track {track} {fault}")


def read_rows(files: Sequence[str]) -> Rows:
    """Parses files in the distributed form all at once. Any other goes through the general table reader."""
    if (rows := _as_distributed(files)) is not None:
        return rows
    tables = [read_table(Path(file), _SCHEMA) for file in files]
    for table in tables:
        check_limit(len(table.labels["TRACK_ID"].names), MAX_AGENTS, f"tracks in {table.source}")
    return _joined(files, tables, [len(table.numbers["X"]) for table in tables])


def _as_distributed(files: Sequence[str]) -> Rows | None:
    import pyarrow as pa
    from pyarrow import csv

    bodies = [_body(file) for file in files]
    if not all(bodies):
        return None
    text = b"".join(bodies)
    labels_type = pa.dictionary(pa.int32(), pa.string())
    types = dict.fromkeys(_NUMBERS, pa.float64()) | dict.fromkeys(_TEXT, labels_type)
    try:
        parsed = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=_COLUMNS, use_threads=False, block_size=len(text)),
            csv.ParseOptions(ignore_empty_lines=False),
            csv.ConvertOptions(column_types=types, null_values=[]),
        )
        coded = {name: codes(parsed[name]) for name in _TEXT}
    except (pa.ArrowException, InputError):
        return None
    labels = {name: Labels(code, names) for name, (names, code) in coded.items()}
    if not all(all(map(_PLAIN_NAME.fullmatch, column.names.tolist())) for column in labels.values()):
        return None
    counts = [int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord("\n"))) for body in bodies]
    if parsed.num_rows != sum(counts):
        return None
    lines = np.concatenate([np.arange(2, count + 2) for count in counts])
    values = {name: numbers(parsed[name].combine_chunks()) for name in _NUMBERS}
    return _joined(files, [Table("", values, labels, lines)], counts)


def _body(file: str) -> bytes:
    """The whole lines under the usual header; nothing if the file is unusual."""
    try:
        if os.path.getsize(file) > _MAX_USUAL_BYTES:
            return b""
        with open(file, "rb", buffering=0) as stream:
            header, _, body = stream.read().partition(b"\n")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    return body if header.rstrip() == _HEADER and body.endswith(b"\n") else b""


def _joined(files: Sequence[str], tables: Sequence[Table], counts: Sequence[int]) -> Rows:
    def joined_labels(field: str) -> Labels:
        parts = [table.labels[field] for table in tables]
        names = np.unique(np.concatenate([part.names.astype(str) for part in parts]))
        merged = [np.searchsorted(names, part.names.astype(str))[part.codes] for part in parts]
        return Labels(np.concatenate(merged), names)

    time, x, y = (np.concatenate([table.numbers[field] for table in tables]) for field in _NUMBERS)
    track, object_type, city = map(joined_labels, _TEXT)
    file = np.repeat(np.arange(len(files)), counts)
    line = np.concatenate([table.lines for table in tables if table.lines is not None])
    return Rows(files, file, line, time, x, y, track, object_type, city)
