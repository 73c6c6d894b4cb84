"""How well each candidate answers a query, and the best k of them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from pgl_hin.core import mapped
from pgl_hin.core.runtime import slices
from pgl_hin.linalg.panels import Table
from pgl_hin.linalg.sparse import inverse

_PAIRS_PER_BLOCK, _SCORES_PER_BLOCK = 1 << 14, 1 << 23
_LARGEST_PACKED, _MOST_PACKED_ANSWERS = 1 << 28, 100


class Scores(Protocol):
    """The score of every candidate for any query. Several threads may ask at once."""

    eligible: np.ndarray
    """Whether each candidate may be an answer."""

    def block(self, rows: np.ndarray) -> np.ndarray:
        """A new float32 matrix of these queries by all candidates.

        It holds -inf where a candidate is not eligible, or where nothing speaks for it.
        """


def without_zeros(scores: np.ndarray) -> np.ndarray:
    """Put -inf in place of 0, for measures in which 0 means that nothing joins two nodes."""
    return np.where(scores > 0, scores, np.float32(-np.inf))


@dataclass
class Factors:
    """Scores of the form `query . item * scale + bias`, which a vector index can serve."""

    queries: Callable[[np.ndarray], np.ndarray]
    """Gives the vectors of the queries in some rows."""
    items: np.ndarray
    """The vector of each candidate."""
    eligible: np.ndarray
    bias: np.ndarray | None = None
    scale: np.ndarray | None = None
    _packed: Table | None = field(default=None, init=False, repr=False)

    def pack(self) -> None:
        """Keep a copy of the items that makes small batches several times faster, for serving."""
        if self._packed is None and self.items.nbytes <= _LARGEST_PACKED:
            table = Table(self.items)
            self._packed = table if table.is_packed else None
            self.block(np.zeros(1, int))  # This compiles the kernel that only filters need.

    def is_packed_for(self, k: int) -> bool:
        return self._packed is not None and 0 < k <= _MOST_PACKED_ANSWERS

    def packed_best(
        self, rows: np.ndarray, k: int, left_out: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """`top_k` of the `block` without some of its entries, where `is_packed_for(k)`."""
        assert self._packed is not None
        vectors = self.queries(rows)
        found, scores = self._packed.best(vectors, k, self._scales, self._offsets, left_out)
        if not self._has_bias:
            blank = self.is_blank(vectors)
            found[blank], scores[blank] = -1, -np.inf
        return found, scores

    @cached_property
    def _scales(self) -> np.ndarray:
        return np.full(len(self.items), 1 if self.scale is None else self.scale, np.float32)

    @cached_property
    def _offsets(self) -> np.ndarray:
        bias = 0 if self.bias is None else self.bias
        return np.where(self.eligible, bias, -np.inf).astype(np.float32)

    @cached_property
    def _has_bias(self) -> bool:
        return self.bias is not None and bool(self.bias.any())

    def asked_by(self, vectors: np.ndarray) -> "Factors":
        """The same candidates for other queries, of which query i has `vectors[i]`."""
        _ = self._offsets, self._has_bias  # Computed before the copy, they serve every copy.
        factors = copy.copy(self)
        factors.queries = vectors.__getitem__
        return factors

    def has_items_of(self, other: "Factors") -> bool:
        """Whether both score their queries against the very same candidates."""
        return self.items is other.items and self.bias is other.bias and self.scale is other.scale

    def among(self, rows: np.ndarray) -> "Factors":
        """The same queries for some of the candidates."""
        bias, scale = (None if each is None else each[rows] for each in (self.bias, self.scale))
        factors = Factors(self.queries, self.items[rows], self.eligible[rows], bias, scale)
        factors._has_bias = self._has_bias
        return factors

    def is_blank(self, vectors: np.ndarray) -> np.ndarray:
        """Whether each query's vector would score every candidate 0, and so has no answers."""
        return np.asarray(~vectors.any(axis=1) & (not self._has_bias))

    def block(self, rows: np.ndarray) -> np.ndarray:
        vectors = self.queries(rows)
        packed = self._packed
        scores = packed.products(vectors) if packed else mapped.products(vectors, self.items)
        if self.scale is not None:
            scores *= self.scale
        scores += self._offsets
        if not self._has_bias:
            scores[self.is_blank(vectors)] = -np.inf
        return scores


def inverse_lengths(vectors: np.ndarray) -> np.ndarray:
    """1 / length of each row, and 0 for a row of zeros."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return inverse(lengths).astype(lengths.dtype)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Each row scaled to length 1. A row of zeros stays as it is."""
    return np.asarray(vectors * inverse_lengths(vectors)[:, None])


def cosines(sources: np.ndarray, items: np.ndarray, eligible: np.ndarray) -> Factors:
    """The cosines between two sets of vectors. A vector of zeros is like nothing."""
    scale = inverse_lengths(items)
    return Factors(
        lambda rows: unit_rows(sources[rows]), items, eligible & (scale > 0), scale=scale
    )


def pair_scores(scores: Scores, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The score of each query for the candidate at the same position."""
    values = np.empty(len(queries), np.float32)
    if isinstance(scores, Factors):
        for part in slices(len(queries), _PAIRS_PER_BLOCK):
            vectors, own = scores.queries(queries[part]), scores.among(candidates[part])
            products = np.einsum("ij,ij->i", vectors, own.items)
            products = products * (1 if own.scale is None else own.scale) + own._offsets
            values[part] = np.where(own.is_blank(vectors), -np.inf, products)
        return values
    distinct, askers = np.unique(queries, return_inverse=True)
    order = np.argsort(askers)
    bounds = np.searchsorted(askers[order], np.arange(len(distinct) + 1))
    for part in slices(len(distinct), max(1, _SCORES_PER_BLOCK // max(len(scores.eligible), 1))):
        pairs = order[bounds[part.start] : bounds[part.stop]]
        values[pairs] = scores.block(distinct[part])[askers[pairs] - part.start, candidates[pairs]]
    return values


@dataclass
class ComputedScores:
    """`Scores` whose blocks come from a function of the queries' rows."""

    compute: Callable[[np.ndarray], np.ndarray]
    eligible: np.ndarray

    def block(self, rows: np.ndarray) -> np.ndarray:
        return self.compute(rows)
