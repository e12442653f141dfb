"""The Waymo Open Motion Dataset's files: TFRecords and challenge submissions, with no TensorFlow."""

from jaxeval.waymo.files.predictions import ScenarioPrediction
from jaxeval.waymo.files.reader import read
from jaxeval.waymo.files.scenarios import Scenario, read_scenarios
from jaxeval.waymo.files.submissions import (
    Method,
    Submission,
    check_submission,
    read_predictions,
    read_submission,
    write_submission,
)

__all__ = [
    "Method",
    "Scenario",
    "ScenarioPrediction",
    "Submission",
    "check_submission",
    "read",
    "read_predictions",
    "read_scenarios",
    "read_submission",
    "write_submission",
]
