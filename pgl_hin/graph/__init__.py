"""The graph that every method works on."""

from pgl_hin.graph.graph_like import GraphLike, as_graph
from pgl_hin.graph.hetero import HeteroGraph
from pgl_hin.graph.metapath import MetaPath

__all__ = ["GraphLike", "HeteroGraph", "MetaPath", "as_graph"]
