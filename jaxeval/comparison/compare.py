"""Several models' reports on the same data, with intervals and paired tests."""

from collections.abc import Mapping, Sequence

from jaxeval.comparison.estimates import Bootstrap, Difference, Estimate, Statistic, estimates
from jaxeval.comparison.pairing import check_paired, check_signatures, groups_of
from jaxeval.comparison.result import Comparison
from jaxeval.comparison.runs import over_runs
from jaxeval.errors import InputError
from jaxeval.limits import check_limit
from jaxeval.results.report import Report

MAX_MODELS = 64


def compare(
    reports: Mapping[str, Report | Sequence[Report]],
    *,
    confidence: float = 0.95,
    resamples: int = 10_000,
    seed: int = 0,
    unit: str | None = None,
) -> Comparison:
    """Gives each model's means an interval, and tests each against the first model with the same metric.

    Args:
        reports: Each model's report by its name, from `evaluate(..., per_agent=True)`. One model alone gets
            only intervals. For several training runs of a model, give a list of reports, and the intervals
            and tests then allow for their spread.
        confidence: The intervals' level. A difference is significant if its p-value is at most 1 minus this.
        resamples: The number of bootstrap resamples.
        seed: The same seed gives the same intervals.
        unit: What to resample: "track", "block" or "recording". The default suits the data and the metric.

    Raises:
        InputError: The signatures differ. The message names the field.

    Examples:
        >>> import jaxeval
        >>> data = jaxeval.prepare("simulated")
        >>> names = "constant_velocity", "linear"
        >>> result = compare({name: jaxeval.evaluate(name, data, per_agent=True) for name in names})
        >>> result.differences["linear"]["all"]["ADE"].significant
        True
    """
    given = reports.items() if isinstance(reports, Mapping) else ()
    runs = {str(name): list(one) if isinstance(one, Sequence) else [one] for name, one in given}
    if not runs or not all(each and all(isinstance(run, Report) for run in each) for each in runs.values()):
        raise InputError('compare takes reports by name, such as {"mine": [run, next_run], "theirs": report}')
    check_limit(len(runs), MAX_MODELS, "models")
    means = {name: over_runs(name, each) for name, each in runs.items()}
    bootstrap, groups = Bootstrap(confidence, resamples, seed, unit), groups_of(means)
    check_signatures(means)
    check_paired(means)
    statistics = [
        Statistic(model, column, reference)
        for models, columns in groups
        for column in columns
        for model in models
        for reference in ((None,) if model == models[0] else (None, models[0]))
    ]
    found: dict[str, dict[str, dict[str, Estimate]]] = {name: {} for name in means}
    differences: dict[str, dict[str, dict[str, Difference]]] = {}
    for row, (model, column, _), estimate in estimates(means, statistics, bootstrap):
        if isinstance(estimate, Difference):
            differences.setdefault(model, {}).setdefault(row, {})[column.key] = estimate
        else:
            found[model].setdefault(row, {})[column.key] = estimate
    return Comparison(means, groups, found, differences, bootstrap)


def intervals(
    report: Report | Sequence[Report],
    *,
    confidence: float = 0.95,
    resamples: int = 10_000,
    seed: int = 0,
    unit: str | None = None,
) -> Mapping[str, Mapping[str, Estimate]]:
    """Gives each number of a report a confidence interval.

    The report must come from `evaluate(..., per_agent=True)`, and a list of reports stands for several
    training runs. The options are those of `compare`.

    Returns:
        An `Estimate` for each row and metric, as in `result["all"]["ADE"]`.

    Examples:
        >>> import jaxeval
        >>> report = jaxeval.evaluate("linear", jaxeval.prepare("simulated"), per_agent=True)
        >>> ade = intervals(report)["all"]["ADE"]
        >>> ade.low < ade.value < ade.high, ade.unit
        (True, 'tracks')
    """
    result = compare({"the model": report}, confidence=confidence, resamples=resamples, seed=seed, unit=unit)
    return result.intervals["the model"]
