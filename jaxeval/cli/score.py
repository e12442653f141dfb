"""`jaxeval score`: scores a file of predictions."""

from absl import flags

from jaxeval.cli import data_flags, options, output, prediction_flags, scoring


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "predictions", None, "An .npz file, a table, or the data set's own submission format.", values
    )
    data_flags.define(values)
    prediction_flags.define(values)
    options.define_scoring(values)
    output.define(values)


def run(values: flags.FlagValues) -> None:

    path = options.required(values, "predictions")
    output.check_destinations(values)
    data = data_flags.load(values, context=False)
    model = prediction_flags.read(values, path, data)
    output.deliver(values, path, scoring.evaluated(values, path, model, data), model, data)
