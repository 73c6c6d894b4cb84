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
