"""Reads further rows for a graph, from tables that are laid out like those it was read from."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgl_hin.core.errors import BadInputError, InputError, unknown
from pgl_hin.core.log import logger, report
from pgl_hin.core.settings import build, keys_of, require_known_keys, values_of
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.ids import as_text, chained
from pgl_hin.graph.joining import joined
from pgl_hin.graph.node_data import overlaid
from pgl_hin.graph.nodes import Nodes, has_value
from pgl_hin.graph.relation import RelationKey, relation_key
from pgl_hin.io import layouts, reader, roles
from pgl_hin.io.dialect import Column, Wanted, normal
from pgl_hin.io.sources import NoRowsError, read_tables
from pgl_hin.io.specs import EdgeSource, GraphSource, LabelSource, NodeSource, Preset, Source
from pgl_hin.io.summary import look_alikes
from pgl_hin.io.table import Table

_EARLIEST_DATE = 1e8  # Larger times are taken for dates, in seconds since 1970 or a finer unit.
_UNITS_APART = 100

S = TypeVar("S", bound=Source)
Target = str | tuple[str, ...] | None
"""A relation or a node type. None leaves it to be worked out."""
Given = list[tuple[Target, Any]]
"""Tables, each with what it is for. A table is anything that `read_graph` takes as one."""


class Additions:
    """A graph that takes further tables. `config` is the `graph:` section it was read with.

    The tables may name the graph's own relations and the `new_relations`, but no others.
    """

    def __init__(
        self,
        graph: HeteroGraph,
        config: Mapping[str, object],
        options: Mapping[str, object],
        new_relations: Collection[str] = (),
    ) -> None:
        kinds = EdgeSource, NodeSource, LabelSource
        known = list(dict.fromkeys(key for kind in kinds for key in keys_of(kind)))
        require_known_keys(options, known, "the options of the new tables")
        self._graph, self._options = graph.copy(), options
        self._relation_names = [*(key[1] for key in graph.relations), *new_relations]
        self._source = build(GraphSource, config, "graph")
        self._log = roles.Log()
        self._without_features: dict[str, pa.Array] = {}
        self.encoding = options.get("encoding") or self._source.encoding

    def graph_with(self, edges: Given, nodes: Given, labels: Given) -> HeteroGraph:
        """The graph with these rows. Its nodes keep their rows, and new ones follow."""
        if not (edges or nodes or labels):
            return self._graph
        own, before = self._own_tables(), self._graph.copy()
        for node_type, known in before.nodes.items():
            self._log.mentions.vouch(node_type, known.ids)
        self._add_edges([spec for given in edges for spec in self._edge_specs(own, *given)])
        described: dict[str, list[Nodes]] = {}
        for target, table in nodes:
            node_type = self._node_type(target, table, own.nodes, "nodes")
            with _no_rows_allowed():
                added = self._add_nodes(node_type, self._node_spec(own, node_type, table))
                described.setdefault(node_type, []).append(added)
        self._log.mentions.check()
        for target, table in labels:
            node_type = self._node_type(target, table, own.labels, "labels")
            spec = self._like(_from_file(own.labels.get(node_type)), LabelSource, table)
            with _no_rows_allowed():
                unknown_labels = self._source.unknown_labels
                roles.add_labels(self._graph, node_type, spec, self._log, unknown_labels)
        self._log.mentions.check()
        for node_type, keys in own.nodes.items():
            self._mark_missing_features(node_type, keys, before, described.get(node_type, []))
        for node_type, known in before.nodes.items() if self._options.get("ids") != "text" else ():
            _refuse_lost_zeros(node_type, known.ids, self._graph.nodes[node_type].ids[len(known) :])
        report("\n".join(f"Read {note}" for note in self._log.notes), bool(self._log.notes))
        for line in set(look_alikes(self._graph)) - set(look_alikes(before)):
            logger.warning(line)
        return self._graph

    def require_features(self, graph: HeteroGraph) -> None:
        """Refuse new nodes without features, unless they have been taken out of `graph` again."""
        for node_type, ids in self._without_features.items():
            if len(bare := ids.filter(graph.nodes[node_type].find(as_text(ids)) >= 0)):
                raise BadInputError(
                    f"{len(bare):,} new {node_type} nodes, such as {bare[0].as_py()!r}, have no "
                    "features. Give their rows with --nodes, or set missing_features to impute or "
                    "zero."
                )

    def _own_tables(self) -> Preset:
        source = self._source
        own = reader.listed_tables(source)
        if str(source.layout).lower() in layouts.OF_TABLES:
            preset = layouts.open_layout(source, [])
            assert isinstance(preset, Preset)
            edges = preset.edges + own.edges
            return Preset(edges, preset.nodes | own.nodes, preset.labels | own.labels)
        return own

    def _like(self, own: S | None, kind: type[S], table: Any, **plain: object) -> S:
        """The keys for a new table: those of the run's `own`, or else the `plain` ones."""
        keys = values_of(own) if own else {"encoding": self._source.encoding, **plain}
        keys |= {key: value for key, value in self._options.items() if key in keys_of(kind)}
        keys |= table if isinstance(table, Mapping) and "path" in table else {"path": table}
        return build(kind, {key: value for key, value in keys.items() if value is not None}, "")

    def _edge_specs(self, own: Preset, target: Target, table: Any) -> list[EdgeSource]:
        # Columns of ids in memory have no layout.
        specs = [spec for spec in own.edges if _from_file(spec) and not reader.in_memory(table)]
        keys = list(self._graph.relations)
        if target is None:
            namesakes = [spec for spec in specs if _file_name(spec.path) == _file_name(table)]
            if len(specs) == len(own.edges) and len({repr(spec.path) for spec in specs}) == 1:
                namesakes = specs
            specs, keys = namesakes, keys if len(keys) == 1 else []
        else:
            keys = [key for key in keys if _is_called(key, target)]
            specs = [spec for spec in specs if any(_gives(spec, key) for key in keys)]
            if not keys:
                named = target if isinstance(target, str) else "-".join(target)
                raise unknown("relation", named, map("-".join, self._graph.relations))
        if len({repr(spec.path) for spec in specs}) > 1 and len(keys) == 1:
            specs = specs[:1]  # These are the parts of one relation.
        if len({repr(spec.path) for spec in specs}) == 1:
            return [self._like(spec, EdgeSource, table) for spec in specs]
        if len(keys) != 1:
            names = ", ".join(key[1] for key in self._graph.relations) or "(none)"
            raise BadInputError(
                f"Say which relation the new edges belong to, as RELATION=FILE: {names}."
            )
        (src, name, dst), relation = keys[0], self._graph.relations[keys[0]]
        plain = {"src": src, "relation": name, "dst": dst, "symmetry": relation.symmetry}
        if not reader.in_memory(table):
            plain["weight"] = "weight" if relation.weighted else None
            plain["time"] = "time" if "time" in relation.features else None
        return [self._like(None, EdgeSource, table, **plain)]

    def _add_edges(self, specs: list[EdgeSource]) -> None:
        # The nodes that are there come first, so that they keep their rows.
        ids = {node_type: nodes.ids for node_type, nodes in self._graph.nodes.items()}
        columns, directed = reader.edge_columns(
            specs, self._source.symmetry, self._log, self._read_edges
        )
        if columns:
            added = HeteroGraph.from_edges(columns, nodes=ids, directed=directed)
            union = joined(added, self._graph)[0]
            order = self._graph.relations | union.relations
            self._graph = HeteroGraph(union.nodes, {key: union.relations[key] for key in order})

    def _read_edges(self, spec: EdgeSource, log: roles.Log) -> list[roles.Edges]:
        parts: list[roles.Edges] = []
        with _no_rows_allowed():
            parts = roles.read_edges(spec, log)
        for part in parts:
            key = relation_key(tuple(filter(None, (spec.src, part.relation, spec.dst))))
            if key in self._graph.relations:
                _refuse_other_time_unit(part, self._graph.relations[key].features.get("time"))
            elif spec.relation_column is not None and key[1] not in self._relation_names:
                raise part.error(unknown_relation(key[1], self._relation_names))
        return parts

    def _node_type(self, target: Target, table: Any, own: Mapping[str, S], role: str) -> str:
        if target is not None:
            self._graph.num_nodes(str(target))  # This refuses a type that the graph lacks.
            return str(target)
        namesakes = [t for t, spec in own.items() if _file_name(spec.path) == _file_name(table)]
        fitting = namesakes or list(own) or self._graph.node_types
        if len(fitting) != 1:
            raise BadInputError(
                f"Say which type the new {role} are for, as TYPE=FILE: {', '.join(fitting)}."
            )
        return fitting[0]

    def _node_spec(self, own: Preset, node_type: str, table: Any) -> NodeSource:
        """Without a table to go by, columns are found by the names that the graph's data has."""
        if model := _from_file(own.nodes.get(node_type)):
            return _narrowed(self._like(model, NodeSource, table), node_type)
        spec, nodes = self._like(None, NodeSource, table), self._graph.nodes[node_type]
        first = read_tables(spec, Wanted([0], words=[node_type]))[0]
        headers = set(map(normal, first.names or ()))
        plain: dict[str, object] = {key: key for key in ("name", "text") if key in headers}
        for key, names in (("attributes", nodes.attributes), ("columns", nodes.columns)):
            plain[key] = [name for name in names if normal(name) in headers]
        if len(nodes.features) == 1:
            titles = next(iter(nodes.feature_names.values()), ())
            # One of the columns is enough to ask for all, so that a missing one is an error.
            plain["features"] = list(titles) if headers & set(map(normal, titles)) else []
        spec = self._like(None, NodeSource, table, **plain)
        read = (
            spec.name,
            spec.text,
            *spec.attributes,
            *spec.features,
            *spec.columns,
            *spec.categories,
        )
        if len(first.columns) > 1 and all(column is None for column in read):
            raise first.ambiguous(
                "none of its columns is headed name or text, or after an attribute of "
                f"{node_type}. Say what they hold, as text=title or features=[price,weight]."
            )
        return spec

    def _add_nodes(self, node_type: str, spec: NodeSource) -> Nodes:
        parts = roles.read_nodes(node_type, spec, self._log)
        alone = HeteroGraph.from_edges({}, nodes={node_type: chained(p.ids for p in parts)})
        known = self._graph.nodes[node_type]
        # A few new rows must not turn prices into categories, or sizes into numbers.
        numeric = {
            name: isinstance(column, np.ndarray)
            for name, column in known.columns.items()
            if has_value(column).any()
        }
        roles.add_node_data(alone, node_type, parts, numeric)
        given = alone.nodes[node_type]
        if len(given.features) == len(known.features) == 1 and "feat" not in known.features:
            # A table has no name for its matrix, and one that came from Python may have any.
            features = dict(zip(known.features, given.features.values(), strict=True))
            given = replace(given, features=features, feature_names={})
        self._graph.add_nodes(node_type, given.ids)
        given = _with_other_features(given, known)
        self._graph.nodes[node_type] = overlaid(self._graph.nodes[node_type], given, node_type)
        return given

    def _mark_missing_features(
        self, node_type: str, spec: NodeSource, before: HeteroGraph, described: list[Nodes]
    ) -> None:
        """A new node that no table describes is treated as the run's `missing_features` says."""
        if not spec.features or node_type not in before.nodes:
            return
        nodes = self._graph.nodes[node_type]
        is_bare = np.arange(len(nodes)) >= before.num_nodes(node_type)
        for given in described:
            if given.features:
                is_bare[nodes.rows_of(given)] = False
        treatment = self._options.get("missing_features", spec.missing_features)
        if treatment == "error":
            self._without_features[node_type] = nodes.ids.filter(is_bare)
        elif treatment == "impute" and is_bare.any():
            blank = np.full((is_bare.sum(), nodes.features["feat"].shape[1]), np.nan)
            self._graph.set_features(node_type, nodes.ids.filter(is_bare), blank)


def _refuse_other_time_unit(new: roles.Edges, known: np.ndarray | None) -> None:
    """A spreadsheet's day numbers would put today's edges in 1970, and milliseconds far ahead."""
    if new.times is None or known is None or known.dtype.kind not in "iuf" or not known.size:
        return
    latest, first = float(known.max()), float(new.times[0])
    if latest > _EARLIEST_DATE and (first < latest / _UNITS_APART or first > latest * _UNITS_APART):
        raise new.error(
            f"the time {first:.0f} cannot have the unit of the run's own, which reach "
            f"{latest:.0f}. Write it as the run's table does."
        )


def _refuse_lost_zeros(node_type: str, known: pa.Array, new: pa.Array) -> None:
    """A spreadsheet saves 007 as 7, which would become a second node."""
    if not len(new):
        return
    padded = known.filter(pc.match_substring_regex(known, r"^0\d+$"))
    bare = pc.replace_substring_regex(padded, r"^0+(\d)", r"\1")
    for row in pc.index_in(new, bare).drop_null()[:1].to_pylist():
        raise BadInputError(
            f"The new {node_type} {bare[row].as_py()!r} looks like the known "
            f"{padded[row].as_py()!r} without its zeros. Save the ids as text, or pass -o ids=text "
            "if these are two nodes."
        )


def _narrowed(spec: NodeSource, node_type: str) -> NodeSource:
    """The keys for a table that has only some of the columns, such as a list of stock.

    A table with any other header keeps all keys, so that a misspelt column remains an error.
    """
    listed = [
        column
        for each in (spec.features, spec.attributes, spec.columns, spec.categories)
        for column in (each.values() if isinstance(each, dict) else each)
    ]
    wanted = [column for column in (spec.name, spec.text, *listed) if column is not None]
    if not wanted or not all(isinstance(column, str) for column in wanted):
        return spec
    if isinstance(spec.path, str | os.PathLike) and Path(spec.path).is_fifo():
        return spec  # A look at its header would use the pipe up.
    prose = spec.name if spec.text is None else spec.text
    words = [node_type, *map(str, wanted)]
    try:
        tables = read_tables(spec, Wanted([spec.id or 0], words=words, prose=prose))
    except InputError:  # The reading proper reports it.
        return spec
    headers = {normal(name) for table in tables for name in table.names or ()}
    present = headers & {normal(str(column)) for column in wanted}
    if not present or len(headers - present) != 1:
        return spec

    def has(column: Column | None) -> bool:
        return column is not None and normal(str(column)) in present

    def among(columns: Any) -> Any:
        if isinstance(columns, dict):
            return {name: column for name, column in columns.items() if has(column)}
        return list(filter(has, columns))

    return replace(
        spec,
        name=spec.name if has(spec.name) else None,
        text=spec.text if has(spec.text) else None,
        features=among(spec.features),
        attributes=among(spec.attributes),
        columns=among(spec.columns),
        categories=among(spec.categories),
    )


def _with_other_features(given: Nodes, known: Nodes) -> Nodes:
    """`given`, with the known values of the named features that it lacks."""
    some, titles = (list(nodes.feature_names.get("feat", ())) for nodes in (given, known))
    if not some or not set(some) < set(titles):
        return given
    rows = known.rows_of(given)
    matrix = np.full((len(given), len(titles)), np.nan, np.float32)
    matrix[rows >= 0] = known.features["feat"][rows[rows >= 0]]
    matrix[:, [titles.index(title) for title in some]] = given.features["feat"]
    return replace(given, features={"feat": matrix}, feature_names=known.feature_names)


@contextmanager
def _no_rows_allowed() -> Iterator[None]:
    """A day may bring no rows."""
    try:
        yield
    except NoRowsError as error:
        logger.warning(f"Warning: {error}")


def unknown_relation(name: str, known: Collection[str]) -> str:
    """The message for a behaviour that the run lacks. It is more often a slip than a new one."""
    remedy = f"If it really is a new one, pass --new-relation {name!r}."
    return f"{unknown('relation', name, known)} {remedy}"


def _from_file(spec: S | None) -> S | None:
    """A table that a layout builds in memory says nothing of how a file is laid out."""
    return None if spec is None or isinstance(spec.path, Table) else spec


def _file_name(table: object) -> object:
    return Path(table).name if isinstance(table, str | os.PathLike) else object()


def _is_called(key: RelationKey, target: str | tuple[str, ...]) -> bool:
    spelt = target if isinstance(target, str) else "-".join(target)
    return spelt in (key[1], "-".join(key), "-".join(key[::2]))


def _gives(spec: EdgeSource, key: RelationKey) -> bool:
    if spec.relation_column is not None:
        return (spec.src, spec.dst) == key[::2]
    return key == relation_key(tuple(filter(None, (spec.src, spec.relation, spec.dst))))
