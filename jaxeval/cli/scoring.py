"""Scores one model as the flags ask."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from absl import flags

from jaxeval.cli import interval_flags, options
from jaxeval.cli.model_flags import ModelSource
from jaxeval.errors import InputError

if TYPE_CHECKING:
    from jaxeval.data.store.dataset import Dataset
    from jaxeval.evaluation.models import Model
    from jaxeval.results.report import Report


class Scored(NamedTuple):
    """A model's report over all its runs, and its first run if the page has to draw it."""

    report: "Report"
    model: "Model | None"


def score(
    values: flags.FlagValues,
    name: str,
    runs: Sequence[ModelSource],
    data: "Dataset",
    *,
    among_others: bool = False,
) -> Scored:
    """Scores the runs in turn, so that one file's forecasts are in memory at a time."""
    reports: list[Report] = []
    drawn = None
    for source in runs:
        model = source.model(values, data)
        try:
            report = _evaluate(values, model, data)
        except InputError as error:
            if source.text in str(error) or not (among_others or len(runs) > 1):
                raise
            raise InputError(f"{source.text if len(runs) > 1 else name}: {error}") from error
        reports.append(dataclasses.replace(report, extras={**report.extras, "model": name}))
        if values.html and source is runs[0]:
            drawn = model
    if len(reports) == 1:
        return Scored(reports[0], drawn)
    from jaxeval.comparison.runs import over_runs

    return Scored(over_runs(name, reports), drawn)


def _evaluate(values: flags.FlagValues, model: "Model", data: "Dataset") -> "Report":
    from jaxeval.evaluation.loop import evaluate

    return evaluate(
        model,
        data,
        options.chosen_protocol(values, data),
        metrics=options.metric_names(values),
        seed=values.seed,
        batch_size=values.batch_size,
        per_agent=bool(interval_flags.are_asked_for(values) or values.per_agent or values.html),
        trained_on=values.trained_on or None,  # empty, as from an unset shell variable, it states nothing
    )
