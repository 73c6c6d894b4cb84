"""The best items in given clusters, for so many queries that each cluster is one matrix product."""

import numpy as np
import scipy.linalg  # noqa: F401  (numba multiplies with SciPy's BLAS, whose threads we must find)

from pgl_hin.core.compiled import helper, kernel

_QUERIES_PER_PRODUCT = 256


@helper
def _count_above(values: np.ndarray, least: float) -> int:
    count = np.int32(0)
    for place in range(len(values)):
        count = np.int32(count + (values[place] > least))
    return int(count)


@helper
def _take_better(
    values: np.ndarray, rows: np.ndarray, banned: np.ndarray, found: np.ndarray, scores: np.ndarray
) -> None:
    """Insert the items that beat the last of a sorted list, unless they are `banned`."""
    last = len(found) - 1
    for position in range(len(values)):
        score, row = values[position], rows[position]
        if not score > scores[last]:
            continue
        matches = 0
        for other in range(len(banned)):
            matches += banned[other] == row
        if matches:
            continue
        place = last
        while place > 0 and scores[place - 1] < score:
            found[place], scores[place] = found[place - 1], scores[place - 1]
            place -= 1
        found[place], scores[place] = row, score


@kernel
def scan_clusters(
    queries: np.ndarray,
    askers: tuple[np.ndarray, np.ndarray],
    members: tuple[np.ndarray, np.ndarray],
    items: np.ndarray,
    banned: tuple[np.ndarray, np.ndarray],
    found: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Improve each query's sorted list with the items of the clusters that it asks.

    The pairs are the bounds and columns of CSR matrices: `askers` of clusters by queries,
    `members` of clusters by items, and `banned` of queries by items. `items` has the vectors in
    the order of `members`.
    """
    gathered = np.empty((_QUERIES_PER_PRODUCT, queries.shape[1]), np.float32)
    for cluster in range(len(askers[0]) - 1):
        first, last = members[0][cluster], members[0][cluster + 1]
        if first == last:
            continue
        rows, end = members[1][first:last], askers[0][cluster + 1]
        for start in range(askers[0][cluster], end, _QUERIES_PER_PRODUCT):
            own = askers[1][start : min(end, start + _QUERIES_PER_PRODUCT)]
            for position in range(len(own)):
                source, target = queries[own[position]], gathered[position]
                for column in range(len(source)):
                    target[column] = source[column]
            block = np.dot(gathered[: len(own)], items[first:last].T)
            for position in range(len(own)):
                query = own[position]
                if _count_above(block[position], scores[query, -1]):
                    seen = banned[1][banned[0][query] : banned[0][query + 1]]
                    _take_better(block[position], rows, seen, found[query], scores[query])
