"""The answers for an asker of whom the model knows nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pgl_hin.base.limits import Limits, by_allowed
from pgl_hin.base.search import Probes, Search


@dataclass
class Popularity:
    """Each item scores the share of all users who have an edge to it, whoever asks."""

    shares: np.ndarray
    eligible: np.ndarray

    @classmethod
    def of(cls, edges: sparse.csr_array) -> "Popularity":
        counts = np.bincount(edges.indices[edges.data > 0], minlength=edges.shape[1])
        return cls((counts / max(edges.shape[0], 1)).astype(np.float32), np.ones(len(counts), bool))

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(-self.shares, kind="stable")

    def block(self, rows: np.ndarray) -> np.ndarray:
        return np.tile(self.shares, (len(rows), 1))


class PopularSearch(Search):
    """Reads down one sorted list, so that a query costs little however many items there are."""

    scores: Popularity

    def _fill(
        self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray, probes: Probes
    ) -> None:
        self._fill_within(rows, found, scores, [Limits()] * len(rows))

    def _fill_within(
        self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray, limits: Sequence[Limits]
    ) -> None:
        k, found[:] = found.shape[1], -1
        for allowed, positions in by_allowed(limits):
            order = self.scores.order
            order = order if allowed is None else order[allowed.mask[order]]
            for position in positions:
                banned = limits[position].excluded
                best = order[: k + len(banned)]
                best = best[~np.isin(best, banned)][:k] if len(banned) else best
                found[position, : len(best)] = best
        scores[:] = np.where(found >= 0, self.scores.shares[found], -np.inf)
