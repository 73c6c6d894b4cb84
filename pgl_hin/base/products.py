"""Scores that are sums of sparse products, and a search that skips what a query never reaches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import without_zeros
from pgl_hin.base.search import Probes, Search
from pgl_hin.core.runtime import run_parts

COMPILED_FROM = 1 << 22  # With fewer scores, SciPy ends before numba has started.
_MOST_COMPILED_K = 256
_QUERIES_PER_TASK = 512


CsrParts = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The `indptr`, `indices` and `data` of a matrix, in the types that the kernel is compiled for."""


@dataclass
class Term:
    """Query x and candidate y score `(starts(x) @ right)[y]`. No entry may be negative.

    With `sizes`, that score is divided by `sizes[x] + sizes[y]`.
    """

    starts: Callable[[np.ndarray], sparse.csr_array]
    right: sparse.csr_array
    sizes: np.ndarray | None = None

    def sizes_at(self, rows: np.ndarray) -> np.ndarray:
        """Without `sizes`, each node has one half, so that a score is divided by 1."""
        return np.full(len(rows), 0.5) if self.sizes is None else self.sizes[rows]


@dataclass
class ProductScores:
    """A weighted sum of terms. A candidate that no term reaches is no answer."""

    terms: list[Term]
    weights: np.ndarray
    eligible: np.ndarray

    @classmethod
    def of(
        cls, starts: Callable[[np.ndarray], sparse.csr_array], right: sparse.csr_array
    ) -> "ProductScores":
        """The scores of a single product, in which every candidate is eligible."""
        return cls([Term(starts, right)], np.ones(1), np.ones(right.shape[1], bool))

    def block(self, rows: np.ndarray) -> np.ndarray:
        total = np.zeros((len(rows), len(self.eligible)), np.float32)
        for term, weight in zip(self.terms, self.weights, strict=True):
            counts = (term.starts(rows) @ term.right).tocoo()
            sizes = term.sizes_at(rows[counts.row]) + term.sizes_at(counts.col)
            total[counts.row, counts.col] += weight * counts.data / sizes
        total[:, ~self.eligible] = 0
        return without_zeros(total)

    def sizes_at(self, rows: np.ndarray) -> np.ndarray:
        """The sizes of some nodes, as a matrix of terms by nodes."""
        return np.array([term.sizes_at(rows) for term in self.terms], np.float32)

    @cached_property
    def stacked(self) -> tuple[CsrParts, np.ndarray]:
        """The right matrices of all terms, one under the other, and the sizes of all candidates."""
        right = sparse.vstack([term.right for term in self.terms], format="csr")
        return _csr_parts(right), self.sizes_at(np.arange(len(self.eligible)))


def _csr_parts(matrix: sparse.csr_array) -> CsrParts:
    return (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.uint32),
        matrix.data.astype(np.float32),
    )


class ProductSearch(Search):
    """Gives a large job to a compiled kernel, which visits only the candidates that score."""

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

        right, candidate_sizes = product.stacked
        weights = product.weights.astype(np.float32)

        def task(part: slice) -> None:
            queries = rows[part]
            starts = [term.starts(queries) for term in product.terms]
            left = starts[0] if len(starts) == 1 else sparse.block_diag(starts, format="csr")
            best_of_products(
                _csr_parts(left),
                right,
                product.sizes_at(queries),
                candidate_sizes,
                weights,
                self._left_out_by_query(queries),
                product.eligible,
                found[part],
                scores[part],
                tuple(probes.of(part)),
            )

        run_parts(task, len(rows), _QUERIES_PER_TASK)

    def _left_out_by_query(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`left_out` as the bounds and the columns of a CSR matrix."""
        positions, columns = self.left_out(rows)
        order = np.argsort(positions, kind="stable")
        bounds = np.searchsorted(positions[order], np.arange(len(rows) + 1))
        return bounds, columns[order].astype(np.int64)
