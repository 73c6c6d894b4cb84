"""Spreading labels over all relations, which GNetMine and the propagation baseline share."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from pgl_hin.base.labeller import TRAIN, Classifier, Known
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import RelationKey
from pgl_hin.linalg.sparse import inverse, scaled, shares

PRIOR_POWERS = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 16)
"""From classes of equal mass, through masses like the labels', to nearly the majority class."""


def known_by_index(model: Classifier, role: int = TRAIN) -> Known:
    """The labels of all types in one role, with node indices in place of rows."""
    parts = {node_type: model.known(node_type, role) for node_type in model.roles_}
    offsets = model.graph_.offsets
    indices = np.concatenate([part.rows + offsets[t] for t, part in parts.items()])
    return Known(indices, np.vstack([part.labels for part in parts.values()]))


def spreading_matrix(
    graph: HeteroGraph, weights: Mapping[RelationKey, float]
) -> tuple[sparse.csr_array, np.ndarray]:
    """The weighted sum of the relations, each normalised symmetrically and followed both ways.

    Returns that matrix over node indices, and the sum of the weights at each node's type.
    """
    count = graph.num_nodes()
    total, totals = sparse.csr_array((count, count)), np.zeros(count)
    for (src, name, dst), relation in graph.relations.items():
        weight = weights[src, name, dst]
        matrix = relation.undirected if src == dst else relation.forward
        row_scale = np.sqrt(inverse(matrix.sum(axis=1, dtype=float)))
        column_scale = np.sqrt(inverse(matrix.sum(axis=0, dtype=float)))
        entries = scaled(matrix, row_scale, column_scale).tocoo()
        places = entries.row + graph.offsets[src], entries.col + graph.offsets[dst]
        total += sparse.csr_array((weight * entries.data, places), total.shape)
        for node_type in (src, dst):
            totals[graph.span(node_type)] += weight
    return sparse.csr_array(total + total.T), totals


def with_equal_mass(scores: np.ndarray, graph: HeteroGraph) -> np.ndarray:
    """Scores over node indices, scaled so that each class sums to 1 within each node type."""
    return np.vstack([shares(own, axis=0) for own in graph.by_type(scores).values()])


def with_prior(balanced: np.ndarray, labels: np.ndarray, power: float) -> np.ndarray:
    """Probabilities from scores of equal mass, with the classes' shares in `labels` to a power."""
    counts = labels.sum(axis=0)
    return shares(balanced * (counts / counts.max()) ** power, axis=1)
