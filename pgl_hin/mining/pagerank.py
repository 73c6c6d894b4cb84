"""PageRank over all relations."""

import numpy as np

from pgl_hin.graph import HeteroGraph


def pagerank(graph: HeteroGraph, damping: float = 0.85, tolerance: float = 1e-8) -> np.ndarray:
    """The solution of `x = damping * T'x + (1 - damping) / n` by node index; dead ends teleport."""
    matrix = graph.square_matrix().astype(np.float64)
    totals = matrix.sum(axis=1)
    shares = np.divide(damping, totals, out=np.zeros_like(totals), where=totals > 0)
    ranks, change = np.full(len(totals), 1 / len(totals)), 1.0
    while change > tolerance:
        spread = matrix.T @ (ranks * shares)
        spread += (1 - spread.sum()) / len(spread)
        ranks, change = spread, np.abs(spread - ranks).sum()
    return ranks
