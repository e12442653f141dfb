"""nuScenes and its protocol."""

from jaxeval.data.records import MAPS, DatasetRecord, Option, ProtocolRecord, Resampling
from jaxeval.registry import deferred

_TABLES = "attribute calibrated_sensor category ego_pose instance log map sample* scene sensor visibility"

RECORDS = (
    DatasetRecord(
        "nuscenes",
        "nuScenes",
        deferred("jaxeval.nuscenes.scenes:read"),
        (Option("split", str, "train, train_val, val, mini_train or mini_val."), MAPS),
        read_submission=deferred("jaxeval.nuscenes.submissions:read_predictions"),
        check_submission=deferred("jaxeval.nuscenes.submissions:check_upload"),
        resampling=Resampling.AGENT,
        file_names=(
            "ground_truth.json",
            "prediction_scenes.json",
            "expansion/boston-*.json",
            "expansion/singapore-*.json",
            *(f"v1.0-*/{table}.json" for table in _TABLES.split()),
        ),
    ),
    ProtocolRecord(
        "nuscenes",
        "nuScenes' prediction challenge",
        {
            "metrics": ("min_ade", "min_fde", "nuscenes_miss_rate"),
            "top_k": (1, 5, 10),
            "miss_rule": "peak",
            "miss_inclusive": True,
            "probabilities": "scores",
            "probability_ties": "last",
            "dt": 0.5,
        },
    ),
)
