"""Runs the CUDA kernels without a GPU: python cuda_jobs.py simulate FILE | compile"""

import sys
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

import pgl_hin as hin
from pgl_hin.io.generate import academic_network

WALKS = 4
SMALL = {
    "embed_size": 6,
    "walk_len": 9,
    "walk_times": 2,
    "lr": 0.001,
    "device": "cpu",
    "threads": 1,
}


def trainings():
    from pgl_hin.models.skipgram.gpu.self_check import trial_job

    graph = academic_network(authors=40, papers=60, venues=4)
    graph.add_nodes("author", ["dead end"])
    key = ("paper", "paper2author", "author")
    rows, columns = graph.relations[key].matrix.nonzero()
    graph.relations[key] = graph.relations[key].from_rows(rows, columns, (60, 41), 1 + rows % 3)
    paths = "author-paper-conf-paper-author; paper-author-paper"
    for model in (
        hin.MetaPath2Vec(paths, weighted=False, **SMALL),
        hin.MetaPath2Vec(paths, typed_negatives=True, neg_num=8, subsample=0.02, **SMALL),
        hin.DeepWalk(restart=0.2, skip_types=["conf"], win_size=20, **SMALL | {"walk_len": 20}),
    ):
        yield trial_job(model.corpus(graph), model.objective(), model.embed_size, model.lr)


def changes(train):
    from pgl_hin.models.skipgram.gpu.self_check import both_tables

    for training in trainings():
        before = both_tables(training)
        train(training, training.total - WALKS, training.total)
        yield both_tables(training) - before
        yield training.trained


def simulate(path):
    from pgl_hin.models.skipgram.gpu.self_check import on_gpu

    np.seterr(over="ignore")  # the random streams wrap around
    np.savez(path, *changes(lambda *walks: on_gpu(*walks, 1)))
    np.savez(f"{path}.fed.npz", *changes(fed))


def fed(job, first, last):
    """Trains on a GPU that has room for the rows of two walks, but not for the tables."""
    from pgl_hin.models.skipgram.gpu import devices, trainer
    from pgl_hin.models.skipgram.job import Tasks
    from pgl_hin.models.skipgram.monitor import Monitor

    tasks = Tasks(job)
    tasks.size, tasks.count = 1, job.total
    room = 2 * trainer.bytes_needed(job, 2 * job.corpus.walk_len, 2)
    with (
        patch.object(trainer, "free_bytes", lambda: room),
        patch.object(devices, "free_bytes", lambda: room),
        patch.object(trainer, "_BLOCKS_PER_PROCESSOR", 1),
        (monitor := Monitor(tasks)).showing(first, verbose=False),
    ):
        device = devices.gpu_device(job, tasks, monitor, devices.tasks_per_set(job, tasks))
        assert isinstance(device, devices.Fed)
        device.train_until(range(first, last), None)


def fed_to_the_cpu(job, first, last):
    from pgl_hin.models.skipgram.gpu.self_check import on_cpu
    from pgl_hin.models.skipgram.working_set import WorkingSets

    for start in range(first, last, 2):
        nodes, part = WorkingSets(job).cut(range(start, start + 2))
        whole, working = job.tables[0], part.tables[0]
        working.inputs[:], working.outputs[:] = whole.inputs[nodes], whole.outputs[nodes]
        on_cpu(part, start, start + 2)
        whole.inputs[nodes], whole.outputs[nodes] = working.inputs, working.outputs
        job.trained[nodes] = part.trained


def compile_for_h100():
    import numba
    from numba import cuda

    from pgl_hin.models.skipgram.gpu import kernels, trainer

    # To compile a helper, numba-cuda asks the current device for its version.
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
    training = next(trainings())
    batch = kernels.Planned._make(
        np.zeros(shape, np.int32) for shape in trainer.batch_shapes(training, 2)
    )
    tables, gains = (training.tables[0].inputs,) * 2, tuple(trainer.concurrent_gains(training, 8))
    routes = trainer.routes_of(training)
    for kernel, arguments in (
        (kernels.draw_walks, (routes, 0, 0, 2, batch.walks)),
        (kernels.plan_walks, (training.sampling, 0, 0, 2, batch)),
        (
            kernels.train_walks(128),
            (batch, 2, tables, gains, training.trained, (0.1, 0.1), np.zeros(2)),
        ),
    ):
        types = tuple(map(numba.typeof, arguments))
        print(cuda.compile_ptx(kernel, types, cc=(9, 0), fastmath=True)[0])
    assert "paddle" not in sys.modules


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
