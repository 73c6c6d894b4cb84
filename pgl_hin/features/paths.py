"""Meta-paths as linear maps: a path takes values at its last type to their mean at its first."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse

from pgl_hin.features.directions import Direction
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Matrix
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.linalg.sparse import transitions

Path = tuple[int, ...]
"""Positions in a list of steps. The empty path stays at the labelled node."""
Blocks = Mapping[str, Mapping[str, Matrix]]
"""For each node type, a matrix for each kind of data."""


class Propagator:
    """Carries values along the paths that start at the `target` type and are made of `steps`."""

    def __init__(
        self, graph: HeteroGraph, target: str, steps: Sequence[Direction], threads: int | None
    ) -> None:
        self.graph, self.target, self.steps, self.threads = graph, target, steps, threads
        self.count = graph.num_nodes(target)
        self._matrices: dict[int, sparse.csr_array] = {}
        self._transposes: dict[int, sparse.csr_array] = {}
        self._leaving: dict[str, list[int]] = {}
        for number, step in enumerate(steps):
            self._leaving.setdefault(step.src, []).append(number)

    def matrix(self, number: int) -> sparse.csr_array:
        """The transition probabilities of one step. They are computed when first needed."""
        if number not in self._matrices:
            self._matrices[number] = float32_transitions(self.steps[number].edges(self.graph))
        return self._matrices[number]

    def end(self, path: Path) -> str:
        """The node type at which a path ends."""
        return self.steps[path[-1]].dst if path else self.target

    def leaving(self, node_type: str) -> list[int]:
        """The steps that start at a type."""
        return self._leaving.get(node_type, [])

    def onward(self, *paths: Path) -> list[Path]:
        """The paths that are one step longer than any of these."""
        return [(*path, number) for path in paths for number in self.leaving(self.end(path))]

    def can_follow(self, path: Path) -> bool:
        """Whether the graph has the path's relations. A later graph may lack some."""
        return all(self.steps[number].key in self.graph.relations for number in path)

    def title(self, path: Path) -> str:
        """Such as `author-paper-conf`. A relation is named only where the types do not tell."""
        parts = [self.target]
        for step in (self.steps[number] for number in path):
            if sum(self.steps[other].dst == step.dst for other in self.leaving(step.src)) > 1:
                parts.append(step.key[1] + " backwards" * (step.backwards and step.src == step.dst))
            parts.append(step.dst)
        return "-".join(parts)

    def pull(self, path: Path, values: np.ndarray) -> np.ndarray:
        """For each node of the first type, the mean of `values` where its walks end."""
        for number in reversed(path):
            values = multiply(self.matrix(number), values, self.threads)
        return values

    def push(self, path: Path, values: np.ndarray) -> np.ndarray:
        """The transpose of `pull`."""
        for number in path:
            if number not in self._transposes:
                self._transposes[number] = self.matrix(number).T.tocsr()
            values = multiply(self._transposes[number], values, self.threads)
        return values

    def pull_each(
        self, paths: Sequence[Path], values: np.ndarray
    ) -> Iterator[tuple[Path, np.ndarray]]:
        """`pull` along several paths. The results are shared: do not change them.

        Paths with the same ending come together, and that ending is computed only once. Its table
        is let go as soon as no other path needs it.
        """
        waiting: list[tuple[Path, np.ndarray]] = [((), values)]
        while waiting:
            ending, values = waiting.pop()
            values = self.pull(ending[:1], values)
            if ending in paths:
                yield ending, values
            hops = len(ending) + 1
            tails = dict.fromkeys(path[-hops:] for path in paths if len(path) >= hops)
            waiting += [(tail, values) for tail in reversed(tails) if tail[1:] == ending]


def float32_transitions(edges: sparse.csr_array, damping: float = 1.0) -> sparse.csr_array:
    """`transitions` times `damping`, as products take them. It shares the index arrays."""
    probabilities = transitions(edges).data
    probabilities *= damping
    parts = probabilities.astype(np.float32), edges.indices, edges.indptr
    return sparse.csr_array(parts, edges.shape)
