"""Argoverse 2 and its protocols."""

from jaxeval.data.records import CONTEXT, MAPS, SPLIT, UNITRAJ_OPTIONS, DatasetRecord, ProtocolRecord
from jaxeval.registry import deferred

RECORDS = (
    DatasetRecord(
        "av2",
        "Argoverse 2",
        deferred("jaxeval.av2.scenes:read"),
        (SPLIT, CONTEXT, MAPS, *UNITRAJ_OPTIONS),
        windows=("unitraj",),
        read_submission=deferred("jaxeval.av2.submissions:read_predictions"),
        check_submission=deferred("jaxeval.av2.submissions:check_upload"),
    ),
    ProtocolRecord("av2", "Argoverse 2's focal agent"),
    ProtocolRecord("av2_multi_agent", "Argoverse 2's worlds", multi_agent=True),
    ProtocolRecord("unitraj", "UniTraj's setting for any driving data", windows="unitraj"),
)
