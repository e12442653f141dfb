"""`jaxeval compare`: several predictors or prediction files on the same data."""

from absl import flags

from jaxeval.cli import data_flags, options, output, prediction_flags, scoring, seeds
from jaxeval.cli.model_flags import file_or_predictor, load_data
from jaxeval.errors import InputError


def define(values: flags.FlagValues) -> None:
    models = (
        "Two or more predictors or prediction files, separated by commas. The first is the reference. "
        "With {test_scene} in one, each fold has its own, and with {seed}, each training run."
    )
    flags.DEFINE_list("models", [], models, values)
    flags.DEFINE_list("names", [], "What to call the models in tables and pictures.", values)
    seeds.define(values)
    data_flags.define(values)
    prediction_flags.define(values)
    options.define_scoring(values)
    output.define(values, compares=True)


def run(values: flags.FlagValues) -> None:
    from jaxeval.comparison.compare import MAX_MODELS
    from jaxeval.limits import check_limit

    given = [model for model in options.required(values, "models") if model]
    if len(given) < 2:
        raise InputError("--models needs two or more: for one, give --intervals to benchmark or score")
    check_limit(len(given), MAX_MODELS, "models")
    names = _names(values.names or given, len(given))
    sources = [list(map(file_or_predictor, runs)) for runs in seeds.runs_of(values, given)]
    data = load_data(values, [source for runs in sources for source in runs])
    models, reports = {}, {}
    for name, runs in zip(names, sources, strict=True):
        reports[name], models[name] = scoring.score(values, name, runs, data, among_others=True)
    output.deliver_comparison(values, reports, models, data)


def _names(names: list[str], count: int) -> list[str]:
    """Distinct names: a repeat is numbered."""
    if len(names) != count:
        raise InputError(f"--names has {len(names)} names for {count} models")
    distinct: list[str] = []
    for name in names:
        numbered = (f"{name} ({number})" for number in range(2, count + 2))
        distinct.append(name if name not in distinct else next(n for n in numbered if n not in distinct))
    return distinct
