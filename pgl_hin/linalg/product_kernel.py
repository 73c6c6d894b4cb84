"""The compiled loop of a sparse matrix times a dense one of any width."""

import numpy as np
from numpy import float32, intp

from pgl_hin.core.compiled import float_kernel
from pgl_hin.core.compiled.simd import fma, load, prefetch_to_read, splat, store

_WIDE, _NARROW = 64, 16  # The columns whose sums fit in eight vector registers, and in two.
_LOOK_AHEAD = 12


@float_kernel
def multiply_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    own: np.ndarray,
    own_weight: float,
    out: np.ndarray,
) -> None:
    """Fill `out` with some CSR rows times `values`, plus `own_weight * own`.

    All three matrices are C-contiguous float32. `own` may be empty, and then counts as zeros.
    """
    width, last_entry = values.shape[1], len(indices) - 1
    wide, row_bytes, has_own = width - width % _WIDE, 4 * width, len(own) > 0
    for row in range(len(out)):
        start, end = indptr[row], indptr[row + 1]
        for first in range(0, wide, _WIDE):
            tile = intp(values.ctypes.data) + 4 * first
            a = b = c = d = e = f = g = h = splat(float32(0))
            for entry in range(start, end):
                at, weight = tile + row_bytes * indices[entry], splat(weights[entry])
                soon = tile + row_bytes * indices[min(entry + _LOOK_AHEAD, last_entry)]
                for line in range(0, 4 * _WIDE, 64):
                    prefetch_to_read(soon + line)
                a, b = fma(weight, load(at), a), fma(weight, load(at + 32), b)
                c, d = fma(weight, load(at + 64), c), fma(weight, load(at + 96), d)
                e, f = fma(weight, load(at + 128), e), fma(weight, load(at + 160), f)
                g, h = fma(weight, load(at + 192), g), fma(weight, load(at + 224), h)
            at = intp(out.ctypes.data) + 4 * first + row_bytes * row
            for sums in (a, b, c, d, e, f, g, h):
                store(at, sums)
                at += 32
        if width >= _NARROW:
            for column in range(wide, width, _NARROW):
                # The last tile moves back to end with the row, and computes some sums again.
                first = min(column, width - _NARROW)
                tile = intp(values.ctypes.data) + 4 * first
                a = b = splat(float32(0))
                for entry in range(start, end):
                    at, weight = tile + row_bytes * indices[entry], splat(weights[entry])
                    soon = tile + row_bytes * indices[min(entry + _LOOK_AHEAD, last_entry)]
                    prefetch_to_read(soon + 4 * _NARROW - 1)
                    prefetch_to_read(soon)
                    a, b = fma(weight, load(at), a), fma(weight, load(at + 32), b)
                at = intp(out.ctypes.data) + 4 * first + row_bytes * row
                store(at, a)
                store(at + 32, b)
        else:
            for column in range(width):
                out[row, column] = 0
            for entry in range(start, end):
                soon = row_bytes * indices[min(entry + _LOOK_AHEAD, last_entry)]
                prefetch_to_read(intp(values.ctypes.data) + soon)
                source, factor = indices[entry], weights[entry]
                for column in range(width):
                    out[row, column] += factor * values[source, column]
        if has_own:
            for column in range(width):
                out[row, column] += float32(own_weight) * own[row, column]
