"""Exact top-k search, a block of queries at a time."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import Scores
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import require_memory, run_parts, serial_blas, thread_count
from pgl_hin.linalg.top_k import top_k

# A block should stay in the cache, but needs enough queries to repay reading all the items.
_SCORES_PER_BLOCK = 1 << 20
_LEAST_QUERIES, _MOST_QUERIES = 160, 512
_MOST_SCORES = 1 << 27


class Probes(NamedTuple):
    """Given candidates whose scores a search notes on its way, such as those of test edges.

    The candidates of query i are `candidates[bounds[i]:bounds[i + 1]]`. The search writes their
    scores to the same places in `scores`.
    """

    bounds: np.ndarray
    candidates: np.ndarray
    scores: np.ndarray

    @classmethod
    def none(cls, queries: int) -> "Probes":
        return cls(np.zeros(queries + 1, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))

    def of(self, queries: slice) -> "Probes":
        """The probes of some consecutive queries. Their `scores` is a view of this one's."""
        bounds = self.bounds[queries.start : queries.stop + 1]
        own = slice(bounds[0], bounds[-1])
        return Probes(bounds - bounds[0], self.candidates[own], self.scores[own])

    def owners(self) -> np.ndarray:
        """The position of the query that each candidate belongs to."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))


@dataclass
class Search:
    """Finds the best candidates for queries. It keeps no state, so threads may share it."""

    scores: Scores
    seen: sparse.csr_array | None = None
    """Queries by candidates: the pairs to leave out."""
    same_type: bool = False
    """Whether to leave out the query itself."""

    def _blocking(self, count: int) -> tuple[int, bool]:
        """How many queries make a block, and whether the threads go to blocks instead of BLAS."""
        items = max(len(self.scores.eligible), 1)
        size = int(np.clip(_SCORES_PER_BLOCK // items, _LEAST_QUERIES, _MOST_QUERIES))
        size = max(1, min(size, _MOST_SCORES // items))
        return size, count > (2 * thread_count() - 1) * size

    def left_out(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that may not be answers, as positions in `rows` and as candidates."""
        positions = np.arange(len(rows))
        askers, candidates = positions[:0], rows[:0]
        if self.same_type:
            askers, candidates = positions, rows
        if self.seen is not None:
            seen = self.seen[rows]
            askers = np.append(askers, np.repeat(positions, np.diff(seen.indptr)))
            candidates = np.append(candidates, seen.indices)
        return askers, candidates

    def best(
        self, rows: np.ndarray, k: int, probes: Probes | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the best candidates of each query.

        Parameters
        ----------
        rows : numpy.ndarray
            The rows of the queries.
        k : int
            How many answers to give for each. It is cut to the number of eligible candidates.
        probes : Probes, optional
            More candidates, whose scores are filled in as well.

        Returns
        -------
        rows, scores : numpy.ndarray
            Queries by k, with the best first. Where too few answers remain, they hold -1 and -inf.
        """
        if k < 1:
            raise BadInputError(f"k must be 1 or more, not {k}.")
        k = max(0, min(k, np.count_nonzero(self.scores.eligible) - self.same_type))
        if (size := len(rows) * k) > 1 << 24:
            require_memory(24 * size, f"{size:,} answers", "Lower k, or ask in parts.")
        found, scores = np.empty((len(rows), k), np.int64), np.empty((len(rows), k), np.float32)
        self._fill(rows, found, scores, probes or Probes.none(len(rows)))
        return found, scores

    def _fill(
        self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray, probes: Probes
    ) -> None:
        def task(part: slice) -> None:
            block, own = self.scores.block(rows[part]), probes.of(part)
            block[self.left_out(rows[part])] = -np.inf
            found[part], scores[part] = top_k(block, found.shape[1])
            own.scores[:] = block[own.owners(), own.candidates]

        size, threaded = self._blocking(len(rows))
        with serial_blas() if threaded else nullcontext():
            run_parts(task, len(rows), size, None if threaded else 1)
