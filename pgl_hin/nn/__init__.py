"""Paddle layers: the ERNIESage variants, UniMP and skip-gram. Each loads on first use."""

import lazy_loader

from pgl_hin.runtime import prepare_paddle

prepare_paddle()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
