"""Argoverse 2 motion forecasting: scenario files and challenge submissions."""

from jaxeval.data.av2.scenes import read
from jaxeval.data.av2.submissions import check_submission, read_predictions, write_submission

__all__ = ["check_submission", "read", "read_predictions", "write_submission"]
