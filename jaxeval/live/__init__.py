"""Evaluation on a live stream of detections."""
