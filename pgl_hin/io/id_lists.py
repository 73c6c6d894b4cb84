"""Reads the ids of nodes to remove. A row that is passed over would be a failed erasure."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.log import report
from pgl_hin.core.settings import build
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import as_text
from pgl_hin.io.dialect import Wanted, normal
from pgl_hin.io.header import usual_names
from pgl_hin.io.sources import NoRowsError, files_of, read_tables
from pgl_hin.io.specs import Source
from pgl_hin.io.table import Table

_MOST_TITLE_LINES = 10


class Listed(NamedTuple):
    node_type: str
    id: str
    table: Table | None = None
    row: int = 0

    def __str__(self) -> str:
        place = f" ({self.table.source}, {self.table.locate(self.row)})" if self.table else ""
        return f"{self.node_type} {self.id!r:.60}{place}"


def typed(graph: HeteroGraph, text: str) -> Listed:
    """`type:id`. The type may be left out where the graph has only one."""
    head, colon, rest = text.partition(":")
    if colon and head in graph.nodes:
        return Listed(head, rest)
    if len(graph.nodes) == 1:
        return Listed(graph.node_types[0], text)
    raise BadInputError(
        f"{text!r:.60} has no node type. Write TYPE:ID, or TYPE=FILE for a file of plain ids, with "
        f"one of {', '.join(graph.nodes)}."
    )


def read_ids(
    graph: HeteroGraph, node_type: str | None, source: Any, encoding: object
) -> list[Listed]:
    """The nodes that a table lists. Without `node_type`, the table must say what type each has."""
    if node_type is not None:
        graph.num_nodes(node_type)  # This refuses a type that the graph lacks.
    keys = source if isinstance(source, Mapping) and "path" in source else {"path": source}
    spec = build(Source, {"ids": "text", "encoding": encoding, **keys}, "the ids to remove")
    paths = files_of(spec.path) if isinstance(spec.path, str) else [spec.path]
    listed: list[Listed] = []
    for path in paths:
        try:
            listed += _listed(graph, node_type, replace(spec, path=path))
        except NoRowsError:
            report(f"{path} lists no ids.")
    return listed


def _listed(graph: HeteroGraph, node_type: str | None, spec: Source) -> Iterator[Listed]:
    wanted = Wanted([0], words=[*graph.nodes, "type"])
    for table in _tables(graph, node_type, spec, wanted):
        if len(table.columns) == 1:
            yield from _lines(graph, node_type, table, wanted)
            continue
        if not (columns := _columns(graph, table, node_type)):
            raise table.ambiguous(
                "no header says which column holds the ids. Head it with their node type, or have "
                "the columns `type` and `id`, or put one id on each line."
            )
        own_type, column = columns
        ids = table.ids(column).to_pylist()
        types = [own_type] * len(ids) if own_type else table.ids("type", False).to_pylist()
        for row, (kind, node) in enumerate(zip(types, ids, strict=True)):
            if kind not in graph.nodes or node_type not in (None, kind):
                expected = node_type or " or ".join(graph.nodes)
                raise table.error(row, f"the type is {kind!r:.40}, not {expected}. Correct it.")
            yield Listed(kind, node, table, row)


def _tables(graph: HeteroGraph, node_type: str | None, spec: Source, wanted: Wanted) -> list[Table]:
    """Ids may hold commas and bars, so a line is split only below a header that names its cells."""
    with suppress(InputError):
        tables = read_tables(spec, wanted)
        if all(len(table.columns) > 1 and _columns(graph, table, node_type) for table in tables):
            return tables
    tables = read_tables(replace(spec, sep=spec.sep or "\t", header=False), wanted)
    for line in tables[0].text(0)[:_MOST_TITLE_LINES].to_pylist():
        cells = re.split("[,;]", line or "")
        if len(cells) > 1 and usual_names(cells, wanted) and not _is_an_id(graph, line):
            return read_tables(spec, wanted)  # This is a table after all, and says what it lacks.
    return tables


def _columns(
    graph: HeteroGraph, table: Table, node_type: str | None
) -> tuple[str | None, int] | None:
    """The type of a table's ids, or None where a column gives it, and the place of the ids.

    A column that is only headed `id` may number the requests, and those would be other nodes.
    """
    names = [normal(name) for name in table.names or []]
    if "type" in names and "id" in names and not _headed(graph.node_types, names):
        return None, names.index("id")
    found = _headed([node_type] if node_type else graph.node_types, names)
    return found[0] if len(found) == 1 else None


def _headed(node_types: list[str], names: list[str]) -> list[tuple[str, int]]:
    return [
        (node_type, position)
        for node_type in node_types
        for position, name in enumerate(names)
        if name in (normal(node_type), f"{normal(node_type)}id")
    ]


def _lines(
    graph: HeteroGraph, node_type: str | None, table: Table, wanted: Wanted
) -> Iterator[Listed]:
    ids, first = table.ids(0).to_pylist(), 0
    header = table.names[0] if table.names else None
    if header is None and usual_names(ids[:1], wanted) and not _is_an_id(graph, ids[0]):
        header, first = ids[0], 1
    if headed := _headed(graph.node_types, [normal(header or "")]):
        if node_type not in (None, headed[0][0]):
            raise table.ambiguous(f"its header names {headed[0][0]}, not {node_type}. Check both.")
        node_type = headed[0][0]
    for row in range(first, len(ids)):
        try:
            listed = Listed(node_type, ids[row]) if node_type else typed(graph, ids[row])
        except InputError as error:
            raise table.error(row, str(error)) from None
        yield listed._replace(table=table, row=row)


def _is_an_id(graph: HeteroGraph, text: str) -> bool:
    return any(nodes.find(as_text([text]))[0] >= 0 for nodes in graph.nodes.values())
