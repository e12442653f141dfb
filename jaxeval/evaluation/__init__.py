"""Running a predictor, or a file of predictions, over prepared data."""
