"""How well each candidate answers a query, and the best k of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np


class Scores(Protocol):
    eligible: np.ndarray
    """Whether each candidate may be an answer."""

    def block(self, rows: np.ndarray) -> np.ndarray:
        """A new float32 matrix of these queries by all candidates; -inf where not eligible."""


@dataclass
class Factors:
    """Scores of the form `query . item * scale + bias`, which a vector index can serve."""

    queries: Callable[[np.ndarray], np.ndarray]
    items: np.ndarray
    eligible: np.ndarray
    bias: np.ndarray | None = None
    scale: np.ndarray | None = None

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.where(self.eligible, 0 if self.bias is None else self.bias, -np.inf).astype(
            np.float32
        )

    def block(self, rows: np.ndarray) -> np.ndarray:
        scores: np.ndarray = self.queries(rows) @ self.items.T
        if self.scale is not None:
            scores *= self.scale
        scores += self._offsets
        return scores


def inverse_lengths(vectors: np.ndarray) -> np.ndarray:
    """1 / length of each row, and 0 for a row of zeros."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.asarray(np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0))


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors * inverse_lengths(vectors)[:, None])


def cosines(sources: np.ndarray, items: np.ndarray, eligible: np.ndarray) -> Factors:
    return Factors(
        lambda rows: unit_rows(sources[rows]), items, eligible, scale=inverse_lengths(items)
    )


def top_k(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values of each row's `k` highest scores, best first. Column -1 is none."""
    count, width = scores.shape
    depth = int((width / k) ** 0.5 / 2) if k else 0
    if depth < 2:
        columns = np.broadcast_to(np.arange(width), scores.shape)
        values = scores
    else:
        # Folded `depth` times, the best k lie in the k stacks with the highest maxima. Taking
        # maxima runs at the speed of memory, and leaves little to select from.
        stacks = width // depth
        maxima = scores[:, : depth * stacks].reshape(count, depth, stacks).max(axis=1)
        best = np.argpartition(maxima, -k, axis=1)[:, -k:]
        columns = (best[:, :, None] + stacks * np.arange(depth)).reshape(count, k * depth)
        rest = np.arange(depth * stacks, width)
        columns = np.hstack([columns, np.broadcast_to(rest, (count, len(rest)))])
        values = np.take_along_axis(scores, columns, axis=1)
    if 0 < k < values.shape[1]:
        kept = np.argpartition(values, -k, axis=1)[:, -k:]
        columns, values = (np.take_along_axis(a, kept, axis=1) for a in (columns, values))
    order = np.lexsort((columns, -values))[:, :k]
    columns, values = (np.take_along_axis(a, order, axis=1) for a in (columns, values))
    return np.where(values > -np.inf, columns, -1), values
