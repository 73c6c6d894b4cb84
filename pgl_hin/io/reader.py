"""`read_graph`: from tables and layouts to a graph, with a summary of what was decided."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import logger, report
from pgl_hin.core.settings import build
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import chained
from pgl_hin.graph.relation import RelationKey, relation_key
from pgl_hin.io import layouts, pgl_formats, roles
from pgl_hin.io.specs import EdgeSource, GraphSource, LabelSource, NodeSource, Preset, Source
from pgl_hin.io.summary import look_alikes, summary

S = TypeVar("S", bound=Source)
EdgeTables = Mapping[Any, object] | Sequence[Mapping[str, object]]


def read_graph(
    edges: EdgeTables | None = None, *, verbose: bool = True, **keys: object
) -> HeteroGraph:
    """Read a graph from tables or from a known layout.

    Wherever a table is wanted, give a path, a data frame, or a dict with `path` and options.

    Parameters
    ----------
    edges : dict or list, optional
        A table for each `(src, dst)` or `(src, relation, dst)`, or a list of tables that name
        their own `src` and `dst`. A table may also be anything that `HeteroGraph.from_edges` takes.
    verbose : bool
        Whether to log how each table was read, and a summary of the graph.
    **keys
        The other keys under `graph:` in YAML, such as `nodes`, `labels`, `splits` and `layout`.

    Returns
    -------
    HeteroGraph

    Raises
    ------
    InputError
        If a table is faulty, or can be read in more than one way. The message names the remedy.

    Examples
    --------
    >>> frame = {"film": ["Up", "Big"], "genres": ["cartoon|comedy", "comedy"]}
    >>> read_graph({("film", "genre"): {"path": frame, "list_sep": "|"}}, verbose=False)
    HeteroGraph(nodes=[film: 2, genre: 2], edges=[film2genre: 3])
    """
    source = build(GraphSource, keys | {"edges": edges}, "graph")
    notes: list[str] = []
    # The log holds the tables, so no name may keep it alive.
    graph, counts = _assemble(source, roles.Log(notes))
    pa.default_memory_pool().release_unused()
    if verbose:
        report("\n".join([*(f"Read {note}" for note in notes), *summary(graph, counts)]))
        for line in look_alikes(graph):
            logger.warning(line)
    return graph


def read_labels(graph: HeteroGraph, tables: Mapping[str, object]) -> None:
    """Replace the labels of some node types. Those of unknown nodes are reported and left out."""
    log = roles.Log()
    for node_type, table in tables.items():
        graph.num_nodes(node_type)
        graph.nodes[node_type] = replace(graph.nodes[node_type], labels=None)
        spec = _spec(LabelSource, table, GraphSource(), f"labels.{node_type}")
        roles.add_labels(graph, node_type, spec, log, "skip")
        log.mentions.vouch(node_type, graph.nodes[node_type].ids)
    log.mentions.check()
    report("\n".join(f"Read {note}" for note in log.notes), bool(log.notes))


def _spec(kind: type[S], value: object, source: GraphSource, where: str, **fixed: str) -> S:
    keys = value if isinstance(value, Mapping) else {"path": value}
    return build(kind, {"encoding": source.encoding, **keys, **fixed}, f"graph.{where}")


def edge_specs(source: GraphSource) -> list[EdgeSource]:
    if isinstance(source.edges, Mapping):
        if "path" in source.edges:
            raise BadInputError("graph.edges must be a list. Put a dash before each table.")
        specs = []
        for key, value in source.edges.items():
            src, name, dst = relation_key(key)
            relation = {"relation": name} if len(key) == 3 else {}
            specs.append(_spec(EdgeSource, value, source, "edges", src=src, dst=dst, **relation))
        return specs
    if not isinstance(source.edges, list | tuple | None):
        raise BadInputError(
            "graph.edges must be a list such as [{src: user, dst: item, path: a.csv}]."
        )
    return [_spec(EdgeSource, v, source, f"edges.{i}") for i, v in enumerate(source.edges or [])]


def listed_tables(source: GraphSource) -> Preset:
    """The tables that a source names itself, without those of its layout."""
    nodes = {t: _spec(NodeSource, v, source, f"nodes.{t}") for t, v in source.nodes.items()}
    labels = {t: _spec(LabelSource, v, source, f"labels.{t}") for t, v in source.labels.items()}
    return Preset(edge_specs(source), nodes, labels)


def _assemble(source: GraphSource, log: roles.Log) -> tuple[HeteroGraph, dict[RelationKey, int]]:
    """The graph, and how many rows each relation was read from."""
    listed = listed_tables(source)
    edges, nodes, labels = listed.edges, listed.nodes, listed.labels
    if source.path is not None and source.layout is None:
        raise BadInputError(f"graph.path needs graph.layout: one of {', '.join(layouts.NAMES)}.")
    presets = [layouts.open_layout(source, log.notes)] if source.layout else []
    if source.etype2files or source.ntype2files:
        presets.append(pgl_formats.typed_files(source, log.notes))
    graph = None
    for preset in presets:
        if isinstance(preset, HeteroGraph):
            graph = preset
        else:
            edges = preset.edges + edges
            nodes, labels = preset.nodes | nodes, preset.labels | labels
    if graph is not None and edges:
        raise BadInputError(f"The layout {source.layout} is a whole graph. Leave out graph.edges.")
    if graph is None and not edges:
        raise BadInputError("The graph has no edges. Give graph.edges or graph.layout.")

    node_tables = {t: roles.read_nodes(t, spec, log) for t, spec in nodes.items()}
    counts: dict[RelationKey, int] = {}
    if graph is None:
        columns, directed = edge_columns(edges, source.symmetry, log)
        counts = {key: len(value[0]) for key, value in columns.items() if isinstance(value, tuple)}
        ids = {t: chained([part.ids for part in parts]) for t, parts in node_tables.items()}
        graph = HeteroGraph.from_edges(columns, nodes=ids, directed=directed)
    for node_type in _types_without_tables(graph, edges):
        linked = graph.degrees(node_type) > 0
        log.mentions.vouch(node_type, graph.nodes[node_type].ids.filter(linked))
    log.mentions.check()
    for node_type, parts in node_tables.items():
        roles.add_node_data(graph, node_type, parts)
    for node_type, spec in labels.items():
        roles.add_labels(graph, node_type, spec, log, source.unknown_labels)
    for node_type, lists in source.splits.items():
        where = f"splits.{node_type}"
        specs = {str(k): _spec(Source, v, source, f"{where}.{k}") for k, v in lists.items()}
        roles.add_split(graph, node_type, specs, log)
    log.mentions.check()
    return graph, counts


def _types_without_tables(graph: HeteroGraph, edges: list[EdgeSource]) -> set[str]:
    """Those with edges that no table gave."""
    if not edges:
        return set(graph.nodes)
    return {t for spec in edges if in_memory(spec.path) for t in (spec.src, spec.dst)}


def in_memory(value: object) -> bool:
    """Whether `from_edges` takes this as it is."""
    if isinstance(value, tuple):
        return not all(isinstance(part, str | os.PathLike) for part in value)
    return bool(sparse.issparse(value)) or isinstance(value, np.ndarray)


def edge_columns(
    specs: list[EdgeSource],
    symmetry: bool,
    log: roles.Log,
    read: Callable[[EdgeSource, roles.Log], list[roles.Edges]] = roles.read_edges,
) -> tuple[dict[RelationKey, object], list[RelationKey]]:
    """What `from_edges` takes, and the relations that are directed."""
    grouped: defaultdict[RelationKey, list[roles.Edges]] = defaultdict(list)
    columns: dict[RelationKey, object] = {}
    forms: dict[RelationKey, tuple[bool, bool, bool]] = {}
    for spec in specs:
        two_way = symmetry if spec.symmetry is None else spec.symmetry
        form = (two_way, spec.weight is None, spec.time is None)
        for part in [None] if in_memory(spec.path) else read(spec, log):
            name = part.relation if part else spec.relation
            key = relation_key((spec.src, name, spec.dst) if name else (spec.src, spec.dst))
            if key in columns or (not part and key in forms) or forms.setdefault(key, form) != form:
                raise BadInputError(
                    f"The tables of {key[1]} differ in kind, weight, time or symmetry. Make them "
                    "agree, or give each its own `relation` name."
                )
            if part:
                grouped[key].append(part)
            else:
                columns[key] = spec.path
    for key, parts in grouped.items():
        weights = [part.weights for part in parts if part.weights is not None]
        times = [part.times for part in parts if part.times is not None]
        columns[key] = (
            chained([part.sources for part in parts]),
            chained([part.destinations for part in parts]),
            np.concatenate(weights) if weights else None,
            {"time": np.concatenate(times)} if times else None,
        )
    return {key: columns[key] for key in forms}, [key for key in forms if not forms[key][0]]
