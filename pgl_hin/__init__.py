"""Heterogeneous and text graphs on PaddlePaddle, PGL and PaddleNLP."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `import pgl_hin` and `--help` are instant.
_HOMES = {
    "DeepWalk": "embedding",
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
    from pgl_hin.embedding import DeepWalk, MetaPath2Vec, Node2Vec  # noqa: F401
    from pgl_hin.errors import InputError  # noqa: F401
    from pgl_hin.evaluation import evaluate  # noqa: F401
    from pgl_hin.graph import HeteroGraph, MetaPath  # noqa: F401
    from pgl_hin.io import read_graph  # noqa: F401
    from pgl_hin.registry import load  # noqa: F401
    from pgl_hin.sampling.walks import walk  # noqa: F401


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgl_hin' has no attribute {name!r}")
    return getattr(import_module(f"pgl_hin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
