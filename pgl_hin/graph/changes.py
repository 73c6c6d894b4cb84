"""Counts how one graph differs from an earlier one. The order of the rows plays no part."""

from typing import NamedTuple

import numpy as np

from pgl_hin.graph.hetero import HeteroGraph
from pgl_hin.graph.node_data import differing, taken
from pgl_hin.graph.nodes import Nodes
from pgl_hin.graph.relation import Relation

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Counts(NamedTuple):
    """The nodes of one type, or the edges of one relation."""

    added: int
    removed: int
    changed: int
    total: int
    """How many there are now."""


class Changes(NamedTuple):
    nodes: dict[str, Counts]
    edges: dict[str, Counts]
    """By `src-relation-dst`."""

    def any(self) -> bool:
        return any(sum(counts[:3]) for counts in (*self.nodes.values(), *self.edges.values()))


def changes(old: HeteroGraph, new: HeteroGraph) -> Changes:
    nodes, numbers = {}, {}
    for node_type in new.nodes | old.nodes:
        before, after = old.nodes.get(node_type), new.nodes.get(node_type)
        rows = np.full(len(before or ()), -1)
        if before and after:
            rows = after.rows_of(before)
        nodes[node_type] = _node_counts(before, after, rows)
        # A node that has gone gets a number that no present node has.
        numbers[node_type] = np.where(rows >= 0, rows, -1 - np.arange(len(rows)))
    edges = {}
    for key in new.relations | old.relations:
        earlier = _fingerprints(old.relations.get(key), numbers[key[0]], numbers[key[2]])
        own = [np.arange(len(new.nodes.get(end, ()))) for end in key[::2]]
        later = _fingerprints(new.relations.get(key), *own)
        stayed, unchanged = map(_count_common, earlier, later)
        total = len(later[0])
        edges["-".join(key)] = Counts(
            total - stayed, len(earlier[0]) - stayed, stayed - unchanged, total
        )
    return Changes(nodes, edges)


def _node_counts(before: Nodes | None, after: Nodes | None, rows: np.ndarray) -> Counts:
    stayed, total, changed = np.flatnonzero(rows >= 0), len(after or ()), 0
    if before and after:
        changed = int(differing(taken(before, stayed), taken(after, rows[stayed])).sum())
    return Counts(total - len(stayed), len(rows) - len(stayed), changed, total)


def _fingerprints(
    relation: Relation | None, sources: np.ndarray, destinations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each edge, 64 bits for its ends and its time, and 64 bits for all that it holds."""
    if relation is None:
        return np.empty(0, np.uint64), np.empty(0, np.uint64)
    edges = relation.matrix.tocoo()
    identity = np.zeros(edges.nnz, np.uint64)
    times = [relation.features["time"]] if "time" in relation.features else []
    for values in (sources[edges.row], destinations[edges.col], *times):
        identity = _mixed(identity, values)
    whole = identity + np.uint64(relation.symmetry)
    for values in (edges.data, *(relation.features[name] for name in sorted(relation.features))):
        whole = _mixed(whole, values)
    return identity, whole


def _mixed(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "US":
        values = np.ascontiguousarray(values).view(np.uint8)
    for column in values.astype(np.float64).reshape(len(hashes), -1).T if len(hashes) else ():
        bits = column.view(np.uint64)
        # Whole numbers differ only in their high bits, which a product would not spread.
        hashes = (hashes ^ bits ^ (bits >> np.uint64(32))) * _ODD_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _count_common(first: np.ndarray, second: np.ndarray) -> int:
    """The size of the intersection of two multisets."""
    values, counts = np.unique(first, return_counts=True)
    ordered = np.sort(second)
    others = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values, "left")
    return int(np.minimum(counts, others).sum())
