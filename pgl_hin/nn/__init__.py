"""Paddle layers: the ERNIESage variants, UniMP and skip-gram. Each loads on first use."""

from importlib import import_module
from typing import Any

from pgl_hin.runtime import prepare_paddle

_HOMES = {
    "ERNIESageEdge": "erniesage",
    "ERNIESageNeighbour": "erniesage",
    "ERNIESageNode": "erniesage",
    "SkipGramLayer": "skipgram",
    "TextEncoder": "text_encoder",
    "TransformerConv": "transformer_conv",
    "UniMPNetwork": "unimp",
}
__all__ = list(_HOMES)


prepare_paddle()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgl_hin.nn' has no attribute {name!r}")
    return getattr(import_module(f"pgl_hin.nn.{_HOMES[name]}"), name)
