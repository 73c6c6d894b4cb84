"""The compiled loops of `panels.Table`."""

import numpy as np
from numpy import intp, uintp

from pgl_hin.core.compiled import kernel
from pgl_hin.core.compiled.simd import fma, load_like, load_splat, prefetch_to_read, store, zeros_of

_PANEL = 32
_COLUMN_BYTES = 4 * _PANEL
_QUERIES = 8  # Their sums take 16 of the 32 registers.
_PANELS_AT_ONCE = 4
_zeros = zeros_of(_PANEL)


@kernel
def multiply_panels(
    queries: np.ndarray, panels: np.ndarray, first: int, last: int, out: np.ndarray
) -> None:
    """Fill the columns of `out` that belong to some panels. All arrays are C-contiguous float32."""
    (count, width), zero = queries.shape, _zeros()
    query_bytes, out_bytes, tiled = 4 * width, 4 * out.shape[1], count - count % _QUERIES
    for panel in range(first, last):
        values = intp(panels.ctypes.data) + panel * width * _COLUMN_BYTES
        target = intp(out.ctypes.data) + 4 * min(panel * _PANEL, out.shape[1] - _PANEL)
        for query in range(0, tiled, _QUERIES):
            at = intp(queries.ctypes.data) + query * query_bytes
            a = b = c = d = e = f = g = h = zero
            # The first two tiles each fetch half of the next panel.
            upcoming = values + width * (_COLUMN_BYTES + 64 * (query == _QUERIES))
            for column in range(width):
                prefetch_to_read(upcoming + 64 * column)
                x = load_like(zero, values + column * _COLUMN_BYTES)
                a = fma(x, load_splat(zero, at), a)
                b = fma(x, load_splat(zero, at + query_bytes), b)
                c = fma(x, load_splat(zero, at + 2 * query_bytes), c)
                d = fma(x, load_splat(zero, at + 3 * query_bytes), d)
                e = fma(x, load_splat(zero, at + 4 * query_bytes), e)
                f = fma(x, load_splat(zero, at + 5 * query_bytes), f)
                g = fma(x, load_splat(zero, at + 6 * query_bytes), g)
                h = fma(x, load_splat(zero, at + 7 * query_bytes), h)
                at += 4
            at = target + query * out_bytes
            for sums in (a, b, c, d, e, f, g, h):
                store(at, sums)
                at += out_bytes
        for query in range(tiled, count):
            at, a = intp(queries.ctypes.data) + query * query_bytes, zero
            for column in range(width):
                x = load_like(zero, values + column * _COLUMN_BYTES)
                a = fma(x, load_splat(zero, at + 4 * column), a)
            store(target + query * out_bytes, a)


@kernel
def best_of_panels(
    queries: np.ndarray,
    panels: np.ndarray,
    first: int,
    last: int,
    scale: np.ndarray,
    offsets: np.ndarray,
    banned: np.ndarray,
    found: np.ndarray,
    values: np.ndarray,
) -> None:
    """Keep each query's best `product * scale + offset` among some panels, in falling order.

    `values` starts as -inf. `banned` is sorted, and has `query * len(scale) + row` for each pair
    to leave out. A few panels are multiplied at a time, so the products never leave the cache.
    """
    rows, k = len(scale), values.shape[1]
    products = np.empty((len(queries), _PANELS_AT_ONCE * _PANEL), np.float32)
    for start in range(first, last, _PANELS_AT_ONCE):
        count = min(_PANELS_AT_ONCE, last - start)
        multiply_panels(queries, panels[start:], 0, count, products)
        for query in range(len(values)):
            for panel in range(count):
                own = (start + panel) * _PANEL
                base, column = uintp(min(own, rows - _PANEL)), uintp(panel * _PANEL)
                # After the first panels this loop hardly ever finds one. Were its length a
                # constant, it would be unrolled instead of being run on vectors.
                least, better = values[query, k - 1], np.int32(0)
                for lane in range(uintp(panels.shape[2])):
                    value = products[query, column + lane] * scale[base + lane]
                    better = np.int32(better + (value + offsets[base + lane] > least))
                if not better:
                    continue
                for row in range(own, min(own + _PANEL, rows)):
                    value = products[query, column + uintp(row) - base] * scale[row] + offsets[row]
                    if not value > values[query, k - 1]:
                        continue
                    at = np.searchsorted(banned, query * rows + row)
                    if at < len(banned) and banned[at] == query * rows + row:
                        continue
                    at = k - 1
                    while at > 0 and values[query, at - 1] < value:
                        values[query, at] = values[query, at - 1]
                        found[query, at] = found[query, at - 1]
                        at -= 1
                    values[query, at], found[query, at] = value, row
