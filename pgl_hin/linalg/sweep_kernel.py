"""A sparse matrix times a narrow dense one, with each row's sums held in registers."""

import numpy as np
from numpy import uint64

from pgl_hin.core.compiled import kernel
from pgl_hin.core.compiled.simd import VECTOR_BYTES, fma, load, prefetch_to_read, splat, store

_AHEAD = 24


@kernel
def multiply_add(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    x: np.ndarray,
    factor: float,
    out: np.ndarray,
    kept: np.ndarray,
) -> None:
    """`out = factor * M @ x + kept[:, None] * out`, for rows of two vectors of float32."""
    source, target = np.intp(x.ctypes.data), np.intp(out.ctypes.data)
    scale, last = splat(np.float32(factor)), len(indices) - 1
    for row in range(len(out)):
        low = high = splat(np.float32(0))
        for entry in range(indptr[row], indptr[row + 1]):
            upcoming = indices[uint64(min(entry + _AHEAD, last))]
            prefetch_to_read(source + 2 * VECTOR_BYTES * np.intp(upcoming))
            at = source + 2 * VECTOR_BYTES * np.intp(indices[uint64(entry)])
            weight = splat(data[uint64(entry)])
            low, high = fma(load(at), weight, low), fma(load(at + VECTOR_BYTES), weight, high)
        at, own = target + 2 * VECTOR_BYTES * row, splat(kept[row])
        store(at, fma(low, scale, load(at) * own))
        store(at + VECTOR_BYTES, fma(high, scale, load(at + VECTOR_BYTES) * own))
