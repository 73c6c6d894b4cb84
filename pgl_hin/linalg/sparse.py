"""Sparse matrices along meta-paths, and what the mining methods do with them."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import require_memory
from pgl_hin.graph import HeteroGraph, MetaPath

_BYTES_PER_ENTRY = 32  # This covers a product, its transpose, and room to work.
_CHECKED_FROM = 1 << 22
_SAMPLED_ROWS = 256


def inverse(values: np.ndarray) -> np.ndarray:
    """1 / values, and 0 for 0."""
    values = np.asarray(values, float)
    return np.asarray(np.divide(1, values, out=np.zeros_like(values), where=values > 0))


def shares(values: np.ndarray, axis: int) -> np.ndarray:
    """The values scaled to sum to 1 along an axis. Where they sum to 0, they stay 0."""
    return np.asarray(values * inverse(values.sum(axis=axis, keepdims=True)))


def scaled(
    matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray | None = None
) -> sparse.csr_array:
    """Each entry times the factors of its row and column. The result shares the index arrays."""
    data = matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    data = data if columns is None else data * columns[matrix.indices]
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def entries_of_rows(matrix: sparse.csr_array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of some rows, its row's position in `rows` and its place in `matrix.data`.

    SciPy's own indexing takes ten times as long for a few rows.
    """
    starts = matrix.indptr[rows]
    counts = matrix.indptr[rows + 1] - starts
    positions = np.repeat(np.arange(len(rows)), counts)
    return positions, np.arange(len(positions)) + (starts + counts - counts.cumsum())[positions]


def transitions(matrix: sparse.csr_array) -> sparse.csr_array:
    """The probabilities of a step along each edge. The row of a dead end sums to 0."""
    return scaled(matrix, inverse(matrix.sum(axis=1, dtype=float)))


def hop_matrices(path: MetaPath, graph: HeteroGraph) -> list[sparse.csr_array]:
    """The float64 weights of each hop of a path."""
    return [hop.matrix(graph).astype(float) for hop in path.hops]


def product(matrices: Sequence[sparse.csr_array], path: MetaPath | str) -> sparse.csr_array:
    """Multiply the matrices of a path from the left, refusing a step that would not fit."""
    result, *others = matrices
    for matrix in others:
        _require_room(result, matrix, path)
        result = result @ matrix
    return sparse.csr_array(result)


def _require_room(left: sparse.csr_array, right: sparse.csr_array, path: MetaPath | str) -> None:
    # A row of the product has at most one entry for each walk of two steps, and for each column.
    onward = np.diff(right.indptr)[left.indices]
    walks_before = np.append(0, np.cumsum(onward, dtype=float))
    bounds = np.minimum(np.diff(walks_before[left.indptr]), right.shape[1])
    bound = bounds.sum()
    if bound <= _CHECKED_FROM:
        return
    # Walks that end on the same node merge. A sample of rows shows what share of the bound is left.
    rows = np.random.default_rng(0).choice(len(bounds), _SAMPLED_ROWS, p=bounds / bound)
    entries = bound * np.mean([(left[[row]] @ right).nnz / bounds[row] for row in rows])
    require_memory(
        int(entries * _BYTES_PER_ENTRY),
        f"The product along {path}, of about {entries:,.0f} entries,",
        "Use a shorter path, or one that avoids nodes with very many edges.",
    )


def first_half(path: MetaPath, graph: HeteroGraph, method: str) -> list[sparse.csr_array]:
    """The hops up to the middle type of a path that comes back the way it went."""
    matrices, types = hop_matrices(path, graph), path.node_types
    half = len(matrices) // 2
    out_and_back = zip(matrices[:half], reversed(matrices), strict=False)
    if types != types[::-1]:
        cause = "does not read the same backwards"
    elif len(matrices) % 2:
        cause = "has no middle type"
    elif any((out != back.T).nnz for out, back in out_and_back):
        cause = "comes back over other edges than it goes out on"
    else:
        return matrices[:half]
    raise BadInputError(
        f"{method} needs a symmetric meta-path such as author-paper-author, and {path} {cause}. "
        "Change it, or use path_random_walk."
    )
