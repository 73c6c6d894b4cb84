"""The graph that every method works on."""

from pgl_hin.graph.hetero import GraphLike, HeteroGraph, as_graph
from pgl_hin.graph.metapath import MetaPath

__all__ = ["GraphLike", "HeteroGraph", "MetaPath", "as_graph"]
