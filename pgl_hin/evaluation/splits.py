"""Chooses the edges to hold out of a graph. `hiding` decides what else must go with them."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Count, OneOrMore, RelationSpec, build, settings
from pgl_hin.evaluation.hiding import Target, times_of
from pgl_hin.evaluation.ranking import Questions
from pgl_hin.graph import GraphLike, HeteroGraph, as_graph
from pgl_hin.graph.ids import as_text, find

Candidates = Literal["all", "test", "trained"]
VALIDATION_KEYS = ("split", "ratio", "per_node", "hide", "keep", "k")
"""The keys of `eval.links` that also hold for a validation part of the training edges."""


@settings
class LinkSplit:
    """Which edges are held out, and how they are scored: the keys of `eval.links`."""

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
    hide: OneOrMore[str] = field(default_factory=list)
    """Other relations that lose the held-out pairs, besides the copies that the data shows."""
    keep: OneOrMore[str] = field(default_factory=list)
    """Other relations that are a different behaviour, however much they look like copies."""
    k: Count = 10
    """How many answers are scored."""
    max_queries: Count | Literal["all"] = 20_000
    """Beyond this many queries, a random sample is scored. `all` scores every one."""
    candidates: Candidates = "all"
    """What is ranked: `all` nodes, those of the `test` edges, or those `trained` with an edge."""


@dataclass(frozen=True)
class HeldOut:
    """Test edges by id, so that they fit any graph."""

    relation: tuple[str, ...]
    edges: pa.Table
    """The columns `src` and `dst`."""
    copies: tuple[str, ...] = ()
    """The other relations that lost these pairs, because they mirror or repeat this one."""
    named_by: LinkSplit | None = None
    """For edges that nothing hid from training, the settings that named them afterwards."""

    def rows_in(self, graph: HeteroGraph) -> tuple[np.ndarray, np.ndarray]:
        """Both ends of the edges whose nodes the graph has."""
        sources = find(graph.nodes[self.relation[0]].ids, as_text(self.edges["src"]))
        destinations = find(graph.nodes[self.relation[-1]].ids, as_text(self.edges["dst"]))
        known = (sources >= 0) & (destinations >= 0)
        return sources[known], destinations[known]

    def questions(
        self, graph: HeteroGraph, max_queries: int | None = None, seed: int = 0
    ) -> Questions:
        """The edges as queries. Those of an undirected relation are asked from both ends."""
        src, dst = self.relation[0], self.relation[-1]
        rows, columns = self.rows_in(graph)
        stored = [r for key, r in graph.relations.items() if self.relation in (key, key[::2])]
        if src == dst and all(relation.symmetry for relation in stored):
            rows, columns = np.concatenate([rows, columns]), np.concatenate([columns, rows])
        shape = graph.num_nodes(src), graph.num_nodes(dst)
        return Questions.of(rows, columns, shape, max_queries, seed)


def hold_out(
    graph: GraphLike,
    relation: tuple[str, ...] | list[str] | str,
    *,
    seed: int = 0,
    **options: object,
) -> tuple[HeteroGraph, HeldOut]:
    """Split a graph into a training graph and test edges.

    A test pair leaves its relation in both directions, and every relation that mirrors or repeats
    that one. A split by time also cuts every relation that has times.

    Parameters
    ----------
    graph
        A `HeteroGraph`, a PGL graph or a NetworkX graph. It is not changed.
    relation
        `(src, name, dst)`, or `(src, dst)` for all relations between two types.
    seed
        Chooses the edges of a random split.
    **options
        The keys of `eval.links`, such as `ratio`, `per_node`, `split` and `test`.

    Returns
    -------
    training : HeteroGraph
        All nodes, and the edges that a model may see.
    test : HeldOut
        The edges for `evaluate_links`.

    Examples
    --------
    >>> g = HeteroGraph.from_edges({("user", "item"): (range(10), range(10))})
    >>> training, test = hold_out(g, ("user", "item"), ratio=0.3)
    >>> training.num_edges(), len(test.edges)
    (7, 3)
    """
    split = build(LinkSplit, options | {"relation": relation}, "eval.links")
    graph = as_graph(graph)
    graph.adjacency(split.relation)
    target = Target(graph, split.relation)
    cut: float | np.ndarray | None = None
    if split.test is None:
        rows, columns = _choose(target, split, np.random.default_rng(seed))
        edges = _by_id(graph, split, rows, columns)
        if split.split == "time" and len(rows):
            cut = _cut(target, split, rows, columns)
    else:
        test = _read_test(split)
        edges = _edges_of(test, split)
        rows, columns = HeldOut(split.relation, edges).rows_in(graph)
        if split.split == "time":
            cut = _first_time(test)
    if not len(rows):
        raise BadInputError(
            f"No test edge joins a {target.src} and a {target.dst} of the graph. "
            "Check the test table's columns, or hold out more."
        )
    copies = target.copies(rows, columns, split.hide, split.keep)
    held = HeldOut(split.relation, edges, copies=tuple(key[1] for key in copies))
    training = target.without(rows, columns, copies, cut)
    if graph.adjacency(split.relation).nnz and not training.adjacency(split.relation).nnz:
        raise BadInputError(
            f"No {'-'.join(split.relation)} edge would be left to train on. Check that the test "
            "table is not the training table, and that its times come later."
        )
    return training, held


def given_edges(split: LinkSplit, encoding: str | None = None) -> HeldOut:
    """The edges of `split.test`, to score a model that is already trained."""
    return HeldOut(split.relation, _edges_of(_read_test(split, encoding), split), named_by=split)


def _read_test(split: LinkSplit, encoding: str | None = None) -> HeteroGraph:
    from pgl_hin.io.reader import read_graph  # Only a given test table needs the readers.

    tables = {(split.relation[0], split.relation[-1]): split.test}
    return read_graph(tables, symmetry=False, encoding=encoding, verbose=False)


def _edges_of(test: HeteroGraph, split: LinkSplit) -> pa.Table:
    entries = test.adjacency((split.relation[0], split.relation[-1])).tocoo()
    return _by_id(test, split, entries.row, entries.col)


def _by_id(graph: HeteroGraph, split: LinkSplit, rows: np.ndarray, columns: np.ndarray) -> pa.Table:
    sources, destinations = graph.nodes[split.relation[0]], graph.nodes[split.relation[-1]]
    return pa.table({"src": sources.ids.take(rows), "dst": destinations.ids.take(columns)})


def _first_time(test: HeteroGraph) -> float:
    (relation,) = test.relations.values()
    if (times := times_of(relation)) is None:
        raise BadInputError(
            "split: time needs the times of the test edges. Name the test table's `time` column."
        )
    return float(np.nanmin(times))


def _cut(
    target: Target, split: LinkSplit, rows: np.ndarray, columns: np.ndarray
) -> float | np.ndarray:
    """When the test begins: for the whole graph or, with `per_node`, for each query."""
    times = target.first_times(rows, columns)
    if not split.per_node:
        return float(times.min())
    cuts = np.full(target.graph.num_nodes(target.src), np.inf)
    np.minimum.at(cuts, rows, times)
    return cuts


def _choose(
    target: Target, split: LinkSplit, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs to hold out. A random split gives each pair a random time, and takes the latest."""
    links = target.graph.adjacency(split.relation)
    entries = links.tocoo()
    rows, columns = entries.row, entries.col
    if target.src == target.dst and len(rows):
        # A pair is one candidate, however many directions it has; but one for each end's own count.
        repeats_a_pair = (rows > columns) & (links[columns, rows] != 0) & (not split.per_node)
        candidates = (rows != columns) & ~repeats_a_pair
        rows, columns = rows[candidates], columns[candidates]
    lateness: np.ndarray = random.random(len(rows))
    if split.split == "time":
        times = target.first_times(rows, columns)
        if np.isnan(times).any():
            raise BadInputError(
                "split: time needs every edge's time. Name the edge table's `time` column."
            )
        # A count for each node must be exact, so there the random numbers break the ties.
        lateness = np.argsort(np.lexsort((lateness, times))) if split.per_node else times
    if split.per_node:
        chosen = _latest_of_each(rows, lateness, split.per_node)
    else:
        chosen = _latest(lateness, split.ratio)
    if len(chosen) == len(rows):
        raise BadInputError("The split would leave no edge to train on. Check ratio and the times.")
    return rows[chosen], columns[chosen]


def _latest(lateness: np.ndarray, ratio: float) -> np.ndarray:
    """The positions of the latest share, with all that tie with the earliest of them."""
    if not len(lateness):
        return np.empty(0, int)
    count = max(1, round(ratio * len(lateness)))
    return np.flatnonzero(lateness >= np.partition(lateness, -count)[-count])


def _latest_of_each(rows: np.ndarray, lateness: np.ndarray, most: int) -> np.ndarray:
    """The positions of each row's latest entries: `most` of them, and no more than half."""
    order = np.lexsort((-lateness, rows))
    counts = np.bincount(rows)
    starts = np.cumsum(counts) - counts
    ranks = np.arange(len(rows)) - starts[rows[order]]
    return np.asarray(order[ranks < np.minimum(most, counts // 2)[rows[order]]])
