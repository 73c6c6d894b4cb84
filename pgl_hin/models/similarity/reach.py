"""A measure's scores for an asker who is given by their edges, and each edge's part in them.

Every measure is linear in the asker's first step, apart from a factor that normalises it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import matmul
from typing import Literal, Protocol

import numpy as np
from scipy import sparse

from pgl_hin.base.visitors import History, Part, Visitors, names_within, usual_weight
from pgl_hin.core.runtime import slices
from pgl_hin.graph import HeteroGraph, MetaPath
from pgl_hin.linalg.sparse import inverse, scaled, transitions
from pgl_hin.linalg.sweeps import WIDTH

Linear = Callable[[np.ndarray], np.ndarray]
"""A linear map of matrices that have a row for each node of the graph."""


class Reach(Protocol):
    def scores(self, visitors: Visitors) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """What scores some visitors against all end nodes, and whether each has a first step."""

    def parts(self, visitor: Visitors, targets: np.ndarray) -> list[Part]:
        """The parts of one visitor's scores, summed over the end nodes with these weights."""


def own_rows(edges: sparse.csr_array, users: np.ndarray) -> sparse.csr_array:
    """Each known user's row of `edges`, and an empty row for a stranger."""
    known = np.flatnonzero(users >= 0)
    choice = np.ones(len(known), np.float32), (known, users[known])
    return sparse.csr_array(sparse.csr_array(choice, shape=(len(users), edges.shape[0])) @ edges)


def _given(
    graph: HeteroGraph, relation: tuple[str, ...], visitors: Visitors
) -> Iterator[tuple[list[str], History]]:
    """Each history, with the names of the relations that it is in."""
    yield names_within(graph, relation), visitors.main
    yield from (([name], history) for name, history in visitors.others.items())


@dataclass
class Leg:
    """One path of a measure: the asker's own step, then `onward`, and then `right` to the end."""

    path: MetaPath
    weight: float
    first: sparse.csr_array
    """The edges of the first hop."""
    onward: list[sparse.csr_array]
    right: sparse.csr_array
    kind: Literal["walk", "cosine", "pathsim"]
    scale: float = 1
    sizes: np.ndarray | None = None
    usual: float = field(init=False)

    def __post_init__(self) -> None:
        self.usual = usual_weight(self.first)

    def started(self, steps: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The askers' first steps as the measure weighs them, and where those have led."""
        steps = steps * self.scale if self.kind == "pathsim" else transitions(steps)
        middle = reduce(matmul, self.onward, steps)
        if self.kind == "cosine":
            lengths = inverse(np.sqrt(middle.multiply(middle).sum(axis=1)))
            return scaled(steps, lengths), scaled(middle, lengths)
        return steps, middle

    def factors(self, middle: sparse.csr_array) -> np.ndarray | float:
        """What the counts of the path's instances are multiplied by, as askers by end nodes."""
        if self.sizes is None:
            return self.weight
        return self.weight * inverse(middle.multiply(middle).sum(axis=1)[:, None] / 2 + self.sizes)


@dataclass
class PathReach:
    graph: HeteroGraph
    relation: tuple[str, ...]
    legs: list[Leg]

    def _steps(self, leg: Leg, visitors: Visitors) -> sparse.csr_array:
        hop, weighted = leg.path.hops[0], leg.first.dtype != bool
        names, steps = {key[1] for key, _ in hop.directions}, own_rows(leg.first, visitors.users)
        for within, history in _given(self.graph, self.relation, visitors):
            if history.node_type == hop.dst and names.intersection(within):
                steps = steps + history.matrix(leg.usual if weighted else None)
        return (steps if weighted else steps > 0).astype(float)

    def scores(self, visitors: Visitors) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        middles = [leg.started(self._steps(leg, visitors))[1] for leg in self.legs]

        def block(rows: np.ndarray) -> np.ndarray:
            total = np.zeros((len(rows), self.legs[0].right.shape[1]), np.float32)
            for leg, middle in zip(self.legs, middles, strict=True):
                own = middle[rows]
                total += (own @ leg.right).toarray() * leg.factors(own)
            return total

        return block, np.any([np.diff(middle.indptr) > 0 for middle in middles], axis=0)

    def parts(self, visitor: Visitors, targets: np.ndarray) -> list[Part]:
        found = []
        for leg in self.legs:
            steps, middle = leg.started(self._steps(leg, visitor))
            worth = leg.right @ (targets * leg.factors(middle)).ravel()
            for matrix in reversed(leg.onward):
                worth = matrix @ worth
            found += [
                Part(str(leg.path), float(step * worth[row]), leg.path.hops[0].dst, int(row))
                for row, step in zip(steps.indices, steps.data, strict=True)
            ]
        return found


@dataclass
class GraphReach:
    """A measure over the whole graph, whose first step goes along any edge of the asker."""

    graph: HeteroGraph
    relation: tuple[str, ...]
    end_type: str
    edges: sparse.csr_array
    """Over node indices: the edges that a node's first step follows."""
    forwards: Linear
    """From the probabilities of first steps to the scores."""
    backwards: Linear
    """The transpose of that."""
    _usual: dict[tuple[str, ...], float] = field(default_factory=dict)

    def _steps(self, visitors: Visitors) -> sparse.csr_array:
        graph, src = self.graph, self.relation[0]
        users = np.where(visitors.users >= 0, visitors.users + graph.offsets[src], -1)
        steps = own_rows(self.edges, users)
        for names, history in _given(graph, self.relation, visitors):
            if not len(history.rows):
                continue
            if (relation := (src, names[0], history.node_type)) not in self._usual:
                self._usual[relation] = usual_weight(graph.adjacency(relation))
            owners, rows, weights = history.entries(self._usual[relation])
            indices = rows + graph.offsets[history.node_type]
            steps = steps + sparse.csr_array((weights, (owners, indices)), shape=steps.shape)
        return transitions(steps).astype(np.float32)

    def scores(self, visitors: Visitors) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        steps, ends = self._steps(visitors), self.graph.span(self.end_type)

        def block(rows: np.ndarray) -> np.ndarray:
            scores = np.empty((len(rows), ends.stop - ends.start), np.float32)
            for part in slices(len(rows), WIDTH):
                scores[part] = self.forwards(steps[rows[part]].T.toarray(order="C"))[ends].T
            return scores

        return block, np.diff(steps.indptr) > 0

    def parts(self, visitor: Visitors, targets: np.ndarray) -> list[Part]:
        graph, src, steps, found = self.graph, self.relation[0], self._steps(visitor), []
        marks = graph.by_index({self.end_type: targets.astype(np.float32)[:, None]})
        shares = graph.by_type(steps.toarray()[0] * self.backwards(marks)[:, 0])
        for node_type, own in shares.items():
            names = [key[1] for key in graph.relations if {*key[::2]} == {src, node_type}]
            path = " or ".join(names)
            found += [Part(path, float(own[row]), node_type, int(row)) for row in own.nonzero()[0]]
        return found
