"""The compiled loop of a sparse matrix times a dense one of any width."""

import numpy as np

from pgl_hin.core.compiled import float_kernel


@float_kernel
def multiply_rows(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, dense: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with the product of some CSR rows and `dense`."""
    width = dense.shape[1]
    for row in range(len(out)):
        entry, end = indptr[row], indptr[row + 1]
        for column in range(width):
            out[row, column] = 0
        # Four rows at a time overlap their cache misses, and write the sum a quarter as often.
        while entry + 4 <= end:
            a, b, c, d = indices[entry], indices[entry + 1], indices[entry + 2], indices[entry + 3]
            wa, wb, wc, wd = data[entry], data[entry + 1], data[entry + 2], data[entry + 3]
            for column in range(width):
                first = wa * dense[a, column] + wb * dense[b, column]
                out[row, column] += first + wc * dense[c, column] + wd * dense[d, column]
            entry += 4
        for rest in range(entry, end):
            source, weight = indices[rest], data[rest]
            for column in range(width):
                out[row, column] += weight * dense[source, column]
