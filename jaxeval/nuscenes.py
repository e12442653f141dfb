"""nuScenes submissions: `jaxeval.nuscenes.write_submission` and `read_predictions`."""

from jaxeval.data.nuscenes import read_predictions, write_submission

__all__ = ["read_predictions", "write_submission"]
