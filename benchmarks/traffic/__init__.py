"""Simulated traffic on generated roads, written as Argoverse 2 files."""

ID_PREFIX = "simulated-"  # of every scenario's id
