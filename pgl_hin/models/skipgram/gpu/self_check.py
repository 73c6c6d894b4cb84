"""Holds the GPU kernels to the CPU's result before they are trusted with a run."""

from functools import cache

import numpy as np

from pgl_hin.core.distributed import alone
from pgl_hin.io.generate import academic_network
from pgl_hin.models.skipgram.gpu.trainer import GpuTrainer
from pgl_hin.models.skipgram.job import Job, Tasks, new_job
from pgl_hin.models.skipgram.kernel import train_walks
from pgl_hin.models.skipgram.monitor import Monitor
from pgl_hin.models.skipgram.objective import Objective
from pgl_hin.models.skipgram.threads import CpuDevice
from pgl_hin.sampling.corpus import Corpus
from pgl_hin.sampling.walks import MetaPathWalks

_PATH = "author-paper-conf-paper-author"
_WALKS = 20
_MOST_DIFFERENCE, _MOST_EXTRA_LOSS = 0.05, 0.1


def trial_job(corpus: Corpus, objective: Objective, width: int, lr: float = 0.025) -> Job:
    """A job whose outputs are random too, so that the first steps already move both tables."""
    job = new_job(corpus, objective, width, 1, lr)
    job.tables[0].inputs[:] = 0  # The rows of skipped types would hold whatever was in memory.
    job.randomise(np.random.default_rng(0))
    tables = job.tables[0]
    tables.outputs[:] = np.random.default_rng(0).normal(0, width**-0.5, tables.outputs.shape)
    tables.outputs[:, width:] = 0
    return job


def on_cpu(job: Job, first: int, last: int) -> tuple[float, float]:
    """Run the CPU kernel a walk at a time, which makes it draw what the GPU draws."""
    tables, measured = job.tables[0], np.zeros(2)
    no_hubs = tables.inputs[:0], np.full(len(job.visits), -1, np.int16)
    state = tables.inputs, tables.outputs, *no_hubs, job.trained
    for number, walk in enumerate(job.walks(range(first, last)), first):
        rates = job.rate(number), job.rate(number)
        measured += train_walks(
            walk[None], *state, job.sampling, None, None, rates, job.corpus.seed, number
        )
    return measured[0], measured[1]


def on_gpu(job: Job, first: int, last: int, blocks: int | None) -> tuple[float, float]:
    gpu = GpuTrainer(job, blocks)
    with gpu.holding_tables():
        return gpu.train(first, last)


def both_tables(job: Job) -> np.ndarray:
    return np.stack([job.tables[0].inputs, job.tables[0].outputs])


def _train_on_cpu(job: Job) -> None:
    tasks = Tasks(job)
    monitor = Monitor(tasks)
    with monitor.showing(0, verbose=False):
        CpuDevice(job, tasks, monitor).train_until(range(tasks.count), None)


def _true_loss(job: Job) -> float:
    job.lr = 0
    loss, pairs = on_cpu(job, 0, 1000)
    return loss / pairs


@cache
@alone()
def failure(width: int) -> str | None:
    """What went wrong in a trial at this width, if anything did.

    One block must repeat the CPU's steps, and many blocks at once must learn as much as the CPU.
    """
    graph = academic_network(authors=3000, papers=9000)
    corpus = MetaPathWalks(_PATH, walk_len=40, walk_times=5).walker(graph)
    cpu, gpu = (trial_job(corpus, Objective(neg_num=5, win_size=7), width) for _ in range(2))
    start = both_tables(cpu)
    try:
        on_cpu(cpu, 0, _WALKS)
        on_gpu(gpu, 0, _WALKS, 1)
        moved = np.linalg.norm(both_tables(cpu) - start)
        difference = np.linalg.norm(both_tables(gpu) - both_tables(cpu)) / moved
        if not difference < _MOST_DIFFERENCE:
            return f"the GPU's steps differ from the CPU's by {difference:.0%} in a self-check"
        on_gpu(gpu, _WALKS, gpu.total, None)
    except Exception as error:  # The compiler and the driver each have errors of their own.
        return f"the GPU failed a self-check ({type(error).__name__}: {error})"
    _train_on_cpu(cpu)
    extra_loss = _true_loss(gpu) / _true_loss(cpu) - 1
    if not extra_loss < _MOST_EXTRA_LOSS:
        return f"the GPU's loss was {extra_loss:.0%} above the CPU's in a self-check"
    return None
