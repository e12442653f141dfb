"""Argoverse 2 submissions: `jaxeval.av2.write_submission`, `check_submission` and `read_predictions`."""

from jaxeval.data.av2 import check_submission, read_predictions, write_submission

__all__ = ["check_submission", "read_predictions", "write_submission"]
