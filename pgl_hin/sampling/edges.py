"""Edges drawn by weight, as a corpus of walks of two nodes."""

import numpy as np

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import ends
from pgl_hin.sampling import walk_kernels
from pgl_hin.sampling.alias import alias_table
from pgl_hin.sampling.corpus import Corpus

# The default number of draws is at least this many per edge, per node, and in all.
_PER_EDGE, _PER_NODE, _LEAST = 50, 1000, 1_000_000


class EdgeDraws(Corpus):
    """Each direction that can be followed is an edge. With `in_turn`, relations take turns."""

    def __init__(
        self, graph: HeteroGraph, draws: int | None, in_turn: bool, seed: int, threads: int | None
    ) -> None:
        self.graph, self.seed, self.threads = graph, seed, threads
        pairs, weights, types = [], [], []
        for key, backwards in graph.directions():
            src, dst = ends(key, backwards)
            entries = graph.follow(key, backwards).tocoo()
            if (kept := entries.data > 0).any():
                joined = (
                    entries.row[kept] + graph.offsets[src],
                    entries.col[kept] + graph.offsets[dst],
                )
                pairs.append(np.column_stack(joined).astype(np.int32))
                weights.append(entries.data[kept].astype(np.float64))
                types += [src, dst]
        if not pairs and graph.num_edges():
            raise BadInputError(
                "All edges have weight zero, so none can be drawn. "
                "Give them weights above zero, or leave the weights out."
            )
        if not pairs:
            raise BadInputError("The graph has no edges to draw. Give it some.")
        bounds = np.cumsum([0, *map(len, pairs)])
        self._bounds = bounds if in_turn else bounds[[0, -1]]
        self._pairs, self._alias = np.vstack(pairs), alias_table(self._bounds, np.hstack(weights))
        self.node_types = list(dict.fromkeys(types))
        self.walk_len, self.per_round = 2, 1
        self.rounds = draws or max(
            _PER_EDGE * len(self._pairs), _PER_NODE * graph.num_nodes(), _LEAST
        )

    def _fill(self, numbers: np.ndarray, out: np.ndarray) -> None:
        walk_kernels.draw_edges(self._pairs, self._alias, self._bounds, self.seed, numbers, out)
