"""Hard partitions of a matrix's rows: how to draw, score, improve and renumber them.

A partition is an array with the cluster number of each row, and -1 for a row without links.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import unit_rows
from pgl_hin.linalg.sparse import inverse, scaled, shares, transitions

_K_MEANS_POINTS_PER_CLUSTER, _K_MEANS_ROUNDS = 1000, 15
_POWER_ROUNDS, _SPARE_DIRECTIONS = 10, 8
_POLISHING_ROUNDS, _LEAST_GAIN = 15, 1e-15


def linked_rows(matrices: Iterable[sparse.csr_array]) -> np.ndarray:
    """Whether each row has a weight above zero in any of the matrices."""
    return np.asarray(sum(matrix.sum(axis=1) for matrix in matrices)) > 0


def one_hot(clusters: np.ndarray, count: int) -> np.ndarray:
    """A partition as a matrix of rows by clusters. Cluster -1 gives a row of zeros."""
    return np.eye(count + 1, count).take(clusters, axis=0)


def has_empty(clusters: np.ndarray, count: int) -> bool:
    """Whether any of the `count` clusters has no member."""
    sizes = np.bincount(clusters + 1, minlength=count + 1)[1:]
    return not sizes.all()


def nearest_centres(points: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """Move each point to the cluster whose mean is nearest in cosine. A point at -1 stays there."""
    centres = unit_rows(one_hot(clusters, count).T @ points)
    return np.where(clusters < 0, -1, (points @ centres.T).argmax(axis=1))


class LinkFit:
    """The modularity of a partition of rows, two of which are linked through shared columns.

    Every row counts once, however many links it has, so that a few large ones do not decide.
    """

    def __init__(self, matrices: Sequence[sparse.csr_array], count: int) -> None:
        joined = sparse.hstack([transitions(matrix) for matrix in matrices], format="csr")
        joined = joined / joined.sum()
        self._count, self._masses = count, joined.sum(axis=1)
        # `_rows @ _rows.T` would hold the weight between any two rows. It is never formed.
        self._rows = scaled(joined, np.ones(joined.shape[0]), np.sqrt(inverse(joined.sum(axis=0))))

    def __call__(self, clusters: np.ndarray) -> float:
        members = one_hot(clusters, self._count)
        within = ((self._rows.T @ members) ** 2).sum()
        expected = ((self._masses @ members) ** 2).sum()
        return float(within - expected)

    def polished(self, clusters: np.ndarray, fixed: np.ndarray | None = None) -> np.ndarray:
        """Move rows to other clusters for as long as that raises the fit. `fixed` rows stay.

        Each round moves all rows that would gain if they moved alone. If together they do not
        gain, it tries the better half of them, and so on.
        """
        rows, masses, fit = self._rows, self._masses, self(clusters)
        with_itself = rows.multiply(rows).sum(axis=1) - masses**2
        for _ in range(_POLISHING_ROUNDS):
            members = one_hot(clusters, self._count)
            # A row's pull is its weight to a cluster's other rows, less what chance would give.
            pulls = rows @ (rows.T @ members) - np.outer(masses, masses @ members)
            pulls -= with_itself[:, None] * members
            gains = (pulls.max(axis=1) - (pulls * members).sum(axis=1)) * (clusters >= 0)
            if fixed is not None:
                gains[fixed] = 0
            movers = np.argsort(-gains)[: np.count_nonzero(gains > _LEAST_GAIN)]
            while len(movers):
                moved = clusters.copy()
                moved[movers] = pulls[movers].argmax(axis=1)
                if not has_empty(moved, self._count) and (better := self(moved)) > fit:
                    break
                movers = movers[: len(movers) // 2]
            if not len(movers):
                break
            clusters, fit = moved, better
        return clusters


def spectral_points(matrices: Sequence[sparse.csr_array], count: int, seed: int) -> np.ndarray:
    """Place each row on the unit sphere, by the `count` leading singular vectors of the links."""
    blocks = [
        scaled(matrix, _degree_factors(matrix.sum(axis=1)), _degree_factors(matrix.sum(axis=0)))
        for matrix in matrices
    ]
    joined = sparse.hstack(blocks, format="csr")
    basis = np.random.default_rng(seed).normal(size=(joined.shape[0], count + _SPARE_DIRECTIONS))
    for _ in range(_POWER_ROUNDS):
        basis = np.linalg.qr(joined @ (joined.T @ basis))[0]
    image = joined.T @ basis
    leading = np.linalg.eigh(image.T @ image)[1][:, -count:]
    return unit_rows(basis @ leading)


def _degree_factors(degrees: np.ndarray) -> np.ndarray:
    """Adding the mean degree keeps small components from taking the leading directions."""
    mean = degrees.sum() / max(len(degrees), 1)
    return np.asarray(np.sqrt(inverse(degrees + mean)))


def k_means(
    points: np.ndarray, active: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Spherical k-means on a sample of the active rows. No cluster ends empty.

    It is a few lines here because importing scikit-learn takes longer than a whole clustering.
    """
    sample = random.permutation(np.flatnonzero(active))[: _K_MEANS_POINTS_PER_CLUSTER * count]
    sampled = points[sample]
    chosen = _spread_out(sampled, count, random)
    found = (sampled @ sampled[chosen].T).argmax(axis=1)
    found[chosen] = np.arange(count)
    for _ in range(_K_MEANS_ROUNDS):
        moved = nearest_centres(sampled, found, count)
        if has_empty(moved, count) or np.array_equal(moved, found):
            break
        found = moved
    centres = unit_rows(one_hot(found, count).T @ sampled)
    clusters = np.where(active, (points @ centres.T).argmax(axis=1), -1)
    clusters[sample] = found
    return clusters


def _spread_out(points: np.ndarray, count: int, random: np.random.Generator) -> list[int]:
    """Draw points as k-means++ does: the further from those drawn so far, the likelier."""
    chosen: list[int] = []
    distances = np.full(len(points), 2.0)  # No two points are further apart in cosine distance.
    for _ in range(count):
        weights = distances.clip(1e-9) ** 2
        weights[chosen] = 0
        chosen.append(random.choice(len(points), p=weights / weights.sum()))
        distances = np.minimum(distances, 1 - points @ points[chosen[-1]])
    return chosen


def distinct(partitions: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Keep one of any partitions that differ only in how they number their clusters."""
    found = {}
    for clusters in partitions:
        # Naming each cluster after its first row gives all such partitions the same key.
        _, first_rows, numbers = np.unique(clusters, return_index=True, return_inverse=True)
        found[first_rows[numbers].tobytes()] = clusters
    return list(found.values())


def agreeing(mixtures: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Soft memberships whose likeliest cluster is the assigned one.

    A row keeps its mixture if that already agrees. Otherwise its cluster gets just over half.
    """
    members = one_hot(clusters, mixtures.shape[1])
    against = (mixtures.argmax(axis=1) != clusters) | ~mixtures.any(axis=1)
    return np.where(against[:, None], shares(mixtures + members * (1 + 1e-3), axis=1), mixtures)


def renumbered(clusters: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Renumber the clusters so as to collect the most `overlap`, which is old numbers by new."""
    from scipy.optimize import linear_sum_assignment

    new_numbers = linear_sum_assignment(-overlap)[1]
    return np.asarray(np.append(new_numbers, -1)[clusters])
