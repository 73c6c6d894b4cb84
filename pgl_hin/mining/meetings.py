"""Pairs of random walks, for SimRank's corrections."""

import numpy as np

from pgl_hin.compiled import kernel
from pgl_hin.compiled.rng import advance, alias_draw, fraction, stream


@kernel
def later_meetings(
    indptr: np.ndarray,
    indices: np.ndarray,
    table: np.ndarray,
    live: np.ndarray,
    first: int,
    trials: int,
    decay: float,
    seed: int,
    out: np.ndarray,
) -> None:
    """For each node from `first` on: how often two walks part at their first step, then meet."""
    for offset in range(len(out)):
        node, met = first + offset, 0
        state = stream(seed, node)
        for _ in range(trials if indptr[node + 1] - indptr[node] > 1 else 0):
            a, b, steps = node, node, 0
            while live[a] and live[b]:
                state, bits = advance(state)
                a = indices[alias_draw(table, indptr[a], indptr[a + 1] - indptr[a], bits)]
                state, bits = advance(state)
                b = indices[alias_draw(table, indptr[b], indptr[b + 1] - indptr[b], bits)]
                state, bits = advance(state)
                steps += 1
                if a == b:
                    met += steps > 1
                if a == b or fraction(bits) >= decay:
                    break
        out[offset] = met / trials
