"""Streams a corpus through the skip-gram kernel."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgl_hin.base.checkpoints import Checkpoints, starting_point
from pgl_hin.core.arrays import aligned_zeros
from pgl_hin.core.compiled.pairs import Sampling
from pgl_hin.core.compiled.simd import LANES
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError, DivergenceError, RankLostError
from pgl_hin.core.log import progress
from pgl_hin.core.runtime import map_tasks, require_memory, run_tasks, slices, thread_count
from pgl_hin.models.skipgram.exchange import Exchange, update_counts
from pgl_hin.models.skipgram.gpu import gpu_trainer
from pgl_hin.models.skipgram.kernel import Sums, Tree, train_walks
from pgl_hin.sampling.corpus import Corpus

_FINAL_RATE_SHARE = 0.004
_LOSS_POINTS = 100
_WORST_LOSS = 5.0  # per target; it starts at ln 2
# Multiply-adds per task, about 20 ms: it bounds the wait after Ctrl-C.
_WORK_PER_TASK = 200_000_000
# With fewer tasks each, threads would see too little of each other's work on hubs.
_LEAST_TASKS_PER_THREAD = 16
# Between exchanges, each thread of a rank trains for at most about two seconds.
_ROUNDS, _MOST_TASKS_PER_ROUND = 32, 100
_HUB_SHARE = 1 / 256
_HUB_VISITS_PER_TASK = 64
_ROWS_PER_BLOCK = 1 << 14
_OTHER_BYTES_PER_ROW = 48
_EVERY_ROW = (slice(None),)


def new_table(rows: int, width: int, used: Sequence[slice] = _EVERY_ROW) -> np.ndarray:
    """Rows padded to whole vectors, the first on a cache line. Those that are `used` are zero."""
    return aligned_zeros((rows, width + -width % LANES), used=used)


def check_room(rows: int, width: int, tables: int) -> None:
    require_memory(
        rows
        * (
            tables * (8 if world().size > 1 else 4) * (width + -width % LANES)
            + _OTHER_BYTES_PER_ROW
        ),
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
        self.order = self.corpus.order()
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
        self, device: str, verbose: bool, checkpoints: Checkpoints | None, run: dict[str, Any]
    ) -> list[float]:
        """Train, and return the mean loss per pair along the way. `run` identifies snapshots."""
        arrays = [array for tables in self.tables for array in tables.arrays()]
        state, ranks = [*arrays, self.trained, self._losses], world()
        done = starting_point(checkpoints, run, state)
        checkpoints = checkpoints if ranks.leads else None
        self._gpu = gpu_trainer(self, device)
        exchange = self._exchange() if ranks.size > 1 else None
        with progress(
            "Training", self.total, " walks", verbose, initial=done * self._size
        ) as self._bar:
            while done < self._tasks:
                if exchange:
                    try:
                        done, due = self._round(done, exchange, checkpoints)
                    except RankLostError:  # short of the others' latest changes, but sound
                        if checkpoints:
                            checkpoints.save(run, state, done)
                        raise
                else:
                    done, due = self._alone(done, checkpoints), True
                if checkpoints and due and done < self._tasks:
                    checkpoints.save(run, state, done)
        ranks.broadcast(self._losses)
        if not self.trained.any():
            raise BadInputError(
                "Subsampling left no pair of nodes. Raise subsample, or set it to 0."
            )
        self._check(all(np.isfinite(array.sum()) for array in arrays))
        return [float(loss / pairs) for loss, pairs in self._losses if pairs]

    def _alone(self, done: int, checkpoints: Checkpoints | None) -> int:
        """Train until the end, or until a checkpoint is due."""
        pause = checkpoints.is_due if checkpoints else None
        if not self._gpu:
            return done + run_tasks(
                lambda n: self._task(done + n), self._tasks - done, self._threads, pause
            )
        with self._gpu.holding_tables():
            for part in slices(self._tasks - done, -(-self._tasks // _LOSS_POINTS)):
                self._on_gpu(range(done + part.start, done + part.stop))
                if pause and pause():
                    break
        return done + part.stop

    def _exchange(self) -> Exchange:
        world().broadcast(threads := np.array([self._threads]))
        workers, self._asked = world().size * int(threads[0]), False
        self._round_tasks = workers * int(
            np.clip(self._tasks // (_ROUNDS * workers), 1, _MOST_TASKS_PER_ROUND)
        )
        self._round_tasks = min(self._round_tasks, max(world().size, self._tasks // _ROUNDS))
        tables: list[Any] = []
        share = self._round_tasks / self._tasks
        for each in self.tables:
            loads = update_counts(
                self.visits, self.sampling, self.tree, each.sums, self.corpus.walk_len
            )
            pairs = (
                [(each.inputs, sum(loads))]
                if each.inputs is each.outputs
                else zip((each.inputs, each.outputs), loads, strict=True)
            )
            tables.append([(table, load * share / each.every) for table, load in pairs])
        return Exchange(tables, -(-self._tasks // self._round_tasks))

    def _round(
        self, done: int, exchange: Exchange, checkpoints: Checkpoints | None
    ) -> tuple[int, bool]:
        """Train this rank's share of some tasks, and exchange. Also says whether to save."""
        tasks = range(done, min(done + self._round_tasks, self._tasks))
        own = tasks[world().share(len(tasks))]
        if not self._gpu:
            map_tasks(self._task, own, self._threads)
        elif own:
            with self._gpu.holding_tables():
                self._on_gpu(own)
        self._bar.update(min(self.total, tasks.stop * self._size) - self._bar.n)
        with world().in_step():
            # A checkpoint needs every row, so the leader asks for one a round ahead.
            saving, asking = self._asked, bool(checkpoints and checkpoints.is_due())
            if everything := saving or tasks.stop == self._tasks:
                self.trained[:] = world().all_reduce(self.trained.astype(np.int32))
            self._asked = exchange.run(
                self.rate(done * self._size), everything, asking and not saving
            )
        return tasks.stop, saving

    def rate(self, walks_done: int) -> float:
        return self.lr * (1 - (1 - _FINAL_RATE_SHARE) * walks_done / self.total)

    def _on_gpu(self, tasks: range) -> None:
        first, last = tasks.start * self._size, min(self.total, tasks.stop * self._size)
        loss, pairs = self._gpu.train(first, last)
        self._check(loss / max(pairs, 64) / self._targets < _WORST_LOSS)
        self._record(tasks.start, (loss, pairs), last - first)

    def _record(self, batch: int, measured: tuple[float, float], walks: int) -> None:
        with self._lock:
            point = self._losses[batch * _LOSS_POINTS // self._tasks]
            point += measured
            self._bar.set_postfix_str(f"loss {point[0] / max(point[1], 1):.3f}", refresh=False)
            self._bar.update(walks)

    def _task(self, batch: int) -> None:
        first, last = batch * self._size, min(self.total, (batch + 1) * self._size)
        walks, rates = (
            self.corpus.shuffled(self.order, first, last),
            (self.rate(first), self.rate(last)),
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
        self._record(batch, measured[0], last - first)

    def _check(self, sound: bool) -> None:
        if not sound:
            raise DivergenceError(self.lr)
