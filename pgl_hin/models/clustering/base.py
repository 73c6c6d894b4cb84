"""What the ranking-based clusterings share: starts, restarts, and results for every node type."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Clusterer
from pgl_hin.base.zero_weights import zero_weights_note
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import map_tasks, require_memory
from pgl_hin.core.settings import Count, settings
from pgl_hin.graph import GraphLike, HeteroGraph
from pgl_hin.graph.relation import RelationKey, ends
from pgl_hin.linalg.sparse import shares
from pgl_hin.models.clustering import partitions

ClusterCount = Annotated[int, Field(ge=2, le=10_000)]
TINY = 1e-300
"""Added to a probability before its logarithm is taken."""

ByCluster = dict[str, np.ndarray]
"""For each of some node types, a matrix of its nodes by clusters."""


@dataclass
class Outcome:
    """The result of one run, from one start."""

    fit: float
    """Higher is better. It comes from the links alone."""
    memberships: ByCluster
    rankings: ByCluster
    path_weights: list[float] = field(default_factory=list)


@settings
class RankingClusterer(Clusterer):
    """Alternates between ranking the nodes within each cluster and reassigning them."""

    _: KW_ONLY
    restarts: Count = 10
    """How many starts to draw. The few that fit the links best are run, and the best is kept."""
    max_iter: Count = 30
    """The most rounds of ranking and reassigning in each run."""

    def fit(self, graph: GraphLike, checkpoints: Checkpoints | None = None) -> Self:
        """Cluster a graph. No label is read.

        Parameters
        ----------
        graph : HeteroGraph, PGL graph or NetworkX graph
            The graph to cluster. An edge of weight zero counts as absent.
        checkpoints : Checkpoints, optional
            Not used, because a clustering takes only seconds.

        Returns
        -------
        self
            For every node type, it has the cluster of each node (`labels_`), the soft memberships
            (`probabilities_`) and the rank scores within each cluster (`rankings_`).
        """
        self._cluster(self._begin(graph))
        return self

    def _cluster(self, graph: HeteroGraph) -> None:
        """Check the settings against the graph, and set the results through `_keep_best`."""
        raise NotImplementedError

    def _check_count(
        self, count: int, active: np.ndarray, node_type: str, relations: Iterable[RelationKey]
    ) -> None:
        """Refuse more clusters than there are nodes with links in `relations`, or memory for."""
        if count > active.sum():
            remedy = zero_weights_note(self.graph_, relations)
            if active.sum() >= 2 or not remedy:
                remedy = f"Lower n_clusters. {remedy}".strip()
            raise BadInputError(
                f"{count:,} clusters were asked for, but only {active.sum():,} {node_type} nodes "
                f"have links. {remedy}"
            )
        size = 8 * count * (16 * self.graph_.num_nodes() + 2 * self.graph_.num_edges())
        require_memory(size, f"{count:,} clusters", "Lower n_clusters.")

    def _starts(
        self, matrices: Sequence[sparse.csr_array], count: int, keep: int = 3
    ) -> list[np.ndarray]:
        """Draw `restarts` partitions of the matrices' rows, and polish the best `keep` of them."""
        active = partitions.linked_rows(matrices)
        points = partitions.spectral_points(matrices, count, self.seed)
        fit = partitions.LinkFit(matrices, count)

        def start(number: int) -> np.ndarray:
            random = np.random.default_rng([self.seed, number])
            return partitions.k_means(points, active, count, random)

        found = partitions.distinct(map_tasks(start, range(self.restarts), self.threads))
        best = sorted(found, key=fit, reverse=True)[:keep]
        return partitions.distinct(map_tasks(fit.polished, best, self.threads))

    def _keep_best(
        self, run: Callable[[np.ndarray], Outcome], starts: Sequence[np.ndarray]
    ) -> Outcome:
        """Run from each start, and set the results from the outcome that fits best."""
        best = max(map_tasks(run, starts, self.threads), key=lambda outcome: outcome.fit)
        self._set_results(dict(best.memberships), best.rankings)
        return best

    def _set_results(self, memberships: ByCluster, rankings: ByCluster) -> None:
        """Give every type results, also those that the method does not model.

        Such a type averages the memberships of its neighbours, and is ranked by the weight of its
        links into each cluster.
        """
        graph = self.graph_
        count = next(iter(memberships.values())).shape[1]
        link_weights: ByCluster = {}
        for _ in graph.nodes:  # Each round reaches the types that are one relation further away.
            for node_type, weights in _links_into_clusters(graph, memberships).items():
                link_weights[node_type] = weights
                memberships[node_type] = shares(weights, axis=1)
        self.probabilities_, self.rankings_ = {}, {}
        for node_type in dict.fromkeys([*memberships, *graph.nodes]):
            own = memberships.get(node_type, np.zeros((graph.num_nodes(node_type), count)))
            weights = link_weights.get(node_type, own * graph.degrees(node_type)[:, None])
            ranking = rankings.get(node_type, shares(weights, axis=0))
            self.probabilities_[node_type] = own.astype(np.float32)
            self.rankings_[node_type] = ranking.astype(np.float32)


def _links_into_clusters(graph: HeteroGraph, memberships: ByCluster) -> ByCluster:
    """For each type that has no memberships but borders on some: the sum over its neighbours."""
    sums: ByCluster = {}
    for key, relation in graph.relations.items():
        for backwards in (False, True):
            src, dst = ends(key, backwards)
            if dst in memberships and src not in memberships:
                matrix = relation.forward.T if backwards else relation.forward
                sums[src] = sums.get(src, 0) + matrix @ memberships[dst]
    return sums
