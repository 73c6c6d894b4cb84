"""PathSelClus (Sun, Norick, Han, Yan, Yu and Yu, KDD 2012)."""

from dataclasses import KW_ONLY, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base import Checkpoints
from pgl_hin.base.labeller import likeliest
from pgl_hin.base.scores import unit_rows
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.settings import Count, Positive, settings
from pgl_hin.graph import MetaPath
from pgl_hin.linalg.sparse import hop_matrices, inverse, product, shares
from pgl_hin.models.clustering import base as clustering
from pgl_hin.models.clustering.base import TINY, ClusterCount, Outcome, RankingClusterer

_EM_ROUNDS, _WEIGHT_ROUNDS = 5, 30
_MOST_WEIGHT = 1e7  # it would grow without end on an exact fit
_SETTLED = 1e-3
_START_DOUBT = 0.1


@settings
class PathSelClus(RankingClusterer):
    """Clusters one type around some seeds, and learns how far to trust each meta-path.

    Every path gives a mixture model of its links, and all share the targets' memberships. Labels
    are the seeds' cluster names. `path_weights_` has each path's learnt weight.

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

    def labels_for(self, chances: np.ndarray) -> np.ndarray:
        return np.asarray(np.array([*self.classes_, None], object)[likeliest(chances)])

    def labels_seen(self, node_type: str) -> list[int]:
        is_target = node_type == self.answered_types()[0]
        return list(self.graph_.rows(node_type, list(self.seeds))) if is_target else []

    def fit(self, graph: Any, checkpoints: Checkpoints | None = None) -> Self:
        graph = self._begin(graph)
        paths, names = MetaPath.parse(self.meta_path, graph), sorted(set(self.seeds.values()))
        if len({path.hops[0].src for path in paths}) > 1:
            raise BadInputError("PathSelClus clusters one type. Start every path at that type.")
        if (count := self.n_clusters or len(names)) < max(2, len(names)):
            raise BadInputError(
                f"seeds names {len(names)} cluster(s). Give seeds for two or more, or an "
                "n_clusters that is not below that."
            )
        target, links = paths[0].hops[0].src, []
        for path in paths:
            if not (matrix := product(hop_matrices(path, graph), path)).sum():
                raise BadInputError(f"No walk completes the path {path}. Leave it out.")
            links.append(matrix / matrix.sum())
        self._check_count(count, np.asarray(sum(m.sum(axis=1) for m in links)) > 0, target)
        unnamed = (
            f"cluster {n}" for n in range(len(names), 2 * count) if f"cluster {n}" not in names
        )
        self.classes_ = [*names, *unnamed][:count]
        marks = np.zeros((graph.num_nodes(target), count))
        marks[
            graph.rows(target, list(self.seeds)), [names.index(n) for n in self.seeds.values()]
        ] = 1
        best = self._keep_best(
            partial(self._run, paths, links, marks), self._seeded_starts(links, marks)
        )
        self.path_weights_ = [
            [str(path), weight] for path, weight in zip(paths, best.more, strict=True)
        ]
        return self

    def _seeded_starts(self, links: list[Any], marks: np.ndarray) -> list[np.ndarray]:
        count = marks.shape[1]
        starts = self._starts(links, count)
        if not marks.any():
            return starts
        starts = [clustering.renumbered(s, clustering.one_hot(s, count).T @ marks) for s in starts]
        if marks.any(axis=0).all():  # one more, in which each node joins the nearest seeds
            points = clustering.spectral_points(links, count, self.seed)
            nearest = (points @ unit_rows(marks.T @ points).T).argmax(axis=1)
            starts.append(np.where(starts[0] < 0, -1, nearest))
        seeded, fit = marks.any(axis=1), clustering.LinkFit(links, count)
        starts = [fit.polished(np.where(seeded, marks.argmax(axis=1), s), seeded) for s in starts]
        return clustering.distinct(starts)

    def _run(
        self, paths: list[MetaPath], links: list[Any], marks: np.ndarray, clusters: np.ndarray
    ) -> Outcome:
        count = marks.shape[1]
        members = clustering.one_hot(clusters, count)
        mixtures = shares(
            members + _START_DOUBT / count * members.any(axis=1, keepdims=True), axis=1
        )
        ranks = [shares(matrix.T @ mixtures, axis=0) for matrix in links]
        rows = [np.repeat(np.arange(m.shape[0]), np.diff(m.indptr)) for m in links]
        weights = np.ones(len(links))
        for _ in range(self.max_iter):
            before, surprises = mixtures, np.empty(len(links))
            for _ in range(_EM_ROUNDS):
                totals = self.seed_weight * marks
                for m, matrix in enumerate(links):
                    chances = np.einsum(
                        "ik,ik->i", mixtures.take(rows[m], 0), ranks[m].take(matrix.indices, 0)
                    )
                    surprises[m] = -matrix.data @ np.log(chances + TINY)
                    ratios = sparse.csr_array(
                        (matrix.data * inverse(chances), matrix.indices, matrix.indptr),
                        matrix.shape,
                    )
                    totals += weights[m] * mixtures * (ratios @ ranks[m])
                    ranks[m] = shares(ranks[m] * (ratios.T @ mixtures), axis=0)
                mixtures = shares(totals, axis=1)
            weights = np.array(list(map(_trust, links, surprises, weights)))
            if np.abs(mixtures - before).max() < _SETTLED:
                break
        mixtures = clustering.agreeing(
            mixtures, np.where(marks.any(axis=1), marks.argmax(axis=1), likeliest(mixtures))
        )
        fit = clustering.LinkFit(links, count)(likeliest(mixtures))
        by_weight = sorted(range(len(links)), key=weights.__getitem__)  # the most trusted path wins
        rankings = {paths[m].hops[-1].dst: ranks[m] for m in by_weight}
        return Outcome(fit, {paths[0].hops[0].src: mixtures}, rankings, weights.tolist())


def _trust(matrix: Any, surprise: float, weight: float) -> float:
    """The fixed point of the paper's update of a path's weight."""
    from scipy.special import digamma

    totals, (values, repeats) = matrix.sum(axis=1), np.unique(matrix.data, return_counts=True)
    for _ in range(_WEIGHT_ROUNDS):
        expected = totals @ digamma(weight * totals + matrix.shape[1])
        expected -= (values * repeats) @ digamma(weight * values + 1)
        weight = min(weight * expected / max(surprise, 1e-12), _MOST_WEIGHT)
    return max(weight, 1e-12)
