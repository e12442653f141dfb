"""Each benchmark's way of scoring, as a value over the one kernel."""

from jaxeval.protocols import error_measures, map_measures, path_measures

__all__ = ["error_measures", "map_measures", "path_measures"]  # importing them fills the registry of measures
