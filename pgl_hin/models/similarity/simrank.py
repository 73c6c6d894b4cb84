"""SimRank (Jeh and Widom, KDD 2002)."""

import math
from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy import sparse

from pgl_hin.core.arrays import aligned_zeros
from pgl_hin.core.runtime import require_memory, run_parts
from pgl_hin.core.settings import settings
from pgl_hin.linalg.sparse import transitions
from pgl_hin.linalg.sweeps import Sweep
from pgl_hin.models.similarity.reach import GraphReach
from pgl_hin.models.similarity.whole_graph import Measure, WholeGraphMeasure

_EXACT_TOLERANCE, _TOLERANCE = 1e-6, 1e-4
_TRIALS_PER_TASK = 1 << 20


@settings
class SimRank(WholeGraphMeasure):
    """Two nodes are alike if their neighbours are: `S = decay * T S T'`, with a diagonal of 1.

    S is the series `sum_t decay^t T^t D T'^t` for a diagonal D, kept as `corrections_`. So one
    query takes two sweeps of products with a vector (Kusumoto, Maehara and Kawarabayashi, 2014).
    D is exact on a small graph. On a large one it is estimated from pairs of random walks.

    Parameters
    ----------
    decay : float
        The share of a similarity that is kept with each step of distance.
    exact_nodes : int
        A graph of up to this many nodes is solved exactly, with an n x n matrix during `fit`.
    error : float
        On a larger graph, a bound on each score's standard error, as a share of that score.
    directed : bool
        Whether only the nodes that link to a node are its neighbours, as in the paper. By default
        every edge counts both ways.
    peers : int
        How many similar nodes vote when recommending across two types.

    Example
    -------
    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("user", "item"): (["ann", "bo"], ["tea", "tea"])})
    >>> ids, scores = SimRank(decay=0.8).fit(g).most_similar(["ann"])
    >>> ids.tolist(), scores.astype(float).round(4).tolist()
    ([['bo']], [[0.8]])
    """

    name: ClassVar[str] = "simrank"
    saved_tables: ClassVar[tuple[str, ...]] = ("corrections_",)

    _: KW_ONLY
    decay: Annotated[float, Field(gt=0, le=0.95)] = 0.8
    """The share of a similarity that is kept with each step of distance."""
    exact_nodes: Annotated[int, Field(ge=0)] = 1500
    """Graphs of up to this many nodes are solved exactly, with an n x n matrix during `fit`."""
    error: Annotated[float, Field(ge=0.005, le=1)] = 0.05
    """On larger graphs, a bound on each score's standard error, as a share of that score."""

    def _incoming(self) -> sparse.csr_array:
        """Each node's row has the weights of the edges that lead to it."""
        return self._edges().T.tocsr() if self.directed else self._edges()

    def _steps(self, incoming: sparse.csr_array | None = None) -> sparse.csr_array:
        """T: the probabilities of a step back along an edge. `fit` has `incoming` at hand."""

        def build() -> sparse.csr_array:
            edges = self._incoming() if incoming is None else incoming
            return transitions(edges).astype(np.float32)

        return self._cache.get("steps", build)

    def _is_exact(self) -> bool:
        return self.graph_.num_nodes() <= self.exact_nodes

    def _rounds(self) -> int:
        """How many terms of the series are above the tolerance."""
        return math.ceil(math.log(_EXACT_TOLERANCE if self._is_exact() else _TOLERANCE, self.decay))

    def _prepare(self) -> dict[str, np.ndarray]:
        reached = super()._prepare()
        corrections = self._solved() if self._is_exact() else self._estimated()
        self.corrections_ = corrections.astype(np.float32)
        return reached

    def _solved(self) -> np.ndarray:
        """D is what the iteration adds to the diagonal to keep it at 1."""
        steps, count = self._steps(), self.graph_.num_nodes()
        require_memory(16 * count**2, "Exact SimRank", "Lower exact_nodes.")
        scores = np.eye(count, dtype=np.float32)
        for _ in range(self._rounds()):
            scores = self.decay * (steps @ (steps @ scores).T)
            corrections = 1 - scores.diagonal()
            np.fill_diagonal(scores, 1)
        return np.asarray(corrections)

    def _estimated(self) -> np.ndarray:
        """D is the probability that two walks from a node never meet again.

        Meeting at the first step has a closed form. Only the probability x that the walks part
        and meet later is sampled. The estimate's standard deviation is then at most
        `decay * sqrt(x (1 - x) / trials)`, and D is at least `(1 - decay)(1 + x)`. Scores are
        linear in D, so the ratio of those two bounds their relative error, and sets `trials`.
        """
        from pgl_hin.models.similarity.meetings import later_meetings
        from pgl_hin.sampling.walkers import walk_arrays

        incoming, decay = self._incoming(), self.decay
        steps, arrays = self._steps(incoming), walk_arrays(incoming, weighted=True)
        trials = math.ceil((decay / (1 - decay) / self.error) ** 2 / 8)
        later = np.empty(steps.shape[0])

        def task(part: slice) -> None:
            later_meetings(*arrays, part.start, trials, decay, self.seed, later[part])

        run_parts(task, len(later), 1 + _TRIALS_PER_TASK // trials, self.threads)
        at_once = steps.multiply(steps).sum(axis=1)
        return np.asarray(1 - decay * (at_once + later))

    def _require_directions(self, src: str, dst: str) -> None:
        for node_type in (src, dst):
            if node_type not in self._ends().destinations:
                raise self._one_way_error(f"none leads to a {node_type}")

    def _reach(self, relation: tuple[str, ...], voting: bool) -> GraphReach:
        """A visitor is as like a node as their neighbours are, times the decay."""
        measure = self._cache.get("measure", self._measure)
        steps = np.float32(self.decay) * self._steps()
        return GraphReach(
            self.graph_,
            relation,
            relation[0],
            self._incoming(),
            lambda first: steps @ measure(first),
            lambda marks: measure(steps.T @ marks),
        )

    def _numbers_per_score(self) -> int:
        return self._rounds() + 2

    def _measure(self) -> Measure:
        forwards, backwards = Sweep(self._steps()), Sweep(self._steps().T)

        def from_each(marks: np.ndarray) -> np.ndarray:
            # `places[t]` is where each query's walk is after t steps.
            places = aligned_zeros((self._rounds() + 1, *marks.shape))
            places[0] = marks
            for place, following in pairwise(places):
                backwards(place, following)
            # Horner's rule sums the series from its last term: s = decay * T s + D * place.
            scores = np.zeros_like(marks)
            for place in places[::-1]:
                scores = forwards(scores, out=place, factor=self.decay, kept=self.corrections_)
            return scores

        return from_each
