"""The nuScenes prediction challenge: its ground truth and its submissions."""

from jaxeval.nuscenes.ground_truth import read
from jaxeval.nuscenes.submissions import read_predictions, write_submission

__all__ = ["read", "read_predictions", "write_submission"]
