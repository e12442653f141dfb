"""`jaxeval check`: is this file a complete, valid submission for this split?"""

from pathlib import Path

from absl import flags

from jaxeval.cli import options
from jaxeval.errors import printable


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("predictions", None, "The submission.", values)
    options.define_data(values)


def run(values: flags.FlagValues) -> None:
    from jaxeval.data import catalogue
    from jaxeval.data.prediction_files import read_predictions
    from jaxeval.data.predictions.rows import MatchedPredictions

    path = options.required(values, "predictions")
    if values.dataset == "waymo":  # the upload's description of the method is checked too
        catalogue.reader("waymo").check_submission(path, Path(options.required(values, "data")))
    else:
        data = options.load_data(values, context=False).select(
            multi_agent=values.protocol == "av2_multi_agent"
        )
        MatchedPredictions(read_predictions(path, data), data, neighbours=data.info.protocol == "trajnetpp")
    print(printable(f"{path} is complete and valid"))
