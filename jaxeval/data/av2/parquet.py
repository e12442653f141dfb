"""Reads named columns of a parquet file, or says what is wrong with it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxeval.errors import InputError, require
from jaxeval.files import StrPath
from jaxeval.limits import check_limit


@functools.cache
def arrow() -> Any:
    """The pyarrow package, with its parquet module loaded."""
    require("pyarrow.parquet", extra="parquet")
    return require("pyarrow", extra="parquet")


def read_columns(
    path: StrPath, text: Sequence[str], others: Sequence[str], *, kind: str, max_rows: int, threads: bool
) -> Any:
    """A table of these columns with no empty cell. Text stays dictionary-encoded, as the file has it."""
    pa, columns = arrow(), [*text, *others]
    try:
        with pa.OSFile(str(path)) as file:
            metadata = pa.parquet.read_metadata(file)
            check_limit(metadata.num_rows, max_rows, f"rows in {path}")
            present = metadata.schema.to_arrow_schema().names
            if missing := [name for name in columns if present.count(name) != 1]:
                raise InputError(f"{path} is not {kind}: it needs one column named {missing[0]}")
            if not metadata.num_rows:
                raise InputError(f"{path} has no rows")
            parquet = pa.parquet.ParquetFile(file, metadata=metadata, read_dictionary=text, pre_buffer=False)
            table = parquet.read(columns, use_threads=threads)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path} as parquet: {str(error).strip()}") from None
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count:
            row = column.is_null().to_pylist().index(True)
            raise InputError(f"{path}, row {row + 1}: {name} is empty or NaN")
    return table


def codes(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """A dictionary-encoded column as its sorted distinct values, and each row's index into them."""
    column = column.combine_chunks()
    names, rank = np.unique(np.array(column.dictionary.to_pylist(), str), return_inverse=True)
    return names, rank[numbers(column.indices)]


def numbers(array: Any) -> np.ndarray:
    """A view of an array with no nulls. `to_numpy` would spend a third of a second importing pandas."""
    return np.from_dlpack(array)
