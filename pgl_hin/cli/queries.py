"""The nodes that `infer` is asked about."""

from argparse import Namespace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.base import Model
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import build
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT, as_text
from pgl_hin.graph.relation import ends
from pgl_hin.io.text import without_formula_escape
from pgl_hin.serving.lookup import UnknownNode, resolve
from pgl_hin.serving.relations import recommended_by_default

if TYPE_CHECKING:
    from pgl_hin.io.table import Table


class Asked(NamedTuple):
    node_type: str
    rows: np.ndarray
    """-1 for an unknown query, where that is no error."""
    typed: pa.Array | None = None
    """The queries as they were given."""


def queries(model: Model, arguments: Namespace, strict: bool = True) -> Asked:
    graph = model.graph_
    if arguments.all:
        src = arguments.all if isinstance(arguments.all, str) else default_type(model, arguments)
        return Asked(src, np.arange(graph.num_nodes(src)))
    if arguments.nodes:
        src, asked = _typed(model, arguments.nodes, arguments)
        return Asked(src, resolve(graph, src, asked, strict), pa.array(asked, TEXT))
    if not arguments.queries:
        raise BadInputError(
            "Say which nodes to answer for: --for TYPE:ID, --queries FILE or --all."
        )
    return _from_file(model, arguments, strict)


def _tables(
    path: str, flag: str, encoding: str | None, words: list[str], columns: int = 1
) -> list["Table"]:
    # The readers load here, so that a query on the command line does not wait for them.
    from pgl_hin.io.dialect import Wanted
    from pgl_hin.io.sources import read_tables
    from pgl_hin.io.specs import Source

    sep = None if ".csv" in path.lower() else "\t"  # names may hold commas
    spec = build(Source, {"path": path, "encoding": encoding, "sep": sep, "ids": "text"}, flag)
    return read_tables(spec, Wanted(list(range(columns)), words=words))


def _from_file(model: Model, arguments: Namespace, strict: bool) -> Asked:
    from pgl_hin.io.columns import id_column
    from pgl_hin.io.dialect import normal

    graph, rows, typed = model.graph_, [], []
    words = [*graph.nodes, "query", "queries"]
    for table in _tables(arguments.queries, "--queries", arguments.encoding, words):
        likely = ["query", "queries", *filter(None, [arguments.type]), "id", *graph.nodes, "name"]
        column = id_column(table, likely)
        title = normal(table.title(column))
        headed = next((t for t in graph.nodes if title in (normal(t), normal(f"{t}id"))), None)
        src, asked = _typed(model, table.ids(column).to_pylist(), arguments, headed)
        typed.append(_unescaped(graph, src, asked))
        try:
            rows.append(resolve(graph, src, typed[-1], strict))
        except UnknownNode as error:
            raise table.error(error.position, str(error)) from None
        arguments.type = src
    return Asked(src, np.concatenate(rows), pa.concat_arrays(typed))


def listed_in(
    path: str, graph: HeteroGraph, node_type: str, flag: str, encoding: str | None
) -> list[str]:
    """The ids or names in a list, or in a table's column that is called `id` or after the type."""
    from pgl_hin.io.columns import id_column

    nodes = []
    for table in _tables(path, flag, encoding, [node_type]):
        nodes += table.ids(id_column(table, ["id", node_type, "name"])).to_pylist()
    return list(_unescaped(graph, node_type, nodes).to_pylist())


def pairs(
    graph: HeteroGraph, src: str, dst: str, arguments: Namespace
) -> tuple[list[str], list[str]]:
    """The two ends of each row of --pairs, which is read like a table of edges."""
    from pgl_hin.io.columns import edge_columns

    users, items = [], []
    for table in _tables(arguments.pairs, "--pairs", arguments.encoding, [src, dst], columns=2):
        first, second = edge_columns(table, src, dst, [])
        users += _unescaped(graph, src, table.ids(first).to_pylist()).to_pylist()
        items += _unescaped(graph, dst, table.ids(second).to_pylist()).to_pylist()
    return users, items


def _unescaped(graph: HeteroGraph, node_type: str, queries: list[str]) -> pa.Array:
    """Undo the formula escape of our own TSV output, unless a node is really spelt that way."""
    written = pa.array(queries, TEXT)
    plain = without_formula_escape(written)
    if plain.equals(written) or node_type not in graph.nodes:
        return written
    nodes = graph.nodes[node_type]
    known = pa.concat_arrays([nodes.ids, nodes.names()])
    return pc.if_else(pc.is_in(written, known), written, plain)


def default_relation(model: Model, arguments: Namespace) -> tuple[str, ...] | None:
    """The relation that the run recommends by default, unless --similar asks for something else."""
    return recommended_by_default(model) if arguments.similar is None else None


def default_type(model: Model, arguments: Namespace, target: str | None = None) -> str:
    if arguments.type:
        return str(arguments.type)
    options, target = model.answered_types(), target or arguments.recommend
    own = default_relation(model, arguments)
    if own and target in (None, own[-1]):
        return own[0]
    if target:
        pairs = [ends(*direction) for direction in model.graph_.directions()]
        options = list(dict.fromkeys(src for src, dst in pairs if dst == target)) or options
    if len(options) > 1:
        raise BadInputError(
            f"Say which type the queries have, as {options[0]}:ID or --type: {', '.join(options)}."
        )
    return options[0]


def without_type(graph: HeteroGraph, nodes: list[str]) -> tuple[str | None, list[str]]:
    """The `type:` that some of the nodes begin with, if any, and the nodes without it."""
    parts = [node.partition(":") for node in nodes]
    types = {head for head, colon, _ in parts if colon and head in graph.nodes}
    if len(types) > 1:
        raise BadInputError(
            f"The queries mix the types {', '.join(sorted(types))}. Ask one at a time."
        )
    if not types:
        return None, nodes
    node_type = types.pop()
    plain = [node.removeprefix(f"{node_type}:") for node in nodes]
    # The graph's own ids may begin with their type.
    written, stripped = (graph.nodes[node_type].find(as_text(each)) >= 0 for each in (nodes, plain))
    return node_type, np.where(
        written & ~stripped, np.array(nodes, object), np.array(plain, object)
    ).tolist()


def _typed(
    model: Model, queries: list[str], arguments: Namespace, headed: str | None = None
) -> tuple[str, list[str]]:
    """Take the `type:` off queries that have one. With --type, they are read as they stand."""
    src, plain = (None, queries) if arguments.type else without_type(model.graph_, queries)
    return src or arguments.type or headed or default_type(model, arguments), plain


def neighbours(graph: HeteroGraph, arguments: Namespace) -> list[dict[str, list[str]]]:
    """--neighbours as ids by type, for each --text."""
    ids: dict[str, list[str]] = {}
    for given in arguments.neighbours:
        node_type, _, query = given.partition(":")
        if node_type not in graph.nodes:
            if len(graph.nodes) > 1:
                types = ", ".join(graph.nodes)
                raise BadInputError(f"--neighbours {given}: write TYPE:ID, with one of {types}.")
            node_type, query = graph.node_types[0], given
        ids.setdefault(node_type, []).extend(
            graph.nodes[node_type].ids_at(resolve(graph, node_type, query))
        )
    return [ids] * len(arguments.text)
