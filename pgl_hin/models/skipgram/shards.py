"""Tables whose rows are divided among the ranks: node i is row `i // size` of rank `i % size`.

Consecutive nodes have different owners, so every rank gets its part of each type and of the hubs.
All ranks must call these functions together.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from pgl_hin.core import mapped
from pgl_hin.core.distributed import world
from pgl_hin.core.runtime import slices

Damping = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From rows of a shard, their summed changes and the ranks that moved each, to their steps."""


def own_nodes() -> slice:
    """The nodes whose rows this rank holds."""
    return slice(world().rank, None, world().size)


def shard_rows(nodes: slice, rank: int) -> slice:
    """The rows that a span of nodes has in this rank's shard."""
    size = world().size
    return slice((nodes.start - rank + size - 1) // size, (nodes.stop - rank + size - 1) // size)


class Loan:
    """The rows of some nodes, which this rank borrows from their owners.

    `nodes` ascend, and `slots` says which row each has in the borrower's table.
    """

    def __init__(self, nodes: np.ndarray, slots: np.ndarray) -> None:
        ranks = world()
        rows, owners = np.divmod(nodes, ranks.size)
        by_owner = [np.flatnonzero(owners == rank) for rank in range(ranks.size)]
        self._slots = [slots[places] for places in by_owner]
        counts = np.zeros((ranks.size, ranks.size), np.int64)
        counts[ranks.rank] = list(map(len, by_owner))
        self._counts = ranks.all_reduce(counts)
        self._lent = ranks.all_to_all([rows[places] for places in by_owner], self._counts)
        lent = np.sort(np.concatenate(self._lent))
        # These rows are lent to several ranks at once.
        self._contested, repeats = np.unique(lent[1:][lent[1:] == lent[:-1]], return_counts=True)
        self._borrowers = repeats + 1

    def pull(self, shard: np.ndarray, table: np.ndarray) -> None:
        """Fill the slots of `table` from the owners' shards."""
        parts = world().all_to_all([shard.take(rows, 0) for rows in self._lent], self._counts.T)
        for slots, part in zip(self._slots, parts, strict=True):
            table[slots] = part

    def push(self, table: np.ndarray, shard: np.ndarray, damped: Damping) -> None:
        """Give the rows back. The shards must be as they were at the pull."""
        parts = world().all_to_all([table.take(slots, 0) for slots in self._slots], self._counts)
        before = shard[self._contested]
        changes = np.zeros_like(before)
        for rows, part in zip(self._lent, parts, strict=True):
            if len(rows):
                places = np.searchsorted(rows, self._contested).clip(max=len(rows) - 1)
                moved = np.flatnonzero(rows[places] == self._contested)
                changes[moved] += part[places[moved]] - before[moved]
                shard[rows] = part
        shard[self._contested] = before + damped(self._contested, changes, self._borrowers)


@dataclass
class ShardedSpan:
    """A span of a sharded table's nodes, which passes through a rank a block at a time."""

    shard: np.ndarray
    nodes: slice

    @property
    def nbytes(self) -> int:
        return int((self.nodes.stop - self.nodes.start) * self.shard.strides[0])

    def _blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The nodes of each block, and room for their rows."""
        first, width = self.nodes.start, self.shard.shape[1]
        size = mapped.rows_per_block(np.empty((1, width), np.float32))
        for part in slices(self.nodes.stop - first, size):
            nodes = slice(first + part.start, first + part.stop)
            yield nodes, np.empty((part.stop - part.start, width), np.float32)

    def gathered(self, wanted: bool) -> Iterator[tuple[int, np.ndarray]]:
        """Each block with its first node, on the ranks where it is `wanted`."""
        ranks = world()
        receivers = ranks.join(np.array([wanted]))
        for nodes, block in self._blocks():
            held = [shard_rows(nodes, rank) for rank in range(ranks.size)]
            counts = np.outer([rows.stop - rows.start for rows in held], receivers)
            own = self.shard[held[ranks.rank]]
            parts = ranks.all_to_all([own[:count] for count in counts[ranks.rank]], counts)
            if wanted:
                for rank, part in enumerate(parts):
                    block[(rank - nodes.start) % ranks.size :: ranks.size] = part
                yield nodes.start, block

    def write(self, file: BinaryIO | None) -> None:
        """Write all rows to the file, which only rank 0 has."""
        for _, block in self.gathered(file is not None):
            assert file is not None
            file.write(block.data)

    def read(self, file: BinaryIO | None) -> None:
        """The counterpart of `write`, which any number of ranks may have called."""
        ranks = world()
        for nodes, block in self._blocks():
            if file is not None:
                block[:] = np.frombuffer(file.read(block.nbytes), np.float32).reshape(block.shape)
            ranks.broadcast(block)
            own = block[(ranks.rank - nodes.start) % ranks.size :: ranks.size]
            self.shard[shard_rows(nodes, ranks.rank)] = own
