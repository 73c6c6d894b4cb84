"""What the users and the items have besides their edges, as rows that can be compared."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import unit_rows
from pgl_hin.features import NodeEncoder
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Matrix

NodeData = Mapping[str, Mapping[str, Matrix]]
"""For a node type, each of its kinds of data as a matrix with a row per node."""

_MOST_BINNED_COLUMNS, _BINS = 16, 10


def meaning_name(item_type: str) -> str:
    return f"{item_type} meaning"


def node_data(
    graph: HeteroGraph,
    relation: tuple[str, ...],
    meanings: np.ndarray | None = None,
    unread_features: Collection[str | None] = (),
) -> NodeData:
    """The attributes, words and numbers of both ends of a relation, and the items' meanings."""
    data: dict[str, dict[str, Matrix]] = {relation[0]: {}, relation[-1]: {}}
    if meanings is not None:
        data[relation[-1]][meaning_name(relation[-1])] = meanings
    for node_type, own in data.items():
        nodes, unread = graph.nodes[node_type], unread_features if node_type == relation[-1] else ()
        features = [name for name in nodes.features if name not in unread]
        for name, block in NodeEncoder.fit(node_type, nodes, features).blocks(nodes).items():
            own[f"{node_type} {name}"] = _comparable(block)
    return data


def _comparable(block: Matrix) -> Matrix:
    """Rows whose dot product is a likeness. For a price or a year, that takes bins."""
    if not isinstance(block, np.ndarray):
        return block
    if block.shape[1] > _MOST_BINNED_COLUMNS:
        return unit_rows(block)
    columns = []
    for number, values in enumerate(block.T):
        bounds = np.quantile(values, np.arange(1, _BINS) / _BINS)
        # Two searches keep a value that fills several bins apart from its neighbours.
        bins = np.searchsorted(bounds, values, "left") + np.searchsorted(bounds, values, "right")
        columns.append(number * 2 * _BINS + bins)
    entries = np.column_stack(columns).ravel()
    indptr = np.arange(len(block) + 1) * block.shape[1]
    shape = len(block), block.shape[1] * 2 * _BINS
    return sparse.csr_array((np.ones(len(entries), np.float32), entries, indptr), shape)
