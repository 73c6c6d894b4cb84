"""Shares a job among the ranks of fleet, in rounds that each end with an exchange of rows."""

import numpy as np

from pgl_hin.core.distributed import world
from pgl_hin.models.skipgram.device import Device
from pgl_hin.models.skipgram.exchange import Exchange, Load, update_counts
from pgl_hin.models.skipgram.job import Job, Tasks
from pgl_hin.models.skipgram.snapshots import Snapshots
from pgl_hin.models.skipgram.tables import Tables
from pgl_hin.models.skipgram.threads import useful_threads

# Between exchanges, each thread of a rank trains for at most about two seconds.
_ROUNDS, _MOST_TASKS_PER_ROUND = 32, 100


class Rounds:
    """This rank's part in a job that all ranks train together."""

    def __init__(self, job: Job, tasks: Tasks, device: Device, snapshots: Snapshots) -> None:
        self._job, self._tasks, self._device, self._snapshots = job, tasks, device, snapshots
        self._size = _tasks_per_round(job, tasks)
        loads = [_loads(job, tables, self._size / tasks.count) for tables in job.tables]
        self._exchange = Exchange(loads, rounds=-(-tasks.count // self._size))
        self._snapshot_asked = False

    def train(self, done: int) -> tuple[int, bool]:
        """Train one round. Returns the tasks that are now done, and whether a snapshot is due."""
        ranks, job = world(), self._job
        tasks = range(done, min(done + self._size, self._tasks.count))
        self._device.train_round(tasks[ranks.share(len(tasks))])
        with ranks.in_step():
            # A snapshot needs every row, so rank 0 asks for one a round ahead.
            saving = self._snapshot_asked
            asking = self._snapshots.is_due() and not saving
            every_row = saving or tasks.stop == self._tasks.count
            if every_row:
                job.trained[:] = ranks.all_reduce(job.trained.astype(np.int32))
            rate = job.rate(self._tasks.walks_before(done))
            self._snapshot_asked = self._exchange.run(rate, every_row, asking)
        return tasks.stop, saving


def _tasks_per_round(job: Job, tasks: Tasks) -> int:
    """The tasks of all ranks together. Machines may differ, so rank 0's threads decide."""
    threads = np.array([useful_threads(job.corpus.threads, tasks)])
    world().broadcast(threads)
    workers = world().size * int(threads[0])
    per_worker = int(np.clip(tasks.count // (_ROUNDS * workers), 1, _MOST_TASKS_PER_ROUND))
    return min(workers * per_worker, max(world().size, tasks.count // _ROUNDS))


def _loads(job: Job, tables: Tables, share: float) -> list[Load]:
    """Each table, with the updates that its rows get in this share of the run."""
    counts = update_counts(job.visits, job.sampling, job.tree, tables.sums, job.corpus.walk_len)
    inputs, outputs = counts
    if tables.single:
        return [Load(tables.inputs, (inputs + outputs) * share / tables.every)]
    return [
        Load(tables.inputs, inputs * share / tables.every),
        Load(tables.outputs, outputs * share / tables.every),
    ]
