"""Lists in which no value of an attribute comes up too often."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.base.limits import Allowed, Limits
from pgl_hin.base.search import Search

SURPLUS = 4
"""How many times as many answers are fetched as a capped list needs."""


class Cap(NamedTuple):
    values: sparse.csr_array
    """Boolean, nodes by the attribute's values."""
    most: int


class VariedList:
    """Takes candidates from the best down, and passes over any that would break a cap."""

    def __init__(self, caps: Sequence[Cap], k: int) -> None:
        self._caps, self._k = caps, k
        self._counts = [Counter[int]() for _ in caps]
        self.rows: list[int] = []
        self.scores: list[float] = []

    def offer(self, rows: np.ndarray, scores: np.ndarray) -> bool:
        """Take what fits of a search's answers. Returns whether the list wants more of them."""
        for row, score in zip(rows.tolist(), scores.tolist(), strict=True):
            if row < 0:
                return False
            own = [
                cap.values.indices[cap.values.indptr[row] : cap.values.indptr[row + 1]].tolist()
                for cap in self._caps
            ]
            tallies = list(zip(self._caps, self._counts, own, strict=True))
            if any(counts[v] >= cap.most for cap, counts, values in tallies for v in values):
                continue
            for _, counts, values in tallies:
                counts.update(values)
            self.rows.append(row)
            self.scores.append(score)
            if len(self.rows) == self._k:
                return False
        return len(rows) > 0

    def complete(self, search: Search, query: int, limits: Limits) -> None:
        """Search again without the values that are used up, so that every round adds an answer."""
        wanting = True
        while wanting:
            mask = np.ones(len(search.scores.eligible), bool)
            for cap, counts in zip(self._caps, self._counts, strict=True):
                used_up = np.zeros(cap.values.shape[1], bool)
                used_up[[value for value, count in counts.items() if count >= cap.most]] = True
                mask &= ~(cap.values @ used_up)
            mask[self.rows] = False
            allowed = Allowed(mask if limits.allowed is None else mask & limits.allowed.mask)
            rest = [Limits(allowed, limits.excluded)]
            found, scores = search.best(np.array([query]), SURPLUS * self._k, limits=rest)
            wanting = self.offer(found[0], scores[0])
