"""Exact top-k search, a block of queries at a time."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.base.limits import Allowed, Limits, by_allowed
from pgl_hin.base.scores import Factors, Scores
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import require_memory, run_parts, serial_blas, thread_count
from pgl_hin.linalg.sparse import entries_of_rows
from pgl_hin.linalg.top_k import top_k

# A block should stay in the cache, but needs enough queries to repay reading all the items.
_SCORES_PER_BLOCK = 1 << 20
_LEAST_QUERIES, _MOST_QUERIES = 160, 512
_MOST_SCORES = 1 << 27
_PACKED_FROM = 1 << 30  # So many scores repay starting numba for the packed product.
# Copying an item's vector costs about as much as scoring it for this many queries.
_QUERIES_PER_COPY = 6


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

    def left_out(
        self, rows: np.ndarray, limits: Sequence[Limits] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that may not be answers, as positions in `rows` and as candidates."""
        askers, candidates = [rows[:0]], [rows[:0]]
        if self.same_type:
            askers, candidates = [np.arange(len(rows))], [rows]
        if self.seen is not None:
            positions, places = entries_of_rows(self.seen, rows)
            askers.append(positions)
            candidates.append(self.seen.indices[places])
        if any(counts := [len(own.excluded) for own in limits]):
            askers.append(np.repeat(np.arange(len(rows)), counts))
            candidates += [own.excluded for own in limits]
        return np.concatenate(askers), np.concatenate(candidates)

    def best(
        self,
        rows: np.ndarray,
        k: int,
        probes: Probes | None = None,
        limits: Sequence[Limits] = (),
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
        limits : sequence of Limits, optional
            For each query, which candidates may be answers. They cannot be combined with `probes`.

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
        if any(own.allowed is not None or len(own.excluded) for own in limits):
            self._fill_within(rows, found, scores, limits)
        else:
            self._fill(rows, found, scores, probes or Probes.none(len(rows)))
        return found, scores

    def _fill(
        self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray, probes: Probes
    ) -> None:
        large = len(rows) * len(self.scores.eligible) >= _PACKED_FROM
        if large and isinstance(self.scores, Factors) and not len(probes.candidates):
            self.scores.pack()

        def task(part: slice) -> None:
            if not len(probes.candidates):
                found[part], scores[part] = self._top(rows[part], found.shape[1])
                return
            block, own = self.scores.block(rows[part]), probes.of(part)
            block[self.left_out(rows[part])] = -np.inf
            found[part], scores[part] = top_k(block, found.shape[1])
            own.scores[:] = block[own.owners(), own.candidates]

        self._run(task, len(rows))

    def _top(
        self, rows: np.ndarray, k: int, limits: Sequence[Limits] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """The answers to one block of queries."""
        scores, left_out = self.scores, self.left_out(rows, limits)
        filtered = [(at, own.allowed) for at, own in enumerate(limits) if own.allowed is not None]
        if not filtered and isinstance(scores, Factors) and scores.is_packed_for(k):
            return scores.packed_best(rows, k, left_out)
        block = scores.block(rows)
        for position, allowed in filtered:
            block[position] += allowed.penalty
        block[left_out] = -np.inf
        return top_k(block, k)

    def _run(self, task: Callable[[slice], None], count: int) -> None:
        if count == 1:
            task(slice(0, count))
            return
        size, threaded = self._blocking(count)
        with serial_blas() if threaded else nullcontext():
            run_parts(task, count, size, None if threaded else 1)

    def _fill_within(
        self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray, limits: Sequence[Limits]
    ) -> None:
        """Queries that allow few candidates score only those. All others share their blocks."""
        found[:], scores[:], wide = -1, -np.inf, [rows[:0]]
        for allowed, positions in by_allowed(limits):
            if allowed is None or not self._is_narrow(allowed, len(positions)):
                wide.append(positions)
            elif allowed.count:
                self._fill_narrow(rows, found, scores, limits, positions)
        others = np.concatenate(wide)

        def task(part: slice) -> None:
            positions = others[part]
            own = [limits[position] for position in positions]
            found[positions], scores[positions] = self._top(rows[positions], found.shape[1], own)

        self._run(task, len(others))

    def _is_narrow(self, allowed: Allowed, queries: int) -> bool:
        cost = allowed.count * (queries + _QUERIES_PER_COPY)
        cheaper = isinstance(self.scores, Factors) and cost < len(allowed.mask) * queries
        return cheaper or not allowed.count

    def _fill_narrow(
        self,
        rows: np.ndarray,
        found: np.ndarray,
        scores: np.ndarray,
        limits: Sequence[Limits],
        chosen: np.ndarray,
    ) -> None:
        """Answer the `chosen` queries, which all allow the same few candidates."""
        allowed = limits[chosen[0]].allowed
        assert isinstance(self.scores, Factors)
        assert allowed is not None
        narrowed, k = self.scores.among(allowed.rows), min(found.shape[1], allowed.count)

        def task(part: slice) -> None:
            positions = chosen[part]
            block = narrowed.block(rows[positions])
            askers, banned = self.left_out(rows[positions], [limits[each] for each in positions])
            inside = allowed.mask[banned]
            block[askers[inside], np.searchsorted(allowed.rows, banned[inside])] = -np.inf
            places, scores[positions, :k] = top_k(block, k)
            found[positions, :k] = np.where(places >= 0, allowed.rows[places], -1)

        Search(narrowed)._run(task, len(chosen))
