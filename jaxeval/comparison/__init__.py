"""Confidence intervals, paired tests and exports."""
