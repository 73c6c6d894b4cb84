"""Holds the GPU kernels to the CPU's result before they are trusted with a run."""

from functools import cache
from typing import Any

import numpy as np

from pgl_hin.core.distributed import alone
from pgl_hin.graph import HeteroGraph
from pgl_hin.io.generate import academic_network
from pgl_hin.models.skipgram.gpu.trainer import GpuTrainer
from pgl_hin.models.skipgram.kernel import train_walks
from pgl_hin.models.skipgram.trainer import Training
from pgl_hin.models.skipgram.walk_models import MetaPath2Vec

_PATH = "author-paper-conf-paper-author"
_WALKS = 20
_MOST_DIFFERENCE, _MOST_EXTRA_LOSS = 0.05, 0.1


def prepared(model: Any, graph: HeteroGraph) -> Training:
    """With random outputs too, so that the first steps already move both tables."""
    training: Training = model._prepare(graph)
    tables = training.tables[0]
    tables.outputs[:] = np.random.default_rng(0).normal(0, tables.width**-0.5, tables.outputs.shape)
    tables.outputs[:, tables.width :] = tables.inputs[training.visits == 0] = 0
    return training


def on_cpu(training: Training, first: int, last: int) -> tuple[float, float]:
    """The CPU kernel, a walk at a time: it then draws what the GPU draws."""
    tables, measured = training.tables[0], np.zeros(2)
    no_hubs = tables.inputs[:0], np.full(len(training.visits), -1, np.int16)
    for number, walk in enumerate(training.corpus.shuffled(training.order, first, last), first):
        state = tables.inputs, tables.outputs, *no_hubs, training.trained
        rates = (training.rate(number),) * 2
        measured += train_walks(
            walk[None], *state, training.sampling, None, None, rates, training.corpus.seed, number
        )
    return measured[0], measured[1]


def on_gpu(training: Training, first: int, last: int, blocks: int | None) -> tuple[float, float]:
    gpu = GpuTrainer(training, blocks)
    with gpu.holding_tables():
        return gpu.train(first, last)


def both_tables(training: Training) -> np.ndarray:
    return np.stack([training.tables[0].inputs, training.tables[0].outputs])


def _true_loss(training: Training) -> float:
    training.lr = 0
    loss, pairs = on_cpu(training, 0, 1000)
    return loss / pairs


@cache
@alone()
def failure(width: int) -> str | None:
    """One block must repeat the CPU's steps, and many at once must learn as much, hubs and all."""
    graph = academic_network(authors=3000, papers=9000)
    model = MetaPath2Vec(
        _PATH, embed_size=width, walk_len=40, walk_times=5, device="cpu", verbose=False
    )
    cpu, gpu = prepared(model, graph), prepared(model, graph)
    start = both_tables(cpu)
    try:
        on_cpu(cpu, 0, _WALKS)
        on_gpu(gpu, 0, _WALKS, 1)
        difference = np.linalg.norm(both_tables(gpu) - both_tables(cpu)) / np.linalg.norm(
            both_tables(cpu) - start
        )
        if not difference < _MOST_DIFFERENCE:
            return f"the GPU's steps differ from the CPU's by {difference:.0%} in a self-check"
        on_gpu(gpu, _WALKS, gpu.total, None)
    except Exception as error:  # the compiler and the driver each have errors of their own
        return f"the GPU failed a self-check ({type(error).__name__}: {error})"
    cpu.run("cpu", False, None, {})
    if not (extra := _true_loss(gpu) / _true_loss(cpu) - 1) < _MOST_EXTRA_LOSS:
        return f"the GPU's loss was {extra:.0%} above the CPU's in a self-check"
    return None
