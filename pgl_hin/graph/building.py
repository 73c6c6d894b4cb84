"""From users' ids to numbered nodes and CSR relations."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.graph.ids import Values, as_ids, intern
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.relation import Relation, RelationKey, relation_key

if TYPE_CHECKING:
    import networkx

Parts = tuple[dict[str, Nodes], dict[RelationKey, Relation]]


def from_id_columns(
    edges: Mapping[Any, Any], nodes: Mapping[str, Values], directed: Collection[RelationKey]
) -> Parts:
    columns: defaultdict[str, list[pa.ChunkedArray]] = defaultdict(list)

    def enlist(node_type: str, ids: Values, what: str) -> int:
        columns[node_type].append(as_ids(ids, what))
        return len(columns[node_type]) - 1

    for node_type, ids in nodes.items():
        enlist(node_type, ids, node_type)
    pending: dict[RelationKey, Any] = {}
    for given, value in edges.items():
        src, name, dst = key = relation_key(given)
        if key in pending:
            raise BadInputError(f"The relation {key} is given twice. Join its edges.")
        if sparse.issparse(value):
            enlist(src, np.arange(value.shape[0]), name)
            enlist(dst, np.arange(value.shape[1]), name)
            value = _entries(value)
        elif isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] == 2:
            value = (value[:, 0], value[:, 1])
        elif isinstance(value, list) and all(
            isinstance(v, tuple | list) and len(v) in (2, 3) for v in value
        ):
            raise BadInputError(
                f"{name}: this list could hold edges or columns. Give the columns as a tuple: "
                "tuple(zip(*edges))."
            )
        if not isinstance(value, tuple | list) or len(value) not in (2, 3, 4):
            raise BadInputError(
                f"{name}: give (sources, destinations), (sources, destinations, weights), an "
                "array of pairs or a SciPy matrix. Files and data frames go to read_graph."
            )
        left, right = enlist(src, value[0], name), enlist(dst, value[1], name)
        sources, destinations = len(columns[src][left]), len(columns[dst][right])
        if sources != destinations:
            raise BadInputError(
                f"{name}: {sources:,} sources but {destinations:,} destinations. Give one of each."
            )
        pending[key] = (left, right, *value[2:])

    def link(key: RelationKey) -> Relation:
        left, right, *data = pending[key]
        (src_ids, src_rows), (dst_ids, dst_rows) = numbered[key[0]], numbered[key[2]]
        shape = (len(src_ids), len(dst_ids))
        try:
            return Relation.from_rows(
                src_rows[left], dst_rows[right], shape, *data, symmetry=key not in directed
            )
        except InputError as error:
            raise BadInputError(f"{key[1]}: {error}") from error

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        numbered = dict(zip(columns, pool.map(intern, columns.values()), strict=True))
        relations = dict(zip(pending, pool.map(link, pending), strict=True))
    return {node_type: Nodes(ids) for node_type, (ids, _) in numbered.items()}, relations


def _entries(matrix: sparse.sparray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    entries = sparse.coo_array(matrix, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    return entries.row, entries.col, None if (entries.data == 1).all() else entries.data


def networkx_columns(
    network: "networkx.Graph", node_type: str, relation: str, weight: str | None
) -> tuple[Mapping[RelationKey, object], dict[str, list[str]]]:
    """The edge and node columns of a NetworkX graph, by the attributes that hold their types."""
    types = {node: str(kind) for node, kind in network.nodes(data=node_type, default="node")}
    nodes = defaultdict(list)
    for node, kind in types.items():
        nodes[kind].append(str(node))
    rank = {kind: position for position, kind in enumerate(nodes)}
    rows = defaultdict(list)
    for u, v, data in network.edges(data=True):
        if not network.is_directed() and rank[types[u]] > rank[types[v]]:
            u, v = v, u
        name = (str(data[relation]),) if relation in data else ()
        rows[relation_key((types[u], *name, types[v]))].append((str(u), str(v), data.get(weight)))
    edges = {}
    for key, triples in rows.items():
        sources, destinations, weights = zip(*triples, strict=True)
        filled = [1.0 if value is None else value for value in weights]
        edges[key] = (sources, destinations, filled if set(weights) != {None} else None)
    return edges, nodes
