"""`jaxeval score`: scores a file of predictions."""

from absl import flags

from jaxeval.cli import data_flags, options, output, prediction_flags, scoring
from jaxeval.cli.model_flags import FileSource, load_data


def define(values: flags.FlagValues) -> None:
    predictions = (
        "An .npz file, a table, or the data set's own submission format. "
        "With {test_scene} in it, each fold has its own."
    )
    flags.DEFINE_string("predictions", None, predictions, values)
    data_flags.define(values)
    prediction_flags.define(values)
    options.define_scoring(values)
    output.define(values)


def run(values: flags.FlagValues) -> None:
    source = FileSource(options.required(values, "predictions"))
    data = load_data(values, [source])
    model = source.model(values, data)
    output.deliver(values, source.text, scoring.evaluated(values, source.text, model, data), model, data)
