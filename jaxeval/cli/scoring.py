"""Scores one model as the flags ask."""

import dataclasses
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxeval.cli import options, output

if TYPE_CHECKING:
    from jaxeval.data.store.dataset import Dataset
    from jaxeval.results.report import Report


def evaluated(values: flags.FlagValues, name: str, model: Any, data: "Dataset", **extras: Any) -> "Report":
    from jaxeval.evaluation.loop import evaluate

    per_agent = output.needs_per_agent(values)
    report = evaluate(model, data, per_agent=per_agent, **options.scoring_options(values, data))
    return dataclasses.replace(report, extras={**report.extras, "model": name, **extras})
