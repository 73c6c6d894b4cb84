"""Streams a corpus through the skip-gram kernel."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgl_hin.compiled.simd import LANES
from pgl_hin.embedding.kernel import Sampling, Sums, Tree, train_walks
from pgl_hin.errors import InputError
from pgl_hin.models.checkpoints import Checkpoints
from pgl_hin.runtime import progress, require_memory, run_tasks, thread_count
from pgl_hin.sampling.corpus import Corpus

_FINAL_RATE_SHARE = 0.004
_LOSS_POINTS = 100
_WORST_LOSS = 5.0  # per target; it starts at ln 2
# Multiply-adds per task, about 20 ms: it bounds the wait after Ctrl-C.
_WORK_PER_TASK = 200_000_000
# With fewer tasks each, threads would see too little of each other's work on hubs.
_LEAST_TASKS_PER_THREAD = 16
_HUB_SHARE = 1 / 256
_HUB_VISITS_PER_TASK = 64
_ROWS_PER_BLOCK = 1 << 14
_OTHER_BYTES_PER_ROW = 48
_EVERY_ROW = (slice(None),)


def new_table(rows: int, width: int, used: Sequence[slice] = _EVERY_ROW) -> np.ndarray:
    """Rows padded to whole vectors, the first on a cache line. Those that are `used` are zero."""
    padded = width + -width % LANES
    buffer = np.empty(rows * padded + 16, np.float32)  # unlike `zeros`, always on huge pages
    start = -buffer.ctypes.data % 64 // 4
    table = buffer[start : start + rows * padded].reshape(rows, padded)
    for span in used:
        table[span] = 0
    return table


def check_room(rows: int, width: int, tables: int) -> None:
    require_memory(
        rows * (tables * 4 * (width + -width % LANES) + _OTHER_BYTES_PER_ROW),
        f"{tables} tables of {rows:,} x {width:,} numbers",
        "Lower embed_size, or leave node types out with skip_types.",
    )


@dataclass
class Tables:
    """An input and an output table, which may be the same one."""

    inputs: np.ndarray
    outputs: np.ndarray
    width: int
    used: Sequence[slice] = _EVERY_ROW
    """Other rows are never touched, so they take no memory."""
    sums: Sums | None = None
    every: int = 1
    """These tables learn from one walk in so many."""

    @classmethod
    def zeros(
        cls, rows: int, width: int, used: Sequence[slice] = _EVERY_ROW, single: bool = False
    ) -> "Tables":
        inputs = new_table(rows, width, used)
        return cls(inputs, inputs if single else new_table(rows, width, used), width, used)

    def randomise(self, rows: np.ndarray, random: np.random.Generator, scale: float = 1) -> None:
        for block in np.split(rows, range(_ROWS_PER_BLOCK, len(rows), _ROWS_PER_BLOCK)):
            start = random.random((len(block), self.width), np.float32)
            self.inputs[block, : self.width] = (start - 0.5) * (scale * self.width**-0.5)

    def arrays(self) -> list[np.ndarray]:
        tables = [self.inputs] if self.inputs is self.outputs else [self.inputs, self.outputs]
        return [table[span] for table in tables for span in self.used]


@dataclass
class Training:
    """One pass of SGD with a falling rate. The loss is that of the first tables."""

    corpus: Corpus
    total: int
    """Walks to train on."""
    tables: list[Tables]
    visits: np.ndarray
    sampling: Sampling
    lr: float
    tree: Tree | None = None
    trained: np.ndarray = field(init=False)
    """Whether each node was part of a pair."""

    def __post_init__(self) -> None:
        self.trained = np.zeros(len(self.visits), bool)
        self._targets = self.tree.depth if self.tree else 1 + self.sampling.neg_num
        length = self.corpus.walk_len
        pairs = length * (min(self.sampling.win_size, length) + 1)
        work = pairs * self._targets * sum(map(self._cost, self.tables))
        self._size = max(1, min(_WORK_PER_TASK // work, self.total // _LOSS_POINTS))
        self._tasks = -(-self.total // self._size)
        most = max(1, self._tasks // _LEAST_TASKS_PER_THREAD)
        self._threads = min(thread_count(self.corpus.threads), most)
        self._hubs, self._hub_slots = self._find_hubs()
        self._losses, self._lock = np.zeros((_LOSS_POINTS, 2)), threading.Lock()

    def _cost(self, tables: Tables) -> int:
        summed = len(tables.sums.indices) // len(self.visits) if tables.sums else 0
        return max(tables.width, 32) * (1 + summed // tables.every)

    def _find_hubs(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes whose input rows each task copies, and each node's place among them or -1.

        Cores would fight over these rows. They occur so often that each copy settles within a
        task, so the threads' changes are averaged: their sum would overshoot.
        """
        least = max(self.visits.sum() * _HUB_SHARE, self._tasks * _HUB_VISITS_PER_TASK)
        hubs = np.flatnonzero((self.visits >= least) & (self._threads > 1))
        slots = np.full(len(self.visits), -1, np.int16)
        slots[hubs] = np.arange(len(hubs))
        return hubs, slots

    def run(
        self, verbose: bool, checkpoints: Checkpoints | None, run: dict[str, Any]
    ) -> list[float]:
        """Train, and return the mean loss per pair along the way. `run` identifies snapshots."""
        arrays = [array for tables in self.tables for array in tables.arrays()]
        state = [*arrays, self.trained, self._losses]
        done = checkpoints.restore(run, state) if checkpoints else 0
        order = self.corpus.order()
        with progress("Training", self.total, " walks", verbose, initial=done * self._size) as bar:
            while done < self._tasks:
                done += run_tasks(
                    lambda number, first=done: self._task(first + number, order, bar),  # type: ignore[misc]
                    self._tasks - done,
                    self._threads,
                    pause=checkpoints.is_due if checkpoints else None,
                )
                if checkpoints and done < self._tasks:
                    checkpoints.save(run, state, done)
        if not self.trained.any():
            raise InputError("Subsampling left no pair of nodes. Raise subsample, or set it to 0.")
        self._check(all(np.isfinite(array.sum()) for array in arrays))
        return [float(loss / pairs) for loss, pairs in self._losses if pairs]

    def _task(self, batch: int, order: np.ndarray, bar: Any) -> None:
        first, last = batch * self._size, min(self.total, (batch + 1) * self._size)
        rounds, starts = np.divmod(np.arange(first, last), len(order))
        walks = self.corpus.walks(rounds * len(order) + order[starts])
        rates = tuple(
            self.lr * (1 - (1 - _FINAL_RATE_SHARE) * done / self.total) for done in (first, last)
        )
        measured = []
        for tables in self.tables:
            hubs = self._hubs[:0] if tables.sums else self._hubs
            before = tables.inputs[hubs]
            copies = new_table(*before.shape)
            copies[:] = before
            rows = tables.inputs, tables.outputs, copies, self._hub_slots, self.trained
            own = np.ascontiguousarray(walks[-first % tables.every :: tables.every])
            own_loss, own_pairs = train_walks(
                own, *rows, self.sampling, self.tree, tables.sums, rates, self.corpus.seed, batch
            )
            self._check(own_loss / max(own_pairs, 64) / self._targets < _WORST_LOSS)
            measured.append((own_loss, own_pairs))
            with self._lock:
                tables.inputs[hubs] += (copies - before) / self._threads
        with self._lock:
            point = self._losses[batch * _LOSS_POINTS // self._tasks]
            point += measured[0]
            bar.set_postfix_str(f"loss {point[0] / max(point[1], 1):.3f}", refresh=False)
            bar.update(last - first)

    def _check(self, sound: bool) -> None:
        if not sound:
            raise InputError(f"Training diverged at lr={self.lr:g}. Lower lr.")
