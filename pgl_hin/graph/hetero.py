"""`HeteroGraph`: typed nodes under the user's own ids, and one CSR matrix per relation."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy import sparse

from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import building, pgl_bridge, store
from pgl_hin.graph.access import GraphAccess
from pgl_hin.graph.ids import MAX_NODES, TEXT, Values, as_ids, as_text, intern
from pgl_hin.graph.nodes import Nodes, as_categories, as_features, scattered
from pgl_hin.graph.relation import Relation, RelationKey, relation_key

if TYPE_CHECKING:
    import networkx
    import pgl


class HeteroGraph(GraphAccess):
    """A graph with several node types and relations.

    Make one with `from_edges` or `read_graph`. Ids belong to their type and are compared as text.
    A node's *row* is its position in `ids(type)`. Its *index* is that row plus `offsets[type]`,
    and is unique across types.

    Examples
    --------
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
        edges: Mapping[Any, object],
        *,
        nodes: Mapping[str, Values] | None = None,
        symmetry: bool = True,
        directed: Collection[tuple[str, ...]] = (),
    ) -> "HeteroGraph":
        """Build a graph from columns of ids.

        Parameters
        ----------
        edges : dict
            For each `(src, dst)` or `(src, relation, dst)`, a tuple `(sources, destinations)`. A
            third item gives weights, and a fourth gives edge features, such as `{"time": times}`.
            An array of pairs or a SciPy matrix can stand in place of the tuple.
        nodes : dict, optional
            For a node type, the ids that come first in it, with or without edges.
        symmetry : bool
            Whether edges can be followed both ways.
        directed : collection of tuple
            The relations that lead one way, although `symmetry` is true.

        Returns
        -------
        HeteroGraph

        Examples
        --------
        >>> HeteroGraph.from_edges({("user", "buy", "item"): (["ann", "bo"], [7, 7], [1, 2.5])})
        HeteroGraph(nodes=[user: 2, item: 1], edges=[buy: 2])
        """
        keys = [relation_key(key) for key in edges]
        one_way = [relation_key(key) for key in directed] if symmetry else keys
        for key in set(one_way) - set(keys):
            raise unknown("directed relation", str(key), map(str, keys))
        return cls(*building.from_id_columns(edges, nodes or {}, one_way))

    @classmethod
    def from_networkx(
        cls,
        network: "networkx.Graph",
        *,
        node_type: str = "type",
        relation: str = "relation",
        weight: str | None = "weight",
    ) -> "HeteroGraph":
        """Convert a NetworkX graph. A `DiGraph` stays directed.

        Parameters
        ----------
        network : networkx.Graph
            The graph to convert.
        node_type, relation, weight : str
            The attributes that hold a node's type, an edge's relation and an edge's weight.

        Returns
        -------
        HeteroGraph

        Examples
        --------
        >>> import networkx
        >>> HeteroGraph.from_networkx(networkx.path_graph(3))
        HeteroGraph(nodes=[node: 3], edges=[node2node: 2])
        """
        edges, nodes = building.networkx_columns(network, node_type, relation, weight)
        return cls.from_edges(edges, nodes=nodes, symmetry=not network.is_directed())

    @classmethod
    def from_pgl(
        cls,
        graph: "pgl.HeterGraph | pgl.Graph",
        *,
        symmetry: bool = True,
        weight: str | None = "weight",
    ) -> "HeteroGraph":
        """Convert a PGL graph with its features. PGL's node numbers become the ids.

        Parameters
        ----------
        graph : pgl.HeterGraph or pgl.Graph
            The graph to convert.
        symmetry : bool
            Whether edges can be followed both ways.
        weight : str or None
            The edge feature that holds the weights, if the graph has it.

        Returns
        -------
        HeteroGraph

        Examples
        --------
        >>> HeteroGraph.from_pgl(pgl.Graph([(0, 1)], num_nodes=2))  # doctest: +SKIP
        HeteroGraph(nodes=[node: 2], edges=[node2node: 1])
        """
        return cls(*pgl_bridge.from_arrays(pgl_bridge.arrays_of(graph), symmetry, weight))

    def to_pgl(self) -> "pgl.HeterGraph | pgl.Graph":
        """Convert this graph for PGL, with its features.

        Returns
        -------
        pgl.HeterGraph or pgl.Graph
            The second if there is one node type and one relation.

        Examples
        --------
        >>> g.to_pgl().edge_types  # doctest: +SKIP
        ['user2item', 'item2user']
        """
        return pgl_bridge.to_pgl(self.nodes, self.relations)

    def save(self, path: storage.PathLike) -> None:
        """Write the graph to a folder. An earlier save stays whole until this one is complete.

        Parameters
        ----------
        path : str or os.PathLike
            The folder, which `load` can open.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.save("output/shop")  # doctest: +SKIP
        """
        with storage.writing(path, "graph") as folder:
            store.write_graph(folder, self.nodes, self.relations)

    @classmethod
    def load(cls, path: storage.PathLike) -> "HeteroGraph":
        """Open a saved graph, or the graph of a saved model. Its arrays are memory-mapped.

        Parameters
        ----------
        path : str or os.PathLike
            A folder that `save` wrote.

        Returns
        -------
        HeteroGraph

        Examples
        --------
        >>> HeteroGraph.load("output/shop")  # doctest: +SKIP
        HeteroGraph(nodes=[user: 2, item: 2], edges=[user2item: 3])
        """
        return storage.read(path, lambda contents: cls(*store.read_graph(contents.folder)))

    def copy(self) -> "HeteroGraph":
        """Make a graph that can be changed without changing this one. The arrays are shared.

        Returns
        -------
        HeteroGraph
            The copy.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann"], [7])})
        >>> g.copy().set_text("item", [8], ["a new item"])
        >>> g.num_nodes("item")
        1
        """
        return HeteroGraph(self.nodes, self.relations)

    def __repr__(self) -> str:
        nodes = ", ".join(f"{name}: {len(group):,}" for name, group in self.nodes.items())
        edges = ", ".join(f"{key[1]}: {self.num_edges(key):,}" for key in self.relations)
        return f"HeteroGraph(nodes=[{nodes}], edges=[{edges}])"

    def add_nodes(self, node_type: str, ids: Values) -> np.ndarray:
        """Add nodes without edges.

        Parameters
        ----------
        node_type : str
            The type of the nodes. It may be new.
        ids : iterable
            The ids of the nodes. Those that the graph has stay as they are.

        Returns
        -------
        numpy.ndarray
            The row of each id.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.add_nodes("item", [9, 7]).tolist()
        [2, 0]
        """
        nodes, rows = self._including(node_type, ids)
        self._put(node_type, nodes)
        return rows

    def set_names(self, node_type: str, ids: Values, names: Values) -> None:
        """Give nodes display names, which need not be unique.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        ids : iterable
            The ids of the nodes. Those that the graph lacks are added.
        names : iterable of str
            A name for each id.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_names("item", [8], ["Teapot"])
        >>> g.names("item").tolist()
        ['7', 'Teapot']
        """
        self._set_strings(node_type, ids, names, "name")

    def set_text(self, node_type: str, ids: Values, texts: Values) -> None:
        """Give nodes the texts that text models read.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        ids : iterable
            The ids of the nodes. Those that the graph lacks are added.
        texts : iterable of str
            A text for each id.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_text("item", [7], ["green tea"])
        >>> g.text("item").tolist()
        ['green tea', '']
        """
        self._set_strings(node_type, ids, texts, "text")

    def set_features(
        self, node_type: str, ids: Values, matrix: ArrayLike | sparse.sparray, name: str = "feat"
    ) -> None:
        """Give nodes a row of numbers each. Other nodes keep their row, or have zeros.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        ids : iterable
            The ids of the nodes. Those that the graph lacks are added.
        matrix : array-like or SciPy sparse matrix
            A row for each id. NaN marks a missing value, and infinity is refused.
        name : str
            The name of this matrix, since a type may have several.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_features("item", [8], [[0.5, float("nan")]])
        >>> g.features("item").tolist()
        [[0.0, 0.0], [0.5, nan]]
        """
        given = as_features(matrix, node_type)
        nodes, rows = self._one_each(node_type, ids, given.shape[0], "feature row")
        old = nodes.features.get(name) if len(rows) < len(nodes) else None
        if old is not None and old.shape[1:] != given.shape[1:]:
            raise BadInputError(
                f"{node_type} has features of width {old.shape[-1]}, not {given.shape[1]}. "
                "Give every node a new row, or use another name."
            )
        features = nodes.features | {name: scattered(given, rows, len(nodes), old)}
        self._put(node_type, replace(nodes, features=features))

    def set_attribute(self, node_type: str, ids: Values, values: Values, name: str) -> None:
        """Give nodes a categorical attribute.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        ids : iterable
            The ids of the nodes. Those that the graph lacks are added.
        values : iterable
            A value for each id. A list, or a repeated id, gives a node several values.
        name : str
            The name of the attribute.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_attribute("user", ["ann"], [["cook", "poet"]], "job")
        >>> g.attributes("user")["job"].to_lists()
        [['cook', 'poet'], []]
        """
        nodes, rows = self._including(node_type, ids)
        given = as_categories(rows, values, len(nodes)).over(nodes.attributes.get(name), rows)
        self._put(node_type, replace(nodes, attributes=nodes.attributes | {name: given}))

    def set_labels(self, node_type: str, ids: Values, labels: Values) -> None:
        """Label nodes. Other nodes keep their labels.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        ids : iterable
            The ids of the nodes. The graph must have them.
        labels : iterable
            A label for each id. A list, or a repeated id, gives a node several labels.

        Examples
        --------
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_labels("user", ["bo"], ["a"])
        >>> g.labels("user").to_lists()
        [[], ['a']]
        """
        nodes, rows = self._of(node_type), self.rows(node_type, ids)
        given = as_categories(rows, labels, len(nodes)).over(nodes.labels, rows)
        self._put(node_type, replace(nodes, labels=given))

    def _set_strings(self, node_type: str, ids: Values, values: Values, key: str) -> None:
        text = as_text(values)
        nodes, rows = self._one_each(node_type, ids, len(text), key)
        self._put(node_type, nodes.with_strings(key, rows, text))

    def _including(self, node_type: str, ids: Values) -> tuple[Nodes, np.ndarray]:
        nodes = self.nodes.get(node_type) or Nodes(pa.array([], TEXT))
        distinct, (_, rows) = intern([pa.chunked_array([nodes.ids]), as_ids(ids, node_type)])
        return nodes.extended(distinct), rows

    def _one_each(
        self, node_type: str, ids: Values, count: int, what: str
    ) -> tuple[Nodes, np.ndarray]:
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
