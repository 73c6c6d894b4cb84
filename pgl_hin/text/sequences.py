"""Token sequences for ERNIE, packed end to end. One layout serves every ERNIESage variant."""

from dataclasses import dataclass

import numpy as np


def spread(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `starts[i] : starts[i] + lengths[i]`, joined."""
    shifts = starts - (np.cumsum(lengths) - lengths)
    return np.asarray(np.repeat(shifts, lengths) + np.arange(lengths.sum()))


@dataclass(frozen=True)
class Texts:
    """Text `i` is `tokens[bounds[i] : bounds[i + 1]]`, and ends in SEP."""

    tokens: np.ndarray
    bounds: np.ndarray
    cls_token: int

    def lengths(self, members: np.ndarray) -> np.ndarray:
        """The length of each member's text, and 0 for -1."""
        return np.where(members < 0, 0, self.bounds[members + 1] - self.bounds[members])

    def sequences(self, members: np.ndarray) -> "Sequences":
        """For each row of text numbers: CLS, its first text, then the others (-1 is none).

        A token's part is its text's column. Each later text's positions restart after the first.
        """
        lengths = self.lengths(members)
        lengths[:, 0] += 1
        starts = self.bounds[members]
        starts[:, 0] -= 1  # This makes a place for CLS.
        firsts = np.where(np.arange(members.shape[1]) > 0, lengths[:, :1], 0)
        flat = lengths.ravel()
        positions = spread(firsts.ravel(), flat)
        tokens = np.where(positions == 0, self.cls_token, self.tokens[spread(starts.ravel(), flat)])
        parts = np.repeat(np.tile(np.arange(members.shape[1], dtype=np.int32), len(members)), flat)
        return Sequences(tokens, positions, parts, lengths.sum(axis=1))


@dataclass(frozen=True)
class Sequences:
    """Sequences end to end. `lengths` has an entry per sequence, and the others one per token."""

    tokens: np.ndarray
    positions: np.ndarray
    parts: np.ndarray
    lengths: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    def padded(self) -> list[np.ndarray]:
        """Tokens, positions and parts as int64 matrices. Padding has part -1."""
        real = np.arange(self.lengths.max(initial=1)) < self.lengths[:, None]
        matrices = [np.full(real.shape, filler, np.int64) for filler in (0, 0, -1)]
        for matrix, values in zip(matrices, (self.tokens, self.positions, self.parts), strict=True):
            matrix[real] = values
        return matrices


def buckets(lengths: np.ndarray, tokens: int) -> list[np.ndarray]:
    """The sequences' numbers, longest first, in groups of about so many tokens."""
    order = np.argsort(-lengths, kind="stable")
    groups = (np.cumsum(lengths[order]) - 1) // tokens
    return np.split(order, np.flatnonzero(np.diff(groups)) + 1) if len(order) else []


def relative_bias(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """What attention adds to its scores, as sequences by heads by queries by keys.

    `table` is distances by heads, with 0 in the middle. `positions` is sequences by tokens.
    """
    reach = len(table) // 2
    distances = np.clip(positions[:, None, :] - positions[:, :, None], -reach, reach)
    return np.ascontiguousarray(table[distances + reach].transpose(0, 3, 1, 2))
