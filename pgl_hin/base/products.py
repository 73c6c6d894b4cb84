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
_EXPANSIONS_PER_TASK = 4096
# Grouping twins pays only if it leaves at most this share of the nodes, and if an entry of a query
# leads to so many candidates.
_MOST_DISTINCT, _LEAST_WALKS_PER_ENTRY = 0.8, 32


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
    half: sparse.csr_array | None = None
    """If the product is `half @ half.T`, that matrix. Its equal rows must have equal sizes."""

    def sizes_at(self, rows: np.ndarray) -> np.ndarray:
        """Without `sizes`, each node has one half, so that a score is divided by 1."""
        return np.full(len(rows), 0.5) if self.sizes is None else self.sizes[rows]

    def among(self, nodes: np.ndarray) -> "Term":
        """A term that has a `half`, for only these queries and candidates."""
        assert self.half is not None
        half = self.half[nodes]
        return Term(lambda rows: half[rows], half.T.tocsr(), self.sizes_at(nodes))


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

    @cached_property
    def twins(self) -> "Twins | None":
        """The groups of nodes that all terms treat alike, if there are enough to gain by."""
        from pgl_hin.linalg.equal_rows import equal_rows

        halves = [term.half for term in self.terms]
        if any(half is None for half in halves):
            return None
        degrees = np.concatenate([np.diff(term.right.indptr) for term in self.terms]).astype(float)
        if np.square(degrees).sum() < _LEAST_WALKS_PER_ENTRY * degrees.sum():
            return None
        groups, firsts = equal_rows(sparse.hstack(halves, format="csr"))
        eligible = self.eligible[firsts]
        if len(firsts) > _MOST_DISTINCT * len(groups) or (eligible[groups] != self.eligible).any():
            return None
        scores = ProductScores([term.among(firsts) for term in self.terms], self.weights, eligible)
        members = sparse.csr_array((self.eligible, (groups, np.arange(len(groups)))))
        return Twins(groups, _csr_parts(members)[:2], scores)


@dataclass
class Twins:
    """Groups of nodes with the same scores, such as all authors with one paper at one venue."""

    groups: np.ndarray
    """The group of each node. Groups are in the order of their first nodes, which settles ties."""
    members: tuple[np.ndarray, np.ndarray]
    """The CSR bounds and columns of each group's nodes."""
    scores: ProductScores
    """Groups by groups."""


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
        elif self.seen is None and not len(probes.candidates) and product.twins:
            self._fill_by_twins(product.twins, rows, found, scores)
        else:
            self._fill_compiled(rows, found, scores, probes)

    def _fill_by_twins(
        self, twins: Twins, rows: np.ndarray, found: np.ndarray, scores: np.ndarray
    ) -> None:
        """Search once for each group of queries, among the groups of candidates."""
        from pgl_hin.linalg.sparse_search import best_of_twins

        asked, lists = np.unique(twins.groups[rows], return_inverse=True)
        # The best k nodes lie in the best k groups, or in one more if the query is left out.
        shape = len(asked), found.shape[1] + self.same_type
        best = np.empty(shape, np.int64), np.empty(shape, np.float32)
        ProductSearch(twins.scores)._fill_compiled(asked, *best, Probes.none(len(asked)))
        left_out = rows.astype(np.int64) if self.same_type else np.full(len(rows), -1)

        def task(part: slice) -> None:
            best_of_twins(
                left_out[part], lists[part], *best, twins.members, found[part], scores[part]
            )

        run_parts(task, len(rows), _EXPANSIONS_PER_TASK)

    def _fill_compiled(
        self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray, probes: Probes
    ) -> None:
        from pgl_hin.linalg.sparse_search import best_of_products

        product = self.scores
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
