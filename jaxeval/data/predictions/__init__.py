"""Forecasts as files hold them, and their match with a data set."""
