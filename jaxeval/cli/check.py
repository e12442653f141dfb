"""`jaxeval check`: is this file a complete, valid submission for this split?"""

from absl import flags

from jaxeval.cli import data_flags, options, prediction_flags
from jaxeval.errors import printable


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("predictions", None, "The submission.", values)
    data_flags.define(values)
    prediction_flags.define(values)


def run(values: flags.FlagValues) -> None:
    from jaxeval.data.prediction_files import check_predictions

    path = options.required(values, "predictions")
    data = data_flags.load(values, context=False)
    remarks = check_predictions(path, prediction_flags.read(values, path, data), data, values.protocol)
    verdict = f"{path} is valid but not complete." if remarks else f"{path} is complete and valid"
    print(printable(" ".join([verdict, *remarks])))
