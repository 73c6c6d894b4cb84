"""Keeps the graph, the walks and the tables on the GPU, and launches the kernels."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
from numba import config, cuda

from pgl_hin.core.compiled.logistic import TARGETS
from pgl_hin.core.compiled.pairs import END, USED, Sampling
from pgl_hin.core.launch import gpu_number
from pgl_hin.core.runtime import slices
from pgl_hin.models.skipgram.exchange import overlap_gain, update_counts
from pgl_hin.models.skipgram.gpu import kernels
from pgl_hin.models.skipgram.job import LOSS_POINTS, Job, Tasks
from pgl_hin.models.skipgram.monitor import Monitor
from pgl_hin.sampling.walkers import FirstOrder, Walker

Fields = TypeVar("Fields", kernels.Routes, Sampling)

_BATCH_BYTES = 1 << 29
_BLOCKS_PER_PROCESSOR, _NODES_PER_BLOCK = 12, 8
# A block reads rows that are stale by one step of all the others. This is how far one update
# settles a row at a rate of 1, as the z of `overlap_gain`.
_STIFFNESS = 0.5
_compiled = cache(cuda.jit(fastmath=True))


def routes_of(job: Job) -> kernels.Routes:
    """The walker of a job that has a GPU path, as arrays."""
    walker = cast(Walker, job.corpus)
    fills = [cast(FirstOrder, route.fill) for route in walker.routes]
    periods = np.array([len(fill.shifts) for fill in fills])
    return kernels.Routes(
        *fills[0].csr,
        starts=np.concatenate([route.starts for route in walker.routes]),
        bounds=walker.bounds,
        shifts=np.array([np.resize(fill.shifts, periods.max()) for fill in fills]),
        periods=periods,
        kept=walker.kept,
        order=job.order,
        restart=float(fills[0].restart),
    )


def batch_shapes(job: Job, size: int) -> list[tuple[int, ...]]:
    """The shapes of `kernels.Planned` for so many walks."""
    length, tiles = job.corpus.walk_len, job.sampling.neg_num // TARGETS + 1
    return [(size, length), (size, length, END + 1), (size, length * tiles, USED + 1), (size,)]


def concurrent_gains(job: Job, blocks: int) -> list[np.ndarray]:
    """A factor for each row of each table: below 1 for hubs, which many blocks move at once."""
    counts = update_counts(job.visits, job.sampling, None, None, job.corpus.walk_len)
    at_once = _STIFFNESS * job.lr * blocks / job.visits.sum()
    return [overlap_gain(at_once * each, blocks).astype(np.float32) for each in counts]


def _on_device(fields: Fields) -> Fields:
    values: list[Any] = [cuda.to_device(v) if isinstance(v, np.ndarray) else v for v in fields]
    return type(fields)(*values)


class GpuTrainer:
    """Holds a job's arrays on the GPU. Raises `MemoryError` if they do not fit."""

    def __init__(self, job: Job, blocks: int | None = None) -> None:
        self._job, tables, routes = job, job.tables[0], routes_of(job)
        self._host = tables.inputs, tables.outputs, job.trained
        walk_bytes = sum(4 * int(np.prod(shape)) for shape in batch_shapes(job, 1))
        self._size = int(np.clip(_BATCH_BYTES // walk_bytes, 1, job.total))
        processors, self._threads = 1, 4
        if not config.ENABLE_CUDASIM:
            # Paddle's launcher names this rank's GPU in this variable.
            gpu = cuda.select_device(gpu_number(len(cuda.gpus)))
            processors, self._threads = gpu.MULTIPROCESSOR_COUNT, kernels.THREADS
            needed = sum(getattr(array, "nbytes", 0) for array in (*self._host, *routes))
            needed += self._size * walk_bytes + 20 * len(job.visits)
            if needed > (free := cuda.current_context().get_memory_info().free):
                raise MemoryError(
                    f"it needs {needed / 1e9:.1f} GB on the GPU, and {free / 1e9:.1f} GB are free"
                )
        most_blocks = 1 + np.count_nonzero(job.visits) // _NODES_PER_BLOCK
        self._blocks = blocks or min(processors * _BLOCKS_PER_PROCESSOR, most_blocks)
        self._routes, self._sampling = _on_device(routes), _on_device(job.sampling)
        shapes = batch_shapes(job, self._size)
        self._batch = kernels.Planned._make(cuda.device_array(shape, np.int32) for shape in shapes)
        self._device = tuple(cuda.device_array(array.shape, array.dtype) for array in self._host)
        self._gains = tuple(map(cuda.to_device, concurrent_gains(job, self._blocks)))

    @contextmanager
    def holding_tables(self) -> Iterator[None]:
        """The tables are on the GPU within this block, and back in main memory after it."""
        for device, host in zip(self._device, self._host, strict=True):
            device.copy_to_device(host)
        yield
        for device, host in zip(self._device, self._host, strict=True):
            device.copy_to_host(host)

    def train(self, first: int, last: int) -> tuple[float, float]:
        """Train on a range of walks. Returns the summed loss of a sample of pairs, and its size."""
        job, measured = self._job, cuda.to_device(np.zeros(2))
        tables, trained = self._device[:2], self._device[2]
        plan = _compiled(kernels.plan_walks)
        train = _compiled(kernels.train_walks(job.tables[0].width))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*under-utilization")  # Small graphs get few blocks.
            for part in slices(last - first, self._size):
                start, count = first + part.start, part.stop - part.start
                plan[-(-count // self._threads), self._threads](
                    self._routes, self._sampling, job.corpus.seed, start, count, self._batch
                )
                rates = job.rate(start), job.rate(start + count)
                train[self._blocks, self._threads](
                    self._batch, count, tables, self._gains, trained, rates, measured
                )
        loss, pairs = measured.copy_to_host()
        return float(loss), float(pairs)


class GpuDevice:
    """A GPU as a `Device`. It takes many tasks in one launch."""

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
