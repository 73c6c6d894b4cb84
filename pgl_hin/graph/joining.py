"""The union of two graphs."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph.hetero import HeteroGraph
from pgl_hin.graph.ids import TEXT
from pgl_hin.graph.nodes import Categories, Nodes, column_over, has_value, placed_column, scattered
from pgl_hin.graph.relation import Relation

PerType = dict[str, np.ndarray]
_TIME = "time"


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
            moved = _moved(old.relations[key], rows[src], rows[dst], shape)
            graph.relations[key] = _union(key[1], graph.relations.get(key), moved)
            earlier = moved.forward
        relation = graph.relations[key]
        if src == dst and relation.symmetry:  # The same edge may now be written the other way.
            differs = sparse.triu(relation.undirected != earlier.maximum(earlier.T))
        else:
            differs = (relation.forward != earlier).tocoo()
        change[src] += np.bincount(differs.row, minlength=shape[0])
        change[dst] += np.bincount(differs.col, minlength=shape[1])
    return graph, rows, change


def _moved(
    relation: Relation, sources: np.ndarray, destinations: np.ndarray, shape: tuple[int, int]
) -> Relation:
    """The relation, with its nodes at the rows that they have in the union."""
    edges = relation.matrix.tocoo()
    weights = edges.data if relation.weighted else None
    moved = Relation.from_rows(
        sources[edges.row], destinations[edges.col], shape, weights, relation.features
    )
    return replace(relation, matrix=moved.matrix, features=moved.features)


def _union(name: str, new: Relation | None, old: Relation) -> Relation:
    """A pair that is given again takes its new weight, or keeps the old one if it has none."""
    if new is None:
        return old
    if new.symmetry != old.symmetry:
        raise BadInputError(f"{name} had symmetry: {old.symmetry}. Give it that again.")
    if new.features or old.features:
        return _union_of_events(name, new, old)
    later, earlier = new.matrix, old.matrix
    if old.weighted and not new.weighted:
        later = (later > (earlier != 0)).astype(earlier.dtype)
    # Each edge of `later` is marked, because one whose new weight is zero is also given again.
    given = sparse.csr_array((np.ones(later.nnz, bool), later.indices, later.indptr), later.shape)
    absent = earlier - earlier.multiply(given).astype(earlier.dtype)
    if not absent.nnz and later is new.matrix:
        return new
    return replace(new, matrix=later + absent)


def _union_of_events(name: str, new: Relation, old: Relation) -> Relation:
    """The union of edges that have features, and so may join one pair of nodes several times.

    An old edge is given again if a new one has its pair and, where both have times, its time.
    """
    later, earlier = new.matrix.tocoo(), old.matrix.tocoo()
    sources, destinations = np.r_[later.row, earlier.row], np.r_[later.col, earlier.col]
    weights = np.r_[later.data, earlier.data].astype(np.float32)
    features = {
        feature: _stacked(f"{feature} of {name}", feature, new, old)
        for feature in new.features | old.features
    }
    identities = [sources, destinations]
    if _TIME in new.features and _TIME in old.features:
        identities.append(features[_TIME].ravel())
    new_places, old_places, also_named = _matches(identities, later.nnz)

    for feature in old.features.keys() - new.features.keys():
        features[feature][new_places] = features[feature][old_places]
    if new.weighted:  # The new weight stands for all of the old edges that it names.
        weights[also_named] = 0
    else:
        weights[new_places] = weights[old_places]
    kept = np.ones(len(sources), bool)
    kept[old_places] = False
    union = Relation.from_rows(
        sources[kept],
        destinations[kept],
        new.matrix.shape,
        weights[kept] if new.weighted or old.weighted else None,
        {feature: values[kept] for feature, values in features.items()},
    )
    return replace(new, matrix=union.matrix, features=union.features)


def _stacked(what: str, feature: str, new: Relation, old: Relation) -> np.ndarray:
    """A feature of the new edges and then of the old ones. Edges that lack it get a blank."""
    sample = (old.features | new.features)[feature]
    blank = np.zeros((), sample.dtype)
    if feature == _TIME:  # Zero would be a real time.
        blank = np.array("NaT", sample.dtype) if sample.dtype.kind == "M" else np.array(np.nan)
    parts = [
        side.features.get(feature, np.broadcast_to(blank, (side.matrix.nnz, *sample.shape[1:])))
        for side in (new, old)
    ]
    try:
        return np.concatenate(parts)
    except (TypeError, ValueError):
        raise BadInputError(
            f"The feature {what} held {parts[1].dtype} values of shape {parts[1].shape[1:]}. "
            "Give the new edges the same kind."
        ) from None


def _matches(identities: list[np.ndarray], new_count: int) -> tuple[np.ndarray, ...]:
    """Pair up new and old edges that agree in all `identities`. The new edges come first.

    Returns the places of the paired new edges, those of their old partners, and those of the old
    edges that agree with a new one but are left over.
    """
    order = np.lexsort(identities)  # It is stable, so each group begins with its new edges.
    begins = np.arange(len(order)) == 0
    for column in identities:
        begins[1:] |= column[order[1:]] != column[order[:-1]]
    groups, is_new = np.cumsum(begins) - 1, order < new_count
    first = np.flatnonzero(begins)[groups]
    new_in_group = np.bincount(groups[is_new], minlength=len(order))[groups]
    rank_among_old = np.arange(len(order)) - first - new_in_group
    named = ~is_new & (new_in_group > 0)
    paired = named & (rank_among_old < new_in_group)
    return order[(first + rank_among_old)[paired]], order[paired], order[named & ~paired]


def _filled(nodes: Nodes, given: int, old: Nodes, rows: np.ndarray) -> Nodes:
    """`nodes`, with the old data wherever they have none."""
    count = len(nodes)

    def categories(own: Categories | None, earlier: Categories | None) -> Categories | None:
        if earlier is None:
            return own
        moved = earlier.placed(rows, count)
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
    columns = {name: placed_column(each, rows, count) for name, each in old.columns.items()}
    for name, own in nodes.columns.items():
        columns[name] = column_over(own, columns.get(name), np.flatnonzero(has_value(own)))
    kept_titles = {
        name: own for name, own in old.feature_names.items() if name not in nodes.features
    }
    return replace(
        nodes,
        strings=strings,
        features=features,
        attributes=attributes,
        labels=labels,
        columns=columns,
        feature_names=kept_titles | nodes.feature_names,
    )
