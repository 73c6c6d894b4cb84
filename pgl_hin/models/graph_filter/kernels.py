"""The compiled loops of a chain, on 32 queries at a time.

Rows of two cache lines halve the time for each query against those of `linalg.sweeps`, because the
end of each short row of the matrix, which the processor cannot foresee, then comes half as often.
"""

import numpy as np
from numpy import uint64

from pgl_hin.core.compiled import float_kernel, kernel
from pgl_hin.core.compiled.simd import fma, load_like, load_splat, prefetch_to_read, store, zeros_of

_zeros = zeros_of(32)
_ROW_BYTES, _LINE = 4 * 32, 64
_CACHED_BYTES = 1 << 24  # Fetching ahead only slows a table that stays in the cache.
_AHEAD = 16
_TILE = 64


@kernel
def sweep(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    needed: np.ndarray,
) -> None:
    """`out = M @ x`, for contiguous rows of 32 float32, and a matrix of float32.

    Unless `needed` is empty, only the rows that it marks are written.
    """
    source, target = np.intp(x.ctypes.data), np.intp(out.ctypes.data)
    weights = np.intp(data.ctypes.data)
    fetches_ahead, last = len(x) * _ROW_BYTES > _CACHED_BYTES, len(indices) - 1
    for row in range(len(out)):
        if len(needed) and not needed[row]:
            continue
        sums = _zeros()
        for entry in range(indptr[row], indptr[row + 1]):
            if fetches_ahead:
                upcoming = source + _ROW_BYTES * np.intp(indices[uint64(min(entry + _AHEAD, last))])
                prefetch_to_read(upcoming)
                prefetch_to_read(upcoming + _LINE)
            at = source + _ROW_BYTES * np.intp(indices[uint64(entry)])
            sums = fma(load_like(sums, at), load_splat(sums, weights + 4 * entry), sums)
        store(target + _ROW_BYTES * row, sums)


@kernel
def push(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    """`out += M.T @ x`, for a few columns. It reads only the rows of M that they reach."""
    for row in range(len(x)):
        for query in range(x.shape[1]):
            value = x[row, query]
            if value != 0:
                for entry in range(indptr[row], indptr[row + 1]):
                    out[uint64(indices[uint64(entry)]), query] += value * data[uint64(entry)]


@kernel
def spread(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    matrix: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """`out += (rows @ matrix).T`, for the indptr, indices and data of two sparse matrices."""
    (bounds, items, values), (indptr, indices, data) = rows, matrix
    for query in range(len(bounds) - 1):
        for own in range(bounds[query], bounds[query + 1]):
            item, value = items[own], values[own]
            for entry in range(indptr[item], indptr[item + 1]):
                out[uint64(indices[uint64(entry)]), query] += value * data[uint64(entry)]


@float_kernel
def add_transposed(columns: np.ndarray, scale: np.ndarray, total: np.ndarray) -> None:
    """`total += columns.T * scale`, in tiles that stay in the nearest cache."""
    for first in range(0, len(scale), _TILE):
        for query in range(len(total)):
            for item in range(uint64(first), uint64(min(first + _TILE, len(scale)))):
                total[query, item] += columns[item, query] * scale[item]


@float_kernel
def add_band_products(
    queries: np.ndarray,
    items: np.ndarray,
    candidates: np.ndarray,
    edges: np.ndarray,
    parts: np.ndarray,
) -> None:
    """Add each band's dot product of a query and its candidates. The last part takes the rest."""
    for query in range(len(candidates)):
        for place in range(candidates.shape[1]):
            item = uint64(candidates[query, place])
            for band in range(len(edges) - 1):
                product = np.float32(0)
                for column in range(uint64(edges[band]), uint64(edges[band + 1])):
                    product += queries[query, column] * items[item, column]
                parts[query, min(band, parts.shape[1] - 1), place] += product


@kernel
def first_distinct(items: np.ndarray, last_row: np.ndarray, out: np.ndarray) -> None:
    """Write each row's first distinct items to `out`. `last_row` holds -1 for each item."""
    for row in range(len(items)):
        count = 0
        for place in range(items.shape[1]):
            item = items[row, place]
            if item >= 0 and last_row[item] != row and count < out.shape[1]:
                out[row, count], last_row[item] = item, row
                count += 1
