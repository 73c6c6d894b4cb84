"""Takes nodes out of a graph, with all that only they had."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from pgl_hin.graph.hetero import HeteroGraph
from pgl_hin.graph.node_data import has_data, taken
from pgl_hin.graph.relation import Relation


def without_nodes(graph: HeteroGraph, gone: Mapping[str, np.ndarray]) -> HeteroGraph:
    """The graph without the nodes that `gone` marks for some types, and without their edges.

    A node that had edges only to those, and has no data of its own, goes with them. Nothing but
    their edges named it, and its id may be a tag, a search or a device of theirs.
    """
    if not any(marks.any() for marks in gone.values()):
        return graph
    kept = {t: ~gone[t] if t in gone else np.ones(len(n), bool) for t, n in graph.nodes.items()}
    smaller = restricted(graph, kept)
    for node_type, nodes in smaller.nodes.items():
        had_edges = graph.degrees(node_type)[kept[node_type]] > 0
        stranded = np.flatnonzero(had_edges & (smaller.degrees(node_type) == 0))
        kept[node_type] = np.ones(len(nodes), bool)
        kept[node_type][stranded] = has_data(taken(nodes, stranded))
    return restricted(smaller, kept)


def restricted(graph: HeteroGraph, kept: Mapping[str, np.ndarray]) -> HeteroGraph:
    """The nodes that `kept` marks for each type, in their order, and the edges among them."""
    nodes = {
        node_type: own if kept[node_type].all() else taken(own, np.flatnonzero(kept[node_type]))
        for node_type, own in graph.nodes.items()
    }
    relations = {
        key: _among(relation, kept[key[0]], kept[key[2]])
        for key, relation in graph.relations.items()
    }
    return HeteroGraph(nodes, relations)


def _among(relation: Relation, sources: np.ndarray, destinations: np.ndarray) -> Relation:
    if sources.all() and destinations.all():
        return relation
    old = relation.matrix
    stays = np.repeat(sources, np.diff(old.indptr)) & destinations[old.indices]
    row_ends = np.concatenate([[0], np.cumsum(stays)])[old.indptr[1:][sources]]
    indptr = np.concatenate([[0], row_ends]).astype(old.indptr.dtype)
    columns = (np.cumsum(destinations) - 1).astype(old.indices.dtype)[old.indices[stays]]
    shape = int(sources.sum()), int(destinations.sum())
    return replace(
        relation,
        matrix=sparse.csr_array((old.data[stays], columns, indptr), shape),
        features={name: values[stays] for name, values in relation.features.items()},
    )
