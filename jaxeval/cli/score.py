"""`jaxeval score`: scores a file of predictions."""

from absl import flags

from jaxeval.cli import data_flags, options, output, prediction_flags, scoring, seeds
from jaxeval.cli.model_flags import FileSource, load_data


def define(values: flags.FlagValues) -> None:
    predictions = (
        "An .npz file, a table, or the data set's own submission format. "
        "With {test_scene} in it, each fold has its own, and with {seed}, each training run."
    )
    flags.DEFINE_string("predictions", None, predictions, values)
    seeds.define(values)
    data_flags.define(values)
    prediction_flags.define(values)
    options.define_scoring(values)
    output.define(values)


def run(values: flags.FlagValues) -> None:
    (texts,) = seeds.runs_of(values, [options.required(values, "predictions")])
    runs = list(map(FileSource, texts))
    data = load_data(values, runs)
    report, model = scoring.score(values, values.predictions, runs, data)
    output.deliver(values, values.predictions, report, model, data)
