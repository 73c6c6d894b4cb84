"""The compiled loop of `panels.Table`."""

import numpy as np
from numpy import intp

from pgl_hin.core.compiled import kernel
from pgl_hin.core.compiled.simd import fma, load_like, load_splat, prefetch_to_read, store, zeros_of

_PANEL = 32
_COLUMN_BYTES = 4 * _PANEL
_QUERIES = 8  # Their sums take 16 of the 32 registers.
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
