"""Where a path starts: a row of one relation or attribute, with some of its entries stressed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import RelationKey
from pgl_hin.linalg.sparse import entries_of_rows

Emphasis = Literal["plain", "rare", "weighted", "latest", "recent"]
Direction = tuple[RelationKey, bool]
"""A stored relation, and whether it is followed backwards."""

_HALF_LIVES = {"latest": 2, "recent": 16}  # in edges of the same user
_TREND_HALF_LIFE = 0.05  # as a share of all edges
_SEQUENCE_LAGS = (1, 2, 3)


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """The same entries with other values."""
    values = values.astype(np.float32, copy=False)
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


@dataclass(frozen=True)
class Edges:
    """Some users' edges, with one entry for each pair."""

    matrix: sparse.csr_array
    """Float32 weights; NaN where a visitor's are not known."""
    times: np.ndarray | None = None
    """The latest time of each entry."""

    @classmethod
    def merged(
        cls,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        times: np.ndarray,
        shape: tuple[int, int],
    ) -> "Edges":
        """Repeated edges become one, with the sum of their weights and the last of their times."""
        pairs, entries = np.unique(rows * np.int64(shape[1]) + columns, return_inverse=True)
        latest = np.full(len(pairs), -np.inf)
        np.fmax.at(latest, entries, times)  # An edge without a time counts as the oldest.
        sums = np.bincount(entries, weights, len(pairs)).clip(0, np.finfo(np.float32).max)
        indptr = np.searchsorted(pairs, np.arange(shape[0] + 1) * np.int64(shape[1]))
        matrix = sparse.csr_array((sums.astype(np.float32), pairs % shape[1], indptr), shape)
        return cls(matrix, latest).where(sums != 0)

    @classmethod
    def of(cls, graph: HeteroGraph, directions: Sequence[Direction]) -> "Edges":
        """The edges of these relations together. An edge of weight 0 is none."""
        parts = []
        for key, backwards in directions:
            relation = graph.relations[key]
            both_ways = key[0] == key[2] and relation.symmetry
            parts += [(relation, way) for way in ((False, True) if both_ways else (backwards,))]
        matrices = [r.matrix.T if backwards else r.matrix for r, backwards in parts]
        if all("time" in relation.features for relation, _ in parts):
            entries = [matrix.tocoo() for matrix in matrices]
            return cls.merged(
                np.concatenate([part.row for part in entries]),
                np.concatenate([part.col for part in entries]),
                np.concatenate([part.data for part in entries]),
                np.concatenate([r.features["time"].ravel().astype(float) for r, _ in parts]),
                matrices[0].shape,
            )
        matrices = [
            graph.relations[key].backward if backwards else graph.follow(key)
            for key, backwards in directions
        ]
        total = sum(matrices[1:], with_values(matrices[0], matrices[0].data))
        return cls(total).where(total.data > 0)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many entries each row has."""
        return np.diff(self.matrix.indptr)

    @property
    def owners(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.matrix.shape[0]), self.counts)

    def where(self, kept: np.ndarray) -> "Edges":
        """Only the entries for which `kept` is true."""
        if kept.all():
            return self
        matrix = self.matrix
        indptr = np.append(0, np.cumsum(kept))[matrix.indptr].astype(matrix.indptr.dtype)
        remaining = sparse.csr_array(
            (matrix.data[kept], matrix.indices[kept], indptr), matrix.shape
        )
        return Edges(remaining, None if self.times is None else self.times[kept])

    def take(self, rows: np.ndarray) -> "Edges":
        matrix = self.matrix
        owners, places = entries_of_rows(matrix, rows)
        indptr = np.searchsorted(owners, np.arange(len(rows) + 1)).astype(matrix.indptr.dtype)
        parts = matrix.data[places], matrix.indices[places], indptr
        taken = sparse.csr_array(parts, (len(rows), matrix.shape[1]))
        return Edges(taken, None if self.times is None else self.times[places])

    def ages(self) -> np.ndarray:
        """For each entry, how many of its row are later."""
        if self.times is None:
            return np.zeros(self.matrix.nnz)
        owners, ranks = self.owners, np.unique(self.times, return_inverse=True)[1]
        keys = owners * len(ranks) + ranks
        not_later = np.searchsorted(np.sort(keys), keys, side="right")
        return np.asarray(self.matrix.indptr[owners + 1] - not_later)


@dataclass(frozen=True)
class Source:
    """Every user's edges of one kind. They say what is rare, and what is a high weight."""

    edges: Edges

    @property
    def pattern(self) -> sparse.csr_array:
        return with_values(self.edges.matrix, np.ones(self.edges.matrix.nnz, np.float32))

    @cached_property
    def degrees(self) -> np.ndarray:
        """How many users each column has."""
        matrix = self.edges.matrix
        return np.bincount(matrix.indices, minlength=matrix.shape[1])

    @property
    def is_weighted(self) -> bool:
        weights = self.edges.matrix.data
        return bool((weights != weights[:1]).any())

    @property
    def is_timed(self) -> bool:
        times = self.edges.times
        return times is not None and bool((times != times[:1]).any())

    @cached_property
    def _weight_quantiles(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.is_weighted:
            return np.ones(1), np.full(1, 0.5)
        weights, counts = np.unique(self.edges.matrix.data, return_counts=True)
        return weights.astype(float), (np.cumsum(counts) - counts / 2) / counts.sum()

    def history(self, edges: Edges, emphasis: Emphasis) -> sparse.csr_array:
        """What a path starts from, for users of the graph or for visitors alike."""
        return with_values(edges.matrix, self.emphasised(edges, emphasis))

    def emphasised(self, edges: Edges, emphasis: Emphasis) -> np.ndarray:
        """The values of the entries of `history`."""
        matrix = edges.matrix
        if emphasis == "plain":
            return np.ones(matrix.nnz)
        if emphasis == "rare":
            return np.asarray(np.maximum(self.degrees[matrix.indices], 1) ** -0.5)
        if emphasis == "weighted":
            # Quantiles make the unit of the weights, and their outliers, harmless.
            quantiles = np.interp(matrix.data, *self._weight_quantiles)
            return np.where(np.isnan(matrix.data), 0.5, quantiles)
        return np.asarray(0.5 ** np.minimum(edges.ages() / _HALF_LIVES[emphasis], 40))

    def weighted_degrees(self) -> np.ndarray:
        return 2 * np.asarray(self.history(self.edges, "weighted").sum(axis=0))

    def recent_degrees(self) -> np.ndarray:
        """Degrees in which an edge counts less, the more edges of anyone came after it."""
        if (times := self.edges.times) is None:
            return self.degrees
        later = len(times) - np.searchsorted(np.sort(times), times, side="right")
        decayed = 0.5 ** (later / (_TREND_HALF_LIFE * max(len(times), 1)))
        return np.bincount(self.edges.matrix.indices, decayed, len(self.degrees))

    def successions(self) -> sparse.csr_array:
        """Items by items: how often one came shortly after the other, or at half weight before."""
        matrix, owners = self.edges.matrix, self.edges.owners
        times = np.zeros(matrix.nnz) if self.edges.times is None else self.edges.times
        # Edges of one moment have no order, and that of their ids would pass for one.
        shuffled = np.random.default_rng(0).random(matrix.nnz)
        items = matrix.indices[np.lexsort((shuffled, times, owners))]
        total = sparse.csr_array((matrix.shape[1],) * 2, dtype=np.float32)
        for lag in _SEQUENCE_LAGS:
            same_user = owners[lag:] == owners[:-lag]
            pairs = items[:-lag][same_user], items[lag:][same_user]
            weights = np.full(same_user.sum(), 1 / lag, np.float32)
            total = total + sparse.csr_array((weights, pairs), total.shape)
        return sparse.csr_array(total + total.T * np.float32(0.5))
