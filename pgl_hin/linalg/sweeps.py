"""Repeated products of one sparse matrix with a few dense columns."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from pgl_hin.core.arrays import aligned_zeros

WIDTH = 16
"""So many float32 columns fill a cache line, and take the compiled product."""
COMPILED_FROM = 1 << 15  # with fewer entries, SciPy ends sooner than numba starts


class Sweep:
    def __init__(self, matrix: Any) -> None:
        self.matrix = sparse.csr_array(matrix)

    def __call__(self, x: np.ndarray, out: np.ndarray, factor: float = 1, kept: Any = 0) -> Any:
        """Set `out = factor * M @ x + kept * out`, where `kept` is a number or one for each row."""
        matrix, kept = self.matrix, np.broadcast_to(np.asarray(kept, out.dtype), len(out))
        fits = all(a.shape[1] == WIDTH and a.flags.c_contiguous for a in (x, out))
        if fits and matrix.nnz >= COMPILED_FROM and matrix.dtype == x.dtype == np.float32:
            from pgl_hin.linalg.sweep_kernel import multiply_add

            multiply_add(matrix.indptr, matrix.indices, matrix.data, x, float(factor), out, kept)
        else:
            out *= kept[:, None]
            out += factor * (matrix @ x)
        return out

    def fixed_point(
        self, start: np.ndarray, radius: float, tolerance: float, real: bool
    ) -> np.ndarray:
        """The x with `x = M @ x + start`, for an M that shrinks by `radius` or more.

        If its eigenvalues are `real`, Chebyshev's recurrence needs far fewer rounds.
        """
        rate = radius / (1 + math.sqrt(1 - radius**2)) if real else radius
        previous, x = aligned_zeros((2, *start.shape), start.dtype)
        x[:], marked, weight = start, np.flatnonzero(start.any(axis=1)), 1.0
        for number in range(math.ceil(math.log(tolerance / 2) / math.log(rate)) if radius else 0):
            if real:
                weight = 1 / (1 - radius**2 * (weight / 4 if number else 1 / 2))
            previous, x = x, self(x, previous, weight, 1 - weight)
            x[marked] += weight * start[marked]
        return np.asarray(x.clip(0))
