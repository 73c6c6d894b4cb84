"""A GPU as a `Device`: it holds the whole job, or is fed one working set at a time."""

from collections.abc import Callable

from pgl_hin.core.distributed import world
from pgl_hin.core.runtime import slices
from pgl_hin.models.skipgram.gpu.trainer import GpuTrainer, bytes_needed, free_bytes
from pgl_hin.models.skipgram.job import LOSS_POINTS, Job, Tasks
from pgl_hin.models.skipgram.monitor import Monitor
from pgl_hin.models.skipgram.working_set import WorkingSets

# This is about a million tokens at width 128, and at most a gigabyte of rows at any width.
_MOST_TASKS_PER_SET = 32


def tasks_per_set(job: Job, tasks: Tasks) -> int:
    """How many tasks the GPU takes at a time. Raises `MemoryError` if not even one fits."""
    free = free_bytes()
    for count in range(_MOST_TASKS_PER_SET, 0, -1):
        walks = tasks.walks_before(count)
        nodes = min(walks * job.corpus.walk_len, len(job.visits))
        # numba frees the memory of one working set only while the next is being trained.
        if (needed := 2 * bytes_needed(job, nodes, walks)) <= free:
            return count
    raise MemoryError(
        f"it needs {needed / 1e9:.1f} GB on the GPU, and {free / 1e9:.1f} GB are free"
    )


def gpu_device(job: Job, tasks: Tasks, monitor: Monitor, size: int) -> "Holding | Fed":
    """`size` is the number of tasks in a working set."""
    if job.drawn or (world().size == 1 and GpuTrainer.fits(job)):
        return Holding(job, tasks, monitor)
    return Fed(job, tasks, monitor, size)


class Holding:
    """Keeps all rows of a job on the GPU while it trains. It takes many tasks in one launch."""

    def __init__(self, job: Job, tasks: Tasks, monitor: Monitor) -> None:
        self._job, self._tasks, self._monitor = job, tasks, monitor
        self._gpu = GpuTrainer(job)

    def train_until(self, tasks: range, pause: Callable[[], bool] | None) -> int:
        with self._gpu.holding_tables():
            for part in slices(len(tasks), -(-self._tasks.count // LOSS_POINTS)):
                self._train(tasks[part])
                if pause and pause():
                    return tasks[part].stop
        return tasks.stop

    def train_round(self, tasks: range) -> None:
        if tasks:
            with self._gpu.holding_tables():
                self._train(tasks)

    def _train(self, tasks: range) -> None:
        walks = self._tasks.walks_of(tasks)
        loss, pairs = self._gpu.train(walks.start, walks.stop)
        self._job.check_loss(loss, pairs)
        self._monitor.record(tasks, loss, pairs)


class Fed:
    """Leaves the tables in main memory, and sends the GPU the rows that a few tasks touch."""

    def __init__(self, job: Job, tasks: Tasks, monitor: Monitor, size: int) -> None:
        self._job, self._tasks, self._monitor, self._size = job, tasks, monitor, size
        self._sets = WorkingSets(job)

    def train_until(self, tasks: range, pause: Callable[[], bool] | None) -> int:
        for part in slices(len(tasks), self._size):
            self._train(tasks[part])
            if pause and pause():
                return tasks[part].stop
        return tasks.stop

    def train_round(self, tasks: range) -> None:
        self.train_until(tasks, None)

    def _train(self, tasks: range) -> None:
        nodes, part = self._sets.cut(self._tasks.walks_of(tasks))
        pairs = list(zip(self._job.tables[0].distinct(), part.tables[0].distinct(), strict=True))
        for whole, working in pairs:
            whole.take(nodes, 0, working, "clip")
        Holding(part, self._tasks, self._monitor).train_round(tasks)
        for whole, working in pairs:
            whole[nodes] = working
        self._job.trained[nodes] = part.trained
