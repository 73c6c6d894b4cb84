"""The attribute part of AttrHIN2Vec: which rows a node has, and the vectors that they give it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Categories

Keys = list[list[str]]
"""[node type, attribute, value] for each row of the attribute tables."""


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

    @classmethod
    def fitted(
        cls, rows: np.ndarray, members: sparse.csr_array, own: np.ndarray, outputs: np.ndarray
    ) -> "AttributeVectors":
        """From the trained attribute `rows`, and the reached nodes that have attributes."""
        own_length = float(np.linalg.norm(own))
        attribute_length = float(np.linalg.norm(_mean(members, rows)))
        vectors = rows * np.float32(own_length / max(attribute_length, 1e-30))
        return cls(vectors, _mean(members.T.tocsr(), np.hstack([own, outputs])))

    def attribute_part(self, members: sparse.csr_array) -> np.ndarray:
        return _mean(members, self.vectors)

    def placed(self, members: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The embeddings and the output rows of nodes that are known by their attributes alone."""
        own, outputs = np.hsplit(_mean(members, self.to_node), 2)
        return np.hstack([own, self.attribute_part(members)]), outputs


def _mean(members: sparse.csr_array, rows: np.ndarray) -> np.ndarray:
    """For each row of `members`, the mean of the `rows` that it marks."""
    counts = np.maximum(np.diff(members.indptr), 1)
    return np.asarray(members @ rows / counts[:, None], np.float32)
