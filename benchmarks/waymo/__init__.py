"""Inputs and peers for the Waymo benchmarks."""
