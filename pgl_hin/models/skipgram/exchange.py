"""Keeps the ranks' copies of skip-gram's replicated rows together, by sending those that changed.

Where a row has barely moved, the ranks' changes add up. Where it has settled on every rank, they
must be averaged: their sum would overshoot. How fast it settles depends on its number of updates,
and on the direction: the loss curves along a direction as much as the other table's rows point
that way. So the sum is damped row by row, along each principal direction of the other table.
Busy rows are exchanged every round, and quiet ones rarely. Changes travel as bfloat16, whose
rounding is far below the noise of SGD. The rows themselves keep all their digits.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.core.compiled import bfloat16, kernel
from pgl_hin.core.compiled.pairs import Sampling
from pgl_hin.core.distributed import world
from pgl_hin.core.runtime import serial_blas, slices
from pgl_hin.models.skipgram.huffman import paths
from pgl_hin.models.skipgram.kernel import Sums, Tree

_STEEPEST = 0.25  # the logistic loss curves no more than this
# A row is due after so many updates on 2 ranks. With more, each sees less, so it is due sooner.
_UPDATES_BETWEEN, _LEAST_UPDATES_BETWEEN = 16_000, 1000
# Even the quietest row is exchanged so often in a run.
_EXCHANGES_ON_TWO_RANKS, _EXCHANGES_ON_MORE = 3, 4
_ROWS_PER_MESSAGE, _ROWS_PER_BLOCK = 1 << 11, 512
_SAMPLED_ROWS, _REFRESH, _LEADING_AXES = 1024, 4, 32
# A row that would settle this far along an average axis counts as settling along all of them.
_BUSY = 4.0


def update_counts(
    visits: np.ndarray, sampling: Sampling, tree: Tree | None, sums: Sums | None, walk_len: int
) -> tuple[np.ndarray, np.ndarray]:
    """About how many updates each input row and each output row gets in the whole run."""
    kept = visits * (sampling.keep if len(sampling.keep) else 1.0)
    pairs = kept * min(sampling.win_size + 1, walk_len - 1)
    if tree:
        steps = paths(tree, np.arange(len(pairs)))
        inputs = pairs * np.diff(steps.indptr)
        outputs = (steps.T @ pairs).reshape(-1, 2).sum(axis=1)  # An inner node has two sides.
    else:
        inputs, outputs = pairs * (1 + sampling.neg_num), pairs.copy()
        for first, end in zip(sampling.pools[:-1], sampling.pools[1:], strict=True):
            probabilities = _probabilities(sampling.noise[first:end])
            outputs[first:end] += sampling.neg_num * pairs[first:end].sum() * probabilities
    if sums:
        members = sparse.csr_array((np.ones(len(sums.indices)), sums.indices, sums.indptr)).T
        inputs, outputs = members @ inputs, members @ outputs
    return inputs, outputs


def table_updates(
    visits: np.ndarray,
    sampling: Sampling,
    tree: Tree | None,
    sums: Sums | None,
    walk_len: int,
    single: bool,
) -> list[np.ndarray]:
    """`update_counts` for each distinct table."""
    inputs, outputs = update_counts(visits, sampling, tree, sums, walk_len)
    return [inputs + outputs] if single else [inputs, outputs]


def _probabilities(alias: np.ndarray) -> np.ndarray:
    """The distribution that an alias table draws from."""
    keep = (alias & np.uint64(0xFFFFFFFF)) / 2**32
    stand_ins = (alias >> np.uint64(32)).astype(int)
    return np.asarray((keep + np.bincount(stand_ins, 1 - keep, len(alias))) / max(len(alias), 1))


def overlap_gain(z: np.ndarray, copies: np.ndarray | int) -> np.ndarray:
    """The factor for the summed changes of several copies of a row.

    One process that made all of their updates would close z / (1 + z) of the way to the optimum.
    The factor is 1 for a small z, and 1 / copies for a large one.
    """
    return np.asarray((1 + z / copies) / (1 + z))


class Damping(NamedTuple):
    """How fast an update settles a table's rows, along the other table's principal axes."""

    axes: np.ndarray
    """The leading axes. The curvatures along the others differ so little that their mean serves."""
    curvatures: np.ndarray
    """That mean, and then one for each leading axis."""
    mean_curvature: np.float32

    @classmethod
    def of(cls, variances: np.ndarray, axes: np.ndarray, rate: float) -> "Damping":
        """From the eigenvalues, in ascending order, and eigenvectors of the rows' mean square."""
        others = max(len(variances) - _LEADING_AXES, 1)
        curvatures = variances.clip(0) * np.float32(_STEEPEST * rate)
        distinct = np.append(curvatures[:others].mean(), curvatures[others:])
        return cls(axes[:, others:].copy(), distinct, curvatures.mean())

    def steps(self, changes: np.ndarray, updates: np.ndarray, movers: np.ndarray) -> np.ndarray:
        """How far rows move, given the summed `changes` of so many `movers` and `updates`."""
        steps = np.empty_like(changes)
        with serial_blas():
            for block in slices(len(changes), _ROWS_PER_BLOCK):
                # The axes are estimates, and they turn. Along one that wrongly seems flat, a hub
                # would overshoot further in every round.
                average = updates[block, None] * self.mean_curvature
                least = average * average / (average + _BUSY)
                settled = np.maximum(updates[block, None] * self.curvatures, least)
                gains = overlap_gain(settled, movers[block, None])
                along = changes[block] @ self.axes
                along *= gains[:, 1:] - gains[:, :1]
                np.matmul(along, self.axes.T, out=steps[block])
                steps[block] += changes[block] * gains[:, :1]
        return steps


class Load(NamedTuple):
    """A table, and how many updates each of its rows gets in a round."""

    table: np.ndarray
    updates: np.ndarray

    def sample(self) -> np.ndarray:
        """Some rows, each as often as training meets it."""
        totals = np.cumsum(self.updates)
        if not totals[-1:].sum():
            return np.empty(0, np.int64)
        marks = (np.arange(_SAMPLED_ROWS) + 0.5) / _SAMPLED_ROWS * totals[-1]
        return np.searchsorted(totals, marks)


def _mean_square(sample: np.ndarray) -> np.ndarray:
    """This rank's part of the mean outer product of a table's rows."""
    return np.asarray(sample.T @ sample / (_SAMPLED_ROWS * world().size))


class _Shared:
    """A table's rows as they were when each was last exchanged.

    They are kept in order of their load, the busiest first. A `place` is a position in that order.
    """

    def __init__(self, load: Load) -> None:
        self._table = load.table
        self._rows = np.argsort(-load.updates, kind="stable")[: np.count_nonzero(load.updates)]
        self._agreed = load.table[self._rows]
        self._updates = load.updates[self._rows].astype(np.float32)
        between = max(_UPDATES_BETWEEN * (2 / world().size) ** 2, _LEAST_UPDATES_BETWEEN)
        waits = (between / self._updates).clip(1, 2**40)
        # Each row is exchanged every so many rounds, a power of two.
        self._periods = 2 ** np.log2(waits).astype(np.int64)
        self._sample = self._rows[Load(load.table, load.updates[self._rows]).sample()]

    def sample(self) -> np.ndarray:
        return np.asarray(self._table[self._sample])

    def changed(self, longest_period: float) -> np.ndarray:
        """For each row that is due, 1 if this rank has moved it."""
        due = np.searchsorted(self._periods, longest_period, "right")
        return np.asarray(_changed(self._table, self._rows[:due], self._agreed))

    def changes(self, places: np.ndarray) -> np.ndarray:
        """How far this rank has moved these rows, in bfloat16."""
        return np.asarray(_changes(self._table, self._rows, self._agreed, places))

    def steps(
        self,
        places: np.ndarray,
        changes: Sequence[np.ndarray],
        movers: np.ndarray,
        rounds: int,
        damping: Damping,
    ) -> np.ndarray:
        """The sum of the ranks' changes, damped by the loss's curvature along each axis."""
        summed = np.zeros((len(places), self._table.shape[1]), np.float32)
        for each in changes:
            bfloat16.add_to(summed, each)
        rounds_waited = (rounds - 1) % self._periods[places] + 1
        updates = self._updates[places] * rounds_waited.astype(np.float32)
        return np.asarray(bfloat16.rounded(damping.steps(summed, updates, movers[places])))

    def agree(self, places: np.ndarray, steps: np.ndarray) -> None:
        _agree(self._table, self._rows, self._agreed, places, steps)


def _all_to_all_together(
    sent: Sequence[Sequence[np.ndarray]], rows: np.ndarray
) -> list[list[np.ndarray]]:
    """Send rank j the bfloat16 rows `sent[j][t]` of each table t, in one message.

    Rank i sends `rows[i, j, t]` of them. Returns what came, by rank and table.
    """
    ranks, widths = world(), np.array([table.shape[1] for table in sent[0]])
    # They travel in pairs as int32, which every backend carries.
    messages = [np.concatenate([each.ravel() for each in tables]).view(np.int32) for tables in sent]
    received = []
    for source, message in enumerate(ranks.all_to_all(messages, rows @ widths // 2)):
        ends = np.cumsum(rows[source, ranks.rank] * widths)
        pieces = zip(np.split(message.view(np.uint16), ends[:-1]), widths, strict=True)
        received.append([piece.reshape(-1, width) for piece, width in pieces])
    return received


def _all_reduce_together(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Sum each array over the ranks, in one message, since any collective costs a millisecond."""
    flat = world().all_reduce(np.concatenate([array.ravel() for array in arrays], dtype=np.float32))
    parts = np.split(flat, np.cumsum([array.size for array in arrays[:-1]], dtype=int))
    return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


class Exchange:
    """Each group is two tables that train against each other, or one that trains against itself."""

    def __init__(self, groups: Sequence[Sequence[Load]], rounds: int) -> None:
        shared = [[_Shared(load) for load in group] for group in groups]
        self._tables = [table for group in shared for table in group]
        self._partners = [table for group in shared for table in reversed(group)]
        self._rounds = 0  # This counts from the last exchange of every row.
        exchanges = _EXCHANGES_ON_TWO_RANKS if world().size == 2 else _EXCHANGES_ON_MORE
        self._most_rounds = -(-rounds // exchanges)
        self._calls = 0
        self._directions: list[tuple[np.ndarray, np.ndarray]] = []
        self.damping: list[Damping] = []
        """That of each table, in the latest round."""

    def run(
        self, rate: float, every_row: bool, signal: bool, met: Callable[[], list[Load]]
    ) -> bool:
        """Exchange the rows that are due, or all. Returns whether any rank gave `signal`.

        Where the first group has only the hubs, its rows say too little about the directions.
        `met` then gives the tables that this round has trained, and otherwise nothing.
        """
        self._rounds += 1
        self._calls += 1
        every_row = every_row or self._rounds == self._most_rounds
        # The periods that are due are the powers of two that divide the number of rounds.
        longest_period = np.inf if every_row else self._rounds & -self._rounds
        # The principal directions turn quickly at first, and slowly later.
        refresh = self._calls < _REFRESH or self._calls % _REFRESH == 0
        with serial_blas():
            squares = []
            if refresh:
                samples = [load.table[load.sample()] for load in reversed(met())]
                samples += [partner.sample() for partner in self._partners[len(samples) :]]
                squares = list(map(_mean_square, samples))
            marks = [table.changed(longest_period) for table in self._tables]
            signals, *sums = _all_reduce_together([np.array([signal]), *squares, *marks])
            if refresh:
                self._directions = [np.linalg.eigh(square) for square in sums[: len(squares)]]
            self.damping = [Damping.of(*each, rate) for each in self._directions]
            self._merge(sums[len(squares) :])
        if every_row:
            self._rounds = 0
        return bool(signals[0])

    def _merge(self, movers: list[np.ndarray]) -> None:
        """`movers` has, for each table and each row that is due, how many ranks have moved it."""
        ranks, moved = world().size, [np.flatnonzero(counts) for counts in movers]
        for part in slices(max(map(len, moved)), _ROWS_PER_MESSAGE * ranks):
            by_table = [np.array_split(places[part], ranks) for places in moved]
            self._merge_shares(list(zip(*by_table, strict=True)), movers)

    def _merge_shares(self, shares: list[tuple[np.ndarray, ...]], movers: list[np.ndarray]) -> None:
        """Rank j works out the steps of the places `shares[j][t]` of each table t, for all."""
        ranks, tables = world(), list(enumerate(self._tables))
        rows = np.array([[list(map(len, share)) for share in shares]] * ranks.size)
        changes = [[table.changes(share[t]) for t, table in tables] for share in shares]
        by_table = list(zip(*_all_to_all_together(changes, rows), strict=True))
        own = [
            table.steps(
                shares[ranks.rank][t], by_table[t], movers[t], self._rounds, self.damping[t]
            )
            for t, table in tables
        ]
        steps = _all_to_all_together([own] * ranks.size, rows.swapaxes(0, 1))
        for share, of_rank in zip(shares, steps, strict=True):
            for t, table in tables:
                table.agree(share[t], of_rank[t])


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
    table: np.ndarray, rows: np.ndarray, agreed: np.ndarray, places: np.ndarray
) -> np.ndarray:
    changes = np.empty((len(places), table.shape[1]), np.uint16)
    for i in range(len(places)):
        place, row = np.uint64(places[i]), np.uint64(rows[places[i]])
        for d in range(table.shape[1]):
            changes[i, d] = bfloat16.from_float(table[row, d] - agreed[place, d])
    return changes


@kernel
def _agree(
    table: np.ndarray,
    rows: np.ndarray,
    agreed: np.ndarray,
    places: np.ndarray,
    steps: np.ndarray,
) -> None:
    for i in range(len(places)):
        place, row = np.uint64(places[i]), np.uint64(rows[places[i]])
        for d in range(table.shape[1]):
            agreed[place, d] += bfloat16.to_float(steps[i, d])
        for d in range(table.shape[1]):
            table[row, d] = agreed[place, d]
