"""Heterogeneous and text graphs on PaddlePaddle, PGL and PaddleNLP."""

import lazy_loader

__version__ = "0.2.0"

# The names in `__init__.pyi` load on first use, so that `import pgl_hin` and `--help` are instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
