"""The defaults that follow from a relation's edges."""

import numpy as np

from pgl_hin.graph import HeteroGraph

_HIGHEST_TEMPERATURE = 0.5


def has_pairs(graph: HeteroGraph, relation: tuple[str, ...]) -> bool:
    """Whether any edge joins two different nodes, so that the relation can be learnt."""
    rows, columns = graph.adjacency(relation).nonzero()
    return bool((rows != columns).any() if relation[0] == relation[-1] else len(rows))


def default_temperature(graph: HeteroGraph, relation: tuple[str, ...]) -> float:
    """Low enough to single out a node's partners, and the higher the fewer edges a vector has.

    A partner is 1 / density times as likely as any node, so the logits must span the log of that.
    A high temperature smooths the vectors, which keeps a few edges from being learnt by heart.
    """
    edges = graph.adjacency(relation)
    if not (count := edges.count_nonzero()):
        return _HIGHEST_TEMPERATURE
    sources, destinations = (np.count_nonzero(edges.sum(axis=axis)) for axis in (1, 0))
    span, edges_per_node = np.log(sources * destinations / count), count / (sources + destinations)
    return float(1 / max(span * np.cbrt(edges_per_node) / 2, 1 / _HIGHEST_TEMPERATURE))
