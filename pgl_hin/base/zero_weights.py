"""An edge of weight zero is stored, but nothing follows it. Errors say so when that is why."""

from collections.abc import Iterable

import numpy as np

from pgl_hin.graph import HeteroGraph, MetaPath
from pgl_hin.graph.relation import RelationKey

REMEDY = "Give them weights above zero, or leave the weights out."


def has_positive_edge(graph: HeteroGraph, node_type: str) -> np.ndarray:
    """Whether an edge of a weight above zero touches each node, in either direction."""
    touched = np.zeros(graph.num_nodes(node_type), bool)
    for (src, _, dst), relation in graph.relations.items():
        if node_type not in (src, dst):
            continue
        edges = relation.forward if relation.forward.data.all() else relation.forward > 0
        if src == node_type:
            touched |= np.diff(edges.indptr) > 0
        if dst == node_type:
            touched[edges.indices] = True
    return touched


def relations_on(paths: Iterable[MetaPath]) -> list[RelationKey]:
    """The relations that any of the paths follows."""
    keys = [key for path in paths for hop in path.hops for key, _ in hop.directions]
    return list(dict.fromkeys(keys))


def zero_weights_note(graph: HeteroGraph, relations: Iterable[RelationKey]) -> str:
    """Sentences on the edges of weight zero in these relations, or "" if there are none."""
    counts = []
    for key in relations:
        weights = graph.relations[key].matrix.data
        if zeros := len(weights) - np.count_nonzero(weights):
            counts.append(f"{zeros:,} of the {len(weights):,} edges of {key[1]}")
    if not counts:
        return ""
    return f"Edges of weight zero count as absent, and those are {' and '.join(counts)}. {REMEDY}"
