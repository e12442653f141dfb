from .submissions import check_submission as check_submission
from .submissions import read_predictions as read_predictions
from .submissions import write_submission as write_submission
