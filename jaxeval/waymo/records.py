"""The Waymo Open Motion Dataset and its challenges."""

from jaxeval.data.records import UNITRAJ_OPTIONS, DatasetRecord, ProtocolRecord
from jaxeval.registry import deferred

RECORDS = (
    DatasetRecord(
        "waymo",
        "the Waymo Open Motion Dataset",
        deferred("jaxeval.waymo.files.reader:read"),
        UNITRAJ_OPTIONS,
        windows=("unitraj",),
        read_submission=deferred("jaxeval.waymo.files.submissions:read_predictions"),
    ),
    ProtocolRecord("waymo", "Waymo's motion challenge"),
    ProtocolRecord("waymo_interaction", "Waymo's interaction challenge"),
)
