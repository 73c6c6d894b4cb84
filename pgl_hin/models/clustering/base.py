"""What the ranking-based clusterings share: starts, restarts, and results for every node type."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import sparse

from pgl_hin.base import Clusterer
from pgl_hin.base.scores import unit_rows
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import map_tasks, require_memory
from pgl_hin.core.settings import Count, settings
from pgl_hin.graph.relation import ends
from pgl_hin.linalg.sparse import inverse, scaled, shares, transitions

ClusterCount = Annotated[int, Field(ge=2, le=10_000)]
TINY = 1e-300
_K_MEANS_POINTS = 1000  # per cluster
_POWER_ROUNDS, _SPARE_DIRECTIONS, _K_MEANS_ROUNDS, _POLISHING_ROUNDS = 10, 8, 15, 15


@dataclass
class Outcome:
    fit: float
    """Higher is better. It comes from the links alone."""
    memberships: dict[str, np.ndarray]
    rankings: dict[str, np.ndarray]
    more: Any = None


def one_hot(clusters: np.ndarray, count: int) -> np.ndarray:
    """Nodes by clusters; a row of zeros for -1."""
    return np.eye(count + 1, count).take(clusters, axis=0)


def nearest_centres(points: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """Move each point to the cluster whose mean is nearest in cosine. -1 stays."""
    centres = unit_rows(one_hot(clusters, count).T @ points)
    return np.where(clusters < 0, -1, (points @ centres.T).argmax(axis=1))


def has_empty(clusters: np.ndarray, count: int) -> bool:
    return not np.bincount(clusters + 1, minlength=count + 1)[1:].all()


class LinkFit:
    """The modularity of a partition of rows, two of which are linked through shared columns.

    Every row counts once, however many links it has, so that a few large ones do not decide.
    """

    def __init__(self, matrices: Sequence[Any], count: int) -> None:
        joined = sparse.hstack([transitions(matrix) for matrix in matrices], format="csr")
        joined = joined / joined.sum()
        self._count, self._masses = count, joined.sum(axis=1)
        self._rows = scaled(joined, np.ones(joined.shape[0]), np.sqrt(inverse(joined.sum(axis=0))))

    def __call__(self, clusters: np.ndarray) -> float:
        members = one_hot(clusters, self._count)
        return float(((self._rows.T @ members) ** 2).sum() - ((self._masses @ members) ** 2).sum())

    def polished(self, clusters: np.ndarray, fixed: np.ndarray | None = None) -> np.ndarray:
        """Move rows while that helps: all that would gain alone, or else the best of them."""
        rows, masses, fit = self._rows, self._masses, self(clusters)
        own = rows.multiply(rows).sum(axis=1) - masses**2
        for _ in range(_POLISHING_ROUNDS):
            members = one_hot(clusters, self._count)
            pulls = (
                rows @ (rows.T @ members)
                - np.outer(masses, masses @ members)
                - own[:, None] * members
            )
            gains = (pulls.max(axis=1) - (pulls * members).sum(axis=1)) * (clusters >= 0)
            gains[[] if fixed is None else fixed] = 0
            movers = np.argsort(-gains)[: np.count_nonzero(gains > 1e-15)]
            while len(movers):
                (moved := clusters.copy())[movers] = pulls[movers].argmax(axis=1)
                if not has_empty(moved, self._count) and (better := self(moved)) > fit:
                    break
                movers = movers[: len(movers) // 2]
            if not len(movers):
                break
            clusters, fit = moved, better
        return clusters


def spectral_points(matrices: Sequence[Any], count: int, seed: int) -> np.ndarray:
    """The rows' leading singular directions. Padded degrees keep small components from leading."""
    blocks = []
    for matrix in matrices:
        rows, columns = (matrix.sum(axis=axis) for axis in (1, 0))
        blocks.append(
            scaled(
                matrix, *(np.sqrt(inverse(d + d.sum() / max(len(d), 1))) for d in (rows, columns))
            )
        )
    joined = sparse.hstack(blocks, format="csr")
    basis = np.random.default_rng(seed).normal(size=(joined.shape[0], count + _SPARE_DIRECTIONS))
    for _ in range(_POWER_ROUNDS):
        basis = np.linalg.qr(joined @ (joined.T @ basis))[0]
    image = joined.T @ basis
    return unit_rows(basis @ np.linalg.eigh(image.T @ image)[1][:, -count:])


def k_means(points: np.ndarray, active: np.ndarray, count: int, random: Any) -> np.ndarray:
    """Spherical k-means on a sample of the active rows, from spread-out centres. None ends empty.

    It is a few lines here because importing scikit-learn takes longer than a whole clustering.
    """
    sample = random.permutation(np.flatnonzero(active))[: _K_MEANS_POINTS * count]
    own = points[sample]
    chosen: list[int] = []
    distances = np.ones(len(own))
    for _ in range(count):
        chances = distances.clip(1e-9) ** 2
        chances[chosen] = 0
        chosen.append(random.choice(len(own), p=chances / chances.sum()))
        distances = np.minimum(distances if len(chosen) > 1 else 2, 1 - own @ own[chosen[-1]])
    found = (own @ own[chosen].T).argmax(axis=1)
    found[chosen] = np.arange(count)
    for _ in range(_K_MEANS_ROUNDS):
        moved = nearest_centres(own, found, count)
        if has_empty(moved, count) or np.array_equal(moved, found):
            break
        found = moved
    clusters = np.where(
        active, (points @ unit_rows(one_hot(found, count).T @ own).T).argmax(axis=1), -1
    )
    clusters[sample] = found
    return clusters


@settings
class RankingClusterer(Clusterer):
    _: KW_ONLY
    restarts: Count = 10
    """Starts to draw. The few that fit the links best are run, and the best result is kept."""
    max_iter: Count = 30
    """Rounds of ranking and reassigning in each run."""

    def _check_count(self, count: int, active: np.ndarray, node_type: str) -> None:
        if count > active.sum():
            raise BadInputError(
                f"{count:,} clusters were asked for, but only {active.sum():,} {node_type} nodes "
                "have links. Lower n_clusters."
            )
        size = 8 * count * (16 * self.graph_.num_nodes() + 2 * self.graph_.num_edges())
        require_memory(size, f"{count:,} clusters", "Lower n_clusters.")

    def _starts(self, matrices: Sequence[Any], count: int, keep: int = 3) -> list[np.ndarray]:
        """The best few of `restarts` partitions of the matrices' rows."""
        active = np.asarray(sum(matrix.sum(axis=1) for matrix in matrices)) > 0
        points, fit = spectral_points(matrices, count, self.seed), LinkFit(matrices, count)

        def start(number: int) -> np.ndarray:
            return k_means(points, active, count, np.random.default_rng([self.seed, number]))

        found = distinct(map_tasks(start, range(self.restarts), self.threads))
        best = sorted(found, key=fit, reverse=True)[:keep]
        return distinct(map_tasks(fit.polished, best, self.threads))

    def _keep_best(self, run: Any, starts: Sequence[np.ndarray]) -> Outcome:
        best: Outcome = max(map_tasks(run, starts, self.threads), key=lambda outcome: outcome.fit)
        self._complete(dict(best.memberships), best.rankings)
        return best

    def _complete(
        self, memberships: dict[str, np.ndarray], rankings: dict[str, np.ndarray]
    ) -> None:
        """Any other type averages its neighbours, and ranks by its links into each cluster."""
        graph = self.graph_
        masses: dict[str, np.ndarray] = {}
        width = next(iter(memberships.values())).shape[1]
        for _ in graph.nodes:
            heard: dict[str, Any] = {}
            for key, relation in graph.relations.items():
                for backwards in (False, True):
                    src, dst = ends(key, backwards)
                    if dst in memberships and src not in memberships:
                        matrix = relation.forward.T if backwards else relation.forward
                        heard[src] = heard.get(src, 0) + matrix @ memberships[dst]
            masses |= heard
            memberships |= {node_type: shares(mass, axis=1) for node_type, mass in heard.items()}
        self.probabilities_, self.rankings_ = {}, {}
        for node_type in dict.fromkeys([*memberships, *graph.nodes]):
            own = memberships.get(node_type, np.zeros((graph.num_nodes(node_type), width)))
            mass = masses.get(node_type, own * graph.degrees(node_type)[:, None])
            self.probabilities_[node_type] = own.astype(np.float32)
            self.rankings_[node_type] = rankings.get(node_type, shares(mass, axis=0)).astype(
                np.float32
            )


def distinct(partitions: Any) -> list[np.ndarray]:
    """Without those that only number an earlier one's clusters differently."""
    found = {}
    for clusters in partitions:
        _, firsts, numbers = np.unique(clusters, return_index=True, return_inverse=True)
        found[firsts[numbers].tobytes()] = clusters
    return list(found.values())


def agreeing(mixtures: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """The mixtures; a node that was assigned against its own gets half for its cluster."""
    members = one_hot(clusters, mixtures.shape[1])
    against = (mixtures.argmax(axis=1) != clusters) | ~mixtures.any(axis=1)
    return np.where(against[:, None], shares(mixtures + members * (1 + 1e-3), axis=1), mixtures)


def renumbered(clusters: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """With the numbers that make the most of `overlap`, which is old numbers by new."""
    from scipy.optimize import linear_sum_assignment

    return np.asarray(np.append(linear_sum_assignment(-overlap)[1], -1)[clusters])
