"""Trains tasks on the CPU's threads, which share the tables without locks."""

import threading
from collections.abc import Callable

import numpy as np

from pgl_hin.core.runtime import map_tasks, run_tasks, thread_count
from pgl_hin.models.skipgram.job import Job, Tasks
from pgl_hin.models.skipgram.kernel import train_walks
from pgl_hin.models.skipgram.monitor import Monitor
from pgl_hin.models.skipgram.tables import Tables, new_table

# With fewer tasks each, threads would see too little of each other's work on hubs.
_LEAST_TASKS_PER_THREAD = 16
# A hub is a node that has this share of the corpus, and so many visits in each task.
_HUB_SHARE, _HUB_VISITS_PER_TASK = 1 / 256, 64


def useful_threads(requested: int | None, tasks: Tasks) -> int:
    """The requested number of threads, or fewer if the job is small."""
    return min(thread_count(requested), max(1, tasks.count // _LEAST_TASKS_PER_THREAD))


class CpuDevice:
    """The CPU as a `Device`.

    Cores would fight over the input rows of hubs, so each task trains its own copy of them. A hub
    occurs so often that the copy settles within the task. The threads' changes are therefore
    averaged, because their sum would overshoot.
    """

    def __init__(self, job: Job, tasks: Tasks, monitor: Monitor) -> None:
        self._job, self._tasks, self._monitor = job, tasks, monitor
        self._threads = useful_threads(job.corpus.threads, tasks)
        least = max(job.visits.sum() * _HUB_SHARE, tasks.count * _HUB_VISITS_PER_TASK)
        self._hubs = np.flatnonzero((job.visits >= least) & (self._threads > 1))
        self._hub_slots = np.full(len(job.visits), -1, np.int16)
        self._hub_slots[self._hubs] = np.arange(len(self._hubs))
        self._hub_lock = threading.Lock()

    def train_until(self, tasks: range, pause: Callable[[], bool] | None) -> int:
        finished = run_tasks(lambda n: self._train(tasks[n]), len(tasks), self._threads, pause)
        return tasks.start + finished

    def train_round(self, tasks: range) -> None:
        map_tasks(self._train, tasks, self._threads)

    def _train(self, task: int) -> None:
        tasks = range(task, task + 1)
        numbers = self._tasks.walks_of(tasks)
        walks = self._job.walks(numbers)
        losses = [self._train_tables(each, walks, numbers, task) for each in self._job.tables]
        self._monitor.record(tasks, *losses[0])

    def _train_tables(
        self, tables: Tables, walks: np.ndarray, numbers: range, task: int
    ) -> tuple[float, int]:
        job = self._job
        hubs = self._hubs[:0] if tables.sums else self._hubs
        before = tables.inputs[hubs]
        copies = new_table(*before.shape)
        copies[:] = before
        # These tables take the walks whose number is a multiple of `every`.
        skipped = -numbers.start % tables.every
        loss, pairs = train_walks(
            np.ascontiguousarray(walks[skipped :: tables.every]),
            tables.inputs,
            tables.outputs,
            copies,
            self._hub_slots,
            job.trained,
            job.sampling,
            job.tree,
            tables.sums,
            (job.rate(numbers.start), job.rate(numbers.stop)),
            job.corpus.seed,
            task,
        )
        job.check_loss(loss, pairs)
        with self._hub_lock:
            tables.inputs[hubs] += (copies - before) / self._threads
        return loss, pairs
