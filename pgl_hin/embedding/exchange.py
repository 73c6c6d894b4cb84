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

from pgl_hin.compiled import kernel
from pgl_hin.compiled.pairs import Sampling
from pgl_hin.distributed import world
from pgl_hin.embedding.huffman import paths
from pgl_hin.embedding.kernel import Sums, Tree
from pgl_hin.runtime import serial_blas, slices

_STEEPEST = 0.25  # the logistic loss curves no more than this
_UPDATES_BETWEEN, _LEAST_EXCHANGES = 8000, 4
_ROWS_PER_MESSAGE, _ROWS_PER_BLOCK = 1 << 13, 512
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
    """The factor for the summed changes of some copies, if one process would close z / (1 + z) of the gap."""
    return (1 + z / copies) / (1 + z)


class _Shared:
    """A table's rows, the busiest first, as they were when each was last exchanged."""

    def __init__(self, table: np.ndarray, loads: np.ndarray, rounds: int) -> None:
        self.table, self.rows = table, np.argsort(-loads, kind="stable")[: np.count_nonzero(loads)]
        self.loads, self.agreed = loads[self.rows].astype(np.float32), table[self.rows]
        waits = (_UPDATES_BETWEEN / self.loads).clip(1, max(1, rounds // _LEAST_EXCHANGES))
        self.periods = 2 ** np.log2(waits).astype(np.int64)
        totals = np.cumsum(loads[self.rows])
        marks = (np.arange(_SAMPLED_ROWS) + 0.5) / _SAMPLED_ROWS * totals[-1:].sum()
        self._sample = self.rows[np.searchsorted(totals, marks)] if len(totals) else self.rows

    def directions(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean square of the rows, as training meets them, along each principal direction."""
        sample = self.table[self._sample]
        squares, axes = np.linalg.eigh(
            world().total(sample.T @ sample) / (_SAMPLED_ROWS * world().size)
        )
        return squares.clip(0), axes


class Exchange:
    def __init__(
        self, pairs: Sequence[Sequence[tuple[np.ndarray, np.ndarray]]], rounds: int
    ) -> None:
        """Tables that train against each other, or one against itself, with their updates per round."""
        groups = [[_Shared(*each, rounds) for each in pair] for pair in pairs]
        self._tables = [pair for group in groups for pair in zip(group, group[::-1], strict=True)]
        self._rounds = self._calls = 0

    def run(self, rate: float, everything: bool) -> None:
        self._rounds, self._calls = self._rounds + 1, self._calls + 1
        longest = np.inf if everything else self._rounds & -self._rounds
        with serial_blas():
            if self._calls < 2 * _REFRESH or self._calls % _REFRESH == 0:
                self._directions = [other.directions() for _, other in self._tables]
            for (shared, _), (squares, axes) in zip(self._tables, self._directions, strict=True):
                due = int(np.searchsorted(shared.periods, longest, "right"))
                for part in slices(due, _ROWS_PER_MESSAGE):
                    self._exchange(shared, part, squares * np.float32(_STEEPEST * rate), axes)
        self._rounds *= not everything

    def _exchange(
        self, shared: _Shared, part: slice, curvatures: np.ndarray, axes: np.ndarray
    ) -> None:
        view = shared.table, shared.rows[part], shared.agreed[part]
        movers = world().total(_changed(*view))
        touched = np.flatnonzero(movers)
        waited = (self._rounds - 1) % shared.periods[part][touched] + 1
        updates = shared.loads[part][touched] * waited.astype(np.float32)
        changes = world().total(_changes(*view, touched))
        for block in slices(len(touched), _ROWS_PER_BLOCK):
            along = changes[block] @ axes
            along *= overlap_gain(updates[block, None] * curvatures, movers[touched[block], None])
            _agree(*view, touched[block], along @ axes.T)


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
