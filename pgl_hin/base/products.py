"""Scores that are sums of sparse products, and a search that skips what a query never reaches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pgl_hin.base.search import Probes, Search
from pgl_hin.core.runtime import run_parts

COMPILED_FROM = 1 << 22  # fewer scores end sooner than numba starts
_MOST_COMPILED_K = 256
_QUERIES_PER_TASK = 512


@dataclass
class Term:
    """(starts(x) @ right)[y], divided by sizes[x] + sizes[y] if given. No entry is negative."""

    starts: Callable[[np.ndarray], sparse.csr_array]
    right: sparse.csr_array
    sizes: np.ndarray | None = None

    def sizes_at(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), 0.5) if self.sizes is None else self.sizes[rows]


@dataclass
class ProductScores:
    terms: list[Term]
    weights: np.ndarray
    eligible: np.ndarray
    pads: bool = True
    """Whether a candidate that scores 0 may be an answer."""

    @classmethod
    def of(cls, starts: Any, right: sparse.csr_array, pads: bool = True) -> "ProductScores":
        return cls([Term(starts, right)], np.ones(1), np.ones(right.shape[1], bool), pads)

    def block(self, rows: np.ndarray) -> np.ndarray:
        total = np.zeros((len(rows), len(self.eligible)), np.float32)
        for term, weight in zip(self.terms, self.weights, strict=True):
            counts = (term.starts(rows) @ term.right).tocoo()
            sizes = term.sizes_at(rows[counts.row]) + term.sizes_at(counts.col)
            total[counts.row, counts.col] += weight * counts.data / sizes
        total[:, ~self.eligible] = -np.inf
        return total if self.pads else np.where(total > 0, total, np.float32(-np.inf))

    def sizes_at(self, rows: np.ndarray) -> np.ndarray:
        return np.array([term.sizes_at(rows) for term in self.terms], np.float32)

    @cached_property
    def stacked(self) -> tuple[Any, np.ndarray]:
        """Every term's right matrix, one under the other, and its sizes."""
        right = sparse.vstack([term.right for term in self.terms], format="csr")
        return _parts(right), self.sizes_at(np.arange(len(self.eligible)))


def _parts(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.uint32),
        matrix.data.astype(np.float32),
    )


class ProductSearch(Search):
    scores: ProductScores

    def _fill(
        self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray, probes: Probes
    ) -> None:
        product = self.scores
        few = len(rows) * len(product.eligible) < COMPILED_FROM
        if few or not 0 < found.shape[1] <= _MOST_COMPILED_K:
            super()._fill(rows, found, scores, probes)
            return
        from pgl_hin.linalg.sparse_search import best_of_products

        (right, sizes), weights = product.stacked, product.weights.astype(np.float32)

        def task(part: slice) -> None:
            own = rows[part]
            starts = [term.starts(own) for term in product.terms]
            left = _parts(sparse.block_diag(starts, format="csr") if starts[1:] else starts[0])
            positions, columns = self.left_out(own)
            order = np.argsort(positions, kind="stable")
            bounds = np.searchsorted(positions[order], np.arange(len(own) + 1))
            factors = left, right, product.sizes_at(own), sizes, weights
            rules = (bounds, columns[order].astype(np.int64)), product.eligible, product.pads
            best_of_products(*factors, *rules, found[part], scores[part], tuple(probes.of(part)))

        run_parts(task, len(rows), _QUERIES_PER_TASK)
