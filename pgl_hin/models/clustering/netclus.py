"""NetClus (Sun, Yu and Han, KDD 2009)."""

from collections.abc import Callable
from dataclasses import KW_ONLY, field
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base.labeller import likeliest
from pgl_hin.base.zero_weights import zero_weights_note
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.settings import Share, settings
from pgl_hin.graph import HeteroGraph
from pgl_hin.linalg.sparse import inverse, product, shares, transitions
from pgl_hin.models.clustering import partitions
from pgl_hin.models.clustering.base import TINY, ByCluster, ClusterCount, Outcome, RankingClusterer

_AUTHORITY_ROUNDS, _EM_ROUNDS = 10, 5
_SETTLED = 1e-3  # A run ends once no larger share of the centres moves.

Arms = dict[str, sparse.csr_array]
"""For each type around the centre, the weights of centres by its nodes."""


@settings
class NetClus(RankingClusterer):
    """Clusters the centre of a star schema, each cluster being a ranking of every other type.

    A centre's links are drawn from its cluster's rankings, or from those of the whole network.
    Any other node averages the memberships of its centres.

    Parameters
    ----------
    n_clusters : int
        How many clusters to find.
    center : str
        The type that every relation touches.
    authority : (str, str), optional
        Two types that raise each other's ranks, such as ("conf", "author"). Any other type is
        ranked by weighted degree.
    smoothing : float
        The weight of the whole network's ranking in that of each cluster.
    priors : dict, optional
        `{type: {id: cluster number}}` for some nodes that should rank high in a cluster.
    prior_weight : float
        The weight of those nodes in the ranking of their type.
    restarts, max_iter : int
        How many starts to draw, and the most rounds to run from each.

    Attributes
    ----------
    labels_, probabilities_, rankings_ : dict of str to numpy.ndarray
        For every node type: each node's cluster, its soft memberships, and its rank scores.

    Example
    -------
    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("paper", "conf"): (range(4), [*"AABB"])})
    >>> sorted(NetClus(n_clusters=2, center="paper").fit(g).top_nodes("conf", k=1))
    [['A'], ['B']]
    """

    name: ClassVar[str] = "netclus"

    _: KW_ONLY
    n_clusters: ClusterCount
    """How many clusters to find."""
    center: str
    """The type that every relation touches."""
    authority: tuple[str, str] | None = None
    """Two types that raise each other's ranks, such as [conf, author]. Others rank by degree."""
    smoothing: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """The weight of the whole network's ranking in each cluster's."""
    priors: dict[str, dict[str, Annotated[int, Field(ge=0)]]] = field(default_factory=dict)
    """`{type: {id: cluster number}}`: nodes that should rank high in a cluster."""
    prior_weight: Share = 0.3
    """The weight of those nodes in their type's ranking."""

    def _cluster(self, graph: HeteroGraph) -> None:
        arms = self._arms()
        active = partitions.linked_rows(arms.values())
        self._check_count(self.n_clusters, active, self.center, graph.relations)
        priors = self._prior_rankings(arms)
        coarse = min(arms, key=lambda node_type: arms[node_type].shape[1])
        profiles = self._profiles(arms, coarse)
        starts = self._all_starts(arms, active, coarse, profiles)
        starts = [self._numbered_as(priors, arms, start) for start in starts]
        fit = self._fit_measure(arms, coarse, profiles)
        self._keep_best(partial(self._run, arms, priors, fit), starts)

    def _untrained(self, graph: HeteroGraph, **changed: object) -> Self:
        priors = {}
        for node_type, given in self.priors.items():
            present = set(graph.ids(node_type))
            priors[node_type] = {node: n for node, n in given.items() if node in present}
        return super()._untrained(graph, priors=priors, **changed)

    def _arms(self) -> Arms:
        graph = self.graph_
        graph.num_nodes(self.center)  # This refuses a type that the graph does not have.
        arms: Arms = {}
        for (src, name, dst), relation in graph.relations.items():
            if [src, dst].count(self.center) != 1:
                raise BadInputError(
                    f"NetClus needs a star, in which every relation joins {self.center} to another "
                    f"type, but {name} joins {src} to {dst}. Leave it out, or change center."
                )
            if not relation.matrix.data.any():
                continue
            if src == self.center:
                other, matrix = dst, relation.forward
            else:
                other, matrix = src, relation.backward
            arms[other] = arms[other] + matrix if other in arms else matrix.astype(float)
        for node_type in {*self.priors, *(self.authority or ())} - arms.keys():
            own = [key for key in graph.relations if node_type in key[::2]]
            if node_type != self.center and (note := zero_weights_note(graph, own)):
                raise BadInputError(f"priors or authority: no {node_type} has a link. {note}")
            raise unknown("attribute type", node_type, arms, "priors or authority")
        return arms

    def _prior_rankings(self, arms: Arms) -> ByCluster:
        rankings = {}
        for node_type, given in self.priors.items():
            if max(given.values(), default=0) >= self.n_clusters:
                raise BadInputError(f"priors: number the clusters from 0 to {self.n_clusters - 1}.")
            marks = np.zeros((arms[node_type].shape[1], self.n_clusters))
            marks[self.graph_.rows(node_type, list(given)), list(given.values())] = 1
            rankings[node_type] = shares(marks, axis=0)
        return rankings

    def _profiles(self, arms: Arms, coarse: str) -> list[sparse.csr_array]:
        """What the centres of each `coarse` node link to, such as the authors of each venue.

        `coarse` is the type with the fewest nodes. If they are too few to cluster, there are none.
        """
        to_centres = arms[coarse].T.tocsr()
        profiles = [
            product([to_centres, matrix], f"{coarse}-{self.center}-{node_type}")
            for node_type, matrix in arms.items()
            if node_type != coarse
        ]
        return profiles if partitions.linked_rows(profiles).sum() >= self.n_clusters else []

    def _all_starts(
        self, arms: Arms, active: np.ndarray, coarse: str, profiles: list[sparse.csr_array]
    ) -> list[np.ndarray]:
        """In some starts the centres follow clusters of the coarse type. Others cluster centres."""
        count, starts = self.n_clusters, []
        dealt_out = np.where(active, np.arange(len(active)) % count, -1)
        for groups in self._starts(profiles, count, keep=2) if profiles else ():
            votes = likeliest(arms[coarse] @ partitions.one_hot(groups, count))
            start = np.where(votes < 0, dealt_out, votes)
            if not partitions.has_empty(start, count):
                starts.append(start)
        starts += self._starts(list(arms.values()), count, keep=1 if starts else 3)
        return partitions.distinct(starts)

    def _numbered_as(self, priors: ByCluster, arms: Arms, clusters: np.ndarray) -> np.ndarray:
        """Give each cluster the number that the priors expect for its nodes."""
        if not priors:
            return clusters
        members = partitions.one_hot(clusters, self.n_clusters)
        overlap = np.zeros((self.n_clusters, self.n_clusters))
        for node_type, prior in priors.items():
            overlap += shares(arms[node_type].T @ members, axis=1).T @ prior
        return partitions.renumbered(clusters, overlap)

    def _fit_measure(
        self, arms: Arms, coarse: str, profiles: list[sparse.csr_array]
    ) -> Callable[[np.ndarray], float]:
        """How well a partition of the centres fits the links.

        Any partition that follows the coarse type fits that arm perfectly, so the arm has no say.
        Instead, the partition that it implies for the coarse nodes must fit their profiles.
        """
        count = self.n_clusters
        if not profiles:
            return partitions.LinkFit(list(arms.values()), count)
        others = [matrix for node_type, matrix in arms.items() if node_type != coarse]
        of_centres = partitions.LinkFit(others, count)
        of_coarse = partitions.LinkFit(profiles, count)

        def fit(clusters: np.ndarray) -> float:
            votes = arms[coarse].T @ partitions.one_hot(clusters, count)
            return of_centres(clusters) + of_coarse(likeliest(votes))

        return fit

    def _rank(self, arms: Arms, members: np.ndarray) -> ByCluster:
        """Each cluster's ranking of every type around the centre."""
        ranks = {name: shares(matrix.T @ members, axis=0) for name, matrix in arms.items()}
        if self.authority:
            first, second = self.authority
            averaging = transitions(arms[second])
            for _ in range(_AUTHORITY_ROUNDS):
                centre_ranks = members * (averaging @ ranks[second])
                ranks[first] = shares(arms[first].T @ centre_ranks, axis=0)
                centre_ranks = members * (arms[first] @ ranks[first])
                ranks[second] = shares(arms[second].T @ centre_ranks, axis=0)
        return ranks

    def _mixtures(
        self, arms: Arms, ranks: ByCluster, overall: ByCluster, active: np.ndarray
    ) -> np.ndarray:
        """The posterior probability of each cluster for each centre, given its links.

        The whole network is one more component, in the last column, and is dropped at the end.
        """
        components = self.n_clusters + 1
        logs = np.zeros((len(active), components))
        for node_type, matrix in arms.items():
            smooth = ranks[node_type] + self.smoothing * (overall[node_type] - ranks[node_type])
            logs += matrix @ np.log(np.hstack([smooth, overall[node_type]]) + TINY)
        logs -= logs.max(axis=1, keepdims=True)
        likelihoods = np.exp(logs.clip(-300)) * active[:, None]
        sizes = np.full(components, 1 / components)
        for _ in range(_EM_ROUNDS):
            sizes = shares(sizes * (inverse(likelihoods @ sizes) @ likelihoods), axis=0)
        return shares((likelihoods * sizes)[:, :-1], axis=1)

    def _run(
        self,
        arms: Arms,
        priors: ByCluster,
        fit: Callable[[np.ndarray], float],
        clusters: np.ndarray,
    ) -> Outcome:
        count, active = self.n_clusters, clusters >= 0
        overall = self._rank(arms, active[:, None].astype(float))
        for _ in range(self.max_iter):
            ranks = self._rank(arms, partitions.one_hot(clusters, count))
            for node_type, prior in priors.items():
                has_prior = prior.sum(axis=0)
                ranks[node_type] += self.prior_weight * (prior - ranks[node_type]) * has_prior
            mixtures = self._mixtures(arms, ranks, overall, active)
            moved = partitions.nearest_centres(mixtures, clusters, count)
            if partitions.has_empty(moved, count):
                break
            changed, clusters = np.mean(moved != clusters), moved
            if changed <= _SETTLED:
                break
        return Outcome(fit(clusters), {self.center: partitions.agreeing(mixtures, clusters)}, ranks)
