"""The part of `jaxeval.data.waymo` that is public as `jaxeval.waymo`. It needs the waymo extra."""

from jaxeval.data.waymo import (
    Method,
    ScenarioPrediction,
    check_submission,
    read_predictions,
    read_scenarios,
    read_submission,
    write_submission,
)

__all__ = [
    "Method",
    "ScenarioPrediction",
    "check_submission",
    "read_predictions",
    "read_scenarios",
    "read_submission",
    "write_submission",
]
