"""The graph that every method works on."""

from pgl_hin.graph.hetero import HeteroGraph, as_graph
from pgl_hin.graph.metapath import MetaPath

__all__ = ["HeteroGraph", "MetaPath", "as_graph"]
