"""The union of two graphs."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from pgl_hin.core.errors import InputError
from pgl_hin.graph.hetero import HeteroGraph
from pgl_hin.graph.ids import TEXT
from pgl_hin.graph.nodes import Categories, Nodes, scattered
from pgl_hin.graph.relation import Relation

PerType = dict[str, np.ndarray]


def joined(new: HeteroGraph, old: HeteroGraph) -> tuple[HeteroGraph, PerType, PerType]:
    """All nodes and edges of both; `new` keeps its rows, and wins where both have data.

    Also returns the rows that the old nodes have in the union, and how many of each node's edges
    are new or have a new weight.
    """
    graph = new.copy()
    rows = {t: graph.add_nodes(t, nodes.ids) for t, nodes in old.nodes.items()}
    for node_type, nodes in old.nodes.items():
        given = new.num_nodes(node_type) if node_type in new.nodes else 0
        graph.nodes[node_type] = _filled(graph.nodes[node_type], given, nodes, rows[node_type])
    change = {node_type: np.zeros(len(nodes), np.int64) for node_type, nodes in graph.nodes.items()}
    for key in graph.relations | old.relations:
        src, _, dst = key
        shape = (graph.num_nodes(src), graph.num_nodes(dst))
        earlier = sparse.csr_array(shape, dtype=bool)
        if key in old.relations:
            entries = old.relations[key].forward.tocoo()
            ends = rows[src][entries.row], rows[dst][entries.col]
            earlier = sparse.csr_array((entries.data, ends), shape=shape)
        relation = graph.relations.get(key) or Relation(earlier, old.relations[key].symmetry)
        if key in old.relations and relation.symmetry != old.relations[key].symmetry:
            raise InputError(f"{key[1]} had symmetry: {not relation.symmetry}. Give it that again.")
        later = relation.forward
        if earlier.dtype != bool and not relation.weighted:  # naming a pair again keeps its weight
            later = (later > (earlier != 0)).astype(earlier.dtype)
        if (absent := earlier - earlier.multiply(later != 0).astype(earlier.dtype)).nnz:
            relation = Relation(later + absent, relation.symmetry)
        graph.relations[key] = relation
        if src == dst and relation.symmetry:  # the same edge may now be written the other way
            differs = sparse.triu(relation.undirected != earlier.maximum(earlier.T))
        else:
            differs = (relation.forward != earlier).tocoo()
        change[src] += np.bincount(differs.row, minlength=shape[0])
        change[dst] += np.bincount(differs.col, minlength=shape[1])
    return graph, rows, change


def _filled(nodes: Nodes, given: int, old: Nodes, rows: np.ndarray) -> Nodes:
    """`nodes`, with the old data wherever they have none."""
    count = len(nodes)

    def categories(own: Categories | None, earlier: Categories | None) -> Categories | None:
        if earlier is None:
            return own
        moved = Categories(earlier.values, scattered(earlier.matrix, rows, count))
        return own.over(moved, np.flatnonzero(own.known)) if own else moved

    strings, features = dict(nodes.strings), dict(nodes.features)
    for key, values in old.strings.items():
        moved = Nodes(nodes.ids).with_strings(key, rows, pa.chunked_array([values])).strings[key]
        strings[key] = strings.get(key, pa.nulls(count, TEXT)).fill_null(moved)
    for name, matrix in old.features.items():
        if name not in features:
            features[name] = scattered(matrix, rows, count)
        elif features[name].shape[1:] == matrix.shape[1:]:
            # A node that the new tables did not describe has a row of zeros.
            blank = np.asarray(abs(features[name]).reshape(count, -1).sum(axis=1))[rows] == 0
            chosen = np.flatnonzero(blank | (rows >= given))
            features[name] = scattered(matrix[chosen], rows[chosen], count, features[name])
    attributes = nodes.attributes | {
        name: categories(nodes.attributes.get(name), earlier) or earlier
        for name, earlier in old.attributes.items()
    }
    labels = categories(nodes.labels, old.labels)
    return replace(nodes, strings=strings, features=features, attributes=attributes, labels=labels)
