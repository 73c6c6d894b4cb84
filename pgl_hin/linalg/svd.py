"""Truncated singular value decomposition by randomised subspace iteration."""

import numpy as np
from scipy import sparse

from pgl_hin.linalg.dense_products import multiply

_OVERSAMPLING = 16


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of the columns' span. Their small Gram matrix gives it far sooner than QR."""
    values, vectors = np.linalg.eigh((columns.T @ columns).astype(np.float64))
    kept = values > 1e-6 * values.max(initial=0)
    return np.asarray(columns @ (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32))


def truncated_svd(
    matrix: sparse.csr_array | np.ndarray,
    rank: int,
    iterations: int = 4,
    seed: int = 0,
    threads: int | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leading `(left, values, right)`, with `matrix` near `(left * values) @ right.T`.

    There are fewer than `rank` where the others are below a thousandth of the first.

    >>> truncated_svd(np.diag([3.0, 1.0, 2.0]), 2)[1].round(3).tolist()
    [3.0, 2.0]
    """
    transposed = matrix.T if isinstance(matrix, np.ndarray) else matrix.T.tocsr()
    width = min(rank + _OVERSAMPLING, *matrix.shape)
    right = np.random.default_rng(seed).standard_normal((matrix.shape[1], width), np.float32)
    for _ in range(iterations + 1):
        left = _orthonormal(multiply(matrix, _orthonormal(right), threads))
        right = multiply(transposed, left, threads)
    squares, vectors = np.linalg.eigh((right.T @ right).astype(np.float64))
    values = np.sqrt(squares[::-1][:rank].clip(1e-30)).astype(np.float32)
    rotation = vectors[:, ::-1][:, :rank].astype(np.float32)
    return left @ rotation, values, right @ (rotation / values)
