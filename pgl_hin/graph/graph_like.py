"""The kinds of graph that a model accepts."""

import sys
from typing import TYPE_CHECKING, TypeAlias, Union

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph.hetero import HeteroGraph

if TYPE_CHECKING:
    import networkx
    import pgl

GraphLike: TypeAlias = Union[HeteroGraph, "pgl.HeterGraph", "pgl.Graph", "networkx.Graph"]
"""A `HeteroGraph`, a PGL graph or a NetworkX graph. `as_graph` turns each into the first."""


def as_graph(graph: GraphLike) -> HeteroGraph:
    """Accept a `HeteroGraph`, a PGL graph or a NetworkX graph."""
    if isinstance(graph, HeteroGraph):
        return graph
    # A library that was never imported cannot have made the object.
    pgl_module, networkx_module = sys.modules.get("pgl"), sys.modules.get("networkx")
    if pgl_module and isinstance(graph, pgl_module.HeterGraph | pgl_module.Graph):
        return HeteroGraph.from_pgl(graph)
    if networkx_module and isinstance(graph, networkx_module.Graph):
        return HeteroGraph.from_networkx(graph)
    raise BadInputError(
        f"Expected a HeteroGraph, a PGL graph or a NetworkX graph, got {type(graph).__name__}. "
        "Build one with read_graph or HeteroGraph.from_edges."
    )
