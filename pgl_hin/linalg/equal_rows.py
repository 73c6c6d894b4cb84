"""Finds the rows of a sparse matrix that are copies of each other."""

import numpy as np
from numpy import uint64
from scipy import sparse

from pgl_hin.core.compiled import helper, kernel
from pgl_hin.core.compiled.rng import GOLDEN, mix


def equal_rows(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The group of each row, and the first row of each group, in rising order.

    The rows of a group store the same entries in the same order, so even the rounding of a sum over
    them is the same.

    >>> groups, firsts = equal_rows(sparse.csr_array([[0, 2], [1, 0], [0, 2], [0, 3]]))
    >>> groups.tolist(), firsts.tolist()
    ([0, 1, 0, 2], [0, 1, 3])
    """
    bounds, columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    groups, firsts = _group(bounds, columns, matrix.data.astype(np.float64).view(np.int64))
    return groups, firsts


@helper
def _are_equal(bounds: np.ndarray, columns: np.ndarray, bits: np.ndarray, a: int, b: int) -> bool:
    if bounds[a + 1] - bounds[a] != bounds[b + 1] - bounds[b]:
        return False
    shift = bounds[b] - bounds[a]
    for entry in range(bounds[a], bounds[a + 1]):
        if columns[entry] != columns[entry + shift] or bits[entry] != bits[entry + shift]:
            return False
    return True


@kernel
def _group(
    bounds: np.ndarray, columns: np.ndarray, bits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows, count = len(bounds) - 1, 0
    groups, firsts = np.empty(rows, np.int64), np.empty(rows, np.int64)
    table = np.full(2 * rows + 1, -1)  # A hash table of groups, with linear probing.
    for row in range(rows):
        code = uint64(0)
        for entry in range(bounds[row], bounds[row + 1]):
            code = mix(code + uint64(columns[entry]) * GOLDEN + uint64(bits[entry]))
        slot = np.int64(code % uint64(len(table)))
        while table[slot] >= 0 and not _are_equal(bounds, columns, bits, row, firsts[table[slot]]):
            slot = (slot + 1) % len(table)
        if table[slot] < 0:
            table[slot], firsts[count] = count, row
            count += 1
        groups[row] = table[slot]
    return groups, firsts[:count]
