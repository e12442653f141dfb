"""`{seed}` and `--seeds`: several training runs of one model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from absl import flags

from jaxeval.cli import scoring
from jaxeval.cli.model_flags import ModelSource
from jaxeval.errors import InputError

if TYPE_CHECKING:
    from jaxeval.data.store.dataset import Dataset
    from jaxeval.evaluation.models import Model
    from jaxeval.results.report import Report

SEED = "{seed}"


class Scored(NamedTuple):
    """A model's report over all its runs, and its first run if the page has to draw it."""

    report: "Report"
    model: "Model | None"


def define(values: flags.FlagValues) -> None:
    seeds = "The training runs, such as 0,1,2. Each takes the place of {seed} in a model's name in turn."
    flags.DEFINE_list("seeds", [], seeds, values)


def runs_of(values: flags.FlagValues, models: Sequence[str]) -> list[list[str]]:
    """For each model as a flag gives it, the text of each of its runs."""
    seeds, trained = [seed for seed in values.seeds if seed], [text for text in models if SEED in text]
    if trained and not seeds:
        raise InputError(f"{trained[0]} has {SEED} in it: name the training runs, as in --seeds=0,1,2")
    if seeds:
        from jaxeval.comparison.runs import MAX_RUNS
        from jaxeval.limits import check_limit

        check_limit(len(seeds), MAX_RUNS, "seeds")
        if not trained:
            raise InputError(f"--seeds names training runs, but no model has {SEED} in its name")
        if repeated := [seed for seed in seeds if seeds.count(seed) > 1]:
            raise InputError(f"--seeds names {repeated[0]} twice, and one run must not count as two")
    return [[text.replace(SEED, seed) for seed in seeds] if SEED in text else [text] for text in models]


def scored(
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
            reports.append(scoring.evaluated(values, name, model, data))
        except InputError as error:
            if source.text in str(error) or not (among_others or len(runs) > 1):
                raise
            raise InputError(f"{source.text if len(runs) > 1 else name}: {error}") from error
        if values.html and source is runs[0]:
            drawn = model
    if len(reports) == 1:
        return Scored(reports[0], drawn)
    from jaxeval.comparison.runs import over_runs

    return Scored(over_runs(name, reports), drawn)
