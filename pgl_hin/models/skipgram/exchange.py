"""Keeps the ranks' copies of the skip-gram tables together, by sending the rows that changed.

Where a row has barely moved, the ranks' changes add up. Where it has settled on every rank, they
must be averaged: their sum would overshoot. How fast it settles depends on its number of updates,
and on the direction: the loss curves along a direction as much as the other table's rows point
that way. So the sum is damped row by row, along each principal direction of the other table.
Busy rows are exchanged every round, and quiet ones rarely.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pgl_hin.core.compiled import kernel
from pgl_hin.core.compiled.pairs import Sampling
from pgl_hin.core.distributed import world
from pgl_hin.core.runtime import serial_blas, slices
from pgl_hin.models.skipgram.huffman import paths
from pgl_hin.models.skipgram.kernel import Sums, Tree

_STEEPEST = 0.25  # the logistic loss curves no more than this
# A row is due after so many updates on 2 ranks. With more, each sees less, so it is due sooner.
_UPDATES_BETWEEN, _LEAST_UPDATES_BETWEEN, _LEAST_EXCHANGES = 16_000, 1000, 4
_ROWS_PER_MESSAGE, _ROWS_PER_BLOCK = 1 << 14, 512
_SAMPLED_ROWS, _REFRESH = 1024, 4


def update_counts(
    visits: np.ndarray, sampling: Sampling, tree: Tree | None, sums: Sums | None, walk_len: int
) -> tuple[np.ndarray, np.ndarray]:
    """About how many updates each input row and each output row gets in the whole run."""
    kept = visits * (sampling.keep if len(sampling.keep) else 1.0)
    pairs = kept * min(sampling.win_size + 1, walk_len - 1)
    if tree:
        steps = paths(tree, np.arange(len(pairs)))
        inputs, outputs = (
            pairs * np.diff(steps.indptr),
            (steps.T @ pairs).reshape(-1, 2).sum(axis=1),
        )
    else:
        inputs, outputs = pairs * (1 + sampling.neg_num), pairs.copy()
        for first, end in zip(sampling.pools[:-1], sampling.pools[1:], strict=True):
            chances = _chances(sampling.noise[first:end])
            outputs[first:end] += sampling.neg_num * pairs[first:end].sum() * chances
    if sums:
        members = sparse.csr_array((np.ones(len(sums.indices)), sums.indices, sums.indptr)).T
        inputs, outputs = members @ inputs, members @ outputs
    return inputs, outputs


def _chances(alias: np.ndarray) -> np.ndarray:
    """The distribution that an alias table draws from."""
    keep, others = (alias & np.uint64(0xFFFFFFFF)) / 2**32, (alias >> np.uint64(32)).astype(int)
    return np.asarray((keep + np.bincount(others, 1 - keep, len(alias))) / max(len(alias), 1))


def overlap_gain(z: Any, copies: Any) -> Any:
    """Scales the copies' summed changes, where one process would close z / (1 + z) of a gap."""
    return (1 + z / copies) / (1 + z)


class _Shared:
    """A table's rows, the busiest first, as they were when each was last exchanged."""

    def __init__(self, table: np.ndarray, loads: np.ndarray, rounds: int) -> None:
        self.table, self.rows = table, np.argsort(-loads, kind="stable")[: np.count_nonzero(loads)]
        self.loads, self.agreed = loads[self.rows].astype(np.float32), table[self.rows]
        updates = max(_UPDATES_BETWEEN * (2 / world().size) ** 2, _LEAST_UPDATES_BETWEEN)
        waits = (updates / self.loads).clip(1, max(1, rounds // _LEAST_EXCHANGES))
        self.periods = 2 ** np.log2(waits).astype(np.int64)
        totals = np.cumsum(loads[self.rows])
        marks = (np.arange(_SAMPLED_ROWS) + 0.5) / _SAMPLED_ROWS * totals[-1:].sum()
        self._sample = self.rows[np.searchsorted(totals, marks)] if len(totals) else self.rows

    def mean_square(self) -> np.ndarray:
        """This rank's part of the mean outer product of the rows, as training meets them."""
        sample = self.table[self._sample]
        return np.asarray(sample.T @ sample / (_SAMPLED_ROWS * world().size))

    def changed(self, longest_period: float) -> np.ndarray:
        """For each row that is due, 1 if this rank has moved it."""
        due = np.searchsorted(self.periods, longest_period, "right")
        return np.asarray(_changed(self.table, self.rows[:due], self.agreed))

    def agree(
        self, places: Any, changes: Any, movers: Any, rounds: int, curvatures: Any, axes: Any
    ) -> None:
        updates = self.loads[places] * ((rounds - 1) % self.periods[places] + 1).astype(np.float32)
        for block in slices(len(places), _ROWS_PER_BLOCK):
            along = changes[block] @ axes
            along *= overlap_gain(updates[block, None] * curvatures, movers[places[block], None])
            _agree(self.table, self.rows, self.agreed, places[block], along @ axes.T)


def _totals(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """In one message: a collective costs a millisecond, however small."""
    flat = world().all_reduce(np.concatenate([array.ravel() for array in arrays], dtype=np.float32))
    parts = np.split(flat, np.cumsum([array.size for array in arrays[:-1]], dtype=int))
    return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


class Exchange:
    def __init__(
        self, pairs: Sequence[Sequence[tuple[np.ndarray, np.ndarray]]], rounds: int
    ) -> None:
        """Tables that train against each other (or one alone), with their updates per round."""
        groups = [[_Shared(*each, rounds) for each in pair] for pair in pairs]
        self._tables = [shared for group in groups for shared in group]
        self._others = [shared for group in groups for shared in group[::-1]]
        self._rounds = self._calls = 0
        self._directions: list[Any] = []

    def run(self, rate: float, everything: bool, signal: bool) -> bool:
        """Exchange the rows that are due, or all. Returns whether any rank gave `signal`."""
        self._rounds, self._calls = self._rounds + 1, self._calls + 1
        longest = np.inf if everything else self._rounds & -self._rounds
        refresh = self._calls < 2 * _REFRESH or self._calls % _REFRESH == 0
        with serial_blas():
            squares = [other.mean_square() for other in self._others if refresh]
            marks = [shared.changed(longest) for shared in self._tables]
            signals, *sums = _totals([np.array([signal]), *squares, *marks])
            movers = sums[len(squares) :]
            self._directions = list(map(np.linalg.eigh, sums[: len(squares)])) or self._directions
            touched = [np.flatnonzero(counts) for counts in movers]
            for part in slices(max(map(len, touched)), _ROWS_PER_MESSAGE):
                own = zip(self._tables, touched, strict=True)
                changes = _totals(
                    [_changes(s.table, s.rows, s.agreed, places[part]) for s, places in own]
                )
                for i, (shared, (values, axes)) in enumerate(
                    zip(self._tables, self._directions, strict=True)
                ):
                    curvatures = values.clip(0) * np.float32(_STEEPEST * rate)
                    shared.agree(
                        touched[i][part], changes[i], movers[i], self._rounds, curvatures, axes
                    )
        self._rounds *= not everything
        return bool(signals[0])


@kernel
def _changed(table: np.ndarray, rows: np.ndarray, agreed: np.ndarray) -> np.ndarray:
    changed = np.zeros(len(rows), np.float32)
    for i in range(len(rows)):
        for d in range(table.shape[1]):
            if table[rows[i], d] != agreed[i, d]:
                changed[i] = 1
                break
    return changed


@kernel
def _changes(
    table: np.ndarray, rows: np.ndarray, agreed: np.ndarray, touched: np.ndarray
) -> np.ndarray:
    changes = np.empty((len(touched), table.shape[1]), np.float32)
    for i in range(len(touched)):
        place, row = np.uint64(touched[i]), np.uint64(rows[touched[i]])
        for d in range(table.shape[1]):
            changes[i, d] = table[row, d] - agreed[place, d]
    return changes


@kernel
def _agree(
    table: np.ndarray,
    rows: np.ndarray,
    agreed: np.ndarray,
    touched: np.ndarray,
    changes: np.ndarray,
) -> None:
    for i in range(len(touched)):
        place, row = np.uint64(touched[i]), np.uint64(rows[touched[i]])
        for d in range(table.shape[1]):
            agreed[place, d] += changes[i, d]
        for d in range(table.shape[1]):
            table[row, d] = agreed[place, d]
