"""`jaxeval score`: scores a file of predictions."""

from absl import flags

from jaxeval.cli import options, output


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "predictions", None, "An .npz file, a table, or the data set's own submission format.", values
    )
    options.define_data(values)
    options.define_scoring(values)
    output.define(values)


def run(values: flags.FlagValues) -> None:
    from jaxeval.data.prediction_files import read_predictions

    path = options.required(values, "predictions")
    output.check_destinations(values)
    data = options.load_data(values, context=False)
    output.evaluate_and_deliver(values, path, read_predictions(path, data), data)
