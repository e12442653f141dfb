"""nuScenes and its protocol."""

from jaxeval.data.records import DatasetRecord, ProtocolRecord, Resampling
from jaxeval.registry import deferred

RECORDS = (
    DatasetRecord(
        "nuscenes",
        "nuScenes",
        deferred("jaxeval.nuscenes:read"),
        read_submission=deferred("jaxeval.nuscenes.submissions:read_predictions"),
        check_submission=deferred("jaxeval.nuscenes.submissions:check_upload"),
        resampling=Resampling.AGENT,
    ),
    ProtocolRecord("nuscenes", "nuScenes' prediction challenge"),
)
