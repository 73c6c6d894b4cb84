"""The edges that one attention layer works on, grouped by the node that receives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError


@dataclass(frozen=True, eq=False)
class Edges:
    """Node `i` hears from `sources[bounds[i] : bounds[i + 1]]`. Receivers are the first nodes."""

    bounds: np.ndarray
    sources: np.ndarray
    num_nodes: int
    kinds: np.ndarray | None = None
    """Each edge's relation, as a number."""
    features: np.ndarray | None = None
    """A few numbers per edge, which the layer projects itself."""

    @classmethod
    def of(
        cls,
        targets: np.ndarray,
        sources: np.ndarray,
        counts: tuple[int, int],
        kinds: np.ndarray | None = None,
        features: np.ndarray | None = None,
    ) -> "Edges":
        """From edges in order of `targets`; `counts` are those of receivers and of all nodes."""
        for nodes, count in zip((targets, sources), counts, strict=True):
            if len(nodes) and not 0 <= nodes.min() <= nodes.max() < count:
                raise BadInputError(
                    f"An edge names a node outside 0 to {count - 1}. Check num_nodes."
                )
        bounds = np.append(0, np.cumsum(np.bincount(targets, minlength=counts[0])))
        kinds = None if kinds is None else kinds.astype(np.int32)
        return cls(bounds, sources.astype(np.int32), counts[1], kinds, features)

    @property
    def num_receivers(self) -> int:
        return len(self.bounds) - 1

    def targets(self) -> np.ndarray:
        return np.repeat(np.arange(self.num_receivers), np.diff(self.bounds))

    @cached_property
    def log_relation_sizes(self) -> np.ndarray:
        """As a column, for each edge, the log of how many edges of its kind its receiver has."""
        kinds = np.zeros(len(self.sources), int) if self.kinds is None else self.kinds
        groups = self.targets() * (int(kinds.max(initial=0)) + 1) + kinds
        _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        return np.log(sizes, dtype=np.float32)[numbers, None]

    @cached_property
    def by_source(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Bounds per source, and each of its edges' receiver and number."""
        parts = np.arange(len(self.sources)), self.sources, self.bounds
        flipped = sparse.csr_array(parts, shape=(self.num_receivers, self.num_nodes)).tocsc()
        return flipped.indptr.astype(np.int64), flipped.indices.astype(np.int32), flipped.data
