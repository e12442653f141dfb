"""The Waymo Open Motion Dataset's official metrics and files, for marginal and interaction prediction.

The names in `__init__.pyi` load on first use, so the metrics need no protobuf.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
