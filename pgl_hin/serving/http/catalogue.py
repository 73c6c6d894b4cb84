"""What the explorer reads from the graph itself: nodes by name, their data and their neighbours."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.base.cache import Cache
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT, folded
from pgl_hin.graph.nodes import Categories, Column
from pgl_hin.linalg.top_k import top_k
from pgl_hin.serving.http import explorer_schemas as schemas
from pgl_hin.serving.lookup import resolve

_MOST_MATCHES = 12
_MOST_WORDS = 8
_MOST_NEIGHBOURS = 20
_MOST_COLUMNS = 30
_MOST_VALUES = 500
_MOST_VALUES_OF_A_NODE = 10
_LONGEST_TEXT = 2000


class Catalogue:
    """Everything that is derived from the graph is made when it is first asked for."""

    def __init__(self, graph: HeteroGraph) -> None:
        self._graph, self._cache = graph, Cache()

    def _degrees(self, node_type: str) -> np.ndarray:
        return self._cache.get(("degrees", node_type), lambda: self._graph.degrees(node_type))

    def _searchable(self, node_type: str) -> list[pa.Array]:
        nodes = self._graph.nodes[node_type]
        columns = [nodes.ids, nodes.names()] if "name" in nodes.strings else [nodes.ids]
        return self._cache.get(("folded", node_type), lambda: list(map(folded, columns)))

    def search(self, query: str) -> schemas.Matches:
        """The nodes whose id or name holds every word of the query.

        Exact matches come first, then those that begin with the query, and then the busiest.
        """
        plain = folded(pa.array([query], TEXT))[0].as_py()
        found: list[tuple[int, schemas.Match]] = []
        for node_type in self._graph.nodes:
            wanted = plain.removeprefix(f"{node_type.lower()} ")  # As in "paper 7".
            words, degrees = wanted.split()[:_MOST_WORDS], self._degrees(node_type)
            fit = np.zeros(len(degrees), int)
            for column in self._searchable(node_type):
                tests = [np.asarray(test(column, wanted)) for test in (pc.equal, pc.starts_with)]
                holds = [np.asarray(pc.match_substring(column, word)) for word in words]
                fit = np.maximum(fit, np.sum(tests, axis=0) + np.all(holds, axis=0))
            rows = np.flatnonzero(fit)
            rows = _highest(rows, fit[rows] * (degrees.max(initial=0) + 1) + degrees[rows])
            for row, node in zip(rows, schemas.nodes_at(self._graph, node_type, rows), strict=True):
                found.append((fit[row], schemas.Match(**dict(node), edges=degrees[row])))
        found.sort(key=lambda pair: (-pair[0], -pair[1].edges))
        return schemas.Matches(nodes=[match for _, match in found[:_MOST_MATCHES]])

    def typical_node(self, node_type: str) -> schemas.Node:
        """One with more edges than nine in ten have. The very busiest are rarely typical."""
        degrees = self._degrees(node_type)
        row = np.argmax(degrees == np.quantile(degrees, 0.9, method="higher"))
        return schemas.nodes_at(self._graph, node_type, np.array([row]))[0]

    def details(self, node_type: str, query: str) -> schemas.NodeDetails:
        """All that the graph holds about one node."""
        rows = resolve(self._graph, node_type, [query])
        [node], row = schemas.nodes_at(self._graph, node_type, rows), int(rows[0])
        texts = self._graph.nodes[node_type].strings.get("text")
        text = None if texts is None else texts[row].as_py()
        return schemas.NodeDetails(
            **dict(node),
            text=text and text[:_LONGEST_TEXT],
            facts=self._facts(node_type, row),
            neighbours=self._neighbours(node_type, row),
        )

    def _facts(self, node_type: str, row: int) -> list[schemas.Fact]:
        columns, facts = self._graph.nodes[node_type].filterable, []
        for name, column in list(columns.items())[:_MOST_COLUMNS]:
            if isinstance(column, Categories):
                own = column.matrix[[row]].indices[:_MOST_VALUES_OF_A_NODE]
                value = ", ".join(column.values[at] for at in own)
            else:
                value = "" if np.isnan(column[row]) else str(column[row]).removesuffix(".0")
            if value:
                facts.append(schemas.Fact(name=name, value=value))
        return facts

    def _neighbours(self, node_type: str, row: int) -> list[schemas.Neighbourhood]:
        """A one-way relation is listed at both of its ends."""
        found = []
        for key, relation in self._graph.relations.items():
            src, name, dst = key
            sides = []
            if src == node_type:
                sides.append((f"{name} → {dst}", dst, self._graph.follow(key)))
            if dst == node_type and not (src == dst and relation.symmetry):
                sides.append((f"{name} ← {src}", src, relation.backward))
            for title, other, matrix in sides:
                rows = np.unique(matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]])
                if len(rows):
                    listed = _highest(rows, self._degrees(other)[rows], _MOST_NEIGHBOURS)
                    nodes = schemas.nodes_at(self._graph, other, listed)
                    found.append(
                        schemas.Neighbourhood(relation=title, total=len(rows), nodes=nodes)
                    )
        return found

    def columns(self, node_type: str) -> list[schemas.Column]:
        """The first of the columns that `where` can filter on."""
        columns = list(self._graph.nodes[node_type].filterable.items())[:_MOST_COLUMNS]
        return [_described(name, column) for name, column in columns]


def _highest(rows: np.ndarray, scores: np.ndarray, k: int = _MOST_MATCHES) -> np.ndarray:
    return rows[top_k(scores[None].astype(float), min(k, len(rows)))[0][0]]


def _described(name: str, column: Column) -> schemas.Column:
    if isinstance(column, Categories):
        counts = np.bincount(column.matrix.indices, minlength=len(column.values))
        commonest = _highest(np.flatnonzero(counts), counts[counts > 0], _MOST_VALUES)
        return schemas.Column(name=name, values=sorted(column.values[at] for at in commonest))
    if not len(known := column[np.isfinite(column)]):
        return schemas.Column(name=name)
    return schemas.Column(name=name, min=known.min(), max=known.max())
