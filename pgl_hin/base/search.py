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
    """Candidates whose `scores` a search also fills in: `bounds[i]:bounds[i + 1]` for query i."""

    bounds: np.ndarray
    candidates: np.ndarray
    scores: np.ndarray

    @classmethod
    def none(cls, queries: int) -> "Probes":
        return cls(np.zeros(queries + 1, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))

    def of(self, queries: slice) -> "Probes":
        bounds = self.bounds[queries.start : queries.stop + 1]
        own = slice(bounds[0], bounds[-1])
        return Probes(bounds - bounds[0], self.candidates[own], self.scores[own])

    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))


@dataclass
class Search:
    scores: Scores
    seen: sparse.csr_array | None = None
    """Queries by candidates: the pairs to leave out."""
    same_type: bool = False
    """Whether to leave out the query itself."""

    def _blocking(self, count: int) -> tuple[int, bool]:
        """Queries per block, and whether blocks get the threads rather than BLAS."""
        items = max(len(self.scores.eligible), 1)
        size = int(np.clip(_SCORES_PER_BLOCK // items, _LEAST_QUERIES, _MOST_QUERIES))
        size = max(1, min(size, _MOST_SCORES // items))
        return size, count > (2 * thread_count() - 1) * size

    def left_out(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positions in `rows`, and the candidates that are no answer to them."""
        positions = np.arange(len(rows))
        pairs = [(positions, rows) if self.same_type else (positions[:0], rows[:0])]
        if self.seen is not None:
            seen = self.seen[rows]
            pairs.append((np.repeat(positions, np.diff(seen.indptr)), seen.indices))
        return np.hstack([pair[0] for pair in pairs]), np.hstack([pair[1] for pair in pairs])

    def best(
        self, rows: np.ndarray, k: int, probes: Probes | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each query's best candidates and their scores; -1 and -inf where too few remain."""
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
