"""Delivers results: the part that `benchmark`, `score` and `compare` share.

What only a flag needs is imported when that flag is given, so that a plain run starts as fast as it can.
"""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxeval.cli import options
from jaxeval.errors import InputError, require
from jaxeval.files import check_writable

if TYPE_CHECKING:
    from jaxeval.comparison.compare import Comparison
    from jaxeval.data.store.dataset import Dataset
    from jaxeval.results.report import Report

_FILE_FLAGS = {
    "json": "Write the results to this file, at full precision.",
    "table": "Write the table to this .md, .tex or .csv file.",
    "per_agent": "Write each agent's ids and results to this .parquet or .csv file.",
    "html": "Write one self-contained page with the table, charts and the worst scenes.",
}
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
    """Refuses, before any work, a file that cannot be written or that is one of the inputs."""
    given = [*inputs, *(values[name].value for name in ("data", "predictions") if name in values)]
    taken = {Path(path).expanduser().resolve() for path in given if path}
    for name in _FILE_FLAGS:
        if path := values[name].value:
            check_writable(path)
            if Path(path).resolve() in taken:
                raise InputError(f"--{name}={path} would overwrite a file that another flag names")
            taken.add(Path(path).resolve())
    if values.html:
        require("matplotlib", extra="plot")
    if values.table or values.per_agent:
        from jaxeval.comparison import exports

        if values.table:
            exports.check_table(values.table)
        if values.per_agent:
            exports.check_per_agent(values.per_agent)
    if _resamples(values):
        from jaxeval.comparison.estimates import Bootstrap

        Bootstrap(**_bootstrap_options(values))


def deliver(values: flags.FlagValues, name: str, report: "Report", model: Any, data: "Dataset") -> None:
    report = dataclasses.replace(report, notes=[*report.notes, f"model: {name}"])
    result: Report | Comparison = report
    if _resamples(values):
        result = compared(values, {name: report})
        found = result.to_dict()
        further = {"intervals": found["intervals"][name], "bootstrap": found["bootstrap"]}
        report = dataclasses.replace(report, extras={**report.extras, **further})
    show(str(result))
    if values.json:
        report.save(values.json)
    write_files(values, result, {name: model}, data)


def deliver_comparison(
    values: flags.FlagValues, reports: Mapping[str, "Report"], models: Mapping[str, Any], data: "Dataset"
) -> None:
    """Compares the reports, prints the result and writes the files that the flags name."""
    result = compared(values, reports)
    show(str(result))
    if values.json:
        result.save(values.json)
    write_files(values, result, models, data)


def show(text: str) -> None:
    """Prints results. If standard output is closed or full, the run goes on and writes its files."""
    with contextlib.suppress(OSError):
        print(text, flush=True)


def needs_per_agent(values: flags.FlagValues) -> bool:
    return bool(_resamples(values) or values.per_agent or values.html)


def compared(values: flags.FlagValues, reports: Mapping[str, "Report"]) -> "Comparison":
    from jaxeval.comparison.compare import compare

    return compare(reports, **_bootstrap_options(values))


def write_files(
    values: flags.FlagValues, result: "Report | Comparison", models: Mapping[str, Any], data: "Dataset"
) -> None:
    """Writes what --table, --per_agent and --html ask for."""
    if values.table or values.per_agent:
        from jaxeval.comparison import exports

        if values.table:
            exports.write_table(values.table, result)
        if values.per_agent:
            exports.write_per_agent(values.per_agent, result)
    if values.html:
        from jaxeval.pictures.page import write_page

        protocol = options.scoring_options(values, data)["protocol"]
        write_page(values.html, result, models, data, protocol=protocol, seed=values.seed)


def _resamples(values: flags.FlagValues) -> bool:
    """`compare` always does. Elsewhere, setting how to resample asks for it too."""
    if "intervals" not in values:
        return True
    return bool(values.intervals or any(values[name].present for name in _BOOTSTRAP_FLAGS))


def _bootstrap_options(values: flags.FlagValues) -> dict[str, Any]:
    given = {name: values[name].value for name in ("confidence", "resamples", "seed")}
    return {**given, "unit": values.resample_by}
