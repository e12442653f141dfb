"""Delivers results: the part that `benchmark`, `score` and `compare` share.

What only a flag needs is imported when that flag is given, so that a plain run starts as fast as it can.
"""

import dataclasses
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from absl import flags

import jaxeval
from jaxeval import registry
from jaxeval.cli import data_flags, destinations, interval_flags, options
from jaxeval.data.records import MAPS, DatasetRecord
from jaxeval.errors import InputError, printable, require
from jaxeval.files import holds_prepared_data, real_path

if TYPE_CHECKING:
    from jaxeval.comparison.result import Comparison
    from jaxeval.data.store.dataset import Dataset
    from jaxeval.evaluation.models import Model
    from jaxeval.results.report import Report

_FILE_FLAGS = {
    "json": "Write the results to this file, at full precision.",
    "table": "Write the table to this .md, .tex or .csv file.",
    "per_agent": "Write each agent's ids and results to this .parquet or .csv file.",
    "html": "Write one self-contained page with the table, charts and the worst scenes.",
}
_PREDICTION_NAMES = ("*.ndjson",)
_REPORT_SUFFIXES = (".json", ".md", ".tex", ".html", ".htm")


def define(values: flags.FlagValues, *, compares: bool = False) -> None:
    definitions = "Also print what each metric means and leaves out, and the error by horizon."
    flags.DEFINE_bool("definitions", False, definitions, values)
    if compares:
        metrics = "The metrics in the table, such as ADE,FDE. Default: the protocol's headline metrics."
        flags.DEFINE_list("show_metrics", [], metrics, values)
        rows = "The data sets or slices in the table, such as eth,average. Default: the data sets."
        flags.DEFINE_list("show_rows", [], rows, values)
        flags.DEFINE_bool("full_tables", False, "Show every metric, interval and test.", values)
    for name, description in _FILE_FLAGS.items():
        flags.DEFINE_string(name, None, description, values)
    interval_flags.define(values, always=compares)


def check_destinations(values: flags.FlagValues, model_files: Sequence[str]) -> None:
    """Refuses, before any work, a file that cannot be written or that would land on an input."""
    if given := {name: path for name in _FILE_FLAGS if (path := values[name].value)}:
        models = [destinations.Input(path, _PREDICTION_NAMES) for path in model_files]
        lists = [destinations.Input(path) for path in (values.ids, values.labels) if path]
        destinations.check(given, [*_data_inputs(values), *models, *lists])
    if values.html:
        require("matplotlib", extra="plot")
    if values.table or values.per_agent:
        from jaxeval.comparison import exports

        if values.table:
            exports.check_table(values.table)
        if values.per_agent:
            exports.check_per_agent(values.per_agent)
    if interval_flags.are_asked_for(values):
        interval_flags.bootstrap(values)


def deliver(
    values: flags.FlagValues, name: str, report: "Report", model: "Model | None", data: "Dataset"
) -> None:
    """Prints one model's results and writes the files that the flags name."""
    report = _named(report, name)
    result: Report | Comparison = report
    if interval_flags.are_asked_for(values):
        result = _compared(values, {name: report})
        further = {"intervals": result.intervals[name], "bootstrap": result.bootstrap}
        report = dataclasses.replace(report, extras={**report.extras, **further})
    print(result.to_text(definitions=values.definitions), flush=True)
    _write_files(values, result, {name: model}, data, as_json=report)


def deliver_comparison(
    values: flags.FlagValues,
    reports: Mapping[str, "Report"],
    models: Mapping[str, "Model | None"],
    data: "Dataset",
) -> None:
    """Compares the reports, prints the result and writes the files that the flags name."""
    result, failures = _compared(values, reports), []
    try:
        result = result.showing(
            metrics=values.show_metrics, rows=values.show_rows, full_tables=values.full_tables
        )
    except InputError as error:  # the names are known only now, and a slip in one must not lose the run
        failures.append(f"the usual table was used, since {error}")
    is_terminal = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(result.to_text(definitions=values.definitions, bold=is_terminal), flush=True)
    _write_files(values, result, models, data, failures=failures)


def _named(report: "Report", name: str) -> "Report":
    """The report with a note that names the model and says how it was run."""
    way = report.extras.get("predictor")
    notes = [note for note in report.notes if note != f"predictor: {way}."]
    return dataclasses.replace(report, notes=[f"model: {name}, {way}." if way else f"model: {name}", *notes])


def _is_prepared(values: flags.FlagValues) -> bool:
    return bool(values.data) and holds_prepared_data(real_path(values.data))


def _data_inputs(values: flags.FlagValues) -> list[destinations.Input]:
    if _is_prepared(values):
        return [destinations.Input(values.data)]
    names = registry.get(DatasetRecord, values.dataset).file_patterns if values.dataset else ()
    if values.data:
        return [destinations.Input(values.data, names, _REPORT_SUFFIXES, values.dataset or "")]
    if not names:
        return []
    from jaxeval.data.readers.download import cache_folder

    return [destinations.Input(str(cache_folder()), names, _REPORT_SUFFIXES)]


def _compared(values: flags.FlagValues, reports: Mapping[str, "Report"]) -> "Comparison":
    from jaxeval.comparison.compare import compare

    return compare(reports, **dataclasses.asdict(interval_flags.bootstrap(values)))


def _write_files(
    values: flags.FlagValues,
    result: "Report | Comparison",
    models: Mapping[str, "Model | None"],
    data: "Dataset",
    *,
    as_json: "Report | None" = None,
    failures: Sequence[str] = (),
) -> None:
    """Writes every file that can be written, and then reports those that could not."""

    def write_page(path: str) -> None:
        from jaxeval.pictures import page

        protocol = options.chosen_protocol(values, data)
        drawn = {name: model for name, model in models.items() if model is not None}
        page.write_page(path, result, drawn, data, protocol, maps=_with_maps(values, data))

    writers: dict[str, Callable[[str], None]] = {
        "json": (as_json or result).save,
        "table": lambda path: jaxeval.write_table(path, result),
        "per_agent": lambda path: jaxeval.write_per_agent(path, result),
        "html": write_page,
    }
    failures = list(failures)
    for name, write in writers.items():
        try:
            if path := values[name].value:
                write(path)
        except (InputError, OSError, MemoryError) as error:
            failures.append(f"--{name}: {str(error) or type(error).__name__}")
    if failures:
        raise InputError("; ".join(failures))


def _with_maps(values: flags.FlagValues, data: "Dataset") -> "Dataset | None":
    """The raw data read again with its maps, for the page alone, so that no model or signature sees them."""
    if data.has_maps or _is_prepared(values):
        return None
    if MAPS in registry.get(DatasetRecord, data.info.dataset).options and values.maps is None:
        try:
            return data_flags.load(values, maps=True)
        except InputError as error:
            print(printable(f"The page shows no maps: {error}"), file=sys.stderr)
    return None
