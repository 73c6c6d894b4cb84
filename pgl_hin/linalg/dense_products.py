"""A sparse matrix times a dense one, on several threads."""

import numpy as np
from scipy import sparse

from pgl_hin.core.runtime import map_tasks, thread_count

_COMPILED_FROM = 1 << 22  # with fewer multiplications, SciPy ends sooner than numba starts
_TASKS_PER_THREAD = 4


def multiply(
    matrix: sparse.csr_array | np.ndarray, dense: np.ndarray, threads: int | None = None
) -> np.ndarray:
    """`matrix @ dense` in float32.

    >>> multiply(sparse.csr_array([[0, 2.0]]), np.array([[1.0, 2.0], [3.0, 4.0]])).tolist()
    [[6.0, 8.0]]
    """
    dense = np.ascontiguousarray(dense, np.float32)
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix.astype(np.float32, copy=False) @ dense)
    matrix = sparse.csr_array(matrix, dtype=np.float32)
    if matrix.nnz * dense.shape[1] < _COMPILED_FROM or matrix.shape[1] != len(dense):
        return np.asarray(matrix @ dense)
    from pgl_hin.linalg.product_kernel import multiply_rows

    result = np.empty((matrix.shape[0], dense.shape[1]), np.float32)
    # The tasks get equal numbers of entries, since a few rows may hold most of them.
    entries = np.linspace(0, matrix.nnz, thread_count(threads) * _TASKS_PER_THREAD + 1)
    bounds = np.append(np.searchsorted(matrix.indptr, entries[:-1]), len(result))

    def task(number: int) -> None:
        first, last = bounds[number : number + 2]
        indptr = matrix.indptr[first : last + 1]
        multiply_rows(
            indptr, matrix.indices, matrix.data, dense, dense[:0], 0.0, result[first:last]
        )

    map_tasks(task, range(len(bounds) - 1), threads)
    return result
