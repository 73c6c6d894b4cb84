"""Vectors that say where in the graph a node is, for nodes that have nothing else."""

import numpy as np
from scipy import sparse

from pgl_hin.graph import HeteroGraph
from pgl_hin.linalg.sparse import inverse, scaled
from pgl_hin.linalg.svd import truncated_svd


def place_in_graph(
    graph: HeteroGraph, width: int = 64, seed: int = 0, threads: int | None = None
) -> dict[str, np.ndarray]:
    """Per type, the nodes' rows of the graph's leading eigenvectors, scaled to length 1.

    This is regularised spectral embedding (Qin and Rohe, NeurIPS 2013). Adding the mean degree to
    every degree keeps small components and chains from taking up the leading directions. Edges
    count both ways and without weights, and a node without edges gets zeros.
    """
    links = graph.square_matrix(weighted=False)
    links = sparse.csr_array(links + links.T, dtype=np.float32)
    degrees = links.sum(axis=1)
    scale = np.sqrt(inverse(degrees + degrees.mean()))
    # The shift ranks directions by their eigenvalue rather than by its size.
    shift = sparse.diags_array(0.5 * (degrees > 0))
    matrix = sparse.csr_array(scaled(links, scale, scale) + shift, dtype=np.float32)
    del links
    vectors = truncated_svd(matrix, width, iterations=6, seed=seed, threads=threads)[0]
    vectors *= inverse(np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    return graph.by_type(np.pad(vectors, ((0, 0), (0, width - vectors.shape[1]))))
