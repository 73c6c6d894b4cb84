"""RankClus (Sun, Han, Zhao, Yin, Cheng and Wu, EDBT 2009)."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import ClassVar, Literal

import numpy as np
from scipy import sparse

from pgl_hin.base.zero_weights import relations_on
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import settings
from pgl_hin.graph import HeteroGraph, MetaPath
from pgl_hin.linalg.sparse import hop_matrices, inverse, product, shares
from pgl_hin.models.clustering import partitions
from pgl_hin.models.clustering.base import ClusterCount, Outcome, RankingClusterer

_ALPHA = 0.95
"""The share of an attribute's authority that comes from targets, and not from other attributes."""
_AUTHORITY_ROUNDS, _EM_ROUNDS = 10, 5

Spread = Callable[[np.ndarray], np.ndarray]
"""Multiplies rank scores by the links among the attributes."""


@settings
class RankClus(RankingClusterer):
    """Clusters a path's first type (the targets) by how each cluster ranks its last (attributes).

    Each round ranks both types within every cluster, explains each target's links as a mixture of
    those rankings, and moves it to the cluster whose mean mixture is nearest.

    Parameters
    ----------
    meta_path : str
        From the type to cluster to the type that describes it, such as "conf-paper-author".
    n_clusters : int
        How many clusters to find.
    ranking : {"authority", "simple"}
        "simple" ranks by weighted degree. "authority" lets well-ranked nodes raise each other.
    restarts, max_iter : int
        How many starts to draw, and the most rounds to run from each.

    Attributes
    ----------
    labels_, probabilities_, rankings_ : dict of str to numpy.ndarray
        For every node type: each node's cluster, its soft memberships, and its rank scores.

    Example
    -------
    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("conf", "author"): ([*"AABBCCDD"], [1, 2, 1, 2, 3, 4, 3, 4])})
    >>> sorted(RankClus("conf-author", n_clusters=2).fit(g).top_nodes("conf", k=2))
    [['A', 'B'], ['C', 'D']]
    """

    name: ClassVar[str] = "rankclus"

    meta_path: str
    """From the type to cluster to the type that describes it, such as conf-paper-author."""
    _: KW_ONLY
    n_clusters: ClusterCount
    """How many clusters to find."""
    ranking: Literal["authority", "simple"] = "authority"
    """`simple` ranks by weighted degree; `authority` lets well-ranked nodes raise each other."""

    def _cluster(self, graph: HeteroGraph) -> None:
        path, *others = MetaPath.parse(self.meta_path, graph)
        target, attribute = path.node_types[0], path.node_types[-1]
        if others or target == attribute:
            raise BadInputError(
                "RankClus needs one path between two types, such as conf-paper-author."
            )
        hops = hop_matrices(path, graph)
        links = product(hops, path)
        active = partitions.linked_rows([links])
        self._check_count(self.n_clusters, active, target, relations_on([path]))
        run = partial(self._run, target, attribute, links, self._spread_among(attribute, hops))
        self._keep_best(run, self._starts([links], self.n_clusters))

    def _spread_among(self, attribute: str, hops: list[sparse.csr_array]) -> Spread:
        """Attributes are linked by a relation of their own, or else as co-authors are by papers."""
        if any(key[::2] == (attribute, attribute) for key in self.graph_.relations):
            return self.graph_.adjacency((attribute, attribute)).dot
        if len(hops) < 2:
            return np.zeros_like
        last = hops[-1]
        to_itself = last.multiply(last).sum(axis=0)[:, None]
        return lambda ranks: (last.T @ (last @ ranks) - to_itself * ranks).clip(0)

    def _rank(
        self, links: sparse.csr_array, spread: Spread, members: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's rankings of its own targets, and of the attributes."""
        target_ranks = shares(links.sum(axis=1)[:, None] * members, axis=0)
        attribute_ranks = shares(links.T @ members, axis=0)
        present = attribute_ranks > 0
        for _ in range(_AUTHORITY_ROUNDS if self.ranking == "authority" else 0):
            from_targets = _ALPHA * (links.T @ target_ranks)
            from_attributes = (1 - _ALPHA) * spread(attribute_ranks) * present
            attribute_ranks = shares(from_targets + from_attributes, axis=0)
            target_ranks = shares(links @ attribute_ranks * members, axis=0)
        return target_ranks, attribute_ranks

    def _run(
        self,
        target: str,
        attribute: str,
        links: sparse.csr_array,
        spread: Spread,
        clusters: np.ndarray,
    ) -> Outcome:
        count, entries = self.n_clusters, links.tocoo()
        for _ in range(self.max_iter):
            members = partitions.one_hot(clusters, count)
            target_ranks, attribute_ranks = self._rank(links, spread, members)
            # Each cluster also ranks the targets outside it, by the attributes that they link to.
            conditional_ranks = shares(links @ attribute_ranks, axis=0)
            likelihoods = conditional_ranks[entries.row] * attribute_ranks[entries.col]
            priors = np.full(count, 1 / count)
            for _ in range(_EM_ROUNDS):
                ratios = entries.data * inverse(likelihoods @ priors)
                priors = shares(priors * (ratios @ likelihoods), axis=0)
            mixtures = shares(conditional_ranks * priors, axis=1)
            moved = partitions.nearest_centres(mixtures, clusters, count)
            if partitions.has_empty(moved, count) or np.array_equal(moved, clusters):
                break
            clusters = moved
        return Outcome(
            fit=partitions.LinkFit([links], count)(clusters),
            memberships={target: partitions.agreeing(mixtures, clusters)},
            rankings={target: target_ranks, attribute: attribute_ranks},
        )
