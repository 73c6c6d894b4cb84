"""Pairs of random walks, for SimRank's corrections."""

import numpy as np
from numpy import uint64

from pgl_hin.core.compiled import kernel
from pgl_hin.core.compiled.rng import advance, fraction, stream
from pgl_hin.core.compiled.stepping import next_edge


@kernel
def later_meetings(
    indptr: np.ndarray,
    indices: np.ndarray,
    alias: np.ndarray,
    first: int,
    trials: int,
    decay: float,
    seed: int,
    out: np.ndarray,
) -> None:
    """Estimate how often two walks from a node part at their first step, and meet later.

    `out` gets the estimates for the nodes from `first` on. All `trials` pairs of one node advance
    side by side, so that their cache misses overlap. After each step, only a share `decay` of the
    pairs goes on. They are interchangeable, so dropping the last is as good as drawing lots.
    """
    nodes, edges = np.empty(2 * trials, np.int32), np.empty(2 * trials, np.int64)
    for offset in range(len(out)):
        node, met, steps = first + offset, 0, 0
        can_part = indptr[node + 1] - indptr[node] > 1
        pairs, state = trials * can_part, stream(seed, node)
        nodes[: 2 * pairs] = node
        while pairs:
            for i in range(uint64(2 * pairs)):
                edges[i], state = next_edge(indptr, alias, nodes[i], 0, state)
            for i in range(uint64(2 * pairs)):
                nodes[i] = indices[uint64(edges[i])] if edges[i] >= 0 else -1
            # The pairs that are still apart move to the front. The others are overwritten.
            apart = 0
            for i in range(pairs):
                a, b = nodes[uint64(2 * i)], nodes[uint64(2 * i + 1)]
                nodes[uint64(2 * apart)], nodes[uint64(2 * apart + 1)] = a, b
                live = (a >= 0) & (b >= 0)
                met += live & (a == b) & (steps > 0)
                apart += live & (a != b)
            state, bits = advance(state)
            pairs = min(apart, int(apart * decay + fraction(bits)))
            steps += 1
        out[offset] = met / trials
