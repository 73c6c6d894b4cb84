"""Keeps a job's graph, walks and tables on the GPU, and launches the kernels."""

import math
import warnings
from collections.abc import Iterator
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
from pgl_hin.models.skipgram.job import Job
from pgl_hin.sampling.walkers import FirstOrder, Walker

Fields = TypeVar("Fields", kernels.Routes, Sampling)

_BATCH_BYTES, _OTHER_BYTES_PER_NODE = 1 << 29, 21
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


def _select_gpu() -> int:
    """Choose this rank's GPU, and return its number of multiprocessors."""
    if config.ENABLE_CUDASIM:
        return 1
    gpu = cuda.select_device(gpu_number(len(cuda.gpus)))
    return int(gpu.MULTIPROCESSOR_COUNT)


def free_bytes() -> float:
    """The free memory of this rank's GPU."""
    _select_gpu()
    return math.inf if config.ENABLE_CUDASIM else cuda.current_context().get_memory_info().free


def _batch_size(job: Job, walks: int) -> tuple[int, int]:
    """How many of so many walks are planned at once, and the bytes of their plans."""
    walk_bytes = sum(4 * math.prod(shape) for shape in batch_shapes(job, 1))
    size = int(np.clip(_BATCH_BYTES // walk_bytes, 1, walks))
    return size, size * walk_bytes


def bytes_needed(job: Job, nodes: int, walks: int) -> int:
    """The GPU memory for so many of a job's nodes and walks, without the graph."""
    row_bytes = 4 * job.tables[0].inputs.shape[1]
    return int(nodes * (2 * row_bytes + _OTHER_BYTES_PER_NODE) + _batch_size(job, walks)[1])


class GpuTrainer:
    """Holds the arrays of a job, or of a working set, on the GPU."""

    @staticmethod
    def fits(job: Job) -> bool:
        """Whether the GPU has room for the whole job and its graph."""
        graph = sum(getattr(array, "nbytes", 0) for array in routes_of(job))
        return graph + bytes_needed(job, len(job.visits), job.total) <= free_bytes()

    def __init__(self, job: Job, blocks: int | None = None) -> None:
        self._job, tables, processors = job, job.tables[0], _select_gpu()
        self._host = tables.inputs, tables.outputs, job.trained
        self._size = _batch_size(job, len(job.drawn[1]) if job.drawn else job.total)[0]
        self._threads = 4 if config.ENABLE_CUDASIM else kernels.THREADS
        most_blocks = 1 + np.count_nonzero(job.visits) // _NODES_PER_BLOCK
        self._blocks = blocks or min(processors * _BLOCKS_PER_PROCESSOR, most_blocks)
        self._routes = None if job.drawn else _on_device(routes_of(job))
        self._sampling = _on_device(job.sampling)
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
        draw, plan = _compiled(kernels.draw_walks), _compiled(kernels.plan_walks)
        train = _compiled(kernels.train_walks(job.tables[0].width))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*under-utilization")  # Small graphs get few blocks.
            for part in slices(last - first, self._size):
                start, count = first + part.start, part.stop - part.start
                grid, batch = (-(-count // self._threads), self._threads), self._batch
                if self._routes is None:
                    walks = job.walks(range(start, start + count))
                    batch = batch._replace(walks=cuda.to_device(walks))
                else:
                    draw[grid](self._routes, job.corpus.seed, start, count, batch.walks)
                plan[grid](self._sampling, job.corpus.seed, start, count, batch)
                rates = job.rate(start), job.rate(start + count)
                train[self._blocks, self._threads](
                    batch, count, tables, self._gains, trained, rates, measured
                )
        loss, pairs = measured.copy_to_host()
        return float(loss), float(pairs)
