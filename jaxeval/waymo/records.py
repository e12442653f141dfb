"""The Waymo Open Motion Dataset and its challenges."""

from jaxeval.data.records import MAPS, UNITRAJ_OPTIONS, DatasetRecord, ProtocolRecord
from jaxeval.registry import deferred

_SCORER = deferred("jaxeval.waymo.motion.scorer:WaymoScorer.of")

RECORDS = (
    DatasetRecord(
        "waymo",
        "the Waymo Open Motion Dataset",
        deferred("jaxeval.waymo.files.reader:read"),
        (MAPS, *UNITRAJ_OPTIONS),
        windows=("unitraj",),
        read_submission=deferred("jaxeval.waymo.files.submissions:read_predictions"),
        check_submission=deferred("jaxeval.waymo.files.submissions:check_upload"),
    ),
    ProtocolRecord(
        "waymo", "Waymo's motion challenge", joint_form="waymo_interaction", stride=5, scorer=_SCORER
    ),
    ProtocolRecord("waymo_interaction", "Waymo's interaction challenge", stride=5, scorer=_SCORER),
)
