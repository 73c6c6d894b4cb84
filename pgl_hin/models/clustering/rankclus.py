"""RankClus (Sun, Han, Zhao, Yin, Cheng and Wu, EDBT 2009)."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
from typing_extensions import Self

from pgl_hin.base import Checkpoints
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import settings
from pgl_hin.graph import MetaPath
from pgl_hin.linalg.sparse import hop_matrices, inverse, product, shares
from pgl_hin.models.clustering import base as clustering
from pgl_hin.models.clustering.base import ClusterCount, Outcome, RankingClusterer

_ALPHA = 0.95
_AUTHORITY_ROUNDS, _EM_ROUNDS = 10, 5


@settings
class RankClus(RankingClusterer):
    """Clusters a path's first type by how each cluster ranks its last type.

    Each round ranks both types within every cluster, explains each target's links as a mixture of
    those rankings, and moves it to the cluster whose mean mixture is nearest.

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

    def fit(self, graph: Any, checkpoints: Checkpoints | None = None) -> Self:
        graph = self._begin(graph)
        path, *others = MetaPath.parse(self.meta_path, graph)
        types = path.node_types[0], path.node_types[-1]
        if others or types[0] == types[1]:
            raise BadInputError(
                "RankClus needs one path between two types, such as conf-paper-author."
            )
        hops = hop_matrices(path, graph)
        links = product(hops, path)
        self._check_count(self.n_clusters, links.sum(axis=1) > 0, types[0])
        starts = self._starts([links], self.n_clusters)
        self._keep_best(partial(self._run, types, links, self._among(types[1], hops)), starts)
        return self

    def _among(self, node_type: str, hops: list[Any]) -> Any:
        """Multiplies by the links within the last type: its own, or through the type before it."""
        if any(key[::2] == (node_type, node_type) for key in self.graph_.relations):
            return self.graph_.adjacency((node_type, node_type)).dot
        if len(hops) < 2:
            return np.zeros_like
        last, own = hops[-1], hops[-1].multiply(hops[-1]).sum(axis=0)[:, None]
        return lambda ranks: (last.T @ (last @ ranks) - own * ranks).clip(0)

    def _rank(self, links: Any, among: Any, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's rankings of its own targets, and of the attributes."""
        of_y = shares(links.T @ members, axis=0)
        of_x, present = shares(links.sum(axis=1)[:, None] * members, axis=0), of_y > 0
        for _ in range(_AUTHORITY_ROUNDS if self.ranking == "authority" else 0):
            of_y = shares(_ALPHA * (links.T @ of_x) + (1 - _ALPHA) * among(of_y) * present, axis=0)
            of_x = shares(links @ of_y * members, axis=0)
        return of_x, of_y

    def _run(self, types: tuple[str, str], links: Any, among: Any, clusters: np.ndarray) -> Outcome:
        count, entries = self.n_clusters, links.tocoo()
        for _ in range(self.max_iter):
            of_x, of_y = self._rank(links, among, clustering.one_hot(clusters, count))
            of_all = shares(links @ of_y, axis=0)
            chances, priors = of_all[entries.row] * of_y[entries.col], np.full(count, 1 / count)
            for _ in range(_EM_ROUNDS):
                priors = shares(priors * ((entries.data * inverse(chances @ priors)) @ chances), 0)
            mixtures = shares(of_all * priors, axis=1)
            moved = clustering.nearest_centres(mixtures, clusters, count)
            if clustering.has_empty(moved, count) or np.array_equal(moved, clusters):
                break
            clusters = moved
        memberships = {types[0]: clustering.agreeing(mixtures, clusters)}
        rankings = dict(zip(types, (of_x, of_y), strict=True))
        return Outcome(clustering.LinkFit([links], count)(clusters), memberships, rankings)
