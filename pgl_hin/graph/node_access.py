"""What a graph answers about its nodes: their ids, their indices and their data."""

from collections.abc import Collection, Mapping
from itertools import accumulate

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph.ids import TEXT, as_ids
from pgl_hin.graph.nodes import Categories, Matrix, Nodes


class NodeAccess:
    """The methods of `HeteroGraph` that read its nodes."""

    nodes: dict[str, Nodes]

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
        """The indices of a type's nodes.

        Parameters
        ----------
        node_type : str
            The type of the nodes.

        Returns
        -------
        slice
            It selects the type from any array over node indices.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.span("item")
        slice(2, 4, None)
        """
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

    def by_index(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Join per-type arrays into one over node indices, with zeros for the other types.

        Parameters
        ----------
        arrays : mapping of str to numpy.ndarray
            For some node types, an array with a row for each node.

        Returns
        -------
        numpy.ndarray
            A row for each node of the graph.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.by_index({"item": np.array([5, 6])}).tolist()
        [0, 0, 5, 6]
        """
        sample = next(iter(arrays.values()))
        result = np.zeros((self.num_nodes(), *sample.shape[1:]), sample.dtype)
        for node_type, array in arrays.items():
            result[self.span(node_type)] = array
        return result

    def by_type(self, array: np.ndarray, node_types: Collection[str] = ()) -> dict[str, np.ndarray]:
        """Views of an array over node indices, for these types or all.

        Parameters
        ----------
        array : numpy.ndarray
            A row for each node of the graph.
        node_types : collection of str
            By default, all types.

        Returns
        -------
        dict of str to numpy.ndarray
            Each type's rows.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.by_type(np.arange(4))["item"].tolist()
        [2, 3]
        """
        return {node_type: array[self.span(node_type)] for node_type in node_types or self.nodes}
