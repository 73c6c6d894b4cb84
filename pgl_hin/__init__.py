"""Heterogeneous and text graphs on PaddlePaddle, PGL and PaddleNLP."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `import pgl_hin` and `--help` are instant.
MODELS = {
    "metapath2vec": "embedding.MetaPath2Vec",
    "deepwalk": "embedding.DeepWalk",
    "node2vec": "embedding.Node2Vec",
    "attrhin2vec": "embedding.AttrHIN2Vec",
    "line": "embedding.LINE",
    "pte": "embedding.PTE",
    "corpus": "embedding.CorpusSkipGram",
    "netmf": "embedding.NetMF",
    "erniesage": "neural.ERNIESage",
    "erniesage_classifier": "neural.ERNIESageClassifier",
    "unimp": "neural.UniMP",
    "pathsim": "mining.PathSim",
    "path_random_walk": "mining.PathRandomWalk",
    "pairwise_random_walk": "mining.PairwiseRandomWalk",
    "simrank": "mining.SimRank",
    "personalised_pagerank": "mining.PersonalisedPageRank",
    "rankclus": "mining.RankClus",
    "netclus": "mining.NetClus",
    "pathselclus": "mining.PathSelClus",
    "gnetmine": "mining.GNetMine",
}
"""Each `model.name`, and where its class is."""
_OTHERS = [
    "errors.InputError",
    "evaluation.evaluate",
    "evaluation.evaluate_links",
    "evaluation.hold_out",
    "exporting.export",
    "graph.HeteroGraph",
    "graph.MetaPath",
    "io.read_graph",
    "mining.choosing.candidate_paths",
    "models.Checkpoints",
    "recommend.Recommender",
    "registry.load",
    "sampling.walks.walk",
]
_HOMES = {path.rpartition(".")[2]: path.rpartition(".")[0] for path in (*MODELS.values(), *_OTHERS)}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from pgl_hin.embedding import (
        LINE,
        PTE,
        AttrHIN2Vec,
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
    from pgl_hin.mining import (
        GNetMine,
        NetClus,
        PairwiseRandomWalk,
        PathRandomWalk,
        PathSelClus,
        PathSim,
        PersonalisedPageRank,
        RankClus,
        SimRank,
    )
    from pgl_hin.mining.choosing import candidate_paths
    from pgl_hin.models import Checkpoints
    from pgl_hin.neural import ERNIESage, ERNIESageClassifier, UniMP
    from pgl_hin.recommend import Recommender
    from pgl_hin.registry import load
    from pgl_hin.sampling.walks import walk


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgl_hin' has no attribute {name!r}")
    return getattr(import_module(f"pgl_hin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
