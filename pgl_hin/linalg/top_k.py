"""The highest entries of each row of a dense matrix."""

import numpy as np


def top_k(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values of each row's `k` highest scores, best first.

    A score of -inf is no answer, and gets the column -1.
    """
    count, width = scores.shape
    depth = int((width / k) ** 0.5 / 2) if k else 0
    if depth < 2:
        columns = np.broadcast_to(np.arange(width), scores.shape)
        values = scores
    else:
        # Each row is dealt into stacks of `depth` columns. Its best k scores must lie in the k
        # stacks with the highest maxima, or in the few columns that are left over. Taking maxima
        # runs at the speed of memory, and leaves little to select from.
        stacks = width // depth
        maxima = scores[:, : depth * stacks].reshape(count, depth, stacks).max(axis=1)
        best = np.argpartition(maxima, -k, axis=1)[:, -k:]
        columns = (best[:, :, None] + stacks * np.arange(depth)).reshape(count, k * depth)
        rest = np.arange(depth * stacks, width)
        columns = np.hstack([columns, np.broadcast_to(rest, (count, len(rest)))])
        values = np.take_along_axis(scores, columns, axis=1)
    if 0 < k < values.shape[1]:
        kept = np.argpartition(values, -k, axis=1)[:, -k:]
        columns, values = (np.take_along_axis(a, kept, axis=1) for a in (columns, values))
    order = np.lexsort((columns, -values))[:, :k]
    columns, values = (np.take_along_axis(a, order, axis=1) for a in (columns, values))
    return np.where(values > -np.inf, columns, -1), values


def compiled_top_k(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """`top_k` of float32 scores, for callers with enough work to repay numba's start.

    It suits a `k` of up to a few hundred. Of tied scores at the end, it may take others.
    """
    from pgl_hin.linalg.top_k_kernel import best_columns

    scores, width = np.ascontiguousarray(scores, np.float32), scores.shape[1]
    columns = np.empty((len(scores), min(k, width)), np.int64)
    if columns.size:
        best_columns(scores.view(np.int32), int((width / columns.shape[1]) ** 0.5), columns)
    values = np.take_along_axis(scores, columns, axis=1)
    return np.where(values > -np.inf, columns, -1), values
