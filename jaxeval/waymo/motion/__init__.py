"""Waymo's motion metrics, which need no protobuf."""
