"""`jaxeval benchmark`: prepares, forecasts and scores."""

import dataclasses

from absl import flags

from jaxeval.cli import data_flags, options, output, scoring, seeds
from jaxeval.cli.model_flags import PredictorSource, load_data


def define(values: flags.FlagValues) -> None:
    predictors = (
        "constant_velocity, linear, sampled_constant_velocity, module:function or module:factory:ARGUMENT. "
        "With {test_scene} in it, each fold gets its own, and with {seed}, each training run."
    )
    flags.DEFINE_string("predictor", "constant_velocity", predictors, values)
    seeds.define(values)
    data_flags.define(values)
    options.define_scoring(values)
    output.define(values)
    flags.DEFINE_bool("latency", False, "Also time the predictor, one scene at a time.", values)


def run(values: flags.FlagValues) -> None:
    from jaxeval.evaluation.latency import latency, latency_table

    (texts,) = seeds.runs_of(values, [values.predictor])
    runs = list(map(PredictorSource, texts))
    data = load_data(values, runs, context=values.latency)
    report, model = scoring.score(values, values.predictor, runs, data)
    if values.latency:
        timed = latency(runs[0].model(values, data), data, seed=values.seed)
        report = dataclasses.replace(report, extras={**report.extras, "latency": timed})
    output.deliver(values, values.predictor, report, model, data)
    if values.latency:
        print(f"\n{latency_table(timed)}")
