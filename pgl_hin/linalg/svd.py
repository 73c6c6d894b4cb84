"""Truncated singular value decomposition by randomised subspace iteration."""

from contextlib import suppress

import numpy as np
from scipy import sparse

from pgl_hin.linalg.dense_products import multiply

_OVERSAMPLING = 16
_MOST_CONDITION, _MOST_PRODUCTS = 30, 4
_MOST_CHOLESKY_CONDITION, _POWER_STEPS = 200, 6


def _largest_eigenvalue(symmetric: np.ndarray) -> float:
    """A rough one, from a few steps of the power method."""
    vector, length = np.ones(len(symmetric)), 0.0
    for _ in range(_POWER_STEPS):
        length = float(np.linalg.norm(vector := symmetric @ vector))
        vector /= length or 1
    return length or np.inf


def _orthonormal(columns: np.ndarray) -> tuple[np.ndarray, float]:
    """A basis of the columns' span, and their condition number.

    Their small Gram matrix gives the basis far sooner than QR. Its Cholesky factor is five times
    sooner again than its eigenvectors, but those can leave out what is linearly dependent.
    """
    gram = (columns.T @ columns).astype(np.float64)
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(np.linalg.cholesky(gram)).T
        condition = np.sqrt(_largest_eigenvalue(gram) * _largest_eigenvalue(inverse @ inverse.T))
        if condition < _MOST_CHOLESKY_CONDITION:
            return columns @ inverse.astype(np.float32), float(condition)
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-6 * values.max(initial=0)
    basis = columns @ (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)
    return basis, float(np.sqrt(values[-1] / values[kept][0])) if kept.any() else np.inf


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
    columns = np.random.default_rng(seed).standard_normal((matrix.shape[1], width), np.float32)
    if 2 * width > matrix.shape[1]:  # With more rows, random columns are nearly orthogonal.
        columns, _ = _orthonormal(columns)
    # A new basis costs more than a sparse product. Where the leading singular values are close, as
    # in a normalised graph, the columns stay apart for several products without one.
    products, allowed, since_basis = 2 * iterations + 1, 1, 0
    for number in range(products):
        columns = multiply(transposed if number % 2 else matrix, columns, threads)
        since_basis += 1
        # A basis on the shorter side is cheaper, even if it comes one product early.
        is_short = 2 * len(columns) <= max(matrix.shape) and number < products - 2
        if since_basis + is_short >= allowed or number == products - 1:
            columns, condition = _orthonormal(columns)
            growth = max(np.log(condition) / since_basis, 1e-3)
            affordable = int(np.log(_MOST_CONDITION) / growth)
            allowed, since_basis = max(1, min(affordable, allowed + 1, _MOST_PRODUCTS)), 0
        else:
            columns /= max(float(np.abs(columns[:, 0]).max()), 1e-30)  # against an overflow
    right = multiply(transposed, columns, threads)
    del transposed
    squares, vectors = np.linalg.eigh((right.T @ right).astype(np.float64))
    values = np.sqrt(squares[::-1][:rank].clip(1e-30)).astype(np.float32)
    rotation = vectors[:, ::-1][:, :rank].astype(np.float32)
    right = right @ (rotation / values)  # This frees the wider table before `left` is made.
    return columns @ rotation, values, right
