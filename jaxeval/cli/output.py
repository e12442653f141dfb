"""Delivers results: the part that `benchmark`, `score` and `compare` share.

What only a flag needs is imported when that flag is given, so that a plain run starts as fast as it can.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from absl import flags

import jaxeval
from jaxeval import registry
from jaxeval.cli import destinations, options
from jaxeval.data.records import DatasetRecord
from jaxeval.errors import InputError, require
from jaxeval.files import holds_prepared_data, real_path

if TYPE_CHECKING:
    from jaxeval.comparison.compare import Comparison
    from jaxeval.comparison.estimates import Bootstrap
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
_BOOTSTRAP_FLAGS = ("confidence", "resamples", "resample_by")


def define(values: flags.FlagValues, *, always_intervals: bool = False) -> None:
    for name, description in _FILE_FLAGS.items():
        flags.DEFINE_string(name, None, description, values)
    if not always_intervals:
        flags.DEFINE_bool("intervals", False, "Give each mean a bootstrap confidence interval.", values)
    flags.DEFINE_float("confidence", 0.95, "The intervals' level.", flag_values=values)
    flags.DEFINE_integer("resamples", 10_000, "The bootstrap's resamples.", flag_values=values)
    units = "Resample by track, block (of time) or recording, in place of the unit that suits the data."
    flags.DEFINE_string("resample_by", None, units, values)


def check_destinations(values: flags.FlagValues, inputs: Sequence[str] = ()) -> None:
    """Refuses, before any work, a file that cannot be written or that would land on an input.

    `inputs` are the files and folders of the models. Any that is no path is passed over.
    """
    given = {name: path for name in _FILE_FLAGS if (path := values[name].value)}
    if given:
        predictions = values.predictions if "predictions" in values else None
        models = [destinations.Input(path, _PREDICTION_NAMES) for path in (*inputs, predictions) if path]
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
    if _resamples(values):
        _bootstrap(values)


def deliver(values: flags.FlagValues, name: str, report: "Report", model: "Model", data: "Dataset") -> None:
    """Prints one model's results and writes the files that the flags name."""
    report = dataclasses.replace(report, notes=[*report.notes, f"model: {name}"])
    result: Report | Comparison = report
    if _resamples(values):
        result = _compared(values, {name: report})
        found = result.to_dict()
        further = {"intervals": found["intervals"][name], "bootstrap": found["bootstrap"]}
        report = dataclasses.replace(report, extras={**report.extras, **further})
    show(str(result))
    _write_files(values, result, {name: model}, data, as_json=report)


def deliver_comparison(
    values: flags.FlagValues, reports: Mapping[str, "Report"], models: Mapping[str, "Model"], data: "Dataset"
) -> None:
    """Compares the reports, prints the result and writes the files that the flags name."""
    result = _compared(values, reports)
    show(str(result))
    _write_files(values, result, models, data)


def show(text: str) -> None:
    """Prints results at once. Under `one_line_errors`, a closed or full stream does not end the run."""
    print(text, flush=True)


def needs_per_agent(values: flags.FlagValues) -> bool:
    return bool(_resamples(values) or values.per_agent or values.html)


def _data_inputs(values: flags.FlagValues) -> list[destinations.Input]:
    if values.data and holds_prepared_data(real_path(values.data)):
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

    return compare(reports, **dataclasses.asdict(_bootstrap(values)))


def _write_files(
    values: flags.FlagValues,
    result: "Report | Comparison",
    models: Mapping[str, "Model"],
    data: "Dataset",
    *,
    as_json: "Report | None" = None,
) -> None:
    """Writes every file that can be written, and then reports those that could not."""

    def write_page(path: str) -> None:
        from jaxeval.pictures import page

        protocol = options.scoring_options(values, data)["protocol"]
        page.write_page(path, result, models, data, protocol=protocol, seed=values.seed)

    writers: dict[str, Callable[[str], None]] = {
        "json": (as_json or result).save,
        "table": lambda path: jaxeval.write_table(path, result),
        "per_agent": lambda path: jaxeval.write_per_agent(path, result),
        "html": write_page,
    }
    failures = []
    for name, write in writers.items():
        try:
            if path := values[name].value:
                write(path)
        except (InputError, OSError, MemoryError) as error:
            failures.append(f"--{name}: {str(error) or type(error).__name__}")
    if failures:
        raise InputError("; ".join(failures))


def _resamples(values: flags.FlagValues) -> bool:
    """`compare` always does. Elsewhere, setting how to resample asks for it too."""
    if "intervals" not in values:
        return True
    return bool(values.intervals or any(values[name].present for name in _BOOTSTRAP_FLAGS))


def _bootstrap(values: flags.FlagValues) -> "Bootstrap":
    from jaxeval.comparison.estimates import Bootstrap

    return Bootstrap(values.confidence, values.resamples, values.seed, values.resample_by)
