"""Plain standardisation: of edge features, of degrees, and of the features of older runs."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph.nodes import Matrix, Nodes

Scaling = list[list[float]]
"""Each column's mean, and then each column's 1 / deviation."""

_SAMPLED_ROWS = 1 << 16
_FARTHEST = 20  # In deviations. New data may lie far outside the old.


def scaling_of(columns: np.ndarray) -> Scaling:
    if not len(columns):
        return [[0.0] * columns.shape[1], [1.0] * columns.shape[1]]
    sample = columns[:: 1 + len(columns) // _SAMPLED_ROWS].astype(np.float64)
    deviations = sample.std(axis=0)
    factors = 1 / np.where(deviations > 1e-30, deviations, 1)
    return [sample.mean(axis=0).tolist(), factors.tolist()]


def standardised(columns: Matrix, scaling: Scaling, owner: str) -> Matrix:
    """A sparse matrix is only checked. `owner` names the columns in an error."""
    means, factors = np.array(scaling, np.float32)
    if columns.shape[1] != len(means):
        raise BadInputError(
            f"{owner} has {columns.shape[1]} feature column(s), but the model was trained on "
            f"{len(means)}. Give the same features."
        )
    if not np.isfinite(columns.sum(dtype=np.float64)):
        raise BadInputError(f"Features of {owner} hold NaN or infinity. Fill those values.")
    if not isinstance(columns, np.ndarray):
        return columns.astype(np.float32, copy=False)
    result = columns.astype(np.float32, copy=False) - means
    result *= factors
    return result.clip(-_FARTHEST, _FARTHEST, out=result)


@dataclass(frozen=True)
class StandardisedFeatures:
    """Stands in for a `NodeEncoder` in the runs of format version 1, whose weights expect it."""

    node_type: str
    is_sparse: dict[str, bool]
    """The features to read, and how each was stored in training."""
    scaling: Scaling

    @property
    def width(self) -> int:
        return len(self.scaling[0])

    def matrix(self, nodes: Nodes) -> Matrix:
        """The features side by side. A type without any gets a column of zeros."""
        parts = []
        for name in self.is_sparse:
            if name not in nodes.features:
                raise BadInputError(
                    f"{self.node_type} lacks the feature {name}, which the model learnt from. "
                    "Add it."
                )
            part = nodes.features[name]
            parts.append(part if part.ndim == 2 else part.reshape(len(nodes), -1))
        if any(self.is_sparse.values()):
            columns = sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
        else:
            dense = [part if isinstance(part, np.ndarray) else part.toarray() for part in parts]
            columns = np.hstack(dense or [np.zeros((len(nodes), 1), np.float32)])
        return standardised(columns, self.scaling, self.node_type)
