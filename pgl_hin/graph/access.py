"""What a graph answers about its edges. `HeteroGraph` adds building and changing it."""

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import unknown
from pgl_hin.graph.digest import checksum
from pgl_hin.graph.node_access import NodeAccess
from pgl_hin.graph.relation import Relation, RelationKey, ends, relation_key


class GraphAccess(NodeAccess):
    """The methods of `HeteroGraph` that read its edges."""

    relations: dict[RelationKey, Relation]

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

    def directions(self) -> list[tuple[RelationKey, bool]]:
        """Every way to follow a relation, as (key, backwards).

        Returns
        -------
        list of tuple
            A relation's key, and whether it is followed backwards.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> len(g.directions())
        2
        """
        two_way = (key for key, relation in self.relations.items() if relation.symmetry)
        forwards = [(key, False) for key in self.relations]
        # Within one type, `follow` already holds both directions in one matrix.
        return forwards + [(key, True) for key in two_way if key[0] != key[2]]

    def follow(self, key: RelationKey, backwards: bool = False) -> sparse.csr_array:
        """The matrix of one of `directions()`. It is shared: do not change it.

        Parameters
        ----------
        key : tuple of str
            `(src, name, dst)`.
        backwards : bool
            Whether to go from `dst` to `src`.

        Returns
        -------
        scipy.sparse.csr_array
            A row for each node that the step leaves. It is boolean if there are no weights.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> [g.follow(key, backwards).nnz for key, backwards in g.directions()]
        [3, 3]
        """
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
        """All of `directions()` as one matrix over node indices; boolean if it has no weights.

        Parameters
        ----------
        weighted : bool
            Whether to keep the weights of the edges.

        Returns
        -------
        scipy.sparse.csr_array
            A row and a column for each node of the graph.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.square_matrix().shape
        (4, 4)
        """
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
        """A checksum of all that the graph holds: its ids, its edges, and the data on both.

        Returns
        -------
        int
            Equal graphs have the same number.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.digest() == g.copy().digest()
        True
        """
        return checksum(self.nodes, self.relations)
