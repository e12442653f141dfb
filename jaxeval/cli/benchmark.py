"""`jaxeval benchmark`: prepares, forecasts and scores."""

import dataclasses

from absl import flags

from jaxeval.cli import data_flags, options, output, scoring
from jaxeval.cli.model_flags import PredictorSource, load_data


def define(values: flags.FlagValues) -> None:
    predictors = (
        "constant_velocity, linear, sampled_constant_velocity, module:function or module:factory:ARGUMENT. "
        "With {test_scene} in it, each fold gets its own."
    )
    flags.DEFINE_string("predictor", "constant_velocity", predictors, values)
    data_flags.define(values)
    options.define_scoring(values)
    output.define(values)
    flags.DEFINE_bool("latency", False, "Also time the predictor, one scene at a time.", values)


def run(values: flags.FlagValues) -> None:
    from jaxeval.evaluation.latency import latency, latency_table

    source = PredictorSource(values.predictor)
    data = load_data(values, [source], context=values.latency)
    predictor = source.model(values, data)
    report = scoring.evaluated(values, source.text, predictor, data)
    if values.latency:
        timed = latency(predictor, data, seed=values.seed)
        report = dataclasses.replace(report, extras={**report.extras, "latency": timed})
    output.deliver(values, source.text, report, predictor, data)
    if values.latency:
        output.show(f"\n{latency_table(timed)}")
