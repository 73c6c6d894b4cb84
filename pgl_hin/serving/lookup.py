"""From what a user types, an id or a name, to a row."""

import difflib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.base.ranker import NodeId
from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import as_ids, folded

_MOST_COMPARED = 3000
_MOST_LISTED = 10

Queries = NodeId | Iterable[NodeId]
"""One id or name, or several."""


class UnknownNode(BadInputError):
    """A query fits no node, or several. `position` is its place among the queries."""

    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position


def resolve(graph: HeteroGraph, node_type: str, queries: Queries) -> np.ndarray:
    """The row of each query, tried as an id, then as a name, then as a name in any case or form."""
    graph.num_nodes(node_type)  # This refuses a type that the graph does not have.
    nodes = graph.nodes[node_type]
    wanted = as_ids([queries] if np.isscalar(queries) else queries, node_type)
    rows = nodes.find(wanted)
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
    if len(unresolved := np.flatnonzero(rows < 0)):
        position = unresolved[0]
        raise UnknownNode(_unknown(graph, node_type, wanted[position].as_py()), position)
    return rows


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
