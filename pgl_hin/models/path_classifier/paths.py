"""Meta-paths as linear maps: a path takes values at its last type to their mean at its first."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import RelationKey
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.linalg.sparse import transitions

_MOST_ROUND_TRIPS, _MOST_TRIP_HOPS, _MOST_OPEN_TRIPS = 16, 4, 1000
_DIFFUSION_ROUNDS, _DIFFUSION_DAMPING = 10, 0.85


class Step(NamedTuple):
    """One direction of one relation."""

    src: str
    relation: str
    dst: str
    backwards: bool

    @property
    def key(self) -> RelationKey:
        first, last = (self.dst, self.src) if self.backwards else (self.src, self.dst)
        return first, self.relation, last


Path = tuple[int, ...]
"""Positions in a list of steps. The empty path stays at the labelled node."""


def steps_of(graph: HeteroGraph) -> list[Step]:
    """Both directions of every relation, directed or not, less those that repeat another."""
    steps: list[Step] = []
    seen: dict[tuple[str, str, int], list[sparse.csr_array]] = {}
    for src, name, dst in graph.relations:
        for step in (Step(src, name, dst, False), Step(dst, name, src, True)):
            matrix = _edges(graph, step)
            alike = seen.setdefault((step.src, step.dst, matrix.nnz), [])
            if matrix.nnz and all((matrix != other).nnz for other in alike):
                alike.append(matrix)
                steps.append(step)
    return steps


def _edges(graph: HeteroGraph, step: Step) -> sparse.csr_array:
    if step.key not in graph.relations:
        raise BadInputError(
            f"The graph lacks the relation {'-'.join(step.key)}, which the model learnt from. "
            "Add it."
        )
    return graph.follow(step.key, step.backwards)


class Propagator:
    """Carries values along the paths that start at one node type."""

    def __init__(
        self, graph: HeteroGraph, target: str, steps: Sequence[Step], threads: int | None
    ) -> None:
        self.graph, self.target, self.steps, self.threads = graph, target, steps, threads
        self.count = graph.num_nodes(target)
        self.matrices = [transitions(_edges(graph, step)).astype(np.float32) for step in steps]
        self._transposed = cache(lambda number: self.matrices[number].T.tocsr())

    def end(self, path: Path) -> str:
        return self.steps[path[-1]].dst if path else self.target

    def degrees(self) -> np.ndarray:
        """How many steps lead away from each node of the first type."""
        each = (np.diff(self.matrices[number].indptr) for (number,) in self.onward(()))
        return sum(each, np.zeros(self.count, np.int64))

    def onward(self, path: Path) -> list[Path]:
        """The paths that are one step longer."""
        end = self.end(path)
        return [(*path, number) for number, step in enumerate(self.steps) if step.src == end]

    def title(self, path: Path) -> str:
        """Such as `author-paper-conf`. A relation is named only where the types do not tell."""
        parts = [self.target]
        for step in (self.steps[number] for number in path):
            if sum((other.src, other.dst) == (step.src, step.dst) for other in self.steps) > 1:
                parts.append(
                    step.relation + " backwards" * (step.backwards and step.src == step.dst)
                )
            parts.append(step.dst)
        return "-".join(parts)

    def pull(self, path: Path, values: np.ndarray) -> np.ndarray:
        """For each node of the first type, the mean of `values` where its walks end."""
        for number in reversed(path):
            values = multiply(self.matrices[number], values, self.threads)
        return values

    def push(self, path: Path, values: np.ndarray) -> np.ndarray:
        """The transpose of `pull`."""
        for number in path:
            values = multiply(self._transposed(number), values, self.threads)
        return values

    def pull_each(
        self, paths: Sequence[Path], values: np.ndarray
    ) -> Iterator[tuple[Path, np.ndarray]]:
        """`pull` along several paths, in some order. A shared ending is computed only once."""
        if () in paths:
            yield (), values
        for last in dict.fromkeys(path[-1] for path in paths if path):
            beginnings = [path[:-1] for path in paths if path[-1:] == (last,)]
            for beginning, result in self.pull_each(beginnings, self.pull((last,), values)):
                yield (*beginning, last), result

    def round_trips(self, useful: Sequence[Path]) -> list[Path]:
        """The shortest paths that lead back, between the pairs of types that `useful` ones join."""
        joined = (frozenset(self.steps[n][:3:2]) for path in useful for n in path)
        ranks = {pair: rank for rank, pair in enumerate(dict.fromkeys(joined))}
        step_ranks = [ranks.get(frozenset((step.src, step.dst))) for step in self.steps]
        trips: list[Path] = []
        ways: list[Path] = [()]
        for _ in range(_MOST_TRIP_HOPS):
            ways = [w for way in ways for w in self.onward(way) if step_ranks[w[-1]] is not None]
            ways.sort(key=lambda way: sum(step_ranks[number] or 0 for number in way))
            del ways[_MOST_OPEN_TRIPS:]
            trips += [way for way in ways if self.end(way) == self.target]
        return trips[:_MOST_ROUND_TRIPS]

    def diffuse(self, values: np.ndarray) -> np.ndarray:
        """Personalised PageRank of the first type's `values` over all relations, at that type."""
        outgoing = {t: sum(step.src == t for step in self.steps) for t in self.graph.nodes}
        state = {self.target: values}
        for _ in range(_DIFFUSION_ROUNDS):
            following = {self.target: values.copy()}
            for number, step in enumerate(self.steps):
                if step.dst in state:
                    heard = self.pull((number,), state[step.dst])
                    heard *= _DIFFUSION_DAMPING / outgoing[step.src]
                    if step.src in following:
                        heard += following[step.src]
                    following[step.src] = heard
            state = following
        return state[self.target]
