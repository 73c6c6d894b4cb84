"""Linear maps from histories to item scores. None is held as an items-by-items dense matrix.

A step has several components, such as the powers of a matrix or the bands of a spectrum. Tuning
needs each of them on a few candidates (`parts`), and serving needs their weighted sum on all items.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pgl_hin.core.arrays import aligned_zeros
from pgl_hin.core.runtime import slices
from pgl_hin.linalg import sweeps
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.linalg.sparse import scaled

WIDTH = 32
"""How many queries share one pass over a matrix."""
_PADDED_FROM = 6  # fewer queries are faster in their own columns than in a full sweep's
_POWER_ITERATIONS = 8
_ALL = np.zeros(0, bool)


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
    items: np.ndarray | None = None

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
        entries = (starts[0] if self.items is None else starts[0][:, self.items]).tocoo()
        total[entries.row, entries.col] += entries.data * scale[entries.col]

    def to(self, items: np.ndarray, powers: int) -> "Direct":
        """The step whose `add_to` is for some items only, and for at most so many `powers`."""
        return Direct(self.reach[items], items)


class Chain:
    """A product of sparse matrices that is never formed.

    Component k applies the `hops` k + 1 times, and then the `ending` once.
    """

    def __init__(
        self, hops: Sequence[sparse.csr_array], ending: Sequence[sparse.csr_array] = ()
    ) -> None:
        self.hops = [hop.astype(np.float32, copy=False) for hop in (*hops, *ending)]
        self._transposed = [hop.T.tocsr() for hop in self.hops]
        self._repeated, self._ending = range(len(hops)), range(len(hops), len(self.hops))
        self._is_large = sum(hop.nnz for hop in self.hops) >= sweeps.COMPILED_FROM
        self.reach = np.diff(self._transposed[-1].indptr) > 0

    def to(self, items: np.ndarray, powers: int) -> "Chain":
        hops, ending = self.hops[: len(self._repeated)], self.hops[len(self._repeated) :]
        if ending:
            return Chain(hops, [*ending[:-1], ending[-1][:, items]])
        if powers == 1:
            return Chain([*hops[:-1], hops[-1][:, items]])
        return Chain(hops, [sparse.eye_array(len(self.reach), format="csr")[:, items]])

    def _sweep(self, columns: np.ndarray, hops: range, needed: np.ndarray = _ALL) -> np.ndarray:
        """Only the `needed` rows of the result are sure to be set."""
        for hop in hops:
            if not self._is_large:
                columns = self._transposed[hop] @ columns
                continue
            from pgl_hin.models.graph_filter.kernels import push, sweep

            if columns.shape[1] == WIDTH:
                matrix = self._transposed[hop]
                result = aligned_zeros((matrix.shape[0], WIDTH), used=())
                sweep(
                    matrix.indptr,
                    matrix.indices,
                    matrix.data,
                    columns,
                    result,
                    needed if hop == hops[-1] else _ALL,
                )
            else:
                matrix = self.hops[hop]
                result = np.zeros((matrix.shape[1], columns.shape[1]), np.float32)
                push(matrix.indptr, matrix.indices, matrix.data, columns, result)
            columns = result
        return columns

    def _start(
        self, history: sparse.csr_array, some: slice, needed: np.ndarray = _ALL
    ) -> np.ndarray:
        """The hops applied once to at most `WIDTH` rows, which come back as columns."""
        count, first = some.stop - some.start, self.hops[0]
        if not self._is_large or count < _PADDED_FROM:
            columns = np.zeros((first.shape[0], count), np.float32)
            return self._sweep(_added(columns, history, some), self._repeated, needed)
        bounds = history.indptr[some.start : some.stop + 1]
        items = history.indices[bounds[0] : bounds[-1]]
        if (first.indptr[items + 1] - first.indptr[items]).sum() > first.nnz:
            columns = aligned_zeros((first.shape[0], WIDTH))
            return self._sweep(_added(columns, history, some), self._repeated, needed)
        from pgl_hin.models.graph_filter.kernels import spread

        # Short histories touch a small part of the first matrix, so it need not be swept.
        columns = aligned_zeros((first.shape[1], WIDTH))
        rows = bounds, history.indices, history.data
        spread(rows, (first.indptr, first.indices, first.data), columns)
        return self._sweep(columns, self._repeated[1:], needed)

    def parts(self, history: sparse.csr_array, candidates: np.ndarray, count: int) -> np.ndarray:
        parts = np.empty((len(candidates), count, candidates.shape[1]), np.float32)
        for some in slices(len(candidates), WIDTH):
            own_column = np.arange(some.stop - some.start)[:, None]
            listed = np.zeros(len(self.reach), bool)
            listed[candidates[some]] = True
            for power in range(count):
                # The last hop of all need only reach the candidates.
                needed = listed if power == count - 1 and not self._ending else _ALL
                if not power:
                    columns = self._start(history, some, needed)
                else:
                    columns = self._sweep(columns, self._repeated, needed)
                ended = self._sweep(columns, self._ending, listed)
                parts[some, power] = ended[candidates[some], own_column]
        return parts

    def add_to(
        self, total: np.ndarray, starts: Sequence[sparse.csr_array], scale: np.ndarray
    ) -> None:
        for some in slices(len(total), WIDTH):
            # By Horner's rule, all the powers together cost as much as the highest.
            columns = self._start(starts[-1], some)
            for start in reversed(starts[:-1]):
                columns = self._sweep(_added(columns, start, some), self._repeated)
            columns = self._sweep(columns, self._ending)
            if self._is_large and columns.shape[1] == WIDTH:
                from pgl_hin.models.graph_filter.kernels import add_transposed

                add_transposed(columns, scale, total[some])
            else:
                total[some] += columns.T * scale


def _added(columns: np.ndarray, matrix: sparse.csr_array, some: slice) -> np.ndarray:
    """`columns`, to which some rows of a sparse matrix have been added as columns."""
    bounds = matrix.indptr[some.start : some.stop + 1]
    entries = slice(bounds[0], bounds[-1])
    owners = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    columns[matrix.indices[entries], owners] += matrix.data[entries]
    return columns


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

    def bands(self, count: int) -> np.ndarray:
        """Which of `count` weights each column takes. The last stands for any further bands."""
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges)).clip(max=count - 1)

    def parts(self, history: sparse.csr_array, candidates: np.ndarray, count: int) -> np.ndarray:
        from pgl_hin.models.graph_filter.kernels import add_band_products

        queries = multiply(history, self.left, threads=1)
        parts = np.zeros((len(candidates), count, candidates.shape[1]), np.float32)
        add_band_products(queries, self.right, candidates, np.array(self.edges), parts)
        return parts


Step = Direct | Chain | LowRank
