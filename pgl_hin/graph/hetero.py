"""`HeteroGraph`: typed nodes under the user's own ids, and one CSR matrix per relation."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import building, pgl_bridge, store
from pgl_hin.graph.digest import checksum
from pgl_hin.graph.ids import MAX_NODES, TEXT, as_ids, as_text, intern
from pgl_hin.graph.nodes import Categories, Matrix, Nodes, as_categories, as_features, scattered
from pgl_hin.graph.relation import Relation, RelationKey, ends, relation_key


class HeteroGraph:
    """A graph with several node types and relations.

    Ids are per type and compared as text. A node's *row* is its position in `ids(type)`; its
    *index* is that row plus `offsets[type]`, and is unique across types.

    >>> g = HeteroGraph.from_edges({("user", "buy", "item"): (["ann", "bo", "ann"], [7, 7, "007"])})
    >>> g.ids("item").tolist()
    ['7', '007']
    >>> g.adjacency(("item", "user")).toarray().astype(int).tolist()
    [[1, 1], [1, 0]]
    """

    def __init__(self, nodes: Mapping[str, Nodes], relations: Mapping[RelationKey, Relation]):
        self.nodes = dict(nodes)
        self.relations = dict(relations)
        if self.num_nodes() > MAX_NODES:
            raise BadInputError(f"A graph holds at most {MAX_NODES:,} nodes. Split the data.")

    @classmethod
    def from_edges(
        cls,
        edges: Mapping[Any, Any],
        *,
        nodes: Mapping[str, Any] | None = None,
        symmetry: bool = True,
        directed: Collection[Any] = (),
    ) -> "HeteroGraph":
        """Build from `{(src, dst) or (src, relation, dst): (sources, destinations[, weights])}`.

        A fourth item is a dict of edge features, such as `{"time": times}`. A value may also be an
        array of pairs or a SciPy matrix.

        `nodes` gives ids that come first in their type, with or without edges. Edges can be
        followed both ways, except in the `directed` relations or with `symmetry=False`.
        """
        keys = [relation_key(key) for key in edges]
        one_way = [relation_key(key) for key in directed] if symmetry else keys
        for key in set(one_way) - set(keys):
            raise unknown("directed relation", str(key), map(str, keys))
        return cls(*building.from_id_columns(edges, nodes or {}, one_way))

    @classmethod
    def from_networkx(
        cls,
        network: Any,
        *,
        node_type: str = "type",
        relation: str = "relation",
        weight: str | None = "weight",
    ) -> "HeteroGraph":
        """Convert a NetworkX graph; keywords name its attributes. A `DiGraph` stays directed."""
        edges, nodes = building.networkx_columns(network, node_type, relation, weight)
        return cls.from_edges(edges, nodes=nodes, symmetry=not network.is_directed())

    @classmethod
    def from_pgl(
        cls, graph: Any, *, symmetry: bool = True, weight: str | None = "weight"
    ) -> "HeteroGraph":
        """Convert a `pgl.HeterGraph` or `pgl.Graph`, with its features. Ids are PGL's numbers."""
        return cls(*pgl_bridge.from_arrays(pgl_bridge.arrays_of(graph), symmetry, weight))

    def to_pgl(self) -> Any:
        """A `pgl.HeterGraph` with the features; a `pgl.Graph` for one type and one relation."""
        return pgl_bridge.to_pgl(self.nodes, self.relations)

    def save(self, path: storage.PathLike) -> None:
        with storage.writing(path, "graph") as folder:
            store.write_graph(folder, self.nodes, self.relations)

    @classmethod
    def load(cls, path: storage.PathLike) -> "HeteroGraph":
        """Memory-map a saved graph, or the graph of a saved model."""
        return storage.read(path, lambda contents: cls(*store.read_graph(contents.folder)))

    def copy(self) -> "HeteroGraph":
        """An independent graph that shares the arrays."""
        return HeteroGraph(self.nodes, self.relations)

    def __repr__(self) -> str:
        nodes = ", ".join(f"{name}: {len(group):,}" for name, group in self.nodes.items())
        edges = ", ".join(f"{key[1]}: {self.num_edges(key):,}" for key in self.relations)
        return f"HeteroGraph(nodes=[{nodes}], edges=[{edges}])"

    @property
    def node_types(self) -> list[str]:
        return list(self.nodes)

    @property
    def offsets(self) -> dict[str, int]:
        """The index of each type's first node."""
        starts = accumulate(map(len, self.nodes.values()), initial=0)
        return dict(zip(self.nodes, starts, strict=False))

    def span(self, node_type: str) -> slice:
        """The indices of a type's nodes."""
        count = self.num_nodes(node_type)
        return slice(start := self.offsets[node_type], start + count)

    def _of(self, node_type: str) -> Nodes:
        if node_type not in self.nodes:
            raise unknown("node type", node_type, self.nodes)
        return self.nodes[node_type]

    def num_nodes(self, node_type: str | None = None) -> int:
        return sum(map(len, self.nodes.values())) if node_type is None else len(self._of(node_type))

    def num_edges(self, relation: RelationKey | None = None) -> int:
        """Edges as they were given: one that can be followed both ways counts once."""
        keys = self.relations if relation is None else [relation_key(relation)]
        return sum(int(self.relations[key].matrix.nnz) for key in keys)

    def ids(self, node_type: str) -> np.ndarray:
        """The user's ids as strings, in row order."""
        return self._of(node_type).id_objects

    def rows(self, node_type: str, ids: Any) -> np.ndarray:
        """The row of each id."""
        wanted = as_ids(ids, node_type)
        rows = self._of(node_type).find(wanted)
        if len(missing := np.flatnonzero(rows < 0)):
            raise BadInputError(
                f"No {node_type} has the id {wanted[int(missing[0])].as_py()!r} "
                f"({len(missing):,} unknown in all). Check the ids and their type."
            )
        return rows

    def decode(self, indices: Any) -> list[tuple[str, str]]:
        """The (type, id) of each node index, such as those of one walk. -1 is passed over."""
        indices = np.asarray(indices)
        indices = indices[indices >= 0]
        types, starts = self.node_types, list(self.offsets.values())
        kinds = np.searchsorted(starts, indices, side="right") - 1
        return [
            (types[kind], self.nodes[types[kind]].ids[index - starts[kind]].as_py())
            for kind, index in zip(kinds.tolist(), indices.tolist(), strict=True)
        ]

    def names(self, node_type: str) -> np.ndarray:
        """Display names in row order; the id stands in for a missing name."""
        return np.asarray(self._of(node_type).names())

    def text(self, node_type: str) -> np.ndarray:
        """Texts in row order; "" where a node has none."""
        nodes = self._of(node_type)
        return np.asarray(nodes.strings.get("text", pa.nulls(len(nodes), TEXT)).fill_null(""))

    def features(self, node_type: str, name: str | None = None) -> Matrix:
        """A feature matrix in row order; `name` chooses among several."""
        features = self._of(node_type).features
        if name is None and len(features) == 1:
            return next(iter(features.values()))
        if (name := name or "feat") not in features:
            raise unknown(f"feature of {node_type}", name, features)
        return features[name]

    def attributes(self, node_type: str) -> dict[str, Categories]:
        return dict(self._of(node_type).attributes)

    def labels(self, node_type: str) -> Categories | None:
        return self._of(node_type).labels

    def directions(self) -> list[tuple[RelationKey, bool]]:
        """Every way to follow a relation, as (key, backwards)."""
        return [(key, False) for key in self.relations] + [
            (key, True)
            for key, relation in self.relations.items()
            if relation.symmetry and key[0] != key[2]
        ]

    def follow(self, key: RelationKey, backwards: bool = False) -> sparse.csr_array:
        """The matrix of one of `directions()`. It is shared: do not change it."""
        relation = self.relations[key]
        if key[0] == key[2] and relation.symmetry:
            return relation.undirected
        return relation.backward if backwards else relation.forward

    def adjacency(self, relation: tuple[str, ...]) -> sparse.csr_array:
        """Float32 weights from `src` to `dst`: over one relation, or summed over all for a pair."""
        src, name, dst = relation_key(relation)
        matrices = [
            self.follow(key, backwards).astype(np.float32)
            for key, backwards in self.directions()
            if ends(key, backwards) == (src, dst) and (len(relation) == 2 or key[1] == name)
        ]
        if not matrices:
            raise unknown("relation", str(relation), map(str, self.relations))
        return sum(matrices[1:], matrices[0])

    def square_matrix(self, weighted: bool = True) -> sparse.csr_array:
        """All of `directions()` as one matrix over node indices; boolean if it has no weights."""
        count = self.num_nodes()
        total = sparse.csr_array((count, count), dtype=bool)
        for key, backwards in self.directions():
            src, dst = ends(key, backwards)
            block, rows = self.follow(key, backwards), self.span(src)
            data = block.data if weighted else np.ones(block.nnz, bool)
            indptr = np.pad(block.indptr, (rows.start, count - rows.stop), mode="edge")
            block = sparse.csr_array((data, block.indices + self.offsets[dst], indptr), total.shape)
            total = total + block if total.nnz else block
        return total

    def by_index(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Join per-type arrays into one over node indices, with zeros for the other types."""
        sample = next(iter(arrays.values()))
        result = np.zeros((self.num_nodes(), *sample.shape[1:]), sample.dtype)
        for node_type, array in arrays.items():
            result[self.span(node_type)] = array
        return result

    def by_type(self, array: np.ndarray, node_types: Collection[str] = ()) -> dict[str, np.ndarray]:
        """Views of an array over node indices, for these types or all."""
        return {node_type: array[self.span(node_type)] for node_type in node_types or self.nodes}

    def degrees(self, node_type: str) -> np.ndarray:
        """How many edges touch each node, in any relation or direction."""
        degrees = np.zeros(self.num_nodes(node_type), np.int64)
        for (src, _, dst), relation in self.relations.items():
            if src == node_type:
                degrees += np.diff(relation.forward.indptr)
            if dst == node_type:
                degrees += np.bincount(relation.forward.indices, minlength=len(degrees))
        return degrees

    def digest(self) -> int:
        """A checksum of all that the graph holds: its ids, its edges, and the data on both."""
        return checksum(self.nodes, self.relations)

    def add_nodes(self, node_type: str, ids: Any) -> np.ndarray:
        """Add the ids that are not yet in the graph, and return the rows of all."""
        nodes, rows = self._including(node_type, ids)
        self._put(node_type, nodes)
        return rows

    def set_names(self, node_type: str, ids: Any, names: Any) -> None:
        self._set_strings(node_type, ids, names, "name")

    def set_text(self, node_type: str, ids: Any, texts: Any) -> None:
        self._set_strings(node_type, ids, texts, "text")

    def set_features(self, node_type: str, ids: Any, matrix: Any, name: str = "feat") -> None:
        """Give nodes a dense or sparse row each. Other nodes keep theirs, or have zeros."""
        matrix = as_features(matrix, node_type)
        nodes, rows = self._one_each(node_type, ids, matrix.shape[0], "feature row")
        old = nodes.features.get(name) if len(rows) < len(nodes) else None
        if old is not None and old.shape[1:] != matrix.shape[1:]:
            raise BadInputError(
                f"{node_type} has features of width {old.shape[-1]}, not {matrix.shape[1]}. "
                "Give every node a new row, or use another name."
            )
        features = nodes.features | {name: scattered(matrix, rows, len(nodes), old)}
        self._put(node_type, replace(nodes, features=features))

    def set_attribute(self, node_type: str, ids: Any, values: Any, name: str) -> None:
        """Set a categorical attribute. A list, or a repeated id, gives a node several values."""
        nodes, rows = self._including(node_type, ids)
        given = as_categories(rows, values, len(nodes)).over(nodes.attributes.get(name), rows)
        self._put(node_type, replace(nodes, attributes=nodes.attributes | {name: given}))

    def set_labels(self, node_type: str, ids: Any, labels: Any) -> None:
        """Label known nodes. A list, or a repeated id, gives a node several labels."""
        nodes, rows = self._of(node_type), self.rows(node_type, ids)
        given = as_categories(rows, labels, len(nodes)).over(nodes.labels, rows)
        self._put(node_type, replace(nodes, labels=given))

    def _set_strings(self, node_type: str, ids: Any, values: Any, key: str) -> None:
        text = as_text(values)
        nodes, rows = self._one_each(node_type, ids, len(text), key)
        self._put(node_type, nodes.with_strings(key, rows, text))

    def _including(self, node_type: str, ids: Any) -> tuple[Nodes, np.ndarray]:
        nodes = self.nodes.get(node_type) or Nodes(pa.array([], TEXT))
        distinct, (_, rows) = intern([pa.chunked_array([nodes.ids]), as_ids(ids, node_type)])
        return nodes.extended(distinct), rows

    def _one_each(self, node_type: str, ids: Any, count: int, what: str) -> tuple[Nodes, Any]:
        nodes, rows = self._including(node_type, ids)
        if len(rows) != count:
            raise BadInputError(
                f"{node_type}: {len(rows):,} ids but {count:,} {what}s. Give one each."
            )
        if len(repeated := np.flatnonzero(np.bincount(rows) > 1)):
            twice = nodes.ids[int(repeated[0])].as_py()
            raise BadInputError(f"{node_type} {twice!r} is given more than one {what}. Keep one.")
        return nodes, rows

    def _put(self, node_type: str, nodes: Nodes) -> None:
        self.nodes[node_type] = nodes
        self.relations = {
            key: relation.resized((len(self.nodes[key[0]]), len(self.nodes[key[2]])))
            for key, relation in self.relations.items()
        }


def as_graph(graph: Any) -> HeteroGraph:
    """Accept a `HeteroGraph`, a PGL graph or a NetworkX graph."""
    if isinstance(graph, HeteroGraph):
        return graph
    # A library that was never imported cannot have made the object.
    pgl, networkx = sys.modules.get("pgl"), sys.modules.get("networkx")
    if pgl and isinstance(graph, pgl.HeterGraph | pgl.Graph):
        return HeteroGraph.from_pgl(graph)
    if networkx and isinstance(graph, networkx.Graph):
        return HeteroGraph.from_networkx(graph)
    raise BadInputError(
        f"Expected a HeteroGraph, a PGL graph or a NetworkX graph, got {type(graph).__name__}. "
        "Build one with read_graph or HeteroGraph.from_edges."
    )
