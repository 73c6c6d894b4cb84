"""Linear maps from histories to item scores. None is held as an items-by-items dense matrix.

A step has several components, such as the powers of a matrix or the bands of a spectrum. Tuning
needs each of them on a few candidates (`parts`), and serving needs their weighted sum on all items.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from pgl_hin.core.arrays import aligned_zeros
from pgl_hin.core.runtime import slices
from pgl_hin.linalg.sparse import scaled
from pgl_hin.linalg.sweeps import WIDTH, Sweep

_PADDED_FROM = 4  # fewer queries are faster in their own columns than in a full sweep's
_SPARSE_ENTRY_COST = 4  # one term of a sparse product takes as long as so many entries of a sweep
_POWER_ITERATIONS = 8


def normalised(matrix: sparse.csr_array, row_power: float, column_power: float) -> sparse.csr_array:
    """Each entry divided by those powers of its row's and its column's sums."""
    rows, columns = (matrix.sum(axis=axis, dtype=float) for axis in (1, 0))
    rows[rows == 0], columns[columns == 0] = 1, 1
    factors = (rows**-row_power).astype(np.float32), (columns**-column_power).astype(np.float32)
    return scaled(matrix.astype(np.float32, copy=False), *factors)


def with_unit_norm(matrix: sparse.csr_array) -> sparse.csr_array:
    """Scaled to a largest singular value near 1, so that weights carry over to a grown graph."""
    if not matrix.nnz:
        return matrix
    vector, length = np.full(matrix.shape[1], matrix.shape[1] ** -0.5, np.float32), 1.0
    for _ in range(_POWER_ITERATIONS):
        vector = matrix.T @ (matrix @ vector)
        length = float(np.linalg.norm(vector))
        vector /= length
    return sparse.csr_array(
        (matrix.data * np.float32(length**-0.5), matrix.indices, matrix.indptr), matrix.shape
    )


def band_edges(rank: int) -> list[int]:
    """Where a spectrum's bands start and end: 0, 4, 16, 32, 64 and so on, up to the rank."""
    doubling = [16 << power for power in range(rank.bit_length())]
    return [edge for edge in (0, 4, *doubling) if edge < rank] + [rank]


@dataclass(frozen=True)
class Direct:
    """The history's own items: what was viewed may be bought."""

    reach: np.ndarray
    """Which items the step can give a score to."""

    def parts(self, history: sparse.csr_array, candidates: np.ndarray, count: int) -> np.ndarray:
        """Queries by `count` components by each query's candidates."""
        owners = np.repeat(np.arange(len(candidates)), candidates.shape[1])
        parts = np.zeros((len(candidates), count, candidates.shape[1]), np.float32)
        parts[:, 0] = history[owners, candidates.ravel()].reshape(candidates.shape)
        return parts

    def add_to(
        self, total: np.ndarray, starts: Sequence[sparse.csr_array], scale: np.ndarray
    ) -> None:
        """Add each component's map of its own start to `total`, with a `scale` for each item."""
        entries = starts[0].tocoo()
        total[entries.row, entries.col] += entries.data * scale[entries.col]


class Chain:
    """A product of sparse matrices that is never formed. Component k applies it k + 1 times."""

    def __init__(self, hops: Sequence[sparse.csr_array]) -> None:
        self._first = hops[0]
        self._sweeps = [Sweep(hop.T.tocsr()) for hop in hops]
        self.reach = np.diff(self._sweeps[-1].matrix.indptr) > 0

    def _sweep(self, columns: np.ndarray, first_hop: int = 0) -> np.ndarray:
        for sweep in self._sweeps[first_hop:]:
            columns = sweep(columns, aligned_zeros((sweep.matrix.shape[0], columns.shape[1])))
        return columns

    def _start(self, history: sparse.csr_array) -> np.ndarray:
        """The chain applied once to at most `WIDTH` rows, which come back as columns."""
        bounds, items = self._first.indptr, history.indices
        terms = (bounds[items + 1] - bounds[items]).sum()
        stays_sparse = terms * _SPARSE_ENTRY_COST < self._first.nnz
        entries = (history @ self._first if stays_sparse else history).tocoo()
        count = history.shape[0]
        columns = aligned_zeros((entries.shape[1], WIDTH if count >= _PADDED_FROM else count))
        columns[entries.col, entries.row] = entries.data
        return self._sweep(columns, first_hop=1 if stays_sparse else 0)

    def parts(self, history: sparse.csr_array, candidates: np.ndarray, count: int) -> np.ndarray:
        parts = np.empty((len(candidates), count, candidates.shape[1]), np.float32)
        for some in slices(len(candidates), WIDTH):
            own_column = np.arange(some.stop - some.start)[:, None]
            columns = self._start(history[some])
            for power in range(count):
                if power:
                    columns = self._sweep(columns)
                parts[some, power] = columns[candidates[some], own_column]
        return parts

    def add_to(
        self, total: np.ndarray, starts: Sequence[sparse.csr_array], scale: np.ndarray
    ) -> None:
        for some in slices(len(total), WIDTH):
            # By Horner's rule, all the powers together cost as much as the highest.
            columns = self._start(starts[-1][some])
            for start in reversed(starts[:-1]):
                entries = start[some].tocoo()
                columns[entries.col, entries.row] += entries.data
                columns = self._sweep(columns)
            total[some] += np.multiply(columns.T[: some.stop - some.start], scale, order="C")


@dataclass(frozen=True)
class LowRank:
    """`history @ left @ right.T`, whose components are bands of the columns."""

    left: np.ndarray
    right: np.ndarray
    edges: Sequence[int]
    """Where the bands start and end."""

    @cached_property
    def reach(self) -> np.ndarray:
        return np.asarray(self.right.any(axis=1))

    def gains(self, weights: Sequence[float]) -> np.ndarray:
        """A weight for each column. The last of `weights` stands for any further bands."""
        bands = np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))
        return np.array(weights, np.float32)[np.minimum(bands, len(weights) - 1)]

    def parts(self, history: sparse.csr_array, candidates: np.ndarray, count: int) -> np.ndarray:
        queries = history @ self.left
        parts = np.zeros((len(candidates), count, candidates.shape[1]), np.float32)
        for some in slices(len(candidates), WIDTH):
            vectors = self.right[candidates[some]]
            for band, (first, last) in enumerate(pairwise(self.edges)):
                products = vectors[:, :, first:last] @ queries[some, first:last, None]
                parts[some, min(band, count - 1)] += products[:, :, 0]
        return parts


Step = Direct | Chain | LowRank
