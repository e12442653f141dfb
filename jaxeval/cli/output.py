"""Evaluates one model and delivers its report: the part that `benchmark` and `score` share."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxeval.cli import options
from jaxeval.errors import InputError
from jaxeval.files import check_writable

if TYPE_CHECKING:
    from jaxeval.data.dataset import Dataset

_FILE_FLAGS = {"json": "Write the results to this file, at full precision."}


def define(values: flags.FlagValues) -> None:
    for name, description in _FILE_FLAGS.items():
        flags.DEFINE_string(name, None, description, values)


def check_destinations(values: flags.FlagValues) -> None:
    """Refuses, before any work, a file that cannot be written or that is one of the inputs."""
    given = [values[name].value for name in ("data", "predictions") if name in values]
    taken = {Path(path).resolve() for path in given if path}
    for name in _FILE_FLAGS:
        if path := values[name].value:
            check_writable(path)
            if Path(path).resolve() in taken:
                raise InputError(f"--{name}={path} would overwrite a file that another flag names")
            taken.add(Path(path).resolve())


def evaluate_and_deliver(
    values: flags.FlagValues, name: str, model: Any, data: "Dataset", **extras: Any
) -> None:
    from jaxeval.evaluation.loop import evaluate

    report = evaluate(model, data, **options.scoring_options(values, data))
    report = dataclasses.replace(
        report, notes=[*report.notes, f"model: {name}"], extras={"model": name, **extras}
    )
    print(report)
    if values.json:
        report.save(values.json)
