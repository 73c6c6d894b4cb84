"""PageRank over all relations of a graph."""

import numpy as np

from pgl_hin.graph import HeteroGraph
from pgl_hin.linalg.sparse import transitions
from pgl_hin.linalg.sweeps import Sweep


def pagerank(graph: HeteroGraph, damping: float = 0.85) -> np.ndarray:
    """The solution of `x = damping * T'x + (1 - damping) / n` by node index; dead ends teleport."""
    spread = damping * transitions(graph.square_matrix()).T
    ranks = Sweep(spread).fixed_point(np.ones((graph.num_nodes(), 1)), damping, 1e-9, real=False)
    return np.asarray(ranks[:, 0] / ranks.sum())
