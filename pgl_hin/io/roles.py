"""Takes edges, node data and labels out of tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import InputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT, as_text, chained, find, intern
from pgl_hin.graph.nodes import ROLES, SPLIT
from pgl_hin.graph.relation import WEIGHT_RULE, first_bad_weight
from pgl_hin.io.columns import default_columns
from pgl_hin.io.dialect import Column, Wanted
from pgl_hin.io.sources import read_tables
from pgl_hin.io.specs import EdgeSource, LabelSource, NodeSource, Source
from pgl_hin.io.strays import Mention, Mentions
from pgl_hin.io.table import Table

_SAMPLE = 1000
_SOURCE_NAMES = ("source", "src", "from", "head")
_TARGET_NAMES = ("target", "dst", "to", "tail", "destination")
_LABEL_NAMES = ("label", "labels", "class", "category", "group")


@dataclass
class Log:
    """What has been read so far."""

    notes: list[str] = field(default_factory=list)
    mentions: Mentions = field(default_factory=Mentions)

    def table(self, table: Table, used: Sequence[Column]) -> None:
        titles = ", ".join(table.title(column) for column in used)
        facts = f"{len(table):,} rows; {table.note}; using columns {titles}"
        self.notes.append(f"{table.source}: {facts}")


@dataclass
class Edges:
    sources: pa.ChunkedArray
    destinations: pa.ChunkedArray
    weights: np.ndarray | None = None
    times: np.ndarray | None = None


def read_edges(spec: EdgeSource, log: Log) -> list[Edges]:
    others = [column for column in (spec.weight, spec.time) if column is not None]
    wanted = Wanted(spec.columns or (0, 1), others, (spec.src, spec.dst))
    types = ([spec.src], [spec.dst]) if spec.src != spec.dst else ([], [])
    parts = []
    for table in read_tables(spec, wanted):
        src, dst = spec.columns or default_columns(
            table, [*types[0], *_SOURCE_NAMES], [*types[1], *_TARGET_NAMES], taken=others
        )
        log.table(table, [src, dst, *others])
        for column in (src, dst):
            if spec.list_sep or pa.types.is_nested(table.columns[table.position(column)].type):
                table, _ = table.split(column, spec.list_sep)
        log.mentions.add(*(ends := (Mention(spec.src, table, src), Mention(spec.dst, table, dst))))
        edges = Edges(ends[0].values, ends[1].values)
        if pc.any(pc.match_substring(edges.destinations[:_SAMPLE], "|")).as_py():
            log.notes[-1] += '; cells hold "|" and are taken whole (list_sep would split them)'
        if spec.time is not None:
            edges.times = table.times(spec.time)
        if spec.weight is not None:
            edges.weights = table.numbers(spec.weight, spec.decimal)
            if (row := first_bad_weight(edges.weights)) is not None:
                raise table.error(row, f"the weight is {edges.weights[row]:g}. {WEIGHT_RULE}.")
        parts.append(edges)
    return parts


@dataclass
class NodeTable:
    spec: NodeSource
    table: Table
    ids: pa.ChunkedArray
    attributes: dict[str, Column]


def read_nodes(node_type: str, spec: NodeSource, log: Log) -> list[NodeTable]:
    named = spec.attributes if isinstance(spec.attributes, dict) else {}
    listed = list(named.values() or spec.attributes)
    others = [c for c in (spec.name, spec.text, *spec.features, *listed) if c is not None]
    prose = spec.name if spec.text is None else spec.text
    parts = []
    for table in read_tables(spec, Wanted([spec.id or 0], others, [node_type], prose)):
        column = default_columns(table, ["id", node_type])[0] if spec.id is None else spec.id
        log.table(table, [column, *others[:8]])
        attributes = named or {c if isinstance(c, str) else table.title(c): c for c in listed}
        if others:
            table = _one_row_each(table, column, others)
        log.mentions.add(ids := Mention(node_type, table, column))
        parts.append(NodeTable(spec, table, ids.values, attributes))
    return parts


def _one_row_each(table: Table, id_column: Column, columns: list[Column]) -> Table:
    """Drop rows that repeat a node; refuse those that contradict it."""
    distinct, (nodes,) = intern([ids := table.ids(id_column)])
    if len(distinct) == len(table):
        return table
    firsts = np.unique(nodes, return_index=True)[1]
    repeats = np.setdiff1d(np.arange(len(table)), firsts)
    for column in columns:
        values = table.columns[table.position(column)]
        earlier = values.take(firsts[nodes[repeats]]).to_pylist()
        for row, old, new in zip(repeats, earlier, values.take(repeats).to_pylist(), strict=True):
            if old != new:
                raise table.error(
                    int(row),
                    f"the id {ids[int(row)].as_py()!r} was given other data on "
                    f"{table.locate(int(firsts[nodes[row]]))}. Keep one of the two rows.",
                )
    return table.take(firsts)


def _features(table: Table, spec: NodeSource) -> np.ndarray:
    parts = []
    for column in spec.features:
        items, rows = table.split(column, spec.list_sep)
        counts = np.bincount(rows, minlength=len(table))
        if len(odd := np.flatnonzero(counts != counts[0])):
            problem = f"{counts[odd[0]]} feature values where the first row has {counts[0]}."
            raise table.error(int(odd[0]), f"{problem} Give every node the same number.")
        numbers = items.numbers(column, spec.decimal)
        if len(bad := np.flatnonzero(~np.isfinite(numbers))):
            raise items.error(int(bad[0]), f"the feature is {numbers[bad[0]]}. Fill in a number.")
        parts.append(numbers.astype(np.float32).reshape(len(table), -1))
    return np.hstack(parts)


def _require_overlap(table: Table, ids: pa.ChunkedArray, linked: pa.Array) -> None:
    if not any((find(linked, some) >= 0).any() for some in (ids[:_SAMPLE], ids)):
        raise InputError(
            f"{table.source}: none of its ids, such as {ids[0].as_py()!r}, is in an edge, whose "
            f"ids are like {linked[0].as_py()!r}. Check the node type and the `id` column."
        )


def add_node_data(graph: HeteroGraph, node_type: str, parts: list[NodeTable]) -> None:
    spec, ids = parts[0].spec, chained([part.ids for part in parts])
    describes = spec.name is not None or spec.text is not None or spec.features or spec.attributes
    if describes and node_type in graph.nodes and (linked := graph.degrees(node_type) > 0).any():
        _require_overlap(parts[0].table, ids, graph.nodes[node_type].ids.filter(linked))
    for column, setter in ((spec.name, graph.set_names), (spec.text, graph.set_text)):
        if column is not None:
            text = chained([part.table.text(column) for part in parts])
            setter(node_type, ids, pc.if_else(pc.equal(text, ""), None, text))
    if spec.features:
        known = graph.nodes[node_type].ids if node_type in graph.nodes else ids.combine_chunks()
        if spec.missing_features == "error" and len(
            bare := known.filter(pc.invert(pc.is_in(known, ids.combine_chunks())))
        ):
            raise InputError(
                f"{parts[0].table.source} has no features for {len(bare):,} {node_type} nodes, "
                f"such as {bare[0].as_py()!r}. Add their rows, or set missing_features: zero."
            )
        graph.set_features(node_type, ids, np.vstack([_features(p.table, spec) for p in parts]))
    for name, column in parts[0].attributes.items():
        owners, values = [], []
        for part in parts:
            items, rows = part.table.split(column, spec.list_sep)
            owners.append(part.ids.take(rows))
            values.append(items.text(column))
        graph.set_attribute(node_type, chained(owners), chained(values), name)


def _require_one_list(table: Table, column: int) -> None:
    if len(table.columns) == 1:
        return
    for other in range(len(table.columns)):
        if pa.types.is_nested(table.columns[other].type):
            continue
        if len(set(pc.unique(pc.utf8_lower(table.text(other))).to_pylist()) & set(ROLES)) > 1:
            raise InputError(
                f"{table.source}: column {table.title(other)} names several splits. Pick one, as "
                f"`where: [{other}, train]`."
            )
    numbered = table.text(column).equals(as_text(np.arange(len(table))))
    if not table.names and (numbered or len(table) == 1):
        raise InputError(
            f"{table.source} has {len(table.columns)} columns, and the first may not be its ids. "
            "Put one id on each line, or name their column `id`."
        )


def add_split(graph: HeteroGraph, node_type: str, specs: dict[str, Source], log: Log) -> None:
    graph.num_nodes(node_type)
    ids, parts = [], []
    for part, spec in specs.items():
        for table in read_tables(spec, Wanted([0], words=[node_type])):
            log.table(table, [column := default_columns(table, ["id", node_type])[0]])
            _require_one_list(table, column)
            ids.append(table.ids(column))
            for row in np.flatnonzero(graph.nodes[node_type].find(ids[-1]) < 0)[:1].tolist():
                raise table.error(
                    row, f"no {node_type} has the id {ids[-1][row].as_py()!r}. Correct it."
                )
            parts.append(pa.repeat(pa.scalar(part, TEXT), len(table)))
    graph.nodes[node_type] = replace(
        nodes := graph.nodes[node_type],
        attributes={k: v for k, v in nodes.attributes.items() if k != SPLIT},
    )
    graph.set_attribute(node_type, chained(ids), pa.chunked_array(parts, TEXT), SPLIT)


def add_labels(
    graph: HeteroGraph,
    node_type: str,
    spec: LabelSource,
    log: Log,
    unknown: str,
) -> None:
    known = graph.nodes[node_type].ids if graph.num_nodes(node_type) else pa.array([], TEXT)
    keys, labels, labelled = [], [], []
    tables = read_tables(spec, Wanted(spec.columns or (0, 1), words=[node_type]))
    for table in tables:
        key, label = spec.columns or default_columns(table, [spec.by, node_type], _LABEL_NAMES)
        log.table(table, [key, label])
        items, _ = table.split(label, spec.list_sep)
        items = items.take(np.flatnonzero(np.asarray(items.text(label).fill_null("")) != ""))
        labelled.append(items)
        named = Mention(node_type if spec.by == "id" else (node_type, "name"), items, key)
        log.mentions.add(named, Mention((node_type, "label"), items, label))
        keys.append(named.values)
        labels.append(items.text(label))
    given, values = chained(keys), chained(labels)
    if not len(given):
        raise InputError(f"{tables[0].source}: the label column is empty. Check `columns`.")
    ids: Any = given
    if spec.by == "name":
        names = graph.nodes[node_type].strings.get("name", known)
        found = pa.table({"key": given, "label": values}).join(
            pa.table({"key": names, "id": known}), "key", join_type="inner"
        )
        ids, values = found["id"], found["label"]
        missing = np.asarray(pc.invert(pc.is_in(given, names)))
        outcome = "were left out; namesakes all get their name's label"
    else:
        missing = find(known, given) < 0
        outcome = "were added without edges" if unknown == "add" else "were left out"
        if unknown != "add":
            ids, values = given.filter(~missing), values.filter(~missing)
    if missing.all():
        raise InputError(
            f"{tables[0].source}: none of its {spec.by}s, such as {given[:1].to_pylist()}, belongs "
            f"to a {node_type} of the graph. Check the node type, `columns` and `by`."
        )
    if missing.any():
        example = given[row := int(missing.argmax())].as_py()
        for items in labelled if unknown == "error" else ():
            if row < len(items):
                raise items.error(
                    row,
                    f"no {node_type} of the graph has the {spec.by} {example!r} ({missing.sum():,} "
                    "such labels). Correct it, or set graph.unknown_labels to skip or add.",
                )
            row -= len(items)
        log.notes.append(
            f"{missing.sum():,} labels name no known {node_type} (such as {example!r}); "
            f"those nodes {outcome}"
        )
        graph.add_nodes(node_type, ids)
    graph.set_labels(node_type, ids, values)
