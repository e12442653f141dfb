"""The Waymo Open Motion Dataset's official metrics, for marginal and interaction prediction."""

from jaxeval.waymo.config import MotionConfig, StepConfig
from jaxeval.waymo.groups import OBJECT_TYPES
from jaxeval.waymo.metrics import motion_metrics, motion_state
from jaxeval.waymo.state import MotionState

__all__ = [
    "OBJECT_TYPES",
    "MotionConfig",
    "MotionState",
    "StepConfig",
    "motion_metrics",
    "motion_state",
]
