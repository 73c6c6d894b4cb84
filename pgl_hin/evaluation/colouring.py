"""Which group each node of a picture belongs to: by type, by label, or by any of its columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Categories, Column, Nodes

MOST_GROUPS = 10
_RANGES = 5
_OWN_NAMES = ("type", "label")
_PREFIX = "attribute:"
"""It goes before the name of an attribute that is itself called `type` or `label`."""


@dataclass(frozen=True)
class Groups:
    """The groups that get a colour. All other nodes are grey."""

    names: list[str]
    members: np.ndarray
    """For each node, the position of its group in `names`, or -1."""
    is_ordered: bool = False
    """Whether the groups are rising ranges of a number."""


def _columns(nodes: Nodes) -> dict[str, Column]:
    columns: dict[str, Column] = {"label": nodes.labels} if nodes.labels else {}
    for name, column in nodes.filterable.items():
        if column is not nodes.labels:
            columns[_PREFIX + name if name in _OWN_NAMES else name] = column
    return columns


def colourings(graph: HeteroGraph, node_types: Sequence[str]) -> list[str]:
    """All that these types can be coloured by."""
    names = (name for node_type in node_types for name in _columns(graph.nodes[node_type]))
    return list(dict.fromkeys(["type", *names]))


def columns_for(graph: HeteroGraph, node_types: Sequence[str], color: str) -> dict[str, Column]:
    """The column that `color` names, for each of the types that have it. One of them must."""
    own = {node_type: _columns(graph.nodes[node_type]) for node_type in node_types}
    found = {node_type: columns[color] for node_type, columns in own.items() if color in columns}
    if not found and color == "label":
        raise BadInputError("These node types have no labels. Colour by type instead.")
    if not found:
        raise unknown("colouring", color, colourings(graph, node_types))
    return found


def groups_of(graph: HeteroGraph, rows: Mapping[str, np.ndarray], color: str) -> Groups:
    """Group some rows of each type. A node with several values goes by the first of them."""
    if color == "type":
        return largest_groups([node_type for node_type, own in rows.items() for _ in own])
    columns = columns_for(graph, list(rows), color)
    if not any(isinstance(column, Categories) for column in columns.values()):
        numbers = [_numbers(columns.get(node_type), own) for node_type, own in rows.items()]
        return _ranges(np.concatenate(numbers))
    values = [_first_values(columns.get(node_type), own) for node_type, own in rows.items()]
    return largest_groups([value for own in values for value in own])


def largest_groups(values: Sequence[str | None]) -> Groups:
    sizes = Counter(value for value in values if value is not None)
    names = sorted(name for name, _ in sizes.most_common(MOST_GROUPS))
    positions: dict[str | None, int] = {name: position for position, name in enumerate(names)}
    return Groups(names, np.array([positions.get(value, -1) for value in values], int))


def _first_values(column: Column | None, rows: np.ndarray) -> list[str | None]:
    if not isinstance(column, Categories):
        return [None] * len(rows)
    own = column.matrix[rows]
    return [
        column.values[own.indices[at]] if at < end else None for at, end in pairwise(own.indptr)
    ]


def _numbers(column: Column | None, rows: np.ndarray) -> np.ndarray:
    return column[rows] if isinstance(column, np.ndarray) else np.full(len(rows), np.nan)


def _ranges(numbers: np.ndarray) -> Groups:
    """Each value is a group where there are few. Otherwise the groups are about equally large."""
    known = np.isfinite(numbers)
    starts = np.unique(numbers[known])
    if len(starts) > _RANGES:
        shares = np.arange(_RANGES) / _RANGES
        quantiles = np.quantile(numbers[known], shares, method="lower")
        # Where most nodes have the lowest value, as a count of zero, the rest get a range too.
        starts = np.unique(quantiles) if np.ptp(quantiles) else starts[:2]
    members = np.where(known, np.searchsorted(starts, numbers, side="right") - 1, -1)
    names = []
    for group, start in enumerate(starts):
        end = numbers[members == group].max()
        names.append(f"{start:g}" if start == end else f"{start:g} to {end:g}")
    return Groups(names, members, is_ordered=True)
