"""Heterogeneous and text graphs on PaddlePaddle, PGL and PaddleNLP."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `import pgl_hin` and `--help` are instant.
_HOMES = {
    "AttrHIN2Vec": "embedding",
    "Checkpoints": "embedding",
    "CorpusSkipGram": "embedding",
    "DeepWalk": "embedding",
    "LINE": "embedding",
    "NetMF": "embedding",
    "PTE": "embedding",
    "Recommender": "recommend",
    "export": "exporting",
    "hold_out": "evaluation",
    "evaluate_links": "evaluation",
    "HeteroGraph": "graph",
    "InputError": "errors",
    "MetaPath": "graph",
    "MetaPath2Vec": "embedding",
    "Node2Vec": "embedding",
    "evaluate": "evaluation",
    "load": "registry",
    "read_graph": "io",
    "walk": "sampling.walks",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from pgl_hin.embedding import (
        LINE,
        PTE,
        AttrHIN2Vec,
        Checkpoints,
        CorpusSkipGram,
        DeepWalk,
        MetaPath2Vec,
        NetMF,
        Node2Vec,
    )
    from pgl_hin.errors import InputError
    from pgl_hin.evaluation import evaluate, evaluate_links, hold_out
    from pgl_hin.exporting import export
    from pgl_hin.graph import HeteroGraph, MetaPath
    from pgl_hin.io import read_graph
    from pgl_hin.recommend import Recommender
    from pgl_hin.registry import load
    from pgl_hin.sampling.walks import walk


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgl_hin' has no attribute {name!r}")
    return getattr(import_module(f"pgl_hin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
