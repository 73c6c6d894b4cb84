"""Models that give each node a vector."""

from pgl_hin.embedding.attrhin2vec import AttrHIN2Vec
from pgl_hin.embedding.corpus_model import CorpusSkipGram
from pgl_hin.embedding.line import LINE, PTE
from pgl_hin.embedding.netmf import NetMF
from pgl_hin.embedding.walk_models import DeepWalk, MetaPath2Vec, Node2Vec

__all__ = [
    "LINE",
    "PTE",
    "AttrHIN2Vec",
    "CorpusSkipGram",
    "DeepWalk",
    "MetaPath2Vec",
    "NetMF",
    "Node2Vec",
]
