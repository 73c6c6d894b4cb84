"""Paddle layers: text and graph encoders, and skip-gram. Each loads on first use."""

import lazy_loader

from pgl_hin.core.runtime import prepare_paddle

prepare_paddle()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
