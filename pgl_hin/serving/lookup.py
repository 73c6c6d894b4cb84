"""From what a user types, an id or a name, to a row."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.base.ranker import NodeId
from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT, as_ids, as_text, folded

_MOST_COMPARED = 3000
_MOST_LISTED = 10
_CALLS_BEFORE_TABLES = 16
_SEVERAL = -2

Queries = NodeId | Iterable[NodeId]
"""One id or name, or several."""


class UnknownNode(BadInputError):
    """A query fits no node, or several. `position` is its place among the queries."""

    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position


class Lookup:
    """`resolve` for a type that is asked again and again, which then gets hash tables."""

    def __init__(self, graph: HeteroGraph, node_type: str) -> None:
        graph.num_nodes(node_type)  # This refuses a type that the graph does not have.
        self._graph, self._type, self._nodes = graph, node_type, graph.nodes[node_type]
        self._calls = 0

    def warm(self) -> None:
        """Build the tables now, instead of after the first few calls."""
        self._calls = _CALLS_BEFORE_TABLES
        _ = self._by_id, self._by_name

    @cached_property
    def _by_id(self) -> dict[str, int]:
        return dict(zip(self._nodes.id_objects, range(len(self._nodes)), strict=True))

    @cached_property
    def _by_name(self) -> dict[str, int]:
        """By folded name. Several nodes may have one, and `resolve` must then decide."""
        rows: dict[str, int] = {}
        if "name" in self._nodes.strings:
            for row, name in enumerate(folded(self._nodes.strings["name"]).to_pylist()):
                rows[name] = _SEVERAL if name in rows else row
        return rows

    def _typed(self, text: str) -> int:
        """The row of `type:id`. Anything else that starts with a type is left to `resolve`."""
        if _leading_type(self._graph, text) is None:
            return -1
        return self._by_id.get(text.removeprefix(f"{self._type}:"), _SEVERAL)

    def __call__(self, queries: Sequence[object], strict: bool) -> np.ndarray:
        """The row of each query. An unknown one is -1, or if `strict` an error."""
        self._calls += 1
        if self._calls > _CALLS_BEFORE_TABLES and {*map(type, queries)} <= {str, int}:
            texts = [str(query) for query in queries]
            rows = [self._by_id.get(text, -1) for text in texts]
            if -1 in rows and self._by_name:
                unknown = [position for position, row in enumerate(rows) if row < 0]
                names = folded(pa.array([texts[position] for position in unknown], TEXT))
                for position, name in zip(unknown, names.to_pylist(), strict=True):
                    rows[position] = self._by_name.get(name, -1)
            if -1 in rows:
                pairs = zip(rows, texts, strict=True)
                rows = [self._typed(text) if row == -1 else row for row, text in pairs]
            if _SEVERAL not in rows and not (strict and -1 in rows):
                return np.array(rows, np.int64)
        return resolve(self._graph, self._type, queries, strict).astype(np.int64)


def as_list(queries: object, what: str) -> list[object]:
    """One id, or any column of them, as a list."""
    if np.isscalar(queries):
        return [queries]
    if isinstance(queries, Mapping) or not isinstance(queries, Iterable):
        raise BadInputError(f"{what} must be a list of ids or names, not {queries!r:.60}.")
    return queries if isinstance(queries, list) else list(as_text(queries).to_pylist())


def resolve(graph: HeteroGraph, node_type: str, queries: object, strict: bool = True) -> np.ndarray:
    """The row of each query, tried as an id, then as a name, then as a name in any case or form.

    Failing that, it may be `type:id` or `type:name`. A query that fits no node is an error if
    `strict`, and otherwise gets the row -1. A node of another type is always an error.
    """
    graph.num_nodes(node_type)  # This refuses a type that the graph does not have.
    given = [queries] if np.isscalar(queries) else queries
    wanted = as_ids(given, node_type) if strict else as_text(given).fill_null("")
    rows = np.full(len(wanted), -1)
    _find_the_rest(graph, node_type, wanted, rows)
    for named in graph.nodes if (rows < 0).any() else ():
        typed = (rows < 0) & np.asarray(pc.starts_with(wanted, f"{named}:"))
        if not typed.any():
            continue
        if named != node_type:
            text = wanted[position := int(typed.argmax())].as_py()
            problem = f"{text!r:.60} has the type {named}. Give a node of the type {node_type}."
            raise UnknownNode(problem, position)
        wanted = pc.if_else(typed, pc.utf8_slice_codeunits(wanted, len(named) + 1), wanted)
        _find_the_rest(graph, node_type, wanted, rows)
    if strict and len(unresolved := np.flatnonzero(rows < 0)):
        position = int(unresolved[0])
        raise UnknownNode(_unknown(graph, node_type, wanted[position].as_py()), position)
    return rows


def _leading_type(graph: HeteroGraph, query: str) -> str | None:
    head, colon, _ = query.partition(":")
    return head if colon and head in graph.nodes else None


def type_of(graph: HeteroGraph, queries: Iterable[object], usual: str) -> str:
    """The type that queries begin with, as in `item:7`, unless the usual type has such nodes."""
    for query in queries:
        named = _leading_type(graph, query) if isinstance(query, str) else None
        if named not in (None, usual):
            rows = np.full(1, -1)
            _find_the_rest(graph, usual, as_text([query]), rows)
            return usual if rows[0] >= 0 else str(named)
    return usual


def _find_the_rest(
    graph: HeteroGraph, node_type: str, wanted: pa.ChunkedArray, rows: np.ndarray
) -> None:
    """Fill in those of the `rows` that are -1, by id and then by name."""
    nodes = graph.nodes[node_type]
    np.copyto(rows, nodes.find(wanted), where=rows < 0)
    for loosely in (False, True):
        unresolved = np.flatnonzero(rows < 0)
        if not len(unresolved) or "name" not in nodes.strings:
            break
        asked, names = wanted.take(unresolved).combine_chunks(), nodes.strings["name"]
        if loosely:
            asked, names = folded(asked), folded(names)
        bearers = _rows_by_name(names, asked)
        for position, name in zip(unresolved, asked.to_pylist(), strict=True):
            found = bearers.get(name, [-1])
            if len(found) > 1:
                raise UnknownNode(_ambiguous(graph, node_type, found), position)
            rows[position] = found[0]


def _rows_by_name(names: pa.Array, asked: pa.Array) -> dict[str, list[int]]:
    """The rows that bear each of the asked names."""
    hits = np.asarray(pc.indices_nonzero(pc.is_in(names, asked))).astype(int)
    bearers: dict[str, list[int]] = {}
    for row, name in zip(hits, names.take(hits).to_pylist(), strict=True):
        bearers.setdefault(name, []).append(row)
    return bearers


def _ambiguous(graph: HeteroGraph, node_type: str, rows: list[int]) -> str:
    nodes, degrees = graph.nodes[node_type], graph.degrees(node_type)
    listed = sorted(rows, key=lambda row: -degrees[row])[:_MOST_LISTED]
    options = ", ".join(f"{nodes.ids[row].as_py()} ({degrees[row]:,} edges)" for row in listed)
    name = nodes.strings["name"][rows[0]].as_py()
    return f"{len(rows)} {node_type} nodes are named {name!r}. Give one of their ids: {options}."


def _unknown(graph: HeteroGraph, node_type: str, query: str) -> str:
    nodes = graph.nodes[node_type]
    texts = pa.concat_arrays([nodes.ids, nodes.strings.get("name", nodes.ids[:0])])
    close = ", ".join(map(repr, _close_matches(query[:200], texts.drop_null())))
    remedy = f"Close matches: {close}." if close else "Check it, and its node type."
    return f"No {node_type} has the id or name {query!r}. {remedy}"


def _close_matches(query: str, texts: pa.Array) -> list[str]:
    """Comparing is slow, so a large set is first cut to the texts that share most parts with it."""
    query, lowered = query.lower(), pc.utf8_lower(texts)
    rows = np.arange(len(texts))
    if len(texts) > _MOST_COMPARED:
        size = max(1, len(query) // 4)
        parts = [query[at : at + size] for at in range(0, len(query), size)]
        shared = sum(np.asarray(pc.match_substring(lowered, part)) * 1.0 for part in parts)
        distance = np.abs(np.asarray(pc.utf8_length(texts)) - len(query))
        # The difference in length is squeezed below 1, so that it only breaks ties.
        unlikeness = distance / (1 + distance) - shared
        rows = np.argpartition(unlikeness, _MOST_COMPARED)[:_MOST_COMPARED]
    options = dict(zip(lowered.take(rows).to_pylist(), texts.take(rows).to_pylist(), strict=True))
    containing = sorted((option for option in options if query in option), key=len)[:3]
    close = dict.fromkeys([*containing, *difflib.get_close_matches(query, options, n=3)])
    return [options[option] for option in close]
