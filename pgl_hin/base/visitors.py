"""What a model is told about askers who are not simply nodes of its graph, and its reasons."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import ends
from pgl_hin.linalg.sparse import entries_of_rows


@dataclass(frozen=True)
class History:
    """What some visitors did in one relation. Each visitor's events are together, oldest first."""

    node_type: str
    shape: tuple[int, int]
    """The number of visitors, and of nodes of that type."""
    owners: np.ndarray
    """The visitor of each event."""
    rows: np.ndarray
    """The node of each event."""
    weights: np.ndarray
    """The weight of each event, or NaN where none was given."""

    @classmethod
    def of(
        cls,
        node_type: str,
        node_count: int,
        rows: Sequence[np.ndarray],
        weights: Sequence[np.ndarray] | None = None,
    ) -> "History":
        """The history in which visitor i has the nodes `rows[i]`."""
        owners = np.repeat(np.arange(len(rows)), [len(own) for own in rows])
        nodes = np.concatenate([np.empty(0, np.int64), *rows])
        values = np.concatenate([[], *weights]) if weights else np.full(len(nodes), np.nan)
        return cls(node_type, (len(rows), node_count), owners, nodes, values)

    def entries(self, usual: float | None = 1.0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The visitor, node and weight of each distinct pair whose weight is above 0.

        As in a graph, the weights of a repeated edge add up. A pair without any has the `usual`
        one, and if that is None, all have 1.
        """
        pairs, places = np.unique(self.owners * self.shape[1] + self.rows, return_inverse=True)
        given = ~np.isnan(self.weights)
        weights = np.bincount(places[given], self.weights[given], len(pairs)).astype(float)
        weights[np.bincount(places[given], minlength=len(pairs)) == 0] = usual or 1
        kept = weights > 0
        owners, rows = np.divmod(pairs[kept], self.shape[1])
        return owners, rows, np.ones(len(rows)) if usual is None else weights[kept]

    def matrix(self, usual: float | None = 1.0) -> sparse.csr_array:
        """`entries` as a matrix of visitors by nodes."""
        owners, rows, weights = self.entries(usual)
        bounds = np.searchsorted(owners, np.arange(self.shape[0] + 1))
        return sparse.csr_array((weights.astype(np.float32), rows, bounds), shape=self.shape)

    def only(self, kept: np.ndarray) -> "History":
        """The events that `kept` marks."""
        events = self.owners[kept], self.rows[kept], self.weights[kept]
        return History(self.node_type, self.shape, *events)

    def after(self, edges: sparse.csr_array, users: np.ndarray) -> "History":
        """This history, preceded by each known user's row of `edges`."""
        known = np.flatnonzero(users >= 0)
        positions, places = entries_of_rows(edges, users[known])
        owners = np.r_[known[positions], self.owners]
        order = np.argsort(owners, kind="stable")
        rows = np.r_[edges.indices[places], self.rows]
        weights = np.r_[edges.data[places], self.weights]
        return History(self.node_type, self.shape, owners[order], rows[order], weights[order])


@dataclass(frozen=True)
class Visitors:
    """Askers who bring any mix of a history, a text, and being a known user."""

    main: History
    """Their events in the relation that is asked for."""
    users: np.ndarray
    """The row of each visitor who is a node of the graph, and -1 for the others."""
    texts: Sequence[str | None]
    others: dict[str, History] = field(default_factory=dict)
    """Their events in other relations, by the relations' names."""

    def __len__(self) -> int:
        return len(self.users)

    @property
    def has_text(self) -> bool:
        return any(text is not None for text in self.texts)

    @property
    def has_events(self) -> bool:
        return any(len(history.rows) for history in (self.main, *self.others.values()))

    def with_own_edges(self, graph: HeteroGraph, relation: tuple[str, ...]) -> "Visitors":
        """The same visitors as strangers: a known user's edges come first in their histories."""
        if (self.users < 0).all():
            return self
        main, others = self.main, dict(self.others)
        for key, backwards in graph.directions():
            src, dst = ends(key, backwards)
            if src != relation[0]:
                continue
            edges, name = graph.follow(key, backwards), key[1]
            if dst == relation[-1] and (len(relation) == 2 or name == relation[1]):
                main = main.after(edges, self.users)
                continue
            nothing = History.of(dst, edges.shape[1], [self.users[:0]] * len(self))
            if (history := others.get(name, nothing)).node_type == dst:
                others[name] = history.after(edges, self.users)
        return Visitors(main, np.full(len(self), -1), self.texts, others)

    def texts_alone(self) -> "Visitors":
        """Strangers who bring the same texts and nothing else."""
        nothing = History.of(self.main.node_type, self.main.shape[1], [self.users[:0]] * len(self))
        return Visitors(nothing, np.full(len(self), -1), self.texts)

    def neighbours(self, graph: HeteroGraph) -> list[dict[str, list[str]]]:
        """For each visitor, the nodes of all their events as `{node type: ids}`."""
        found: list[dict[str, list[str]]] = [{} for _ in self.users]
        for history in (self.main, *self.others.values()):
            ids = graph.nodes[history.node_type].ids_at(history.rows)
            for owner, node_id in zip(history.owners, ids, strict=True):
                found[owner].setdefault(history.node_type, []).append(node_id)
        return found


def usual_weight(edges: sparse.csr_array) -> float:
    """The weight of an event for which a visitor gives none: the median one of the relation."""
    sample = edges.data[:: 1 + edges.nnz // 100_000]
    return float(np.median(sample[sample > 0].astype(float))) if sample.any() else 1.0


def path_name(graph: HeteroGraph, relation: tuple[str, ...]) -> str:
    """What reasons call a relation. `(src, dst)` goes by the names of all that it stands for."""
    return " or ".join(names_within(graph, relation))


def names_within(graph: HeteroGraph, relation: tuple[str, ...]) -> list[str]:
    """The names of the graph's relations that a relation stands for."""
    if len(relation) == 3:
        return [relation[1]]
    return [key[1] for key, backwards in graph.directions() if ends(key, backwards) == relation]


class Part(NamedTuple):
    """One reason for a score."""

    path: str
    """The way that leads to the item, in a few words. Without any, the part is never listed."""
    score: float
    node_type: str | None = None
    """With `row`, the asker's own item, friend or group that the way starts from, if any."""
    row: int = -1


class Reasons(NamedTuple):
    """Why an asker gets an item."""

    parts: list[Part]
    additive: bool
    """Whether the parts add up to the score. Otherwise they are only evidence for it."""


def reads_no_text(model_name: str) -> BadInputError:
    """The error for a text that is given to a model that cannot read it."""
    return BadInputError(
        f"This {model_name} does not read text. Train graph_filter or erniesage, with item texts."
    )
