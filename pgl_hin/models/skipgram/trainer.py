"""Runs a job from start to end, by joining the parts that each have a module of their own.

`tables` holds what is learnt, and `job` says on what. `device` chooses between the CPU's `threads`
and a `gpu`. `ranks` shares the work under fleet, where `sharding` may divide the tables into
`shards` and a device then trains one `working_set` at a time. `snapshots` keeps checkpoints, and
`monitor` follows the loss.
"""

import numpy as np

from pgl_hin.base.checkpoints import Checkpoints, State
from pgl_hin.core.deadline import current_deadline
from pgl_hin.core.distributed import world
from pgl_hin.core.errors import BadInputError, DivergenceError, RankLostError
from pgl_hin.models.skipgram.device import Device, choose_hardware
from pgl_hin.models.skipgram.job import Job, Tasks
from pgl_hin.models.skipgram.monitor import Monitor
from pgl_hin.models.skipgram.ranks import Rounds
from pgl_hin.models.skipgram.snapshots import Snapshots


def train(
    job: Job,
    wanted_device: str,
    verbose: bool,
    checkpoints: Checkpoints | None,
    identity: dict[str, object],
) -> list[float]:
    """Train the job's tables in place, and return the mean loss per pair along the way."""
    tasks = Tasks(job)
    monitor = Monitor(tasks)
    arrays = [array for tables in job.tables for array in tables.arrays()]
    state: list[State] = [*arrays, job.trained, monitor.sums]
    if job.sharding:
        pieces = job.sharding.pieces(job.tables[0])
        state[: len(pieces)] = pieces
    snapshots = Snapshots(checkpoints, identity, state)
    done = snapshots.restore()
    hardware = choose_hardware(wanted_device, job, tasks, monitor)
    with monitor.showing(done, verbose and world().leads):
        if world().size == 1:
            _train_alone(hardware.device(job), snapshots, done, tasks.count)
        else:
            rounds = Rounds(job, tasks, hardware, snapshots)
            _train_in_rounds(job, rounds, snapshots, monitor, done, tasks.count)
    world().broadcast(monitor.sums)
    if not job.trained.any():
        raise BadInputError("Subsampling left no pair of nodes. Raise subsample, or set it to 0.")
    if not np.isfinite(world().all_reduce(np.array([array.sum() for array in arrays]))).all():
        raise DivergenceError(job.lr)
    return monitor.curve()


def _train_alone(device: Device, snapshots: Snapshots, done: int, count: int) -> None:
    deadline = current_deadline()
    while done < count:
        tasks = range(done, count)
        done = device.train_until(tasks, lambda: snapshots.is_due() or deadline.has_passed())
        if done < count:
            deadline.check()
            snapshots.save(done)


def _train_in_rounds(
    job: Job, rounds: Rounds, snapshots: Snapshots, monitor: Monitor, done: int, count: int
) -> None:
    while done < count:
        try:
            done, snapshot_is_due = rounds.train(done)
        except RankLostError:
            if not job.sharding:
                # These tables lack the other ranks' latest changes, but they are sound.
                snapshots.save(done)
            raise
        monitor.advance_to(done)
        if snapshot_is_due and done < count:
            snapshots.save(done)
