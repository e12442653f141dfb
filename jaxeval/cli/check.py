"""`jaxeval check`: is this file a complete, valid submission for this split?"""

from pathlib import Path

from absl import flags

from jaxeval.cli import data_flags, options, prediction_flags
from jaxeval.errors import printable


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("predictions", None, "The submission.", values)
    data_flags.define(values)
    prediction_flags.define(values)


def run(values: flags.FlagValues) -> None:
    from jaxeval.data.predictions.rows import MatchedPredictions

    path = options.required(values, "predictions")
    if values.dataset == "waymo":  # the upload's description of the method is checked too
        from jaxeval.waymo import check_submission

        check_submission(path, Path(options.required(values, "data")))
    else:
        data = data_flags.load(values, context=False).select(multi_agent=values.protocol == "av2_multi_agent")
        MatchedPredictions(
            prediction_flags.read(values, path, data), data, neighbours=data.info.protocol == "trajnetpp"
        )
    print(printable(f"{path} is complete and valid"))
