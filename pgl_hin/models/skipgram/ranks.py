"""Shares a job among the ranks of fleet, in rounds that each end with an exchange of rows."""

from functools import partial

import numpy as np

from pgl_hin.core.distributed import world
from pgl_hin.models.skipgram.device import Hardware
from pgl_hin.models.skipgram.exchange import Exchange, Load, table_updates
from pgl_hin.models.skipgram.job import Job, Tasks
from pgl_hin.models.skipgram.shards import Loan
from pgl_hin.models.skipgram.snapshots import Snapshots
from pgl_hin.models.skipgram.tables import Tables
from pgl_hin.models.skipgram.threads import useful_threads
from pgl_hin.models.skipgram.working_set import WorkingSets

# Between exchanges, each thread of a rank trains for at most about two seconds.
_MOST_TASKS_PER_ROUND = 100
# The more ranks there are, the less of a round's training each one sees, so rounds must be shorter.
_ROUNDS_PER_RANK, _MOST_ROUNDS = 8, 32


class Rounds:
    """This rank's part in a job that all ranks train together."""

    def __init__(self, job: Job, tasks: Tasks, hardware: Hardware, snapshots: Snapshots) -> None:
        self._job, self._tasks, self._snapshots = job, tasks, snapshots
        self._size = _tasks_per_round(job, tasks, hardware)
        share = self._size / tasks.count
        kind = _WholeRows if job.sharding is None else _ShardedRows
        self._rows = kind(job, tasks, hardware, share)
        loads = [self._rows.loads, *(_loads(job, tables, share) for tables in job.tables[1:])]
        self._exchange = Exchange(loads, rounds=-(-tasks.count // self._size))
        self._snapshot_asked = False
        if job.sharding:  # Each working set has negatives of its own.
            job.sampling = job.sampling._replace(noise=np.empty(0, np.uint64))

    def train(self, done: int) -> tuple[int, bool]:
        """Train one round. Returns the tasks that are now done, and whether a snapshot is due."""
        ranks, job = world(), self._job
        tasks = range(done, min(done + self._size, self._tasks.count))
        self._rows.train(tasks[ranks.share(len(tasks))])
        with ranks.in_step():
            # A snapshot needs every row, so rank 0 asks for one a round ahead.
            saving = self._snapshot_asked
            asking = self._snapshots.is_due() and not saving
            every_row = saving or tasks.stop == self._tasks.count
            if every_row:
                job.trained[:] = ranks.all_reduce(job.trained.astype(np.int32))
            rate = job.rate(self._tasks.walks_before(done))
            self._snapshot_asked = self._exchange.run(rate, every_row, asking, self._rows.met)
            self._rows.give_back(self._exchange, every_row)
        return tasks.stop, saving


class _WholeRows:
    """Every rank keeps every row, and trains it where it is."""

    def __init__(self, job: Job, tasks: Tasks, hardware: Hardware, share: float) -> None:
        self.loads = _loads(job, job.tables[0], share)
        self.train = hardware.device(job).train_round

    def met(self) -> list[Load]:
        return []

    def give_back(self, exchange: Exchange, every_row: bool) -> None:
        """Nothing was borrowed."""


class _ShardedRows:
    """Every rank keeps the hubs' rows. It borrows the other rows of a round from their owners."""

    def __init__(self, job: Job, tasks: Tasks, hardware: Hardware, share: float) -> None:
        assert job.sharding is not None
        self._job, self._tasks, self._hardware, self._share = job, tasks, hardware, share
        self._sharding, self._sets = job.sharding, WorkingSets(job)
        self._shards, hubs = job.tables[0].distinct(), job.sharding.hubs
        self._copies = Tables.zeros(len(hubs), job.tables[0].width, single=job.tables[0].single)
        loan = Loan(hubs, np.arange(len(hubs)))
        self.loads = []
        for shard, copy, updates in zip(
            self._shards, self._copies.distinct(), job.sharding.hub_updates, strict=True
        ):
            loan.pull(shard, copy)
            self.loads.append(Load(copy, updates * share))

    def train(self, tasks: range) -> None:
        nodes, part = self._sets.cut(self._tasks.walks_of(tasks))
        self._part, hubs, working = part, self._sharding.hubs, part.tables[0].distinct()
        places = np.searchsorted(hubs, nodes).clip(max=len(hubs) - 1)
        is_hub = hubs[places] == nodes
        with world().in_step():
            self._loan = Loan(nodes[~is_hub], np.flatnonzero(~is_hub))
            for shard, table in zip(self._shards, working, strict=True):
                self._loan.pull(shard, table)
        slots, places = np.flatnonzero(is_hub), places[is_hub]
        pairs = list(zip(working, self._copies.distinct(), strict=True))
        for table, copy in pairs:
            table[slots] = copy[places]
        if len(nodes):
            self._hardware.device(part).train_round(tasks)
        for table, copy in pairs:
            copy[places] = table[slots]
        self._job.trained[nodes] = part.trained

    def met(self) -> list[Load]:
        """The tables of the latest working set."""
        return _loads(self._part, self._part.tables[0], 1) if len(self._part.visits) else []

    def give_back(self, exchange: Exchange, every_row: bool) -> None:
        """Return the borrowed rows and, if the ranks agree on `every_row`, those of the hubs."""
        for number, table in enumerate(self._part.tables[0].distinct()):
            self._loan.push(table, self._shards[number], partial(self._damped, exchange, number))
        if every_row:
            rows, owners = np.divmod(self._sharding.hubs, world().size)
            is_own = owners == world().rank
            for shard, copy in zip(self._shards, self._copies.distinct(), strict=True):
                shard[rows[is_own]] = copy[is_own]

    def _damped(
        self,
        exchange: Exchange,
        table: int,
        rows: np.ndarray,
        changes: np.ndarray,
        movers: np.ndarray,
    ) -> np.ndarray:
        updates = self._sharding.shard_updates[table][rows] * np.float32(self._share)
        return exchange.damping[table].steps(changes, updates, movers.astype(np.float32))


def _tasks_per_round(job: Job, tasks: Tasks, hardware: Hardware) -> int:
    """The tasks of all ranks together. Machines may differ, so the weakest decides."""
    ranks = world()
    own = [useful_threads(job.corpus.threads, tasks), hardware.tasks_per_set]
    threads, tasks_per_set = map(int, ranks.join(np.array([own])).min(axis=0))
    workers, rounds = ranks.size * threads, min(_ROUNDS_PER_RANK * ranks.size, _MOST_ROUNDS)
    wanted = ranks.size * -(-tasks.count // (rounds * ranks.size))
    if job.sharding is not None:
        return min(wanted, ranks.size * tasks_per_set)
    if wanted < workers:
        return wanted
    # Every thread gets as many tasks, so that none idles at the end of a round.
    return workers * min(wanted // workers, _MOST_TASKS_PER_ROUND)


def _loads(job: Job, tables: Tables, share: float) -> list[Load]:
    """Each table, with the updates that its rows get in this share of the run."""
    updates = table_updates(
        job.visits, job.sampling, job.tree, tables.sums, job.corpus.walk_len, tables.single
    )
    pairs = zip(tables.distinct(), updates, strict=True)
    return [Load(table, each * share / tables.every) for table, each in pairs]
