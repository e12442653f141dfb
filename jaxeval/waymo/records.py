"""The Waymo Open Motion Dataset and its challenges."""

import functools

from jaxeval.data.records import MAPS, UNITRAJ_OPTIONS, DatasetRecord, ProtocolRecord
from jaxeval.registry import deferred

MOTION, INTERACTION = "waymo", "waymo_interaction"

_challenge = functools.partial(
    ProtocolRecord,
    stride=5,
    scorer=deferred("jaxeval.waymo.motion.scorer:WaymoScorer.of"),
    for_arrays="jaxeval.waymo.motion_metrics or motion_state",
)

RECORDS = (
    DatasetRecord(
        "waymo",
        "the Waymo Open Motion Dataset",
        deferred("jaxeval.waymo.files.reader:read"),
        (MAPS, *UNITRAJ_OPTIONS),
        windows=("unitraj",),
        read_submission=deferred("jaxeval.waymo.files.submissions:read_predictions"),
        check_submission=deferred("jaxeval.waymo.files.submissions:check_upload"),
        is_streamed=True,
        file_names=("*tfrecord*",),
    ),
    _challenge(MOTION, "Waymo's motion challenge", joint_form=INTERACTION),
    _challenge(INTERACTION, "Waymo's interaction challenge"),
)
