"""Reads a table from a text file, a Parquet file, arrays or a data frame."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.data.tables.columns import Chosen, Schema
from jaxeval.data.tables.parquet import arrow, column_names, read_columns
from jaxeval.data.tables.table import CLOCK_FIELDS, EXACT, MAX_ROWS, Labels, Table
from jaxeval.data.tables.text_layout import date_in_seconds
from jaxeval.data.tables.text_table import read_text_table
from jaxeval.errors import InputError
from jaxeval.limits import check_limit

if TYPE_CHECKING:
    import pyarrow as pa

_PARQUET_ENDINGS = (".parquet", ".pq", ".parquet.gz", ".parquet.gzip")  # the last two compress inside
_UNREAD_FORMATS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "a spreadsheet"),
    **dict.fromkeys((".feather", ".orc"), "a table in a binary format"),
    **dict.fromkeys((".zst", ".lz4"), "compressed in an unusual way"),
}


def is_parquet(path: Path) -> bool:
    return path.name.lower().endswith(_PARQUET_ENDINGS)


def check_format(path: Path) -> None:
    """Refuses, by its name, a table of a kind that is not read."""
    if kind := _UNREAD_FORMATS.get(path.suffix.lower()):
        raise InputError(f"{path} is {kind}, which is not read: save it as .csv, or move it away")


def read_table(data: Any, schema: Schema, columns: str | Chosen | None = None) -> Table:
    """The schema's fields, from a path, a mapping of arrays, a 2-D or structured array, or a data frame."""
    chosen = schema.parse(columns)
    if isinstance(data, Path):
        check_format(data)
        return (_read_parquet if is_parquet(data) else read_text_table)(data, schema, chosen)
    source = "the table"
    keys = _column_keys(data)
    if keys is None:
        data = np.asarray(data, object if isinstance(data, list | tuple) else None)
        if data.ndim != 2:
            raise InputError(f"a table needs named columns or the shape [rows, columns], not {data.shape}")
        data, keys = data.T, list(range(data.shape[1]))
    header, has_header = [str(key) for key in keys], keys != list(range(len(keys)))
    fields = (
        schema.by_name(header, chosen, source) if has_header else schema.without_header(keys, chosen, source)
    )
    found = {field: data[keys[i]] for field, i in fields.items()}
    table = _table(source, schema, found, _labels, schema.units(header, fields))
    return dataclasses.replace(table, order_is_assumed=not has_header and "id" not in chosen)


def _column_keys(data: object) -> list[object] | None:
    if isinstance(data, Mapping):
        return list(data)
    for keys in (getattr(data, "column_names", None), getattr(data, "columns", None)):
        if keys is not None:
            return list(keys)
    names = getattr(getattr(data, "dtype", None), "names", None)
    return list(names) if names else None


def _read_parquet(path: Path, schema: Schema, chosen: Chosen) -> Table:
    header = column_names(path)
    fields = schema.by_name(header, chosen, str(path))
    names = [header[i] for i in fields.values()]
    table = read_columns(path, (), names, kind="a table", max_rows=MAX_ROWS, filled=False)
    found = {field: table[header[i]] for field, i in fields.items()}
    return _table(str(path), schema, found, _arrow_labels, schema.units(header, fields))


def _table(
    source: str,
    schema: Schema,
    columns: "Mapping[str, np.ndarray | pa.ChunkedArray]",
    labels: Callable[[ArrayLike, str], Labels],
    units: Mapping[str, str],
) -> Table:
    shapes = {field: (len(c),) if hasattr(c, "chunks") else np.shape(c) for field, c in columns.items()}
    shape = next(iter(shapes.values()))
    if len(shape) != 1 or len(set(shapes.values())) > 1:
        raise InputError(f"the columns of {source} must be 1-D and equally long, not {shapes}")
    if not shape[0]:
        raise InputError(f"{source} has no rows")
    check_limit(shape[0], MAX_ROWS, f"rows in {source}")
    arrays = {field: _array(column) for field, column in columns.items() if field not in schema.text}
    numbers = {}
    for field, values in arrays.items():
        try:
            numbers[field] = _numbers(values, field, source)
        except InputError:
            if field not in schema.spare(arrays):
                raise
    if "time" in numbers and _holds_dates(arrays["time"]):
        units = {**units, "time": "s"}
    return Table(
        source,
        numbers,
        {f: labels(column, source) for f, column in columns.items() if f in schema.text},
        resolution=max((_resolution(arrays[field]) for field in ("x", "y") if field in arrays), default=0.0),
        ticks={
            field: values.astype(np.int64)
            for field, values in arrays.items()
            if field in CLOCK_FIELDS and values.dtype.kind in "iu" and EXACT <= values.max() < 2**63
        },
    ).converted({field: unit for field, unit in units.items() if field in numbers})


def _array(column: ArrayLike) -> np.ndarray:
    if isinstance(column, np.ma.MaskedArray):
        return np.ma.filled(column if column.dtype.kind == "f" else column.astype(float), np.nan)
    return np.asarray(column)


def _resolution(values: np.ndarray) -> float:
    """The gap between neighbouring numbers of a narrow type, at the size that most of the values have."""
    if values.dtype.itemsize >= 8 or (values.dtype.kind != "f" and values.dtype.name != "bfloat16"):
        return 0.0
    size = np.sort(np.abs(values[:: len(values) // 1024 + 1]))
    return float(np.spacing(size[len(size) // 2]))


def _holds_dates(values: np.ndarray) -> bool:
    return values.dtype.kind in "Mm" or hasattr(values[0], "timestamp") or _is_written_date(values[0])


def _is_written_date(cell: object) -> bool:
    return isinstance(cell, str) and ":" in cell


def _numbers(values: np.ndarray, field: str, source: str) -> np.ndarray:
    if values.dtype.kind in "Mm":
        return (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    if values.dtype.kind in "biuf":
        return values.astype(np.float64, copy=False)
    numbers = np.empty(len(values))
    for row, cell in enumerate(values.tolist()):
        try:
            if field == "time" and _is_written_date(cell):
                numbers[row] = date_in_seconds(cell)
            else:
                numbers[row] = (
                    cell.timestamp() if hasattr(cell, "timestamp") else np.nan if cell is None else cell
                )
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{source}, row {row + 1}: {field} is {cell!r:.60}, which is not a number"
            ) from error
    return numbers


def _labels(column: ArrayLike, source: str) -> Labels:
    values = np.asarray(column)
    if values.dtype.kind in "biuf":
        names, codes = np.unique(values, return_inverse=True)
        return Labels.of(codes, map(_spelling, names.tolist()), source)
    code_of: dict[object, int] = {}
    codes = np.fromiter((code_of.setdefault(cell, len(code_of)) for cell in values.tolist()), np.int32)
    return Labels.of(codes, map(_spelling, code_of), source)


def _arrow_labels(column: "pa.ChunkedArray", source: str) -> Labels:
    try:
        plain = column.cast(getattr(column.type, "value_type", column.type)).combine_chunks()
        encoded = plain.dictionary_encode(null_encoding="encode")
    except arrow().ArrowException as error:
        raise InputError(f"{source} has a column of {column.type}, where names or numbers belong") from error
    return Labels.of(np.from_dlpack(encoded.indices), map(_spelling, encoded.dictionary.to_pylist()), source)


def _spelling(cell: object) -> str:
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return "" if not isinstance(cell, str) and text in ("None", "nan", "<NA>") else text
