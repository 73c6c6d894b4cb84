"""PathSelClus (Sun, Norick, Han, Yan, Yu and Yu, KDD 2012)."""

from dataclasses import KW_ONLY, field
from functools import partial
from typing import ClassVar

import numpy as np
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base.labeller import likeliest
from pgl_hin.base.scores import unit_rows
from pgl_hin.base.zero_weights import relations_on, zero_weights_note
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Count, Positive, settings
from pgl_hin.graph import HeteroGraph, MetaPath
from pgl_hin.linalg.sparse import hop_matrices, inverse, product, shares
from pgl_hin.models.clustering import partitions
from pgl_hin.models.clustering.base import TINY, ClusterCount, Outcome, RankingClusterer

_EM_ROUNDS, _WEIGHT_ROUNDS = 5, 30
_MOST_WEIGHT = 1e7  # The weight of a path that fits exactly would grow without end.
_SETTLED = 1e-3
_START_DOUBT = 0.1  # EM never raises a membership of 0, so a start spreads this over all clusters.


@settings
class PathSelClus(RankingClusterer):
    """Clusters one type around some seeds, and learns how far to trust each meta-path.

    Every path gives a mixture model of its links, and all share the memberships of the targets.

    Parameters
    ----------
    meta_path : str or list of str
        Paths that all start at the type to cluster.
    seeds : dict, optional
        `{id: cluster name}` for a few nodes of that type.
    n_clusters : int, optional
        By default, there is one cluster for each name in `seeds`.
    seed_weight : float
        How firmly a seed holds to its cluster.
    restarts, max_iter : int
        How many starts to draw, and the most rounds to run from each.

    Attributes
    ----------
    labels_, probabilities_, rankings_ : dict of str to numpy.ndarray
        For every node type: each node's cluster name, its soft memberships, and its rank scores.
    classes_ : list of str
        The names of the clusters, in the order of the columns.
    path_weights_ : list
        Each path with its learnt weight.

    Example
    -------
    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("conf", "author"): ([*"AABBCCDD"], [1, 2, 1, 2, 3, 4, 3, 4])})
    >>> PathSelClus("conf-author", seeds={"A": "DB", "C": "IR"}).fit(g).labels_["conf"].tolist()
    ['DB', 'DB', 'IR', 'IR']
    """

    name: ClassVar[str] = "pathselclus"
    saved_values: ClassVar[tuple[str, ...]] = ("classes_", "path_weights_")

    meta_path: str | list[str]
    """Paths that all start at the type to cluster, such as "conf-paper-author; conf-paper-term"."""
    _: KW_ONLY
    seeds: dict[str, str] = field(default_factory=dict)
    """`{id: cluster name}` for a few nodes of that type."""
    n_clusters: ClusterCount | None = None
    """By default, one for each name in `seeds`."""
    seed_weight: Positive = 100.0
    """How firmly a seed holds to its cluster."""
    max_iter: Count = 10

    def labels_for(self, probabilities: np.ndarray) -> np.ndarray:
        """The name of each row's likeliest cluster, or None for a row of zeros."""
        names = np.array([*self.classes_, None], object)
        return np.asarray(names[likeliest(probabilities)])

    def labels_seen(self, node_type: str) -> list[int]:
        is_target = node_type == self.answered_types()[0]
        return list(self.graph_.rows(node_type, list(self.seeds))) if is_target else []

    def _untrained(self, graph: HeteroGraph, **changed: object) -> Self:
        present = set(graph.ids(self.answered_types()[0]))
        seeds = {node: name for node, name in self.seeds.items() if node in present}
        if set(seeds.values()) != set(self.seeds.values()):
            changed["n_clusters"] = len(self.classes_)  # A cluster outlasts its seeds.
        return super()._untrained(graph, seeds=seeds, **changed)

    def _cluster(self, graph: HeteroGraph) -> None:
        paths = MetaPath.parse(self.meta_path, graph)
        if len({path.hops[0].src for path in paths}) > 1:
            raise BadInputError("PathSelClus clusters one type. Start every path at that type.")
        names = sorted(set(self.seeds.values()))
        count = self.n_clusters or len(names)
        if count < max(2, len(names)):
            raise BadInputError(
                f"seeds names {len(names)} cluster(s). Give seeds for two or more, or an "
                "n_clusters that is not below that."
            )
        target, links = paths[0].hops[0].src, [_links_along(path, graph) for path in paths]
        self._check_count(count, partitions.linked_rows(links), target, relations_on(paths))
        numbered = [f"cluster {number}" for number in range(len(names), 2 * count)]
        self.classes_ = [*names, *(name for name in numbered if name not in names)][:count]
        marks = np.zeros((graph.num_nodes(target), count))
        seed_rows = graph.rows(target, list(self.seeds))
        marks[seed_rows, [names.index(name) for name in self.seeds.values()]] = 1
        run = partial(self._run, paths, links, marks)
        best = self._keep_best(run, self._seeded_starts(links, marks))
        self.path_weights_ = [
            [str(path), weight] for path, weight in zip(paths, best.path_weights, strict=True)
        ]

    def _seeded_starts(self, links: list[sparse.csr_array], marks: np.ndarray) -> list[np.ndarray]:
        """Starts in which every seed is in its cluster. `marks` has a 1 for each of those."""
        count = marks.shape[1]
        starts = self._starts(links, count)
        if not marks.any():
            return starts
        starts = [
            partitions.renumbered(start, partitions.one_hot(start, count).T @ marks)
            for start in starts
        ]
        if marks.any(axis=0).all():
            # Every cluster has seeds, so in one more start each node joins the nearest of them.
            points = partitions.spectral_points(links, count, self.seed)
            nearest = (points @ unit_rows(marks.T @ points).T).argmax(axis=1)
            starts.append(np.where(starts[0] < 0, -1, nearest))
        seeded, fit = marks.any(axis=1), partitions.LinkFit(links, count)
        return partitions.distinct(
            fit.polished(_with_seeds(start, marks), fixed=seeded) for start in starts
        )

    def _run(
        self,
        paths: list[MetaPath],
        links: list[sparse.csr_array],
        marks: np.ndarray,
        clusters: np.ndarray,
    ) -> Outcome:
        count = marks.shape[1]
        members = partitions.one_hot(clusters, count)
        doubt = _START_DOUBT / count * members.any(axis=1, keepdims=True)
        mixtures = shares(members + doubt, axis=1)
        models = [_PathModel(matrix, mixtures) for matrix in links]
        for _ in range(self.max_iter):
            before = mixtures
            for _ in range(_EM_ROUNDS):
                totals = self.seed_weight * marks
                for model in models:
                    totals += model.em_step(mixtures)
                mixtures = shares(totals, axis=1)
            for model in models:
                model.update_weight()
            if np.abs(mixtures - before).max() < _SETTLED:
                break
        mixtures = partitions.agreeing(mixtures, _with_seeds(likeliest(mixtures), marks))
        # Where several paths end on one type, the most trusted comes last and gives its ranking.
        by_weight = sorted(zip(paths, models, strict=True), key=lambda pair: pair[1].weight)
        return Outcome(
            fit=partitions.LinkFit(links, count)(likeliest(mixtures)),
            memberships={paths[0].hops[0].src: mixtures},
            rankings={path.hops[-1].dst: model.ranks for path, model in by_weight},
            path_weights=[model.weight for model in models],
        )


class _PathModel:
    """The mixture model of one path's links: each cluster's `ranks` of the path's last type."""

    def __init__(self, links: sparse.csr_array, mixtures: np.ndarray) -> None:
        self._links = links
        self._rows = np.repeat(np.arange(links.shape[0]), np.diff(links.indptr))
        self._cross_entropy = 0.0
        self.ranks = shares(links.T @ mixtures, axis=0)
        self.weight = 1.0

    def em_step(self, mixtures: np.ndarray) -> np.ndarray:
        """Update `ranks`. Return the weight of each target's links that each cluster explains."""
        links, ranks = self._links, self.ranks
        probabilities = np.einsum(
            "ik,ik->i", mixtures.take(self._rows, axis=0), ranks.take(links.indices, axis=0)
        )
        self._cross_entropy = -links.data @ np.log(probabilities + TINY)
        ratios = sparse.csr_array(
            (links.data * inverse(probabilities), links.indices, links.indptr), links.shape
        )
        self.ranks = shares(ranks * (ratios.T @ mixtures), axis=0)
        return np.asarray(self.weight * mixtures * (ratios @ ranks))

    def update_weight(self) -> None:
        """Iterate the paper's update of a path's weight towards its fixed point."""
        from scipy.special import digamma

        links, weight = self._links, self.weight
        totals = links.sum(axis=1)
        values, repeats = np.unique(links.data, return_counts=True)
        for _ in range(_WEIGHT_ROUNDS):
            expected = totals @ digamma(weight * totals + links.shape[1])
            expected -= (values * repeats) @ digamma(weight * values + 1)
            weight = min(weight * expected / max(self._cross_entropy, 1e-12), _MOST_WEIGHT)
        self.weight = float(max(weight, 1e-12))


def _links_along(path: MetaPath, graph: HeteroGraph) -> sparse.csr_array:
    """The weights of a path's instances, from its first type to its last, scaled to sum to 1."""
    links = product(hop_matrices(path, graph), path)
    if not links.sum():
        remedy = zero_weights_note(graph, relations_on([path])) or "Leave it out."
        raise BadInputError(f"No walk completes the path {path}. {remedy}")
    return links / links.sum()


def _with_seeds(clusters: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """The partition with each seed put into its own cluster."""
    return np.where(marks.any(axis=1), marks.argmax(axis=1), clusters)
