"""Throughput runs, peers and the reference models. Not installed."""
