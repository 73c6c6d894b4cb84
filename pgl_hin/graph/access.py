"""What a graph answers about its nodes and edges. `HeteroGraph` adds building and changing it."""

from collections.abc import Collection, Mapping
from itertools import accumulate

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy import sparse

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph.digest import checksum
from pgl_hin.graph.ids import TEXT, as_ids
from pgl_hin.graph.nodes import Categories, Matrix, Nodes
from pgl_hin.graph.relation import Relation, RelationKey, ends, relation_key


class GraphAccess:
    """The methods of `HeteroGraph` that only read."""

    nodes: dict[str, Nodes]
    relations: dict[RelationKey, Relation]

    @property
    def node_types(self) -> list[str]:
        """The node types, in the order of their indices."""
        return list(self.nodes)

    @property
    def offsets(self) -> dict[str, int]:
        """The index of each type's first node."""
        starts = accumulate(map(len, self.nodes.values()), initial=0)
        return dict(zip(self.nodes, starts, strict=False))

    def span(self, node_type: str) -> slice:
        """The indices of a type's nodes."""
        count = self.num_nodes(node_type)
        start = self.offsets[node_type]
        return slice(start, start + count)

    def _of(self, node_type: str) -> Nodes:
        if node_type not in self.nodes:
            raise unknown("node type", node_type, self.nodes)
        return self.nodes[node_type]

    def num_nodes(self, node_type: str | None = None) -> int:
        """Count the nodes.

        Parameters
        ----------
        node_type : str, optional
            The type to count. By default, all types.

        Returns
        -------
        int

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.num_nodes(), g.num_nodes("item")
        (4, 2)
        """
        return sum(map(len, self.nodes.values())) if node_type is None else len(self._of(node_type))

    def num_edges(self, relation: tuple[str, ...] | None = None) -> int:
        """Count the stored edges. Following an edge both ways does not count it twice.

        A pair that was given in both directions, or at several times, is stored more than once.

        Parameters
        ----------
        relation : tuple of str, optional
            The relation to count. By default, all relations.

        Returns
        -------
        int

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.num_edges()
        3
        """
        keys = self.relations if relation is None else [relation_key(relation)]
        return sum(int(self.relations[key].matrix.nnz) for key in keys)

    def ids(self, node_type: str) -> np.ndarray:
        """List the ids of a type, as the user gave them.

        Parameters
        ----------
        node_type : str
            The type of the nodes.

        Returns
        -------
        numpy.ndarray
            Strings in row order, which is the order of first appearance.

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.ids("item").tolist()
        ['7', '8']
        """
        return self._of(node_type).id_objects

    def rows(self, node_type: str, ids: object) -> np.ndarray:
        """Find the rows of nodes.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        ids : iterable
            The ids of the nodes. An unknown one is an error.

        Returns
        -------
        numpy.ndarray
            The position of each id in `ids(node_type)`.

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.rows("item", [8, "7"]).tolist()
        [1, 0]
        """
        wanted = as_ids(ids, node_type)
        rows = self._of(node_type).find(wanted)
        if len(missing := np.flatnonzero(rows < 0)):
            raise BadInputError(
                f"No {node_type} has the id {wanted[int(missing[0])].as_py()!r} "
                f"({len(missing):,} unknown in all). Check the ids and their type."
            )
        return rows

    def decode(self, indices: ArrayLike) -> list[tuple[str, str]]:
        """Turn node indices, such as those of one walk, into types and ids.

        Parameters
        ----------
        indices : array-like of int
            Node indices. The value -1, which pads a walk, is passed over.

        Returns
        -------
        list of (str, str)

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.decode([1, 2, -1])
        [('user', 'bo'), ('item', '7')]
        """
        walk = np.asarray(indices)
        walk = walk[walk >= 0]
        types, starts = self.node_types, list(self.offsets.values())
        kinds = np.searchsorted(starts, walk, side="right") - 1
        return [
            (types[kind], self.nodes[types[kind]].ids[index - starts[kind]].as_py())
            for kind, index in zip(kinds.tolist(), walk.tolist(), strict=True)
        ]

    def names(self, node_type: str) -> np.ndarray:
        """List the display names of a type.

        Parameters
        ----------
        node_type : str
            The type of the nodes.

        Returns
        -------
        numpy.ndarray
            Strings in row order. The id stands in for a missing name.

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_names("item", [8], ["Teapot"])
        >>> g.names("item").tolist()
        ['7', 'Teapot']
        """
        return np.asarray(self._of(node_type).names())

    def text(self, node_type: str) -> np.ndarray:
        """List the texts of a type.

        Parameters
        ----------
        node_type : str
            The type of the nodes.

        Returns
        -------
        numpy.ndarray
            Strings in row order. A node without text has the empty string.

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_text("item", [7], ["green tea"])
        >>> g.text("item").tolist()
        ['green tea', '']
        """
        nodes = self._of(node_type)
        return np.asarray(nodes.strings.get("text", pa.nulls(len(nodes), TEXT)).fill_null(""))

    def features(self, node_type: str, name: str | None = None) -> Matrix:
        """Get a feature matrix.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        name : str, optional
            Which matrix, where the type has several.

        Returns
        -------
        numpy.ndarray or scipy.sparse.csr_array
            A row for each node, with NaN for a missing value.

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_features("item", [8], [[0.5, float("nan")]])
        >>> g.features("item").tolist()
        [[0.0, 0.0], [0.5, nan]]
        """
        features = self._of(node_type).features
        if name is None and len(features) == 1:
            return next(iter(features.values()))
        if (name := name or "feat") not in features:
            raise unknown(f"feature of {node_type}", name, features)
        return features[name]

    def attributes(self, node_type: str) -> dict[str, Categories]:
        """Get the categorical attributes of a type.

        Parameters
        ----------
        node_type : str
            The type of the nodes.

        Returns
        -------
        dict of str to Categories

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_attribute("user", ["ann"], [["cook", "poet"]], "job")
        >>> g.attributes("user")["job"].to_lists()
        [['cook', 'poet'], []]
        """
        return dict(self._of(node_type).attributes)

    def labels(self, node_type: str) -> Categories | None:
        """Get the labels of a type.

        Parameters
        ----------
        node_type : str
            The type of the nodes.

        Returns
        -------
        Categories or None
            None if the type was never labelled.

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_labels("user", ["bo"], ["a"])
        >>> g.labels("user").to_lists()
        [[], ['a']]
        """
        return self._of(node_type).labels

    def directions(self) -> list[tuple[RelationKey, bool]]:
        """Every way to follow a relation, as (key, backwards)."""
        two_way = (key for key, relation in self.relations.items() if relation.symmetry)
        forwards = [(key, False) for key in self.relations]
        # Within one type, `follow` already holds both directions in one matrix.
        return forwards + [(key, True) for key in two_way if key[0] != key[2]]

    def follow(self, key: RelationKey, backwards: bool = False) -> sparse.csr_array:
        """The matrix of one of `directions()`. It is shared: do not change it."""
        relation = self.relations[key]
        if key[0] == key[2] and relation.symmetry:
            return relation.undirected
        return relation.backward if backwards else relation.forward

    def adjacency(self, relation: tuple[str, ...]) -> sparse.csr_array:
        """Get the matrix of the edges that lead from one type to another.

        Parameters
        ----------
        relation : tuple of str
            `(src, name, dst)` for one relation, or `(src, dst)` for the sum of all between them.

        Returns
        -------
        scipy.sparse.csr_array
            Float32 weights, with a row for each source and a column for each destination.

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.adjacency(("item", "user")).toarray().tolist()
        [[1.0, 1.0], [1.0, 0.0]]
        """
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
        """Count the edges that touch each node, in any relation or direction.

        Parameters
        ----------
        node_type : str
            The type of the nodes.

        Returns
        -------
        numpy.ndarray
            A count for each row.

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.degrees("user").tolist()
        [2, 1]
        """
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
