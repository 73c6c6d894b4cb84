"""The attribute part of AttrHIN2Vec: which rows a node has, and the vectors that they give it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import unit_rows
from pgl_hin.core import mapped
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.runtime import slices
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Categories
from pgl_hin.models.skipgram.vectors import Learnt

Keys = list[list[str]]
"""[node type, attribute, value] for each row of the attribute tables."""

# Relevance is measured on the nearest few of some candidates, for each of some queries.
_QUERIES, _CANDIDATES, _NEAREST, _LEAST_NODES = 1000, 10_000, 5, 30
# The graph is noisy too, so an attribute with this D (a ROC-AUC of 0.75) counts in full.
_FULL_AGREEMENT = 0.5
# This stays above zero, so that a node with nothing but useless attributes can still be placed.
_LEAST_RELEVANCE = 1e-4


def attributes_of(
    graph: HeteroGraph, node_type: str, named: Sequence[str] | None
) -> dict[str, Categories]:
    """A type's attributes, and the non-zeros of those feature matrices that are `named`."""
    attributes = dict(graph.nodes[node_type].input_attributes)
    for name, matrix in graph.nodes[node_type].features.items():
        if name in (named or ()):
            present = sparse.csr_array(matrix.reshape(matrix.shape[0], -1) != 0)
            attributes[name] = Categories(tuple(map(str, range(present.shape[1]))), present)
    return attributes


def attribute_keys(
    graph: HeteroGraph, node_types: Sequence[str], named: Sequence[str] | None
) -> Keys:
    """A key for each value of the `named` attributes, or of all attributes."""
    by_type = {node_type: attributes_of(graph, node_type, named) for node_type in node_types}
    present = [name for attributes in by_type.values() for name in attributes]
    for name in named or ():
        if name not in present:
            raise unknown("attribute", name, present, "model.attributes")
    keys = [
        [node_type, name, value]
        for node_type, attributes in by_type.items()
        for name, categories in attributes.items()
        if named is None or name in named
        for value in categories.values
    ]
    if not keys:
        raise BadInputError(
            "No node type of the walks has attributes. Give some under "
            "graph.nodes.<type>.attributes, or use metapath2vec."
        )
    return keys


def membership(
    keys: Keys, node_type: str, count: int, attributes: Mapping[str, Categories]
) -> sparse.csr_array:
    """Nodes by attribute rows, with 1 where a node has a value. Unknown values are passed over."""
    row_of = {
        (name, value): row for row, (kind, name, value) in enumerate(keys) if kind == node_type
    }
    members = sparse.csr_array((count, len(keys)), dtype=np.float32)
    for name, categories in attributes.items():
        row_of_value = np.array([row_of.get((name, value), -1) for value in categories.values], int)
        nodes, values = categories.matrix.nonzero()
        rows = row_of_value[values]
        known = rows >= 0
        ones = np.ones(known.sum(), np.float32)
        members += sparse.csr_array((ones, (nodes[known], rows[known])), members.shape)
    return members


@dataclass(frozen=True)
class AttributeVectors:
    """What was learnt about each attribute value. The methods take a `membership` matrix."""

    vectors: np.ndarray
    """Each value's vector, for the attribute part of an embedding."""
    to_node: np.ndarray
    """The mean own vector of the nodes that have each value, and beside it their mean output."""
    weights: np.ndarray
    """The `relevance` of each value's attribute."""

    @classmethod
    def fitted(
        cls,
        keys: Keys,
        rows: np.ndarray,
        members: Mapping[str, sparse.csr_array],
        nodes: Learnt,
        random: np.random.Generator,
    ) -> "AttributeVectors":
        """From the trained attribute `rows`, and what was learnt about the nodes themselves."""
        vectors, weights = np.zeros_like(rows), np.ones(len(keys), np.float32)
        to_node = np.zeros((len(keys), 2 * nodes.width), np.float32)
        for node_type, attributes in _rows_of_attributes(keys).items():
            has_values = np.diff(members[node_type].indptr) > 0
            described = np.flatnonzero(nodes.reached[node_type] & has_values)
            if not len(described):
                continue
            known, own = members[node_type][described], nodes.embeddings[node_type]
            outputs, counts = nodes.outputs[node_type], np.maximum(known.sum(axis=0), 1)
            own_square = 0.0
            for block in mapped.blocks(own, outputs):
                part = slice(*np.searchsorted(described, [block.start, block.stop]))
                both = np.hstack([own[described[part]], outputs[described[part]]])
                used = np.unique(known[part].indices)
                to_node[used] += known[part][:, used].T @ both / counts[used, None]
                own_square += float(np.square(both[:, : nodes.width]).sum())
            for values in attributes.values():
                weights[values] = relevance(members[node_type][:, values], own, random, described)

            # Squared lengths are shares of a cosine. The attribute part gets as much of it as the
            # node's own part, times the relevance of the type's best attribute.
            of_type = np.concatenate(list(attributes.values()))
            vectors[of_type] = rows[of_type] * np.sqrt(weights[of_type, None])
            parts = slices(len(described), mapped.rows_per_block(vectors))
            square = sum(float(np.square(_mean(known[p], vectors, weights)).sum()) for p in parts)
            vectors[of_type] *= np.sqrt(own_square * weights[of_type].max() / max(square, 1e-30))
        return cls(vectors, to_node, weights)

    def attribute_part(self, members: sparse.csr_array) -> np.ndarray:
        return _mean(members, self.vectors, self.weights)

    def placed(self, members: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The embeddings and the output rows of nodes that are known by their attributes alone."""
        own, outputs = np.hsplit(_mean(members, self.to_node, self.weights), 2)
        return np.hstack([own, self.attribute_part(members)]), outputs


def relevance(
    members: sparse.csr_array, own: np.ndarray, random: np.random.Generator, among: np.ndarray
) -> float:
    """How well one attribute agrees with the graph `among` some nodes, from nearly 0 to 1.

    The attribute's values are used to tell pairs of nodes whose `own` vectors are nearest from
    random pairs. Relevance grows with Somers' D of that task, which is twice its ROC-AUC less 1.
    Two standard errors are taken off, so that luck counts for nothing.
    """
    nodes = random.permutation(among[np.diff(members.indptr)[among] > 0])[:_CANDIDATES]
    if len(nodes) < _LEAST_NODES:
        return 1.0  # So few nodes cannot show that the attribute is useless.
    members, own = members[nodes], unit_rows(mapped.take(own, nodes))
    sizes = np.diff(members.indptr)

    def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        shared = members[first].multiply(members[second]).sum(axis=1)
        return np.asarray(shared / np.sqrt(sizes[first] * sizes[second]))

    queries = np.arange(min(len(nodes), _QUERIES))
    cosines = own[queries] @ own.T
    cosines[queries, queries] = -np.inf
    nearest = np.argpartition(cosines, -_NEAREST, axis=1)[:, -_NEAREST:].ravel()
    asked = np.repeat(queries, _NEAREST)
    others = (asked + random.integers(1, len(nodes), len(asked))) % len(nodes)
    wins = np.sign(overlap(asked, nearest) - overlap(asked, others))
    wins_by_query = wins.reshape(-1, _NEAREST).mean(axis=1)
    surely = wins_by_query.mean() - 2 * wins_by_query.std() / np.sqrt(len(queries))
    return float(np.clip(surely / _FULL_AGREEMENT, _LEAST_RELEVANCE, 1))


def _rows_of_attributes(keys: Keys) -> dict[str, dict[str, list[int]]]:
    """For each node type and each of its attributes, the rows of its values."""
    rows: dict[str, dict[str, list[int]]] = {}
    for row, (node_type, name, _) in enumerate(keys):
        rows.setdefault(node_type, {}).setdefault(name, []).append(row)
    return rows


def _mean(
    members: sparse.csr_array, rows: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """For each row of `members`, the weighted mean of the `rows` that it marks."""
    if weights is not None:
        members = members @ sparse.diags_array(weights)
    totals = members.sum(axis=1)
    return np.asarray(members @ rows / np.where(totals > 0, totals, 1)[:, None], np.float32)
