"""`jaxeval compare`: several predictors or prediction files on the same data."""

from pathlib import Path

from absl import flags

from jaxeval.cli import data_flags, options, output, prediction_flags, scoring
from jaxeval.errors import InputError
from jaxeval.limits import check_limit


def define(values: flags.FlagValues) -> None:
    models = "Two or more predictors or prediction files, separated by commas. The first is the reference."
    flags.DEFINE_list("models", [], models, values)
    flags.DEFINE_list("names", [], "What to call the models in tables and pictures.", values)
    data_flags.define(values)
    prediction_flags.define(values)
    options.define_scoring(values)
    output.define(values, always_intervals=True)


def run(values: flags.FlagValues) -> None:
    from jaxeval.baselines import BASELINES
    from jaxeval.comparison.compare import MAX_MODELS
    from jaxeval.evaluation.forecaster import reads_neighbours

    given = [model for model in options.required(values, "models") if model]
    if len(given) < 2:
        raise InputError("--models needs two or more: for one, give --intervals to benchmark or score")
    check_limit(len(given), MAX_MODELS, "models")
    sources = dict(zip(_names(values.names or given, len(given)), given, strict=True))
    files = [model for model in given if model not in BASELINES and Path(model).expanduser().exists()]
    if unknown := [model for model in given if model not in (*files, *BASELINES) and ":" not in model]:
        raise InputError(f"{unknown[0]} is no file, no module:function, and none of {', '.join(BASELINES)}")
    output.check_destinations(values, files)

    predictors = {model: options.load_predictor(model) for model in given if model not in files}
    data = data_flags.load(values, context=any(map(reads_neighbours, predictors.values())))
    models, reports = {}, {}
    for name, source in sources.items():
        model = prediction_flags.read(values, source, data) if source in files else predictors[source]
        try:
            reports[name] = scoring.evaluated(values, name, model, data)
        except InputError as error:
            raise InputError(str(error) if source in str(error) else f"{name}: {error}") from error
        if values.html:  # otherwise only one file's forecasts are in memory at a time
            models[name] = model

    result = output.compared(values, reports)
    print(result)
    if values.json:
        result.save(values.json)
    output.write_files(values, result, models, data)


def _names(names: list[str], count: int) -> list[str]:
    """Distinct names: a repeat is numbered."""
    if len(names) != count:
        raise InputError(f"--names has {len(names)} names for {count} models")
    distinct: list[str] = []
    for name in names:
        numbered = (f"{name} ({number})" for number in range(2, count + 2))
        distinct.append(name if name not in distinct else next(n for n in numbered if n not in distinct))
    return distinct
