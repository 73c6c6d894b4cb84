"""Link scores that need no training, for a model to be measured against."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from pgl_hin.base.products import ProductScores, ProductSearch
from pgl_hin.base.scores import without_zeros
from pgl_hin.base.search import Probes, Search
from pgl_hin.evaluation.hiding import Target
from pgl_hin.graph import HeteroGraph

BASELINES = ("popularity", "common_neighbours", "jaccard", "adamic_adar")
_SAMPLED_QUERIES, _DENSE_SHARE = 200, 1 / 4


class Baseline:
    """One of `BASELINES`, on a relation's matrix.

    Within a type, the measures are the usual ones. Across two types a pair never has a neighbour in
    common, so a candidate scores the sum of that measure between the query and its own neighbours.
    """

    def __init__(self, name: str, matrix: sparse.csr_array, same_type: bool) -> None:
        links = (matrix != 0).astype(np.float32)
        self._name, self._same_type = name, same_type
        self.popularity = links.sum(axis=0)
        self._links = links.maximum(links.T) if same_type else links
        self._sizes, self._back = self._links.sum(axis=1), self._links.T.tocsr()
        if name == "adamic_adar":
            # A neighbour of degree 1 is common to no two nodes, so its weight does not matter.
            weights = 1 / np.log(np.maximum(self._back.sum(axis=1), 2))
            self._back = sparse.diags_array(weights) @ self._back
        self.eligible = np.ones(matrix.shape[1], bool)

    def _shared(self, rows: np.ndarray) -> sparse.csr_array:
        """The measure between these queries and every node of their type."""
        shared = self._links[rows] @ self._back
        if self._name == "jaccard":
            own = np.repeat(self._sizes[rows], np.diff(shared.indptr))
            shared.data /= own + self._sizes[shared.indices] - shared.data
        return shared

    def block(self, rows: np.ndarray) -> np.ndarray:
        if self._name == "popularity":
            return np.tile(without_zeros(self.popularity), (len(rows), 1))
        shared = self._shared(rows).toarray()
        return without_zeros(
            np.ascontiguousarray(shared if self._same_type else shared @ self._links)
        )

    def search(self, seen: sparse.csr_array) -> Search:
        if self._name == "popularity":
            return _ByPopularity(self, seen, self._same_type)
        count = self._links.shape[0]
        sample = self._shared(np.arange(0, count, 1 + count // _SAMPLED_QUERIES))
        if sample.nnz > _DENSE_SHARE * sample.shape[0] * count:
            return Search(self, seen, self._same_type)
        right = sparse.eye_array(count, format="csr") if self._same_type else self._links
        return ProductSearch(ProductScores.of(self._shared, right), seen, self._same_type)


class _ByPopularity(Search):
    """Every query reads one ranking, only as far as it must to pass what it has seen."""

    scores: Baseline

    def _fill(
        self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray, probes: Probes
    ) -> None:
        popularity, k = without_zeros(self.scores.popularity), found.shape[1]
        ranking, width = np.argsort(-popularity, kind="stable"), len(popularity)
        positions, left_out = self.left_out(rows)
        lengths = np.minimum(
            k + np.bincount(positions, minlength=len(rows)), np.count_nonzero(popularity > 0)
        )
        owners = np.repeat(np.arange(len(rows)), lengths)
        read = ranking[np.arange(len(owners)) - np.searchsorted(owners, owners)]
        banned = positions * width + left_out
        kept = ~np.isin(owners * width + read, banned)
        owners, read = owners[kept], read[kept]
        ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)
        found[:] = -1
        found[owners[ranks < k], ranks[ranks < k]] = read[ranks < k]
        scores[:] = np.where(found < 0, -np.inf, popularity[found])
        hidden = np.isin(probes.owners() * width + probes.candidates, banned)
        probes.scores[:] = np.where(hidden, -np.inf, popularity[probes.candidates])


class AlreadyLinked:
    """First what another relation links to the query, heaviest first, and then what is popular."""

    def __init__(self, links: sparse.csr_array, seen: sparse.csr_array) -> None:
        # Ranks stand in for the weights, so that popularity, below 1, only ever breaks their ties.
        ranks = 1 + np.unique(links.data, return_inverse=True)[1].astype(np.float32)
        self._links = sparse.csr_array((ranks, links.indices, links.indptr), links.shape)
        counts = np.bincount(seen.indices, minlength=seen.shape[1])
        self._popularity = (counts / (counts.max() + 1)).astype(np.float32)
        self.eligible = np.ones(seen.shape[1], bool)

    def block(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._links[rows].toarray() + self._popularity)


def already_linked(graph: HeteroGraph, relation: tuple[str, ...]) -> dict[str, AlreadyLinked]:
    """A baseline for each other relation between the same types that has pairs of its own."""
    target, seen = Target(graph, relation), graph.adjacency(relation)
    baselines = {}
    for key in target.others:
        if target.holds(key, *seen.nonzero()).all():
            continue
        baselines[key[1]] = AlreadyLinked(target.links(key), seen)
    return baselines


def baseline_searches(
    graph: HeteroGraph, relation: tuple[str, ...]
) -> Iterator[tuple[str, Search]]:
    """Every baseline for a relation, by name. Each leaves out the pairs that the relation has."""
    seen, same_type = graph.adjacency(relation), relation[0] == relation[-1]
    for name in BASELINES:
        yield name, Baseline(name, seen, same_type).search(seen)
    for name, linked in already_linked(graph, relation).items():
        yield f"linked_by_{name}", Search(linked, seen, same_type)
