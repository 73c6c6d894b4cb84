"""Exact top-k search, a block of queries at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.errors import InputError
from pgl_hin.models.scores import Scores, top_k
from pgl_hin.runtime import require_memory, run_parts, serial_blas, thread_count

# A block should stay in the cache, but needs enough queries to repay reading all the items.
_SCORES_PER_BLOCK = 1 << 20
_LEAST_QUERIES, _MOST_QUERIES = 160, 512
_MOST_SCORES = 1 << 27


@dataclass
class Search:
    scores: Scores
    seen: sparse.csr_array | None = None
    """Queries by candidates: the pairs to leave out."""
    same_type: bool = False
    """Whether to leave out the query itself."""

    def blocks(self, rows: np.ndarray, use: Callable[[slice, np.ndarray], None]) -> None:
        """Call `use(part of rows, its scores)` from several threads; what is left out is -inf."""
        items = max(len(self.scores.eligible), 1)
        size = int(np.clip(_SCORES_PER_BLOCK // items, _LEAST_QUERIES, _MOST_QUERIES))
        size = max(1, min(size, _MOST_SCORES // items))

        def task(part: slice) -> None:
            block = self.scores.block(rows[part])
            block[self.left_out(rows[part])] = -np.inf
            use(part, block)

        if len(rows) <= (2 * thread_count() - 1) * size:
            run_parts(task, len(rows), size, threads=1)  # BLAS has the threads
        else:
            with serial_blas():
                run_parts(task, len(rows), size)

    def left_out(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positions in `rows`, and the candidates that are no answer to them."""
        positions = np.arange(len(rows))
        pairs = [(positions, rows) if self.same_type else (positions[:0], rows[:0])]
        if self.seen is not None:
            seen = self.seen[rows]
            pairs.append((np.repeat(positions, np.diff(seen.indptr)), seen.indices))
        return np.hstack([pair[0] for pair in pairs]), np.hstack([pair[1] for pair in pairs])

    def best(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's best candidates and their scores; -1 and -inf where too few remain."""
        if k < 1:
            raise InputError(f"k must be 1 or more, not {k}.")
        k = max(0, min(k, np.count_nonzero(self.scores.eligible) - self.same_type))
        if (size := len(rows) * k) > 1 << 24:
            require_memory(24 * size, f"{size:,} answers", "Lower k, or ask in parts.")
        found, scores = np.empty((len(rows), k), np.int64), np.empty((len(rows), k), np.float32)
        self._fill(rows, found, scores)
        return found, scores

    def _fill(self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray) -> None:
        def use(part: slice, block: np.ndarray) -> None:
            found[part], scores[part] = top_k(block, found.shape[1])

        self.blocks(rows, use)
