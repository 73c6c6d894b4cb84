"""Exact top-k of a sparse product.

A query that reaches few candidates lists them, and looks only at those. For one that reaches many,
the list would cost more than it saves, so all candidates are swept on vectors. Both ways do the
same arithmetic in the same order, and so give the same bits.
"""

import numpy as np
from numpy import float32, uint64

from pgl_hin.core.compiled import helper, kernel

_LEAST_SCORE = np.finfo(np.float32).smallest_subnormal
# Listing a candidate costs as much as sweeping this many, and a sweep also has a fixed cost.
_SWEPT_PER_LISTED, _LEAST_WALKS_TO_SWEEP = 10, 300
_STACKS_PER_BLOCK = 64

CsrParts = tuple[np.ndarray, np.ndarray, np.ndarray]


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


@helper
def _count_walks(left: CsrParts, right: CsrParts, row: int) -> int:
    walks = 0
    for entry in range(left[0][row], left[0][row + 1]):
        middle = left[1][entry]
        walks += right[0][middle + 1] - right[0][middle]
    return walks


@helper
def _add_row(left: CsrParts, right: CsrParts, row: int, sums: np.ndarray) -> None:
    """Add a row of the product to `sums`."""
    for entry in range(left[0][row], left[0][row + 1]):
        middle, factor = left[1][entry], left[2][entry]
        for other in range(uint64(right[0][middle]), uint64(right[0][middle + 1])):
            sums[uint64(right[1][other])] += factor * right[2][other]


@helper
def _add_and_list_row(
    left: CsrParts, right: CsrParts, row: int, sums: np.ndarray, touched: np.ndarray
) -> uint64:
    """As `_add_row`, and list the nodes that it reaches in `touched`. Returns their number."""
    reached = uint64(0)
    for entry in range(left[0][row], left[0][row + 1]):
        middle, factor = left[1][entry], left[2][entry]
        for other in range(uint64(right[0][middle]), uint64(right[0][middle + 1])):
            node = uint64(right[1][other])
            # Every node is written, but only a new one is counted. That saves a branch.
            touched[reached] = node
            before = sums[node]
            sums[node] = after = before + factor * right[2][other]
            reached += uint64((before == 0) & (after > 0))
    return reached


@helper
def _sweep_path(
    sums: np.ndarray,
    weight: float,
    own: float,
    sizes: np.ndarray,
    is_first: bool,
    totals: np.ndarray,
) -> None:
    """Add one path's scores to `totals`, which the first path overwrites, and clear `sums`."""
    for node in range(uint64(len(sums))):
        score = weight * sums[node] / (own + sizes[node])
        before = float32(0) if is_first else totals[node]
        totals[node] = before + (score if score > 0 else float32(0))
        sums[node] = 0


@helper
def _best_of_all(
    totals: np.ndarray,
    allowed: np.ndarray,
    maxima: np.ndarray,
    found: np.ndarray,
    scores: np.ndarray,
) -> int:
    """List the best nodes, and return their number.

    The nodes are dealt into as many stacks as `maxima` has room for. The k-th highest maximum is a
    floor for the answers, so only the stacks that reach it are opened.
    """
    nodes, stacks, k = len(totals), len(maxima), len(found)
    for stack in range(uint64(stacks)):
        maxima[stack] = 0
    for first in range(0, nodes, stacks):
        layer, layer_allowed = totals[first : first + stacks], allowed[first : first + stacks]
        for stack in range(uint64(len(layer))):
            score, highest = layer[stack], maxima[stack]
            maxima[stack] = score if layer_allowed[stack] & (score > highest) else highest
    count, least = 0, _LEAST_SCORE
    for stack in range(uint64(stacks)):
        if maxima[stack] > least:
            count = _offer(found, scores, count, np.int64(stack), maxima[stack])
            least = scores[k - 1] if count == k else least
    count = 0
    for stack in range(uint64(stacks)):
        if maxima[stack] >= least:
            for node in range(stack, uint64(nodes), uint64(stacks)):
                if totals[node] >= least and allowed[node]:
                    count = _offer(found, scores, count, np.int64(node), totals[node])
                    least = scores[k - 1] if count == k else least
    return count


@kernel
def best_of_products(
    left: CsrParts,
    right: CsrParts,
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
    swept = np.empty(nodes, float32)
    blocks = 1 + int((nodes * k) ** 0.5 / _STACKS_PER_BLOCK / 2)
    maxima = np.empty(blocks * _STACKS_PER_BLOCK, float32)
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
        walks = 0
        for path in range(len(weights)):
            walks += _count_walks(left, right, path * queries + query)
        sweeps = walks >= _LEAST_WALKS_TO_SWEEP + len(weights) * nodes // _SWEPT_PER_LISTED
        for path in range(len(weights)):
            reached, row = uint64(0), path * queries + query
            if sweeps:
                _add_row(left, right, row, sums)
            else:
                reached = _add_and_list_row(left, right, row, sums, touched)
            weight, own = weights[path], own_sizes[path, query]
            for i, probe in enumerate(probed):
                if sums[probe] > 0:
                    readings[i] += weight * sums[probe] / (own + sizes[path, probe])
            if sweeps:
                _sweep_path(sums, weight, own, sizes[path], path == 0, swept)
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
        if sweeps:
            count = _best_of_all(swept, allowed, maxima, best, values)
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


@kernel
def best_of_twins(
    queries: np.ndarray,
    lists: np.ndarray,
    best_groups: np.ndarray,
    group_scores: np.ndarray,
    members: tuple[np.ndarray, np.ndarray],
    found: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Turn the best groups of nodes into the best nodes, other than the query itself.

    Query i reads row `lists[i]` of `best_groups`. `members` has the CSR bounds and columns of each
    group's nodes, in rising order. A query of -1 leaves no node out.
    """
    bounds, nodes = members
    k = found.shape[1]
    for place, query in enumerate(queries):
        best, values, count = found[place], scores[place], 0
        for rank, group in enumerate(best_groups[lists[place]]):
            score = group_scores[lists[place], rank]
            if group < 0 or (count == k and score < values[k - 1]):
                break
            for entry in range(bounds[group], min(bounds[group + 1], bounds[group] + k + 1)):
                if nodes[entry] != query:
                    count = _offer(best, values, count, nodes[entry], score)
        best[count:], values[count:] = -1, -np.inf
