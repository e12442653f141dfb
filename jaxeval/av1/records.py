"""Argoverse 1 and its protocol."""

from jaxeval.data.records import CONTEXT, SPLIT, DatasetRecord, ProtocolRecord
from jaxeval.registry import deferred

RECORDS = (
    DatasetRecord("av1", "Argoverse 1", deferred("jaxeval.av1.scenes:read"), (SPLIT, CONTEXT)),
    ProtocolRecord("av1", "Argoverse 1's leaderboard"),
)
