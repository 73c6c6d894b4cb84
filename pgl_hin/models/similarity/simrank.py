"""SimRank (Jeh and Widom, KDD 2002)."""

import math
from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from pgl_hin.core.arrays import aligned_zeros
from pgl_hin.core.runtime import require_memory, run_parts
from pgl_hin.core.settings import settings
from pgl_hin.linalg.sparse import transitions
from pgl_hin.linalg.sweeps import Sweep
from pgl_hin.models.similarity.base import Measure, WholeGraphMeasure

_EXACT_TOLERANCE, _TOLERANCE = 1e-6, 1e-4
_TRIALS_PER_TASK = 1 << 20


@settings
class SimRank(WholeGraphMeasure):
    """Two nodes are alike if their neighbours are: `S = decay * T S T'`, with a diagonal of 1.

    S is the series `sum_t decay^t T^t D T'^t` for a diagonal D, kept as `corrections_`. So one
    query takes two sweeps of products with a vector (Kusumoto, Maehara and Kawarabayashi, 2014).
    D is exact on a small graph. On a large one it is estimated from pairs of random walks.
    """

    name: ClassVar[str] = "simrank"
    saved_tables: ClassVar[tuple[str, ...]] = ("corrections_",)

    _: KW_ONLY
    decay: Annotated[float, Field(gt=0, le=0.95)] = 0.8
    """What each step of distance keeps of a similarity."""
    exact_nodes: Annotated[int, Field(ge=0)] = 1500
    """Graphs of up to this many nodes are solved exactly, with an n x n matrix during `fit`."""
    error: Annotated[float, Field(ge=0.005, le=1)] = 0.05
    """On larger graphs, a bound on each score's standard error, as a share of that score."""

    def _steps(self) -> Any:
        return self._once(
            "steps", lambda: transitions(self.graph_.square_matrix().T.tocsr()).astype(np.float32)
        )

    def _rounds(self) -> int:
        exact = self.graph_.num_nodes() <= self.exact_nodes
        return math.ceil(math.log(_EXACT_TOLERANCE if exact else _TOLERANCE, self.decay))

    def _prepare(self) -> dict[str, np.ndarray]:
        exact = self.graph_.num_nodes() <= self.exact_nodes
        self.corrections_ = (self._solved() if exact else self._estimated()).astype(np.float32)
        return super()._prepare()

    def _solved(self) -> np.ndarray:
        steps, count = self._steps(), self.graph_.num_nodes()
        require_memory(16 * count**2, "Exact SimRank", "Lower exact_nodes.")
        scores = np.eye(count, dtype=np.float32)
        for _ in range(self._rounds()):
            scores = self.decay * (steps @ (steps @ scores).T)
            corrections = 1 - scores.diagonal()
            np.fill_diagonal(scores, 1)
        return np.asarray(corrections)

    def _estimated(self) -> np.ndarray:
        """D is the chance that two walks from a node never meet again.

        With x the chance of parting and then meeting, an estimate's deviation is at most
        decay * sqrt(x (1 - x) / trials) and D at least (1 - decay)(1 + x). Scores are linear in D.
        """
        from pgl_hin.models.similarity.meetings import later_meetings
        from pgl_hin.sampling.walkers import walk_arrays

        steps, decay = self._steps(), self.decay
        trials = math.ceil((decay / (1 - decay) / self.error) ** 2 / 8)
        arrays = walk_arrays(self.graph_.square_matrix().T.tocsr(), weighted=True)
        later = np.empty(steps.shape[0])

        def task(part: slice) -> None:
            later_meetings(*arrays, part.start, trials, decay, self.seed, later[part])

        run_parts(task, len(later), 1 + _TRIALS_PER_TASK // trials, self.threads)
        return np.asarray(1 - decay * (steps.multiply(steps).sum(axis=1) + later))

    def _tables(self) -> int:
        return self._rounds() + 2

    def _measure(self) -> Measure:
        forwards, backwards = Sweep(self._steps()), Sweep(self._steps().T)

        def from_each(marks: np.ndarray) -> np.ndarray:
            places = aligned_zeros((self._rounds() + 1, *marks.shape))
            places[0] = marks
            for place, following in pairwise(places):
                backwards(place, following)
            scores = np.zeros_like(marks)
            for place in places[::-1]:
                scores = forwards(scores, place, self.decay, self.corrections_)
            return scores

        return from_each
