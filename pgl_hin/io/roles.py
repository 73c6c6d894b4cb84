"""Takes edges, node data and labels out of tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import TEXT, as_text, chained, find, intern, look_alike_pair
from pgl_hin.graph.nodes import ROLES, SPLIT, meant_as_numbers
from pgl_hin.graph.relation import WEIGHT_RULE, first_bad_weight
from pgl_hin.io.columns import edge_columns, id_column, label_columns
from pgl_hin.io.dates import read_times
from pgl_hin.io.dialect import MISSING_MARKS, Column, Wanted, normal
from pgl_hin.io.doubts import Mentions
from pgl_hin.io.sources import read_tables
from pgl_hin.io.specs import EdgeSource, LabelSource, NodeSource, Source
from pgl_hin.io.table import Table

MAX_RELATIONS = 10_000
_SAMPLE = 1000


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
    relation: str | None
    sources: pa.ChunkedArray
    destinations: pa.ChunkedArray
    weights: np.ndarray | None = None
    times: np.ndarray | None = None
    error: Callable[[str], InputError] = BadInputError
    """Makes an error that points to the first of these rows."""


def read_edges(spec: EdgeSource, log: Log) -> list[Edges]:
    others = [c for c in (spec.weight, spec.time, spec.relation_column) if c is not None]
    named = [*spec.columns[0], *spec.columns[1]] if spec.columns else []
    unclaimed = [position for position in range(5) if position not in others][:2]
    parts: list[Edges] = []
    for table in read_tables(spec, Wanted(named or unclaimed, others, (spec.src, spec.dst))):
        ends = spec.columns or [[end] for end in edge_columns(table, spec.src, spec.dst, others)]
        log.table(table, [*ends[0], *ends[1], *others])
        empty = 0
        for src, dst in product(*ends):
            rows, left_out = table.given(src, dst)
            empty += left_out
            if len(rows):
                ids = log.mentions.add(rows, (spec.src, src), (spec.dst, dst))
                parts += _by_relation(rows, spec, *ids)
        if empty:
            log.notes[-1] += f"; {empty:,} empty cell(s) gave no edge"
    if not parts:
        raise table.ambiguous("every row lacks one end of its edge. Check `columns`.")
    if spec.relation_column is not None:
        relations = pa.array([part.relation for part in parts], TEXT)
        _refuse_look_alikes(table, pc.unique(relations), "relation")
    return parts


def _refuse_look_alikes(table: Table, distinct: pa.Array, kind: str) -> None:
    if table.spec.ids != "text" and (twins := look_alike_pair(distinct)):
        raise BadInputError(
            f"{table.source}: {twins[0]!r:.40} and {twins[1]!r:.40} could be one {kind}. Spell "
            "them alike, or set `ids: text` to keep them apart."
        )


def _by_relation(table: Table, spec: EdgeSource, *ends: pa.ChunkedArray) -> Iterator[Edges]:
    times = None if spec.time is None else read_times(table, spec.time, spec.time_format)
    weights = None if spec.weight is None else table.numbers(spec.weight)
    if weights is not None and (row := first_bad_weight(weights)) is not None:
        given = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
        raise table.error(row, f"the weight is {given}. {WEIGHT_RULE}.")
    if spec.relation_column is None:
        yield Edges(spec.relation, ends[0], ends[1], weights, times, partial(table.error, 0))
        return
    names, (kinds,) = intern([table.ids(spec.relation_column, of_nodes=False)])
    if len(names) > MAX_RELATIONS:
        problem = f"it names {len(names):,} relations, and the limit is {MAX_RELATIONS:,}."
        raise table.ambiguous(f"{problem} Check relation_column.")
    groups = np.split(np.argsort(kinds, kind="stable"), np.cumsum(np.bincount(kinds))[:-1])
    sources, destinations = (pa.chunked_array([end.combine_chunks()]) for end in ends)
    for name, rows in zip(names.to_pylist(), groups, strict=True):
        own_weights, own_times = (None if each is None else each[rows] for each in (weights, times))
        relation = f"{spec.relation}_{name}" if spec.relation else name
        error = partial(table.error, int(rows[0]))
        yield Edges(
            relation, sources.take(rows), destinations.take(rows), own_weights, own_times, error
        )


@dataclass
class NodeTable:
    spec: NodeSource
    table: Table
    ids: pa.ChunkedArray
    attributes: dict[str, Column]
    columns: dict[str, Column]
    categories: dict[str, Column]


def read_nodes(node_type: str, spec: NodeSource, log: Log) -> list[NodeTable]:
    given = spec.attributes, spec.columns, spec.categories
    listed = [c for each in given for c in (each.values() if isinstance(each, dict) else each)]
    others = [c for c in (spec.name, spec.text, *spec.features, *listed) if c is not None]
    prose = spec.name if spec.text is None else spec.text
    tables = read_tables(spec, Wanted([spec.id or 0], others, [node_type], prose))
    keys = [_id_column(table, node_type) if spec.id is None else spec.id for table in tables]
    for table, key in zip(tables, keys, strict=True):
        log.table(table, [key, *others[:8]])
    named = [
        each if isinstance(each, dict) else {_attribute_name(tables[0], c): c for c in each}
        for each in given
    ]
    if others:
        tables = _one_row_each(tables, keys, others)
    return [
        NodeTable(spec, table, log.mentions.add(table, (node_type, key))[0], *named)
        for table, key in zip(tables, keys, strict=True)
        if len(table)
    ]


def _attribute_name(table: Table, column: Column) -> str:
    """A column headed `Split` gives the split too, since columns are known in any letter case."""
    name = column if isinstance(column, str) else table.title(column)
    return SPLIT if normal(name) == SPLIT else name


def _one_row_each(tables: list[Table], keys: list[Column], columns: list[Column]) -> list[Table]:
    """Drop rows that repeat a node, in any part of the table; refuse those that contradict it."""
    distinct, by_part = intern([table.ids(key) for table, key in zip(tables, keys, strict=True)])
    nodes = np.concatenate(by_part)
    if len(distinct) == len(nodes):
        return tables
    is_repeated = np.bincount(nodes) > 1
    first_rows: dict[int, tuple[Table, int, str]] = {}
    kept = []
    for table, own in zip(tables, by_part, strict=True):
        is_new = ~is_repeated[own]
        rows = np.flatnonzero(~is_new)
        cells = [table.cells(column).take(rows).to_pylist() for column in columns]
        # The cells are compared as text, because NaN does not equal itself.
        contents = map(repr, zip(*cells, strict=True))
        for row, node, data in zip(rows.tolist(), own[rows].tolist(), contents, strict=True):
            is_new[row] = node not in first_rows
            earlier, earlier_row, earlier_data = first_rows.setdefault(node, (table, row, data))
            if data != earlier_data:
                where = "" if earlier is table else f" of {earlier.source}"
                raise table.error(
                    row,
                    f"the id {distinct[node].as_py()!r} was given other data on "
                    f"{earlier.locate(earlier_row)}{where}. Keep one of the two rows.",
                )
        kept.append(table.take(np.flatnonzero(is_new)))
    return kept


def _features(table: Table, spec: NodeSource) -> np.ndarray:
    parts = []
    for column in spec.features:
        items, rows = table.split(column)
        numbers = items.node_numbers(column, "attributes")
        counts = np.bincount(rows, minlength=len(table))
        for bad in np.flatnonzero(np.abs(numbers) > np.finfo(np.float32).max)[:1].tolist():
            raise items.error(bad, f"the feature is {numbers[bad]}. Give a smaller number or none.")
        whole = counts == (width := counts.max())
        known = np.bincount(rows, ~np.isnan(numbers), len(table))
        for odd in np.flatnonzero(~whole & (known > 0))[:1].tolist():
            problem = f"{counts[odd]} feature values where another row has {width}."
            raise table.error(odd, f"{problem} Give every node the same number.")
        parts.append(np.full((len(table), width), np.nan, np.float32))
        parts[-1][whole] = numbers[whole[rows]].reshape(whole.sum(), width)
    return np.hstack(parts)


def _require_overlap(table: Table, ids: pa.ChunkedArray, linked: pa.Array) -> None:
    if not any((find(linked, some) >= 0).any() for some in (ids[:_SAMPLE], ids)):
        raise BadInputError(
            f"{table.source}: none of its ids, such as {ids[0].as_py()!r}, is in an edge, whose "
            f"ids are like {linked[0].as_py()!r}. Check the node type and the `id` column."
        )


def add_node_data(
    graph: HeteroGraph,
    node_type: str,
    parts: list[NodeTable],
    numeric: Mapping[str, bool] | None = None,
) -> None:
    """`numeric` says of some columns whether they hold numbers. The others go by their cells."""
    spec, ids = parts[0].spec, chained([part.ids for part in parts])
    describes = spec.name is not None or spec.text is not None or spec.features or spec.attributes
    describes = describes or spec.columns or spec.categories
    if describes and node_type in graph.nodes and (linked := graph.degrees(node_type) > 0).any():
        _require_overlap(parts[0].table, ids, graph.nodes[node_type].ids.filter(linked))
    for column, setter in ((spec.name, graph.set_names), (spec.text, graph.set_text)):
        if column is not None:
            text = chained([part.table.text(column) for part in parts])
            setter(node_type, ids, pc.if_else(pc.equal(text, ""), None, text))
    if spec.features:
        known = graph.nodes[node_type].ids if node_type in graph.nodes else ids.combine_chunks()
        bare = known.filter(pc.invert(pc.is_in(known, ids.combine_chunks())))
        if len(bare) and spec.missing_features == "error":
            raise BadInputError(
                f"{parts[0].table.source} has no features for {len(bare):,} {node_type} nodes, "
                f"such as {bare[0].as_py()!r}. Add their rows, or set missing_features to impute "
                "or zero."
            )
        matrix = np.vstack([_features(part.table, spec) for part in parts])
        titles = [_attribute_name(parts[0].table, column) for column in spec.features]
        one_each = len(titles) == matrix.shape[1]  # A column of lists has no name for each number.
        graph.set_features(node_type, ids, matrix, columns=titles if one_each else None)
        if len(bare) and spec.missing_features == "impute":
            graph.set_features(node_type, bare, np.full((len(bare), matrix.shape[1]), np.nan))
    for name, column in parts[0].attributes.items():
        graph.set_attribute(node_type, *_values_by_id(parts, column), name)
    numeric = {**(numeric or {}), **dict.fromkeys(parts[0].categories, False)}
    for name, column in (parts[0].columns | parts[0].categories).items():
        if numeric[name] if name in numeric else _holds_numbers(parts, column):
            numbers = [part.table.node_numbers(column, "categories") for part in parts]
            graph.set_column(node_type, ids, np.concatenate(numbers), name)
        else:
            graph.set_column(node_type, *_values_by_id(parts, column), name, categories=True)


def _holds_numbers(parts: list[NodeTable], column: Column) -> bool:
    """Lists are categories. A few stray cells must not turn numbers into those."""
    cells = []
    for part in parts:
        rows = part.table.split(column)[1]
        if pa.types.is_nested(part.table.cells(column).type) or (np.diff(rows) == 0).any():
            return False
        cells.append(as_text(part.table.unmarked(column)))
    return meant_as_numbers(chained(cells))


def _values_by_id(
    parts: list[NodeTable], column: Column
) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """The ids and the values of a column, in which a cell may list several."""
    owners, values = [], []
    for part in parts:
        items, rows = part.table.split(column)
        owners.append(part.ids.take(rows))
        values.append(items.text(column))
        if part.spec.ids != "text":
            items.refuse_lists(values[-1])
    return chained(owners), chained(values)


def _id_column(table: Table, node_type: str) -> int:
    if {"id", normal(f"{node_type}id")} <= set(map(normal, table.names or [])):
        raise table.ambiguous("two columns could hold the ids. Name one of them with `id`.")
    return id_column(table, ["id", node_type])


def _require_one_list(table: Table, column: int) -> None:
    """A split's table lists the ids of one part."""
    for other in range(len(table.columns)):
        if other != column and not pa.types.is_nested(table.columns[other].type):
            words = set(pc.unique(pc.utf8_lower(table.text(other))).to_pylist())
            if len(words & set(ROLES)) > 1:
                question = f"it names several splits. Pick one, as `where: [{other}, train]`."
                raise table.ambiguous(question)
    numbered = len(table) == 1 or table.text(column).equals(as_text(np.arange(len(table))))
    if len(table.columns) > 1 and numbered and not table.names:
        raise table.ambiguous(
            "its first column may not be its ids. Put one id on each line, or name them `id`."
        )


def add_split(graph: HeteroGraph, node_type: str, specs: dict[str, Source], log: Log) -> None:
    graph.num_nodes(node_type)
    ids, parts = [], []
    for part, spec in specs.items():
        for table in read_tables(spec, Wanted([0], words=[node_type])):
            log.table(table, [column := _id_column(table, node_type)])
            _require_one_list(table, column)
            ids.append(table.ids(column))
            for row in np.flatnonzero(graph.nodes[node_type].find(ids[-1]) < 0)[:1].tolist():
                raise table.error(
                    row, f"no {node_type} has the id {ids[-1][row].as_py()!r}. Correct it."
                )
            parts.append(pa.repeat(pa.scalar(part, TEXT), len(table)))
    nodes = graph.nodes[node_type]
    graph.nodes[node_type] = replace(nodes, attributes=nodes.input_attributes)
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
        key, label = spec.columns or label_columns(table, [spec.by, node_type])
        log.table(table, [key, label])
        items, _ = table.given(label)
        marked = pc.is_in(pc.utf8_lower(items.text(label)), pa.array(MISSING_MARKS, TEXT))
        if spec.missing is None and (row := pc.index(marked, True).as_py()) >= 0:
            raise items.mark_error(row, items.text(label)[row].as_py())
        kind = node_type if spec.by == "id" else (node_type, "name")
        named, values = log.mentions.add(items, (kind, key), ((node_type, "label"), label))
        labelled.append(items)
        keys.append(named)
        labels.append(values)
    given, values = chained(keys), chained(labels)
    if not len(given):
        raise BadInputError(f"{tables[0].source}: the label column is empty. Check `columns`.")
    _refuse_look_alikes(tables[0], pc.unique(values), "class")
    ids = given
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
        raise BadInputError(
            f"{tables[0].source}: none of its {spec.by}s, such as {given[:1].to_pylist()}, belongs "
            f"to a {node_type} of the graph. Check the node type, `columns`, `by` and `ids`."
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
