"""`jaxeval benchmark`: prepares, forecasts and scores."""

from absl import flags

from jaxeval.cli import data_flags, options, output, scoring


def define(values: flags.FlagValues) -> None:
    predictors = (
        "constant_velocity, linear, sampled_constant_velocity, module:function or module:factory:ARGUMENT."
    )
    flags.DEFINE_string("predictor", "constant_velocity", predictors, values)
    data_flags.define(values)
    options.define_scoring(values)
    output.define(values)
    flags.DEFINE_bool("latency", False, "Also time the predictor, one scene at a time.", values)


def run(values: flags.FlagValues) -> None:
    from jaxeval.evaluation.forecaster import reads_neighbours
    from jaxeval.evaluation.latency import latency, latency_table

    output.check_destinations(values)
    predictor = options.load_predictor(values.predictor)
    data = data_flags.load(values, context=values.latency or reads_neighbours(predictor))
    extras = {"latency": latency(predictor, data, seed=values.seed)} if values.latency else {}
    report = scoring.evaluated(values, values.predictor, predictor, data, **extras)
    output.deliver(values, values.predictor, report, predictor, data)
    if values.latency:
        print(f"\n{latency_table(extras['latency'])}")
