"""Sparse matrices along meta-paths, and what the mining methods do with them."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import require_memory
from pgl_hin.graph import HeteroGraph, MetaPath

_BYTES_PER_ENTRY = 32  # a product, its transpose, and room to work
_CHECKED_FROM = 1 << 22
_SAMPLED_ROWS = 256


def inverse(values: np.ndarray) -> np.ndarray:
    """1 / values, and 0 for 0."""
    values = np.asarray(values, float)
    return np.asarray(np.divide(1, values, out=np.zeros_like(values), where=values > 0))


def shares(values: np.ndarray, axis: int) -> np.ndarray:
    """Scaled to sum to 1 along an axis. Zeros stay."""
    return np.asarray(values * inverse(values.sum(axis=axis, keepdims=True)))


def scaled(matrix: Any, rows: np.ndarray, columns: np.ndarray | None = None) -> sparse.csr_array:
    data = matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    data = data if columns is None else data * columns[matrix.indices]
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def transitions(matrix: Any) -> sparse.csr_array:
    """Rows that sum to 1, or to 0 at a dead end."""
    return scaled(matrix, inverse(matrix.sum(axis=1, dtype=float)))


def hop_matrices(path: MetaPath, graph: HeteroGraph) -> list[sparse.csr_array]:
    return [hop.matrix(graph).astype(float) for hop in path.hops]


def product(matrices: Sequence[Any], path: object) -> sparse.csr_array:
    """From the left. A step is refused before it starts if its result would not fit."""

    def times(left: Any, right: Any) -> Any:
        work = np.append(0, np.cumsum(np.diff(right.indptr)[left.indices], dtype=float))
        work = np.minimum(np.diff(work[left.indptr]), right.shape[1])
        if (most := work.sum()) > _CHECKED_FROM:  # a bound; some rows show how much of it merges
            rows = np.random.default_rng(0).choice(len(work), _SAMPLED_ROWS, p=work / most)
            share = np.mean([(left[[row]] @ right).nnz / work[row] for row in rows])
            require_memory(
                int(most * share * _BYTES_PER_ENTRY),
                f"The product along {path}, of about {most * share:,.0f} entries,",
                "Use a shorter path, or one that avoids nodes with very many edges.",
            )
        return left @ right

    return sparse.csr_array(reduce(times, matrices))


def first_half(path: MetaPath, graph: HeteroGraph, method: str) -> list[sparse.csr_array]:
    """The hops up to the middle type of a path that comes back the way it went."""
    matrices, types = hop_matrices(path, graph), path.node_types
    half = len(matrices) // 2
    if types != types[::-1]:
        cause = "does not read the same backwards"
    elif len(matrices) % 2:
        cause = "has no middle type"
    elif any(
        (out != back.T).nnz for out, back in zip(matrices[:half], matrices[::-1], strict=False)
    ):
        cause = "comes back over other edges than it goes out on"
    else:
        return matrices[:half]
    raise BadInputError(
        f"{method} needs a symmetric meta-path such as author-paper-author, and {path} {cause}. "
        "Change it, or use path_random_walk."
    )
