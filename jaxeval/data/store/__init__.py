"""Prepared data: how it is written, read as batches, and upgraded from older formats."""
