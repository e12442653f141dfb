from .scenes import read as read
from .submissions import read_predictions as read_predictions
from .submissions import write_submission as write_submission
