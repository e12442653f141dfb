"""Argoverse 1 motion forecasting."""
