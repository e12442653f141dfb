"""Scores one model as the flags ask."""

import dataclasses
from typing import TYPE_CHECKING

from absl import flags

from jaxeval.cli import options, output

if TYPE_CHECKING:
    from jaxeval.data.store.dataset import Dataset
    from jaxeval.evaluation.models import Model
    from jaxeval.results.report import Report


def evaluated(values: flags.FlagValues, name: str, model: "Model", data: "Dataset") -> "Report":
    from jaxeval.evaluation.loop import evaluate

    per_agent = output.needs_per_agent(values)
    trained_on = values.trained_on or None  # an empty value, as an unset shell variable gives, states nothing
    report = evaluate(
        model, data, per_agent=per_agent, trained_on=trained_on, **options.scoring_options(values, data)
    )
    return dataclasses.replace(report, extras={**report.extras, "model": name})
