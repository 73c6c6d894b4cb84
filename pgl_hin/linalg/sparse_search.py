"""Exact top-k of a sparse product, which looks only at the candidates that a query reaches."""

import numpy as np
from numpy import float32, uint64

from pgl_hin.core.compiled import helper, kernel

_LEAST_SCORE = np.finfo(np.float32).smallest_subnormal


@helper
def _offer(found: np.ndarray, scores: np.ndarray, count: int, node: int, score: float) -> int:
    """Insert into a list that is sorted by score, then by node. Returns its new length."""
    place = count
    while place > 0 and (
        scores[place - 1] < score or (scores[place - 1] == score and found[place - 1] > node)
    ):
        if place < len(found):
            found[place], scores[place] = found[place - 1], scores[place - 1]
        place -= 1
    if place < len(found):
        found[place], scores[place] = node, score
    return min(count + 1, len(found))


@kernel
def best_of_products(
    left: tuple[np.ndarray, np.ndarray, np.ndarray],
    right: tuple[np.ndarray, np.ndarray, np.ndarray],
    own_sizes: np.ndarray,
    sizes: np.ndarray,
    weights: np.ndarray,
    left_out: tuple[np.ndarray, np.ndarray],
    eligible: np.ndarray,
    found: np.ndarray,
    scores: np.ndarray,
    probes: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """For query q and node y, the sum over paths p of

        weights[p] * (left[p * queries + q] @ right)[y] / (own_sizes[p, q] + sizes[p, y]).

    The best nodes of each query go to `found`, and their sums to `scores`. A sum of 0 is no answer.
    Matrices come as CSR parts without negative entries. `left_out` has the CSR bounds and columns
    of the nodes that each query must not get, and `probes` has the three arrays of `Probes`.
    """
    nodes, queries, k = len(eligible), len(found), found.shape[1]
    # `sums` belongs to one path and `totals` to all paths of a query. `touched` and `scored` list
    # their entries above zero, so that reading and clearing them needs no pass over all nodes.
    sums, totals = np.zeros(nodes, float32), np.zeros(nodes, float32)
    touched, scored = np.empty(nodes + 1, np.uint32), np.empty(nodes + 1, np.uint32)
    allowed = eligible.copy()
    for query in range(queries):
        banned = left_out[1][left_out[0][query] : left_out[0][query + 1]]
        allowed[banned] = False
        best, values = found[query], scores[query]
        probed = probes[1][probes[0][query] : probes[0][query + 1]]
        readings = probes[2][probes[0][query] : probes[0][query + 1]]
        for i in range(len(probed)):
            readings[i] = 0
        count, candidates, least = 0, uint64(0), _LEAST_SCORE
        for path in range(len(weights)):
            reached, row = uint64(0), path * queries + query
            for entry in range(left[0][row], left[0][row + 1]):
                middle, factor = left[1][entry], left[2][entry]
                for other in range(uint64(right[0][middle]), uint64(right[0][middle + 1])):
                    node = uint64(right[1][other])
                    # Every node is written, but only a new one is counted. That saves a branch.
                    touched[reached] = node
                    before = sums[node]
                    sums[node] = after = before + factor * right[2][other]
                    reached += uint64((before == 0) & (after > 0))
            weight, own = weights[path], own_sizes[path, query]
            for i, probe in enumerate(probed):
                if sums[probe] > 0:
                    readings[i] += weight * sums[probe] / (own + sizes[path, probe])
            for place in range(reached):
                node = uint64(touched[place])
                top, bottom = weight * sums[node], own + sizes[path, node]
                sums[node] = 0
                if len(weights) > 1:
                    scored[candidates] = node
                    candidates += uint64((totals[node] == 0) & (top / bottom > 0))
                    totals[node] += top / bottom
                elif top / bottom >= least and allowed[node]:
                    count = _offer(best, values, count, np.int64(node), top / bottom)
                    least = values[k - 1] if count == k else least
        for place in range(candidates):
            node = uint64(scored[place])
            if totals[node] >= least and allowed[node]:
                count = _offer(best, values, count, np.int64(node), totals[node])
                least = values[k - 1] if count == k else least
            totals[node] = 0
        for i, probe in enumerate(probed):
            if not (allowed[probe] and readings[i] > 0):
                readings[i] = -np.inf
        best[count:], values[count:] = -1, -np.inf
        allowed[banned] = eligible[banned]
