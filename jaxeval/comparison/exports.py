"""Results as files for papers, spreadsheets and data frames."""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxeval.comparison.result import Comparison
from jaxeval.errors import InputError
from jaxeval.files import StrPath, check_writable, replacing
from jaxeval.results import markup
from jaxeval.results.report import Report, per_agent_of

_MARKUP = {".md": markup.markdown, ".tex": markup.latex}
_DIFFERENCE = {
    "reference": "reference",
    "difference": "value",
    "difference_low": "low",
    "difference_high": "high",
    "p": "p",
}
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@](?![\d.]+\Z)")
_CHUNK_AGENTS = 2**14


def check_table(path: StrPath) -> str:
    """The format of a table's file, which must be writable."""
    return _suffix(path, (*_MARKUP, ".csv"))


def check_per_agent(path: StrPath) -> str:
    """The format of a file of per-agent results, which must be writable."""
    return _suffix(path, (".parquet", ".csv"))


def reports_of(result: Report | Comparison) -> dict[str, Report]:
    """The reports by model."""
    if isinstance(result, Comparison):
        return dict(result.reports)
    return {str(result.extras.get("model", "")): result}


def write_table(path: StrPath, result: Report | Comparison) -> None:
    """Writes a report or a comparison as .md, .tex or .csv, with its signature.

    Markdown and LaTeX hold the printed tables, which `Comparison.showing` chooses. CSV has a line
    for each model, row and metric, at full precision.
    """
    suffix = check_table(path)
    if suffix == ".csv":
        records = list(_records(result))
        _write_csv(path, [records[0].keys(), *(record.values() for record in records)])
        return
    with replacing(path) as temporary:
        temporary.write_text(_MARKUP[suffix](result.tables(), result.footnotes()), encoding="utf-8")


def write_per_agent(path: StrPath, result: Report | Comparison) -> None:
    """Writes each scored agent's ids, slices and metrics as .parquet or .csv, one model after another.

    A value that is missing is null in Parquet, which also holds the signature, and empty in CSV.
    """
    suffix = check_per_agent(path)
    tables = {
        f"{name} (run {number})" if report.runs else name: per_agent_of(run)
        for name, report in reports_of(result).items()
        for number, run in enumerate(report.each_run, 1)
    }
    dtypes = {key: values.dtype for table in tables.values() for key, values in table.items()}

    def chunks() -> Iterator[dict[str, np.ndarray]]:
        for name, table in tables.items():
            for start in range(0, len(table["scene"]), _CHUNK_AGENTS):
                part = {key: values[start : start + _CHUNK_AGENTS] for key, values in table.items()}
                size = len(part["scene"])
                yield {"model": np.full(size, name)} | {
                    key: part[key] if key in part else np.full(size, np.nan, dtype)
                    for key, dtype in dtypes.items()
                }

    if suffix == ".csv":
        lines = (
            line for chunk in chunks() for line in zip(*map(_python_values, chunk.values()), strict=True)
        )
        _write_csv(path, itertools.chain([("model", *dtypes)], lines))
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    batches = [
        pa.record_batch({key: pa.array(values, from_pandas=True) for key, values in chunk.items()})
        for chunk in chunks()
    ]
    with replacing(path) as temporary:
        table = pa.Table.from_batches(batches).replace_schema_metadata({"signature": result.signature})
        pq.write_table(table, temporary)


def _suffix(path: StrPath, known: Sequence[str]) -> str:
    check_writable(path)
    if (suffix := Path(path).suffix.lower()) not in known:
        raise InputError(f"cannot write {path}: the name must end in {' or '.join(known)}")
    return suffix


def _records(result: Report | Comparison) -> Iterator[dict[str, object]]:
    """One for each model, row and metric, all with the same keys."""
    reports = reports_of(result)
    has_runs = any(report.runs for report in reports.values())
    for model, report in reports.items():
        for (name, row), column in itertools.product(report.shown_rows().items(), report.columns):
            key = column.key
            record: dict[str, object] = {"model": model, "row": name, "metric": key, "unit": column.unit}
            record |= {"count": row.counts[key], "value": row.metrics[key]}
            if has_runs:
                record |= {"sd": row.sd.get(key), "runs": len(report.each_run)}
            if isinstance(result, Comparison):
                interval = result.intervals[model][name][key]
                record |= {"low": interval.low, "high": interval.high, "units": interval.units}
                if result.differences:
                    found = result.differences.get(model, {}).get(name, {}).get(key)
                    record |= {heading: getattr(found, field, None) for heading, field in _DIFFERENCE.items()}
            yield record | {"signature": report.signature}


def _python_values(values: np.ndarray) -> list[object]:
    """The values as Python's. A float32 keeps its own short digits, and not those of the equal float64."""
    return (values.astype(str).astype(float) if values.dtype == np.float32 else values).tolist()


def _write_csv(path: StrPath, lines: Iterable[Iterable[object]]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_spreadsheet_cell, line) for line in lines)


def _spreadsheet_cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return None if isinstance(value, float) and math.isnan(value) else value
