"""Pretrained text models without Paddle: their files, their tokens, and cached text vectors."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
