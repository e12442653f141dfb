"""Reads named columns of a parquet file, or says what is wrong with it."""

import contextlib
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from jaxeval.errors import InputError
from jaxeval.files import StrPath
from jaxeval.limits import MAX_ID_CHARACTERS, check_limit

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_ROWS, _BUFFER_BYTES = 1024, 2**20
_THREADED_ROWS = 2**17  # smaller files come many at a time, each on a thread of its own


def arrow() -> ModuleType:
    """The pyarrow package with its parquet module, which takes too long to import for every command."""
    import pyarrow.parquet

    return pyarrow


def column_names(path: StrPath) -> list[str]:
    with _opened(path) as file:
        return arrow().parquet.read_schema(file).names


def read_columns(
    path: StrPath,
    text: Sequence[str],
    others: Sequence[str],
    *,
    kind: str,
    max_rows: int,
    filled: bool = True,
) -> "pa.Table":
    """These columns, with no empty cell if `filled`. Text stays dictionary-encoded, as the file has it."""
    parquet, columns = arrow().parquet, [*text, *others]
    with _opened(path) as file:
        try:
            reader = parquet.ParquetFile(file, read_dictionary=text, pre_buffer=False)
        except KeyError:  # a column is missing, which is reported below
            reader = parquet.ParquetFile(file)
        metadata = reader.metadata
        check_limit(metadata.num_rows, max_rows, f"rows in {path}")
        _check_columns(reader.schema_arrow, columns, path, kind)
        if not metadata.num_rows:
            raise InputError(f"{path} has no rows")
        table = reader.read(columns, use_threads=metadata.num_rows > _THREADED_ROWS)
    if filled:
        for name, column in zip(table.column_names, table.columns, strict=True):
            _check_filled(column, name, path)
    return table


def column_parts(path: StrPath, name: str, *, kind: str) -> Iterator[tuple[int, "pa.Array"]]:
    """One large column in small arrays, each with the number of its first row. Only one is held at a time."""
    with _opened(path) as file:
        reader, start = arrow().parquet.ParquetFile(file, pre_buffer=False, buffer_size=_BUFFER_BYTES), 0
        _check_columns(reader.schema_arrow, [name], path, kind)
        for batch in reader.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False):
            _check_filled(batch[0], name, path, start)
            yield start, batch[0]
            start += len(batch)


def codes(column: "pa.ChunkedArray") -> tuple[np.ndarray, np.ndarray]:
    """A dictionary-encoded column as its sorted distinct values, and each row's index into them."""
    column = column.combine_chunks()
    names = column.dictionary.to_pylist()
    longest = max(names, key=len)
    check_limit(len(longest), MAX_ID_CHARACTERS, f"characters in the id {longest[:40]}...")
    distinct, rank = np.unique(np.array(names, str), return_inverse=True)
    return distinct, rank[numbers(column.indices)]


def numbers(array: "pa.Array") -> np.ndarray:
    """A view of an array with no nulls. `to_numpy` would spend a third of a second importing pandas."""
    return np.from_dlpack(array)


@contextlib.contextmanager
def _opened(path: StrPath) -> Iterator["pa.NativeFile"]:
    try:
        with arrow().OSFile(str(path)) as file:
            yield file
    except (arrow().ArrowException, OSError) as error:
        raise InputError(f"cannot read {path} as parquet: {str(error).strip()}") from None


def _check_columns(schema: "pa.Schema", columns: Sequence[str], path: StrPath, kind: str) -> None:
    present = schema.names
    if missing := [name for name in columns if present.count(name) != 1]:
        raise InputError(f"{path} is not {kind}: it needs one column named {missing[0]}")


def _check_filled(column: "pa.Array | pa.ChunkedArray", name: str, path: StrPath, start: int = 0) -> None:
    if column.null_count:
        row = start + column.is_null().to_pylist().index(True)
        raise InputError(f"{path}, row {row + 1}: {name} is empty or NaN")
