"""Argoverse 2 motion forecasting: scenario files and challenge submissions."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
