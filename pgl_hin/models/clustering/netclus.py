"""NetClus (Sun, Yu and Han, KDD 2009)."""

from dataclasses import KW_ONLY, field
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from typing_extensions import Self

from pgl_hin.base import Checkpoints
from pgl_hin.base.labeller import likeliest
from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.core.settings import Share, settings
from pgl_hin.linalg.sparse import inverse, product, shares, transitions
from pgl_hin.models.clustering import base as clustering
from pgl_hin.models.clustering.base import TINY, ClusterCount, Outcome, RankingClusterer

_AUTHORITY_ROUNDS, _EM_ROUNDS = 10, 5
_SETTLED = 1e-3  # the share of the centres that may still move
PerType = dict[str, Any]


@settings
class NetClus(RankingClusterer):
    """Clusters the centre of a star schema, each cluster being a ranking of every other type.

    A centre's links are drawn from its cluster's rankings, or from those of the whole network.
    Any other node averages the memberships of its centres.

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

    def fit(self, graph: Any, checkpoints: Checkpoints | None = None) -> Self:
        self._begin(graph)
        arms = self._arms()
        active = np.asarray(sum(matrix.sum(axis=1) for matrix in arms.values())) > 0
        self._check_count(self.n_clusters, active, self.center)
        priors = self._prior_rankings(arms)
        coarse, profiles = self._profiles(arms)
        starts = [
            self._numbered_as(priors, arms, s)
            for s in self._all_starts(arms, active, coarse, profiles)
        ]
        # Any partition that follows the coarsest type fits that arm perfectly, so it has no say.
        others = [matrix for t, matrix in arms.items() if t != coarse or not profiles]
        of_centres, of_coarse = (
            clustering.LinkFit(matrices, self.n_clusters) if matrices else None
            for matrices in (others, profiles)
        )

        def fit(clusters: np.ndarray) -> float:
            votes = arms[coarse].T @ clustering.one_hot(clusters, self.n_clusters)
            pairs = (of_centres, clusters), (of_coarse, likeliest(votes))
            return sum(measure(partition) for measure, partition in pairs if measure)

        self._keep_best(partial(self._run, arms, priors, fit), starts)
        return self

    def _arms(self) -> PerType:
        """Centres by nodes, for each other type."""
        self.graph_.num_nodes(self.center)
        arms: PerType = {}
        for (src, name, dst), relation in self.graph_.relations.items():
            if [src, dst].count(self.center) != 1:
                raise BadInputError(
                    f"NetClus needs a star, in which every relation joins {self.center} to another "
                    f"type, but {name} joins {src} to {dst}. Leave it out, or change center."
                )
            if not relation.matrix.nnz:
                continue
            other, matrix = (
                (dst, relation.forward) if src == self.center else (src, relation.backward)
            )
            arms[other] = arms[other] + matrix if other in arms else matrix.astype(float)
        for node_type in {*self.priors, *(self.authority or ())} - arms.keys():
            raise unknown("attribute type", node_type, arms, "priors or authority")
        return arms

    def _prior_rankings(self, arms: PerType) -> PerType:
        rankings = {}
        for node_type, given in self.priors.items():
            if max(given.values(), default=0) >= self.n_clusters:
                raise BadInputError(f"priors: number the clusters from 0 to {self.n_clusters - 1}.")
            marks = np.zeros((arms[node_type].shape[1], self.n_clusters))
            marks[self.graph_.rows(node_type, list(given)), list(given.values())] = 1
            rankings[node_type] = shares(marks, axis=0)
        return rankings

    def _profiles(self, arms: PerType) -> tuple[str, list[Any]]:
        """The type with the fewest nodes, and what their centres link to, if that suffices."""
        coarse = min(arms, key=lambda node_type: arms[node_type].shape[1])
        profiles = [
            product([arms[coarse].T.tocsr(), arms[t]], f"{coarse}-{self.center}-{t}")
            for t in arms
            if t != coarse
        ]
        enough = (
            np.count_nonzero(sum(profile.sum(axis=1) for profile in profiles)) >= self.n_clusters
        )
        return coarse, profiles if enough else []

    def _all_starts(
        self, arms: PerType, active: Any, coarse: str, profiles: list[Any]
    ) -> list[Any]:
        """Some cluster the coarsest type, and let the centres follow."""
        count, starts = self.n_clusters, []
        undecided = np.where(active, np.arange(len(active)) % count, -1)
        for groups in self._starts(profiles, count, 2) if profiles else ():
            votes = likeliest(arms[coarse] @ clustering.one_hot(groups, count))
            if not clustering.has_empty(start := np.where(votes < 0, undecided, votes), count):
                starts.append(start)
        return clustering.distinct(
            [*starts, *self._starts(list(arms.values()), count, 1 if starts else 3)]
        )

    def _numbered_as(self, priors: PerType, arms: PerType, clusters: np.ndarray) -> np.ndarray:
        if not priors:
            return clusters
        members = clustering.one_hot(clusters, self.n_clusters)
        overlap = sum(shares(arms[t].T @ members, axis=1).T @ prior for t, prior in priors.items())
        return clustering.renumbered(clusters, np.asarray(overlap))

    def _rank(self, arms: PerType, members: np.ndarray) -> PerType:
        ranks = {
            node_type: shares(matrix.T @ members, axis=0) for node_type, matrix in arms.items()
        }
        if self.authority:
            first, second = self.authority
            evenly = transitions(arms[second])
            for _ in range(_AUTHORITY_ROUNDS):
                ranks[first] = shares(arms[first].T @ (members * (evenly @ ranks[second])), axis=0)
                ranks[second] = shares(
                    arms[second].T @ (members * (arms[first] @ ranks[first])), axis=0
                )
        return ranks

    def _run(self, arms: PerType, priors: PerType, fit: Any, clusters: np.ndarray) -> Outcome:
        count, active = self.n_clusters, clusters >= 0
        overall = self._rank(arms, active[:, None].astype(float))
        for _ in range(self.max_iter):
            ranks = self._rank(arms, clustering.one_hot(clusters, count))
            for node_type, prior in priors.items():
                ranks[node_type] += (
                    self.prior_weight * (prior - ranks[node_type]) * prior.sum(axis=0)
                )
            logs = np.zeros((len(clusters), count + 1))
            for node_type, matrix in arms.items():
                smooth = ranks[node_type] + self.smoothing * (overall[node_type] - ranks[node_type])
                logs += matrix @ np.log(np.hstack([smooth, overall[node_type]]) + TINY)
            chances = np.exp((logs - logs.max(axis=1, keepdims=True)).clip(-300)) * active[:, None]
            sizes = np.full(count + 1, 1 / (count + 1))
            for _ in range(_EM_ROUNDS):
                sizes = shares(sizes * (inverse(chances @ sizes) @ chances), axis=0)
            mixtures = shares((chances * sizes)[:, :count], axis=1)
            moved = clustering.nearest_centres(mixtures, clusters, count)
            if clustering.has_empty(moved, count):
                break
            changed, clusters = np.mean(moved != clusters), moved
            if changed <= _SETTLED:
                break
        return Outcome(fit(clusters), {self.center: clustering.agreeing(mixtures, clusters)}, ranks)
