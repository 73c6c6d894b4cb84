"""Models that put nodes into clusters, and rank the nodes within each."""

from typing import ClassVar

import numpy as np

from pgl_hin.base.labeller import Labeller
from pgl_hin.core.errors import BadInputError
from pgl_hin.linalg.top_k import top_k


class Clusterer(Labeller):
    """Labels are cluster numbers, or -1. `rankings_` is each node's rank score in each cluster."""

    saved_arrays: ClassVar[tuple[str, ...]] = ("probabilities_", "rankings_")

    rankings_: dict[str, np.ndarray]

    def top_rows(self, node_type: str, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's `k` best ranked rows and their scores; -1 where it has too few.

        Parameters
        ----------
        node_type : str
            The type of the nodes.
        k : int
            How many nodes to give for each cluster.

        Returns
        -------
        rows, scores : numpy.ndarray
            Each has a row for each cluster, with the best node first.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], [7, 7, 8, 8])})
        >>> model = hin.NetClus(n_clusters=2, center="user").fit(g)
        >>> sorted(model.top_rows("item", 1)[0].tolist())
        [[0], [1]]
        """
        self.probabilities(node_type)
        if k < 1:
            raise BadInputError(f"k must be 1 or more, not {k}.")
        ranks = self.rankings_[node_type].T
        return top_k(np.where(ranks > 0, ranks, -np.inf), min(k, ranks.shape[1]))

    def top_nodes(self, node_type: str, k: int = 10) -> list[list[str]]:
        """The names of each cluster's best ranked nodes.

        Parameters
        ----------
        node_type
            The type to list.
        k
            The most names for one cluster.

        Returns
        -------
        list of list of str
            For each cluster, the names, best first.

        Examples
        --------
        >>> import pgl_hin as hin
        >>> g = hin.HeteroGraph.from_edges({("user", "item"): ([1, 2, 3, 4], [7, 7, 8, 8])})
        >>> model = hin.NetClus(n_clusters=2, center="user").fit(g)
        >>> sorted(model.top_nodes("item", k=1))
        [['7'], ['8']]
        """
        found = self.top_rows(node_type, k)[0]
        names = self.graph_.nodes[node_type].names()
        return [names.take(rows[rows >= 0]).to_pylist() for rows in found]
