"""Splits, scores and baselines."""

import lazy_loader

# Models import parts of this package, and must not load every baseline each time they are queried.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
