"""The nodes that `infer` is asked about."""

from argparse import Namespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.base import Model
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import build
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT
from pgl_hin.graph.relation import ends
from pgl_hin.io.text import without_formula_escape
from pgl_hin.serving.lookup import UnknownNode, resolve


def queries(model: Model, arguments: Namespace) -> tuple[str, np.ndarray]:
    """The queries' type, and their rows."""
    graph = model.graph_
    if isinstance(arguments.all, str):
        return arguments.all, np.arange(graph.num_nodes(arguments.all))
    if arguments.all:
        return (src := _default_type(model, arguments)), np.arange(graph.num_nodes(src))
    if arguments.nodes:
        src, asked = _typed(model, arguments.nodes, arguments)
        return src, resolve(graph, src, asked)
    if not arguments.queries:
        raise BadInputError(
            "Say which nodes to answer for: --for TYPE:ID, --queries FILE or --all."
        )
    return _from_file(model, arguments)


def _from_file(model: Model, arguments: Namespace) -> tuple[str, np.ndarray]:
    # The readers load here, so that a query on the command line does not wait for them.
    from pgl_hin.io.columns import id_column
    from pgl_hin.io.dialect import Wanted
    from pgl_hin.io.sources import read_tables
    from pgl_hin.io.specs import Source

    graph = model.graph_
    sep = None if ".csv" in arguments.queries.lower() else "\t"  # names may hold commas
    keys = {"path": arguments.queries, "encoding": arguments.encoding, "sep": sep, "ids": "text"}
    spec = build(Source, keys, "--queries")
    parts = []
    for table in read_tables(spec, Wanted([0], words=[*graph.nodes, "query", "queries"])):
        likely = ["query", "queries", *filter(None, [arguments.type]), "id", *graph.nodes, "name"]
        src, asked = _typed(model, table.ids(id_column(table, likely)).to_pylist(), arguments)
        try:
            parts.append(resolve(graph, src, _unescaped(graph, src, asked)))
        except UnknownNode as error:
            raise table.error(error.position, str(error)) from None
        arguments.type = src
    return src, np.concatenate(parts)


def _unescaped(graph: HeteroGraph, node_type: str, queries: list[str]) -> pa.Array:
    """Undo the formula escape of our own TSV output, unless a node is really spelt that way."""
    written = pa.array(queries, TEXT)
    plain = without_formula_escape(written)
    if plain.equals(written) or node_type not in graph.nodes:
        return written
    nodes = graph.nodes[node_type]
    known = pa.concat_arrays([nodes.ids, nodes.names()])
    return pc.if_else(pc.is_in(written, known), written, plain)


def _default_type(model: Model, arguments: Namespace) -> str:
    if arguments.type:
        return str(arguments.type)
    options = model.answered_types()
    if target := arguments.recommend:
        pairs = [ends(*direction) for direction in model.graph_.directions()]
        options = list(dict.fromkeys(src for src, dst in pairs if dst == target)) or options
    if len(options) > 1:
        raise BadInputError(
            f"Say which type the queries have, as {options[0]}:ID or --type: {', '.join(options)}."
        )
    return options[0]


def _typed(model: Model, queries: list[str], arguments: Namespace) -> tuple[str, list[str]]:
    """Take the `type:` off queries that have one. With --type, they are read as they stand."""
    if not arguments.type:
        parts = [query.partition(":") for query in queries]
        types = {head for head, colon, _ in parts if colon and head in model.graph_.nodes}
        if len(types) > 1:
            raise BadInputError(
                f"The queries mix the types {', '.join(sorted(types))}. Ask one at a time."
            )
        if types:
            return (src := types.pop()), [query.removeprefix(f"{src}:") for query in queries]
    return _default_type(model, arguments), queries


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
