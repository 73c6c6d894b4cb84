"""`pgl-hin infer`"""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from pgl_hin import storage
from pgl_hin.cli.output import write_rows
from pgl_hin.errors import InputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.io.dialect import Wanted
from pgl_hin.io.sources import read_tables
from pgl_hin.io.specs import Source
from pgl_hin.models import Embedding
from pgl_hin.models.search import Search
from pgl_hin.recommend import Recommender
from pgl_hin.recommend.lookup import UnknownNode, resolve
from pgl_hin.registry import load_model
from pgl_hin.runtime import report
from pgl_hin.settings import build

_ANSWERS_PER_BATCH = 1 << 18


def run(arguments: Namespace) -> None:
    model = load_model(arguments.model)
    src, rows = _queries(model, arguments)
    dst = arguments.recommend or arguments.similar or src
    relation = (src, *filter(None, [arguments.relation]), dst)
    with storage.reading(arguments.model) as cache:
        recommender = Recommender(model, relation=relation, index=arguments.index, cache=cache)
    if arguments.recommend:
        search = recommender.link_search(arguments.keep_seen)
        if lost := int((~model.reached_[src][rows]).sum()):
            report(
                f"{lost:,} of the queries have no vector, and get the generally popular answers."
            )
    else:
        search = recommender.similarity_search(src, dst)
        if arguments.all:
            rows = rows[model.reached_[src]]
        model.reached_rows(src, rows)
    suffix = Path(arguments.output or "").suffix
    form = arguments.format or (
        "jsonl" if suffix == ".jsonl" else "tsv" if arguments.output else "table"
    )
    write_rows(_answers(model.graph_, search, src, dst, rows, arguments.k), form, arguments.output)


def _queries(model: Embedding, arguments: Namespace) -> tuple[str, np.ndarray]:
    """The queries' type, and their rows."""
    graph = model.graph_
    if isinstance(arguments.all, str):
        return arguments.all, np.arange(graph.num_nodes(arguments.all))
    if arguments.all:
        return (src := _default_type(model, arguments)), np.arange(graph.num_nodes(src))
    if arguments.nodes:
        src, queries = _typed(model, arguments.nodes, arguments)
        return src, resolve(graph, src, queries)
    sep = None if ".csv" in arguments.queries.lower() else "\t"  # names may hold commas
    keys = {"path": arguments.queries, "encoding": arguments.encoding, "sep": sep}
    spec = build(Source, keys, "--queries")
    parts = []
    for table in read_tables(spec, Wanted([0], words=[*graph.nodes, "query", "queries"])):
        src, queries = _typed(model, table.ids(0).to_pylist(), arguments)
        try:
            parts.append(resolve(graph, src, queries))
        except UnknownNode as error:
            raise table.error(error.position, str(error)) from None
        arguments.type = src
    return src, np.concatenate(parts)


def _default_type(model: Embedding, arguments: Namespace) -> str:
    if arguments.type:
        return str(arguments.type)
    options = list(model.embeddings_)
    if target := arguments.recommend:
        ends = [(key[::-1] if back else key)[::2] for key, back in model.graph_.directions()]
        options = list(dict.fromkeys(src for src, dst in ends if dst == target)) or options
    if len(options) > 1:
        raise InputError(
            f"Say which type the queries have, as {options[0]}:ID or --type: {', '.join(options)}."
        )
    return options[0]


def _typed(model: Embedding, queries: list[str], arguments: Namespace) -> tuple[str, list[str]]:
    """Take the `type:` off queries that have one. With --type, they are read as they stand."""
    if not arguments.type:
        parts = [query.partition(":") for query in queries]
        types = {head for head, colon, _ in parts if colon and head in model.graph_.nodes}
        if len(types) > 1:
            raise InputError(
                f"The queries mix the types {', '.join(sorted(types))}. Ask one at a time."
            )
        if types:
            return (src := types.pop()), [query.removeprefix(f"{src}:") for query in queries]
    return _default_type(model, arguments), queries


def _answers(
    graph: HeteroGraph, search: Search, src: str, dst: str, rows: np.ndarray, k: int
) -> Iterator[pa.RecordBatch]:
    size = max(1, _ANSWERS_PER_BATCH // max(k, 1))
    for part in np.split(rows, range(size, len(rows), size)):
        found, scores = search.best(part, k)
        askers, ranks = np.nonzero(found >= 0)
        columns = {}
        for title, nodes, chosen in (
            ("query", graph.nodes[src], part[askers]),
            ("id", graph.nodes[dst], found[askers, ranks]),
        ):
            columns[title] = nodes.ids.take(chosen)
            if "name" in nodes.strings:
                columns["name" if title == "id" else "query_name"] = nodes.strings["name"].take(
                    chosen
                )
            columns.setdefault("rank", ranks + 1)
        yield pa.record_batch(columns | {"score": scores[askers, ranks].astype(float).round(6)})
