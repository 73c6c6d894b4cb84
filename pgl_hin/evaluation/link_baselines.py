"""Link scores that need no training, for a model to be measured against."""

from typing import Any

import numpy as np
from scipy import sparse

from pgl_hin.base.products import ProductScores, ProductSearch
from pgl_hin.base.scores import without_zeros
from pgl_hin.base.search import Probes, Search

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
        if name == "adamic_adar":  # a neighbour of degree 1 is common to no two nodes
            weights = 1 / np.log(np.maximum(self._back.sum(axis=1), 2))
            self._back = sparse.diags_array(weights) @ self._back
        self.eligible = np.ones(matrix.shape[1], bool)

    def _shared(self, rows: np.ndarray) -> Any:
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
        kept = ~np.isin(owners * width + read, banned := positions * width + left_out)
        owners, read = owners[kept], read[kept]
        ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)
        found[:] = -1
        found[owners[ranks < k], ranks[ranks < k]] = read[ranks < k]
        scores[:] = np.where(found < 0, -np.inf, popularity[found])
        hidden = np.isin(probes.owners() * width + probes.candidates, banned)
        probes.scores[:] = np.where(hidden, -np.inf, popularity[probes.candidates])
