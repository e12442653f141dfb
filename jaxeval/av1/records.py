"""Argoverse 1 and its protocol."""

from jaxeval.data.records import CONTEXT, SPLIT, DatasetRecord, ProtocolRecord
from jaxeval.registry import deferred

DATASET = DatasetRecord(
    "av1",
    "Argoverse 1",
    deferred("jaxeval.av1.scenes:read"),
    (SPLIT, CONTEXT),
    is_streamed=True,
    file_names=("*.csv",),
)
RECORDS = (
    DATASET,
    ProtocolRecord(
        "av1",
        "Argoverse 1's leaderboard",
        {
            "metrics": ("min_ade", "min_fde", "miss_rate", "brier_min_fde", "brier_min_ade", "probabilistic"),
            "top_k": (6, 3, 1),
            "ade_mode": "best_fde",
            "probabilities": "weights",
            "always_rank": True,
        },
    ),
)
