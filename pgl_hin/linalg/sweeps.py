"""Repeated products of one sparse matrix with a few dense columns."""

import math

import numpy as np
from scipy import sparse

from pgl_hin.core.arrays import aligned_zeros

WIDTH = 16
"""So many float32 columns fill a cache line, and take the compiled product."""
COMPILED_FROM = 1 << 15  # With fewer entries, SciPy ends before numba has started.


class Sweep:
    """A sparse matrix M to multiply by. Callers bring their own arrays, so threads may share it."""

    def __init__(self, matrix: sparse.sparray) -> None:
        self.matrix = sparse.csr_array(matrix)

    def __call__(
        self, x: np.ndarray, out: np.ndarray, factor: float = 1, kept: float | np.ndarray = 0
    ) -> np.ndarray:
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
        """Solve `x = M @ x + start`, where no eigenvalue of M is larger in size than `radius`.

        If the eigenvalues are `real`, Chebyshev's recurrence is used, which needs far fewer rounds.
        It mixes each new iterate with the one before the last, by a weight that changes each round.
        """
        rate = radius / (1 + math.sqrt(1 - radius**2)) if real else radius
        rounds = math.ceil(math.log(tolerance / 2) / math.log(rate)) if radius else 0
        previous, x = aligned_zeros((2, *start.shape), start.dtype)
        x[:] = start
        marked, weight = np.flatnonzero(start.any(axis=1)), 1.0
        for number in range(rounds):
            if real:
                weight = 1 / (1 - radius**2 * (weight / 4 if number else 1 / 2))
            previous, x = x, self(x, out=previous, factor=weight, kept=1 - weight)
            x[marked] += weight * start[marked]
        return np.asarray(x.clip(0))
