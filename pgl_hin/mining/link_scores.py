"""Link scores that need no training, for a model to be measured against."""

from typing import Any

import numpy as np
from scipy import sparse

BASELINES = ("popularity", "common_neighbours", "jaccard", "adamic_adar")


class Baseline:
    """One of `BASELINES`, on a relation's matrix.

    Within a type, the measures are the usual ones. Across two types a pair never has a neighbour in
    common, so a candidate scores the sum of that measure between the query and its own neighbours.
    """

    def __init__(self, name: str, matrix: sparse.csr_array, same_type: bool) -> None:
        links = (matrix != 0).astype(np.float32)
        self._name, self._same_type = name, same_type
        self._popularity = links.sum(axis=0)
        self._links = links.maximum(links.T) if same_type else links
        self._sizes, self._back = self._links.sum(axis=1), self._links.T.tocsr()
        if name == "adamic_adar":  # a neighbour of degree 1 is common to no two nodes
            weights = 1 / np.log(np.maximum(self._back.sum(axis=1), 2))
            self._back = sparse.diags_array(weights) @ self._back
        self.eligible = np.ones(matrix.shape[1], bool)

    def block(self, rows: np.ndarray) -> np.ndarray:
        if self._name == "popularity":
            return np.tile(self._popularity, (len(rows), 1))
        shared: Any = self._links[rows] @ self._back
        if self._name == "jaccard":
            own = np.repeat(self._sizes[rows], np.diff(shared.indptr))
            shared.data /= own + self._sizes[shared.indices] - shared.data
        if self._same_type:
            return np.asarray(shared.toarray())
        if 8 * shared.nnz > shared.shape[0] * shared.shape[1]:
            return np.ascontiguousarray(shared.toarray() @ self._links)
        return np.asarray((shared @ self._links).toarray())
