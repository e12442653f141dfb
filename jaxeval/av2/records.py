"""Argoverse 2 and its protocols."""

from jaxeval.data.records import CONTEXT, MAPS, SPLIT, UNITRAJ_OPTIONS, DatasetRecord, ProtocolRecord
from jaxeval.registry import deferred

_METRICS = ("min_ade", "min_fde", "miss_rate", "brier_min_fde")

RECORDS = (
    DatasetRecord(
        "av2",
        "Argoverse 2",
        deferred("jaxeval.av2.scenes:read"),
        (SPLIT, CONTEXT, MAPS, *UNITRAJ_OPTIONS),
        windows=("unitraj",),
        read_submission=deferred("jaxeval.av2.submissions:read_predictions"),
        check_submission=deferred("jaxeval.av2.submissions:check_upload"),
        is_streamed=True,
        file_names=("scenario_*.parquet", "log_map_archive_*.json"),
    ),
    ProtocolRecord(
        "av2", "Argoverse 2's focal agent", {"metrics": (*_METRICS, "ade_at_min_fde"), "top_k": (6, 1)}
    ),
    ProtocolRecord(
        "av2_multi_agent",
        "Argoverse 2's worlds",
        {
            "metrics": ("worlds", "actor_collisions", "world_ade_at_min_fde"),
            "top_k": (6, 1),
            "joint": True,
            "collision_threshold_m": 1.0,
        },
    ),
    ProtocolRecord(
        "unitraj", "UniTraj's setting for any driving data", {"metrics": _METRICS}, windows="unitraj"
    ),
)
