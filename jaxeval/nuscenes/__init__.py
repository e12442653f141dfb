"""The nuScenes prediction challenge: its tables and its submissions."""

from jaxeval.nuscenes.scenes import read
from jaxeval.nuscenes.submissions import read_predictions, write_submission

__all__ = ["read", "read_predictions", "write_submission"]
