"""How a graph gains nodes, and data on them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph.access import GraphAccess
from pgl_hin.graph.ids import TEXT, Values, as_ids, as_text, intern
from pgl_hin.graph.nodes import (
    Categories,
    Nodes,
    as_categories,
    as_column,
    as_features,
    column_over,
    scattered,
)


class NodeEditing(GraphAccess):
    """The methods of `HeteroGraph` that change its nodes."""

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
        >>> from pgl_hin import HeteroGraph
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
        >>> from pgl_hin import HeteroGraph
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
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_text("item", [7], ["green tea"])
        >>> g.text("item").tolist()
        ['green tea', '']
        """
        self._set_strings(node_type, ids, texts, "text")

    def set_features(
        self,
        node_type: str,
        ids: Values,
        matrix: ArrayLike | sparse.sparray,
        name: str = "feat",
        columns: Sequence[str] | None = None,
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
        columns : sequence of str, optional
            A name for each column, by which answers can be filtered.

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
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
        titles = nodes.feature_names if old is not None else _without(nodes.feature_names, name)
        if columns is not None:
            if len(columns) != given.shape[1] or given.ndim != 2 or sparse.issparse(features[name]):
                raise BadInputError("columns must name each column of a dense matrix. Check them.")
            titles = titles | {name: tuple(columns)}
        self._put(node_type, replace(nodes, features=features, feature_names=titles))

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
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_attribute("user", ["ann"], [["cook", "poet"]], "job")
        >>> g.attributes("user")["job"].to_lists()
        [['cook', 'poet'], []]
        """
        nodes, rows = self._including(node_type, ids)
        given = as_categories(rows, values, len(nodes)).over(nodes.attributes.get(name), rows)
        self._put(node_type, replace(nodes, attributes=nodes.attributes | {name: given}))

    def set_column(
        self, node_type: str, ids: Values, values: Values, name: str, *, categories: bool = False
    ) -> None:
        """Give nodes data to filter answers by and to show, which no model reads.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        ids : iterable
            The ids of the nodes. Those that the graph lacks are added.
        values : iterable
            A number for each id, or else categories as for `set_attribute`. None is no value.
        name : str
            The name of the column.
        categories : bool
            Whether the values are categories even if they look like numbers, as sizes may.

        Examples
        --------
        >>> from pgl_hin import HeteroGraph
        >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "ann", "bo"], [7, 8, 7])})
        >>> g.set_column("item", [8], [19.99], "price")
        >>> g.nodes["item"].columns["price"].tolist()
        [nan, 19.99]
        """
        nodes, rows = self._including(node_type, ids)
        older = nodes.columns.get(name) if len(np.unique(rows)) < len(nodes) else None
        read = as_categories if categories or isinstance(older, Categories) else as_column
        given = read(rows, values, len(nodes))
        columns = nodes.columns | {name: column_over(given, older, rows)}
        self._put(node_type, replace(nodes, columns=columns))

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
        >>> from pgl_hin import HeteroGraph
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


def _without(titles: dict[str, tuple[str, ...]], name: str) -> dict[str, tuple[str, ...]]:
    return {key: value for key, value in titles.items() if key != name}
