"""`HeteroGraph`: typed nodes under the user's own ids, and one CSR matrix per relation."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import building, pgl_bridge, store
from pgl_hin.graph.ids import MAX_NODES, Values
from pgl_hin.graph.node_editing import NodeEditing
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.relation import Relation, RelationKey, relation_key

if TYPE_CHECKING:
    import networkx
    import pgl


class HeteroGraph(NodeEditing):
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
