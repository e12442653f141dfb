"""Reads a table from a text file, a Parquet file, arrays or a data frame."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxeval.data.tables.columns import Chosen, Schema
from jaxeval.data.tables.table import MAX_ROWS, Labels, Table
from jaxeval.data.tables.text_table import read_text_table
from jaxeval.errors import InputError, require
from jaxeval.limits import check_limit

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
PARQUET_SUFFIXES = (".parquet", ".pq")


def read_table(data: Any, schema: Schema, columns: str | Chosen | None = None) -> Table:
    """The schema's fields, from a path, a mapping of arrays, a 2-D or structured array, or a data frame."""
    chosen = schema.parse(columns)
    if isinstance(data, Path):
        reader = _read_parquet if data.suffix.lower() in PARQUET_SUFFIXES else read_text_table
        return reader(data, schema, chosen)
    source = "the table"
    keys = _column_keys(data)
    if keys is None:
        data = np.asarray(data, object if isinstance(data, list | tuple) else None)
        if data.ndim != 2:
            raise InputError(f"a table needs named columns or the shape [rows, columns], not {data.shape}")
        data, keys = data.T, list(range(data.shape[1]))
    if keys == list(range(len(keys))):
        fields = schema.without_header([next(iter(data[key]), None) for key in keys], chosen, source)
    else:
        fields = schema.by_name([str(key) for key in keys], chosen, source)
    return _table(source, schema, {field: data[keys[i]] for field, i in fields.items()}, _labels)


def _column_keys(data: Any) -> list[Any] | None:
    if isinstance(data, Mapping):
        return list(data)
    for keys in (getattr(data, "column_names", None), getattr(data, "columns", None)):
        if keys is not None:
            return list(keys)
    names = getattr(getattr(data, "dtype", None), "names", None)
    return list(names) if names else None


def _read_parquet(path: Path, schema: Schema, chosen: Chosen) -> Table:
    arrow, parquet = require("pyarrow", extra="parquet"), require("pyarrow.parquet", extra="parquet")
    try:
        with parquet.ParquetFile(path) as file:
            check_limit(file.metadata.num_rows, MAX_ROWS, f"rows in {path}")
            names = file.schema_arrow.names
            fields = {field: names[i] for field, i in schema.by_name(names, chosen, str(path)).items()}
            table = file.read(list(fields.values()))
        return _table(str(path), schema, {f: table[name] for f, name in fields.items()}, _arrow_labels)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is cut off or is not a Parquet table ({error})") from error


def _table(
    source: str, schema: Schema, columns: dict[str, Any], labels: Callable[[Any, str], Labels]
) -> Table:
    shapes = {field: (len(c),) if hasattr(c, "chunks") else np.shape(c) for field, c in columns.items()}
    shape = next(iter(shapes.values()))
    if len(shape) != 1 or len(set(shapes.values())) > 1:
        raise InputError(f"the columns of {source} must be 1-D and equally long, not {shapes}")
    if not shape[0]:
        raise InputError(f"{source} has no rows")
    check_limit(shape[0], MAX_ROWS, f"rows in {source}")
    return Table(
        source,
        {f: _numbers(column, f, source) for f, column in columns.items() if f not in schema.text},
        {f: labels(column, source) for f, column in columns.items() if f in schema.text},
    )


def _numbers(column: Any, field: str, source: str) -> np.ndarray:
    values = np.ma.filled(column.astype(float), np.nan) if np.ma.isMaskedArray(column) else np.asarray(column)
    if values.dtype.kind in "Mm":
        return (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    if values.dtype.kind in "biuf":
        return values.astype(np.float64, copy=False)
    numbers = np.empty(len(values))
    for row, cell in enumerate(values.tolist()):
        try:
            numbers[row] = (
                cell.timestamp() if hasattr(cell, "timestamp") else np.nan if cell is None else cell
            )
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{source}, row {row + 1}: {field} is {cell!r:.60}, which is not a number"
            ) from error
    return numbers


def _labels(column: Any, source: str) -> Labels:
    values = np.asarray(column)
    if values.dtype.kind in "biuf":
        names, codes = np.unique(values, return_inverse=True)
        return Labels.of(codes, map(_spelling, names.tolist()), source)
    code_of: dict[object, int] = {}
    codes = np.fromiter((code_of.setdefault(cell, len(code_of)) for cell in values.tolist()), np.int32)
    return Labels.of(codes, map(_spelling, code_of), source)


def _arrow_labels(column: Any, source: str) -> Labels:
    plain = column.cast(getattr(column.type, "value_type", column.type)).combine_chunks()
    encoded = plain.dictionary_encode(null_encoding="encode")
    return Labels.of(encoded.indices.to_numpy(), map(_spelling, encoded.dictionary.to_pylist()), source)


def _spelling(cell: object) -> str:
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return "" if not isinstance(cell, str) and text in ("None", "nan", "<NA>") else text
