"""`jaxeval compare`: several predictors or prediction files on the same data."""

from absl import flags

from jaxeval.cli import data_flags, options, output, prediction_flags, scoring
from jaxeval.cli.model_flags import file_or_predictor, load_data
from jaxeval.errors import InputError
from jaxeval.limits import check_limit


def define(values: flags.FlagValues) -> None:
    models = (
        "Two or more predictors or prediction files, separated by commas. The first is the reference. "
        "With {test_scene} in one, each fold has its own."
    )
    flags.DEFINE_list("models", [], models, values)
    flags.DEFINE_list("names", [], "What to call the models in tables and pictures.", values)
    data_flags.define(values)
    prediction_flags.define(values)
    options.define_scoring(values)
    output.define(values, always_intervals=True)


def run(values: flags.FlagValues) -> None:
    from jaxeval.comparison.compare import MAX_MODELS

    given = [model for model in options.required(values, "models") if model]
    if len(given) < 2:
        raise InputError("--models needs two or more: for one, give --intervals to benchmark or score")
    check_limit(len(given), MAX_MODELS, "models")
    sources = dict(zip(_names(values.names or given, len(given)), map(file_or_predictor, given), strict=True))
    data = load_data(values, list(sources.values()))
    models, reports = {}, {}
    for name, source in sources.items():
        model = source.model(values, data)
        try:
            reports[name] = scoring.evaluated(values, name, model, data)
        except InputError as error:
            raise InputError(str(error) if source.text in str(error) else f"{name}: {error}") from error
        if values.html:  # otherwise only one file's forecasts are in memory at a time
            models[name] = model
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
