"""The edges of one relation, in CSR form."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.graph.nodes import resized

RelationKey = tuple[str, str, str]
"""(source type, relation name, destination type)"""

WEIGHT_RULE = "Weights must be finite numbers, zero or more"


def relation_key(key: object) -> RelationKey:
    """Complete `(src, dst)` with the name `src2dst`; a triple stays as it is."""
    parts = key if isinstance(key, tuple) else ()
    if len(parts) not in (2, 3) or not all(isinstance(part, str) and part for part in parts):
        raise BadInputError(f"A relation is (src, dst) or (src, relation, dst), not {key!r}.")
    return (parts[0], f"{parts[0]}2{parts[1]}", parts[1]) if len(parts) == 2 else parts


def ends(key: RelationKey, backwards: bool) -> tuple[str, str]:
    """The node types where a direction starts and where it leads."""
    return (key[2], key[0]) if backwards else (key[0], key[2])


def mirrored_name(name: str) -> str:
    """PGL's name for a relation's other direction: `p2a` gives `a2p`, `u2buy2i` gives `i2buy2u`."""
    mirrored = "2".join(reversed(name.split("2")))
    return mirrored if mirrored != name else f"rev_{name}"


def first_bad_weight(weights: np.ndarray) -> int | None:
    bad = np.flatnonzero(~((weights >= 0) & (weights <= np.finfo(np.float32).max)))
    return int(bad[0]) if len(bad) else None


@dataclass(frozen=True, eq=False)
class Relation:
    matrix: sparse.csr_array
    """Sources by destinations, in the direction given: boolean, or float32 weights."""
    symmetry: bool = True
    features: dict[str, np.ndarray] = field(default_factory=dict)
    """Edge features in the order of the matrix's entries. With any, parallel edges stay apart."""
    pgl_name: str | None = None
    """The edge type in the PGL graph that this came from; "" for a `pgl.Graph`."""

    @classmethod
    def from_rows(
        cls,
        sources: np.ndarray,
        destinations: np.ndarray,
        shape: tuple[int, int],
        weights: ArrayLike | None = None,
        features: dict[str, np.ndarray] | None = None,
        *,
        symmetry: bool = True,
        pgl_name: str | None = None,
    ) -> "Relation":
        """Repeated edges become one, and their weights add up."""
        data = np.ones(len(sources), bool) if weights is None else _checked(weights, len(sources))
        if not features:
            matrix = sparse.csr_array((data, (sources, destinations)), shape=shape)
            if weights is not None and first_bad_weight(matrix.data) is not None:
                raise BadInputError(
                    "The weights of repeated edges add up past 3e38. Scale them down."
                )
            return cls(matrix, symmetry=symmetry, pgl_name=pgl_name)
        features = {name: np.asarray(values) for name, values in features.items()}
        if any(len(values) != len(sources) for values in features.values()):
            raise BadInputError(f"An edge feature must have {len(sources):,} rows. Give one each.")
        order = np.lexsort((destinations, sources))
        indptr = np.concatenate([[0], np.cumsum(np.bincount(sources, minlength=shape[0]))])
        matrix = sparse.csr_array((data[order], destinations[order], indptr), shape=shape)
        return cls(
            matrix,
            features={key: value[order] for key, value in features.items()},
            symmetry=symmetry,
            pgl_name=pgl_name,
        )

    @property
    def weighted(self) -> bool:
        return bool(self.matrix.dtype != bool)

    @cached_property
    def forward(self) -> sparse.csr_array:
        """The matrix with one entry per pair of nodes."""
        if not self.features:
            return self.matrix
        merged = self.matrix.copy()
        merged.sum_duplicates()
        return merged

    @cached_property
    def backward(self) -> sparse.csr_array:
        return self.forward.T.tocsr()

    @cached_property
    def undirected(self) -> sparse.csr_array:
        """Within one type. The larger weight stands, so listing both directions changes nothing."""
        return self.forward.maximum(self.backward)

    def drop_derived(self) -> None:
        """Free the matrices that were derived from this one. They are made again when needed."""
        for name in ("forward", "backward", "undirected"):
            vars(self).pop(name, None)

    def count_pairs(self, within_one_type: bool) -> int:
        """The number of edges as the manual defines them.

        A pair counts once, at however many times it was given. Within one type, its two directions
        count once too, unless the relation is directed.
        """
        if not (within_one_type and self.symmetry):
            return int(self.forward.nnz)
        # Edges of weight zero count, so only the pattern of the matrix is looked at.
        pattern = self.forward.astype(bool)
        pattern.data[:] = True
        both_ways = pattern + pattern.T if self.weighted else self.undirected
        return int(both_ways.nnz + np.count_nonzero(pattern.diagonal())) // 2

    def resized(self, shape: tuple[int, int]) -> "Relation":
        if shape == self.matrix.shape:
            return self
        return replace(self, matrix=resized(self.matrix, *shape))


def _checked(weights: ArrayLike, count: int) -> np.ndarray:
    try:
        numbers = np.asarray(weights, np.float64)
    except (ValueError, TypeError) as error:
        raise BadInputError(f"{WEIGHT_RULE}: {error}.") from error
    if numbers.shape != (count,):
        raise BadInputError(
            f"There are {count:,} edges but {numbers.size:,} weights. Give one each."
        )
    if (bad := first_bad_weight(numbers)) is not None:
        raise BadInputError(f"Edge {bad} has weight {numbers[bad]}. {WEIGHT_RULE}.")
    return numbers.astype(np.float32)
