"""The tables that skip-gram learns: an input row and an output row for each node."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.core.arrays import aligned_zeros
from pgl_hin.core.compiled.simd import LANES
from pgl_hin.core.distributed import world
from pgl_hin.core.runtime import require_memory, slices
from pgl_hin.models.skipgram.kernel import Sums

_ROWS_PER_BLOCK = 1 << 14
_OTHER_BYTES_PER_ROW = 48
_EVERY_ROW = (slice(None),)


def padded_width(width: int) -> int:
    """The width, rounded up to a whole number of the processor's vectors."""
    return width + -width % LANES


def new_table(rows: int, width: int, used: Sequence[slice] = _EVERY_ROW) -> np.ndarray:
    """A table with padded rows that starts on a cache line. The `used` rows are zero."""
    return aligned_zeros((rows, padded_width(width)), used=used)


def check_room(rows: int, width: int, replicated: float = 1) -> None:
    """Refuse two tables that would not fit in memory, if each rank keeps this share of them."""
    # Under fleet, each rank also keeps its replicated rows as the ranks last agreed on them.
    copies = 2 * replicated if world().size > 1 else 1
    if replicated < 1:
        copies += 1 / world().size
    bytes_per_row = 2 * copies * 4 * padded_width(width) + _OTHER_BYTES_PER_ROW
    require_memory(
        int(rows * bytes_per_row),
        f"2 tables of {rows:,} x {width:,} numbers",
        "Lower embed_size, or leave node types out with skip_types.",
    )


@dataclass
class Tables:
    """An input table and an output table, which may be the same array."""

    inputs: np.ndarray
    outputs: np.ndarray
    width: int
    used: Sequence[slice] = _EVERY_ROW
    """The rows that training may touch. The others take no memory."""
    sums: Sums | None = None
    """If this is given, a node's vector is the sum of several rows."""
    every: int = 1
    """These tables learn from one walk in so many."""

    @classmethod
    def zeros(
        cls, rows: int, width: int, used: Sequence[slice] = _EVERY_ROW, single: bool = False
    ) -> "Tables":
        inputs = new_table(rows, width, used)
        outputs = inputs if single else new_table(rows, width, used)
        return cls(inputs, outputs, width, used)

    @property
    def single(self) -> bool:
        """Whether one table serves as both input and output."""
        return self.inputs is self.outputs

    def randomise(self, rows: np.ndarray, random: np.random.Generator, scale: float = 1) -> None:
        """Give these input rows their random starting values."""
        for block in slices(len(rows), _ROWS_PER_BLOCK):
            uniform = random.random((len(rows[block]), self.width), np.float32)
            self.inputs[rows[block], : self.width] = (uniform - 0.5) * (scale * self.width**-0.5)

    def distinct(self) -> list[np.ndarray]:
        """The one or two tables."""
        return [self.inputs] if self.single else [self.inputs, self.outputs]

    def arrays(self) -> list[np.ndarray]:
        """Views of all rows that are in use."""
        return [table[span] for table in self.distinct() for span in self.used]


def summed_tables(
    members: sparse.csr_array, visits: np.ndarray, width: int, random: np.random.Generator
) -> Tables:
    """Tables in which each node is the sum of the rows that `members` marks for it."""
    counts = np.maximum(np.diff(members.indptr), 1)
    tables = Tables.zeros(members.shape[1], width)
    tables.randomise(np.flatnonzero(members.T @ visits), random, counts.mean() ** -0.5)
    # A step is shared among a node's rows, so it moves their sum as far as it would move one row.
    gains = (1 / counts).astype(np.float32)
    tables.sums = Sums(members.indptr.astype(int), members.indices.astype(int), gains, gains)
    # A row serves many nodes, so a sample of the walks visits it as often as a node's own row.
    tables.every = round(counts @ visits / visits.sum())
    return tables
