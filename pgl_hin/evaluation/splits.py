"""Holding edges out of a graph, to test on them."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Count, RelationSpec, build, settings
from pgl_hin.graph import HeteroGraph, as_graph
from pgl_hin.graph.ids import as_text, find
from pgl_hin.graph.relation import Relation, RelationKey, mirrored_name
from pgl_hin.io import read_graph


@settings
class LinkSplit:
    relation: RelationSpec
    """`[src, dst]` or `[src, name, dst]`. Each src is a query, for which the dst are ranked."""
    _: KW_ONLY
    test: Any = None
    """A table of test edges, with the keys of an edge table. Without it, the graph is split."""
    split: Literal["random", "time"] = "random"
    """Which edges to hold out: random ones, or the latest by the edge table's `time` column."""
    ratio: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share of edges to hold out."""
    per_node: Count | None = None
    """Hold out this many edges of each query instead, but never more than half of them."""
    k: Count = 10
    """How many answers are scored."""
    max_queries: Count = 20_000
    """Beyond this many queries, a random sample is scored."""


@dataclass(frozen=True)
class HeldOut:
    """Test edges by id, so that they fit any graph."""

    relation: tuple[str, ...]
    edges: pa.Table
    """The columns `src` and `dst`."""

    def rows_in(self, graph: HeteroGraph) -> tuple[np.ndarray, np.ndarray]:
        """Both ends of the edges whose nodes the graph has."""
        sources, destinations = (
            find(graph.nodes[node_type].ids, as_text(self.edges[column]))
            for node_type, column in ((self.relation[0], "src"), (self.relation[-1], "dst"))
        )
        known = (sources >= 0) & (destinations >= 0)
        return sources[known], destinations[known]


def given_edges(split: LinkSplit, encoding: str | None = None) -> HeldOut:
    src, dst = split.relation[0], split.relation[-1]
    test = read_graph({(src, dst): split.test}, symmetry=False, encoding=encoding, verbose=False)
    return _by_id(test, split, *test.adjacency((src, dst)).tocoo().coords)


def _by_id(graph: HeteroGraph, split: LinkSplit, rows: np.ndarray, columns: np.ndarray) -> HeldOut:
    src, dst = (graph.nodes[split.relation[end]].ids for end in (0, -1))
    return HeldOut(split.relation, pa.table({"src": src.take(rows), "dst": dst.take(columns)}))


def hold_out(
    graph: Any, relation: Any, *, seed: int = 0, **options: Any
) -> tuple[HeteroGraph, HeldOut]:
    """A training graph, and the test edges that it lacks in both directions (see `LinkSplit`).

    >>> g = HeteroGraph.from_edges({("user", "item"): (range(10), range(10))})
    >>> training, test = hold_out(g, ("user", "item"), ratio=0.3)
    >>> training.num_edges(), len(test.edges)
    (7, 3)
    """
    split = build(LinkSplit, options | {"relation": relation}, "eval.links")
    graph = as_graph(graph).copy()
    graph.adjacency(split.relation)
    if split.test is None:
        held = _by_id(graph, split, *_choose(graph, split, np.random.default_rng(seed)))
    else:
        held = given_edges(split)
    rows, columns = held.rows_in(graph)
    if not len(rows):
        raise BadInputError(
            f"No test edge joins a {split.relation[0]} and a {split.relation[-1]} of the graph. "
            "Check the test table's columns, or hold out more."
        )
    for key, backwards in _parts(graph, split.relation):
        pairs = (columns, rows) if backwards else (rows, columns)
        graph.relations[key] = _without(graph.relations[key], *pairs)
    return graph, held


def _parts(graph: HeteroGraph, relation: tuple[str, ...]) -> list[tuple[RelationKey, bool]]:
    """Every stored relation that holds these edges, and whether it holds them backwards."""
    src, dst = relation[0], relation[-1]
    parts = []
    for key in graph.relations:
        named = len(relation) == 2 or key[1] in (relation[1], mirrored_name(relation[1]))
        if key[::2] == (src, dst) and named:
            parts.append((key, False))
        # A relation the other way, under whatever name, may be this one's mirror.
        if key[::2] == (dst, src) and (named or src != dst):
            parts.append((key, True))
    return parts


def _without(relation: Relation, rows: np.ndarray, columns: np.ndarray) -> Relation:
    entries, width = relation.matrix.tocoo(), np.int64(relation.matrix.shape[1])
    kept = ~np.isin(entries.row * width + entries.col, rows * width + columns)
    indptr = np.concatenate([[0], np.cumsum(kept)])[relation.matrix.indptr]
    matrix = sparse.csr_array((entries.data[kept], entries.col[kept], indptr), entries.shape)
    features = {name: values[kept] for name, values in relation.features.items()}
    return replace(relation, matrix=matrix, features=features)


def _choose(graph: HeteroGraph, split: LinkSplit, random: np.random.Generator) -> tuple[Any, Any]:
    src, dst = split.relation[0], split.relation[-1]
    entries = graph.adjacency(split.relation).tocoo()
    rows, columns = entries.row, entries.col
    if src == dst:  # a pair is one candidate, however many directions it has
        mirrored = entries.tocsr()[columns, rows] != 0
        once = (rows < columns) | ((rows > columns) & (~mirrored | bool(split.per_node)))
        rows, columns = rows[once], columns[once]
    lateness: np.ndarray = random.random(len(rows))
    if split.split == "time":
        times = _first_times(graph, split, rows, columns)
        lateness = np.argsort(np.lexsort((lateness, times))) if split.per_node else times
    if split.per_node:
        order = np.lexsort((-lateness, rows))
        counts = np.bincount(rows)
        ranks = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows[order]]
        chosen = order[ranks < np.minimum(split.per_node, counts // 2)[rows[order]]]
    else:
        count = min(max(1, round(split.ratio * len(rows))), len(rows))
        chosen = np.flatnonzero(lateness >= np.sort(lateness)[-count]) if count else rows
    if len(chosen) == len(rows):
        raise BadInputError("The split would leave no edge to train on. Check ratio and the times.")
    return rows[chosen], columns[chosen]


def _first_times(graph: HeteroGraph, split: LinkSplit, rows: Any, columns: Any) -> np.ndarray:
    """When each pair first had an edge."""
    width = np.int64(graph.num_nodes(split.relation[-1]))
    pairs, times = [], []
    for key, backwards in _parts(graph, split.relation):
        relation = graph.relations[key]
        if "time" in relation.features:
            sources, destinations = relation.matrix.tocoo().coords[:: -1 if backwards else 1]
            pairs.append(sources * width + destinations)
            times.append(relation.features["time"].ravel())
    wanted = rows * width + columns
    if not pairs or not np.isin(wanted, np.concatenate(pairs)).all():
        raise BadInputError(
            "split: time needs every edge's time. Name the edge table's `time` column."
        )
    all_pairs, all_times = np.concatenate(pairs), np.concatenate(times)
    order = np.lexsort((all_times, all_pairs))
    return np.asarray(all_times[order[np.searchsorted(all_pairs[order], wanted)]])
