"""To and from PGL, whose graphs number all nodes together and hold one direction per edge type."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph.building import Parts
from pgl_hin.graph.ids import as_text, find, intern
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.relation import Relation, RelationKey, mirrored_name

if TYPE_CHECKING:
    import pgl

Features = dict[str, np.ndarray]
EdgeTypes = dict[str, tuple[np.ndarray, Features]]
"""Per edge type, its (n, 2) pairs and their features. A `pgl.Graph` has the one type ""."""


@dataclass
class PglArrays:
    node_types: np.ndarray
    node_features: Features
    edges: EdgeTypes


def import_pgl() -> ModuleType:
    try:
        import pgl
    except ImportError as error:
        raise BadInputError(
            f"PGL cannot be imported ({error}). Run: pgl-hin install-pgl"
        ) from error
    return pgl


def arrays_of(graph: "pgl.HeterGraph | pgl.Graph") -> PglArrays:
    def plain(features: Mapping[str, ArrayLike]) -> Features:
        return {name: np.asarray(value) for name, value in features.items()}

    typed = hasattr(graph, "edge_types")
    parts = {name: graph[name] for name in graph.edge_types} if typed else {"": graph}
    count = int(np.asarray(graph.num_nodes).item())
    return PglArrays(
        graph.node_types if typed and graph.node_types is not None else np.full(count, "node"),
        plain(graph.node_feat),
        {name: (np.asarray(part.edges), plain(part.edge_feat)) for name, part in parts.items()},
    )


def from_arrays(arrays: PglArrays, symmetry: bool, weight: str | None) -> Parts:
    distinct, (kinds,) = intern([as_text(np.asarray(arrays.node_types).ravel())])
    types, count = distinct.to_pylist(), len(kinds)
    _check_lengths(arrays.node_features, count, "nodes")
    nodes, rows = {}, np.empty(count, np.int32)
    for kind, node_type in enumerate(types):
        members = np.flatnonzero(kinds == kind)
        rows[members] = np.arange(len(members))
        features = {name: value[members] for name, value in arrays.node_features.items()}
        nodes[node_type] = Nodes(as_text(members).combine_chunks(), features=dict(features))

    relations = {}
    for name, (edges, features) in arrays.edges.items():
        pairs = edges.reshape(-1, 2).astype(np.int64, copy=False)
        if len(pairs) and not 0 <= pairs.min() <= pairs.max() < count:
            raise BadInputError(f"Edges {name} name nodes outside 0..{count - 1}. Check num_nodes.")
        _check_lengths(features, len(pairs), f"{name} edges")
        # PGL lets one edge type join any node types; each pair of them becomes a relation.
        ends = kinds[pairs[:, 0]].astype(np.int64) * len(types) + kinds[pairs[:, 1]]
        for both in np.unique(ends).tolist() or [0]:
            chosen = ends == both
            src, dst = types[both // len(types)], types[both % len(types)]
            relations[src, name or "node2node", dst] = Relation.from_rows(
                rows[pairs[chosen, 0]],
                rows[pairs[chosen, 1]],
                (len(nodes[src]), len(nodes[dst])),
                features[weight][chosen].ravel() if weight and weight in features else None,
                {key: value[chosen] for key, value in features.items()},
                symmetry=symmetry,
                pgl_name=name,
            )
    return nodes, relations


def _check_lengths(features: Features, count: int, what: str) -> None:
    for name, value in features.items():
        if len(value) != count:
            raise BadInputError(
                f"The feature {name!r} has {len(value):,} rows for {count:,} {what}. Give one each."
            )


def to_pgl(
    nodes: Mapping[str, Nodes], relations: Mapping[RelationKey, Relation]
) -> "pgl.HeterGraph | pgl.Graph":
    pgl = import_pgl()
    numbers = _numbering(nodes)
    count = sum(map(len, nodes.values()))
    edges = _edge_types(relations, numbers)
    node_features = _node_features(nodes, numbers, count)
    if len(nodes) == len(relations) == 1 and not next(iter(relations.values())).pgl_name:
        ((pairs, features),) = edges.values()
        return pgl.Graph(pairs, count, node_features, features)
    node_types = np.empty(count, np.array(list(nodes)).dtype)
    for node_type, members in numbers.items():
        node_types[members] = node_type
    # Given as graphs, so that the edge types share the node features and PGL does not copy them.
    parts = {name: pgl.Graph(pairs, count, node_features, f) for name, (pairs, f) in edges.items()}
    return pgl.HeterGraph(None, count, node_types, node_features, multi_graph=parts)


def _numbering(nodes: Mapping[str, Nodes]) -> dict[str, np.ndarray]:
    """The ids themselves when together they are 0..n-1, as PGL's are; otherwise node indices."""
    ids = pa.chunked_array([group.ids for group in nodes.values()])
    in_order = np.arange(len(ids))
    numbers = find(as_text(in_order).combine_chunks(), ids).astype(np.int64)
    if not np.array_equal(np.sort(numbers), in_order):
        numbers = in_order
    parts = np.split(numbers, np.cumsum([len(group) for group in nodes.values()])[:-1])
    return dict(zip(nodes, parts, strict=True))


def _node_features(
    nodes: Mapping[str, Nodes], numbers: dict[str, np.ndarray], count: int
) -> Features:
    """One array per name, zero for types without it; `name_type` where the types' widths differ."""
    shapes = defaultdict(set)
    for group in nodes.values():
        for name, value in group.features.items():
            shapes[name].add(value.shape[1:])
    result: Features = {}
    for node_type, group in nodes.items():
        for name, value in group.features.items():
            key = name if len(shapes[name]) == 1 else f"{name}_{node_type}"
            if key not in result:
                result[key] = np.zeros((count, *value.shape[1:]), value.dtype)
            dense = value.toarray() if isinstance(value, sparse.csr_array) else value
            result[key][numbers[node_type]] = dense
    return result


def _edge_types(
    relations: Mapping[RelationKey, Relation], numbers: dict[str, np.ndarray]
) -> EdgeTypes:
    def listed(
        matrix: sparse.csr_array, src: str, dst: str, features: Features
    ) -> tuple[np.ndarray, Features]:
        entries = matrix.tocoo()
        pairs = np.column_stack([numbers[src][entries.row], numbers[dst][entries.col]])
        weights = {} if features or matrix.dtype == bool else {"weight": entries.data}
        return pairs, features | weights

    parts = defaultdict(list)
    for (src, name, dst), relation in relations.items():
        if relation.pgl_name is not None:  # goes back exactly as it came
            parts[relation.pgl_name].append(listed(relation.matrix, src, dst, relation.features))
            continue
        etype = name if "2" in name else f"{src}2{name}2{dst}"
        both_in_one = relation.symmetry and src == dst
        matrix = relation.undirected if both_in_one else relation.forward
        if relation.features:
            weights = {"weight": relation.matrix.data} if relation.weighted else {}
            pairs, features = listed(relation.matrix, src, dst, weights | relation.features)
        else:
            pairs, features = listed(matrix, src, dst, {})
        parts[etype].append((pairs, features))
        if relation.symmetry and (src != dst or relation.features):
            parts[etype if both_in_one else mirrored_name(etype)].append((pairs[:, ::-1], features))
    return {name: _joined(pieces) for name, pieces in parts.items()}


def _joined(pieces: list[tuple[np.ndarray, Features]]) -> tuple[np.ndarray, Features]:
    """Join the relations of one edge type. Only weights can be absent from some; they are 1."""
    features = {
        name: np.concatenate([own.get(name, np.ones(len(p), np.float32)) for p, own in pieces])
        for name in dict.fromkeys(name for _, own in pieces for name in own)
    }
    return np.concatenate([pairs for pairs, _ in pieces]), features
