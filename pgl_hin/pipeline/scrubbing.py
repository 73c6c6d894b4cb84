"""Takes removed nodes out of a config, whose tables may spell out rows or filter by id."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from pgl_hin.base.removed import Removed
from pgl_hin.config.files import Tree
from pgl_hin.graph.ids import as_text
from pgl_hin.io.columns import edge_columns, id_column
from pgl_hin.io.dialect import Column, normal
from pgl_hin.io.formats import from_frame


def scrubbed_config(text: str, removed: Removed) -> bytes:
    """The YAML text without the rows and the `where` values that name a removed node."""
    config = yaml.safe_load(text)
    for table in _tables(config) if removed else ():
        table.scrub_rows(removed)
        table.scrub_conditions(removed)
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()


@dataclass
class _Table:
    keys: Tree
    types: list[str]
    """The node type of each end: two for edges, and otherwise one."""
    ends: list[list[Column]]
    """The columns of each end, where the keys name them."""

    def scrub_rows(self, removed: Removed) -> None:
        if not isinstance(columns := self.keys.get("path"), dict):
            return
        frame, ends = from_frame(columns), self.ends
        if not ends and len(self.types) == 2:
            others = [self.keys.get(key) for key in ("weight", "time", "relation_column")]
            taken = [column for column in others if column is not None]
            ends = [[end] for end in edge_columns(frame, self.types[0], self.types[1], taken)]
        ends = ends or [[id_column(frame, ["id", self.types[0]])]]
        dropped = {
            row
            for node_type, end in zip(self.types, ends, strict=True)
            for column in end
            for row, cell in enumerate(columns[frame.title(column)])
            if self._names_one(cell, node_type, removed)
        }
        for name, cells in columns.items():
            columns[name] = [cell for row, cell in enumerate(cells) if row not in dropped]

    def scrub_conditions(self, removed: Removed) -> None:
        if not (where := self.keys.get("where")):
            return
        for condition in where if isinstance(where[0], list) else [where]:
            column, values = condition
            if node_type := self._type_in(column):
                condition[1] = [
                    value
                    for value in _as_list(values)
                    if not self._names_one(value, node_type, removed)
                ]

    def _type_in(self, column: Column) -> str | None:
        for node_type, end in zip(self.types, self.ends, strict=False):
            if column in end:
                return node_type
        name = normal(str(column))
        return next((t for t in self.types if name in ("id", normal(t), f"{normal(t)}id")), None)

    def _names_one(self, cell: object, node_type: str, removed: Removed) -> bool:
        """Whether a cell, which may hold a list, has the id of a removed node."""
        ids = as_text(_as_list(cell)).drop_null().to_pylist()
        if sep := self.keys.get("list_sep"):
            ids += [part.strip() for text in ids for part in text.split(sep)]
        return bool(removed.holds(node_type, ids).any())


def _tables(config: Tree) -> Iterator[_Table]:
    graph, links = config.get("graph") or {}, (config.get("eval") or {}).get("links") or {}
    found = [(keys, [keys["src"], keys["dst"]], "columns") for keys in graph.get("edges") or []]
    found += [(keys, [t], "id") for t, keys in (graph.get("nodes") or {}).items()]
    found += [(keys, [t], "columns") for t, keys in (graph.get("labels") or {}).items()]
    for node_type, parts in (graph.get("splits") or {}).items():
        found += [(keys, [node_type], "id") for keys in parts.values()]
    if relation := links.get("relation"):
        ends = relation.split("-") if isinstance(relation, str) else relation
        found.append((links.get("test"), [ends[0], ends[-1]], "columns"))
    for keys, types, naming_key in found:
        if isinstance(keys, dict):  # Otherwise it is only a path.
            named = [] if keys.get(naming_key) is None else _as_list(keys[naming_key])
            yield _Table(keys, types, [_as_list(end) for end in named[: len(types)]])


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
