"""Argoverse 2 motion forecasting: scenario files and challenge submissions."""

from jaxeval.av2.scenes import read
from jaxeval.av2.submissions import check_submission, read_predictions, write_submission

__all__ = ["check_submission", "read", "read_predictions", "write_submission"]
