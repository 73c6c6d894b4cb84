"""Vectors for search, plots and export, from the spectrum that a filter uses."""

from collections.abc import Sequence

import numpy as np

from pgl_hin.graph.relation import ends
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.models.graph_filter.paths import FilterPath
from pgl_hin.models.graph_filter.routes import Routes
from pgl_hin.models.graph_filter.sources import Edges, Source, with_values
from pgl_hin.models.graph_filter.steps import normalised


def node_vectors(routes: Routes, paths: Sequence[FilterPath], width: int) -> dict[str, np.ndarray]:
    """Users' and items' singular vectors, times their values, over all the behaviours in use.

    A node of another type, and a user or an item without such an edge, gets the mean of its
    neighbours' vectors. For a new item, its nearest known items count as neighbours too.
    """
    graph, src, dst = routes.graph, routes.relation[0], routes.relation[-1]
    others = [name for name in routes.behaviours[1:] if any(p.source == name for p in paths)]
    pairs = routes.sources[routes.target].pattern
    for name in others:
        pairs = pairs + routes.sources[name].pattern
    matrix = routes.filter_matrix(with_values(pairs, np.ones(pairs.nnz)))
    values, right = routes.decompose(matrix, width) if others else routes.spectrum(routes.target)
    missing = max(0, width - len(values))
    values, right = (
        np.pad(values[:width], (0, missing)),
        np.pad(right[:, :width], ((0, 0), (0, missing))),
    )
    # Within one type, a node's vector is the one that it has as an item.
    vectors = {} if routes.same_type else {src: multiply(matrix, right, routes.threads)}
    vectors[dst] = right * values

    filled = dict(vectors)
    for node_type in graph.nodes:
        own = vectors.get(node_type, np.zeros((graph.num_nodes(node_type), width), np.float32))
        blank = np.flatnonzero(~own.any(axis=1))
        sums = np.zeros((len(blank), width), np.float32)
        for way in ((key, backwards) for key in graph.relations for backwards in (False, True)):
            start, end = ends(*way)
            if start == node_type and end in vectors and len(blank):
                neighbours = Source(Edges.of(graph, [way]).take(blank)).pattern
                sums += multiply(normalised(neighbours, 1, 0), vectors[end], routes.threads)
        for nearest in routes.nearest.values() if node_type == dst else ():
            sums += multiply(normalised(nearest[blank], 1, 0), own, routes.threads)
        if sums.any():
            filled[node_type] = own.copy()
            filled[node_type][blank] = sums
    return filled
