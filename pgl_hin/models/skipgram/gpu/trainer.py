"""Keeps the graph, the walks and the tables on the GPU, and launches the kernels."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import config, cuda

from pgl_hin.core.compiled.logistic import TARGETS
from pgl_hin.core.compiled.pairs import END, USED
from pgl_hin.core.runtime import slices
from pgl_hin.models.skipgram.exchange import overlap_gain, update_counts
from pgl_hin.models.skipgram.gpu import kernels

if TYPE_CHECKING:
    from pgl_hin.models.skipgram.trainer import Training

_BATCH_BYTES = 1 << 29
_BLOCKS_PER_PROCESSOR, _NODES_PER_BLOCK = 12, 8
# z per update at a rate of 1. Blocks read rows that are stale by one step of all the others.
_STIFFNESS = 0.5
_compiled = cache(cuda.jit(fastmath=True))


def routes_of(walker: Any, order: np.ndarray) -> kernels.Routes:
    fills = [route.fill for route in walker.routes]
    periods = np.array([len(fill.shifts) for fill in fills])
    shifts = np.array([np.resize(fill.shifts, periods.max()) for fill in fills])
    starts = np.concatenate([route.starts for route in walker.routes])
    arrays = *fills[0].csr, starts, walker.bounds, shifts, periods, walker.kept, order
    return kernels.Routes._make([*arrays, float(fills[0].restart)])


def batch_shapes(training: "Training", size: int) -> list[tuple[int, ...]]:
    length, tiles = training.corpus.walk_len, training.sampling.neg_num // TARGETS + 1
    return [(size, length), (size, length, END + 1), (size, length * tiles, USED + 1), (size,)]


def _on_device(fields: Any) -> Any:
    return fields._make(cuda.to_device(v) if isinstance(v, np.ndarray) else v for v in fields)


class GpuTrainer:
    def __init__(self, training: "Training", blocks: int | None = None) -> None:
        self._training, tables = training, training.tables[0]
        self._host = tables.inputs, tables.outputs, training.trained
        routes = routes_of(training.corpus, training.order)
        walk_bytes = sum(4 * int(np.prod(shape)) for shape in batch_shapes(training, 1))
        self._size = int(np.clip(_BATCH_BYTES // walk_bytes, 1, training.total))
        processors, self._threads = 1, 4
        if not config.ENABLE_CUDASIM:
            gpu = cuda.select_device(int(os.environ.get("FLAGS_selected_gpus", "0").split(",")[0]))  # noqa: SIM112
            processors, self._threads = gpu.MULTIPROCESSOR_COUNT, kernels.THREADS
            needed = sum(getattr(array, "nbytes", 0) for array in (*self._host, *routes))
            needed += self._size * walk_bytes + 20 * len(training.visits)
            if needed > (free := cuda.current_context().get_memory_info().free):
                raise MemoryError(
                    f"it needs {needed / 1e9:.1f} GB on the GPU, and {free / 1e9:.1f} GB are free"
                )
        few = 1 + np.count_nonzero(training.visits) // _NODES_PER_BLOCK
        self._blocks = blocks or min(processors * _BLOCKS_PER_PROCESSOR, few)
        self._routes, self._sampling = _on_device(routes), _on_device(training.sampling)
        shapes = batch_shapes(training, self._size)
        self._batch = kernels.Planned._make(cuda.device_array(shape, np.int32) for shape in shapes)
        self._device = tuple(cuda.device_array(array.shape, array.dtype) for array in self._host)
        self._gains = tuple(map(cuda.to_device, concurrent_gains(training, self._blocks)))

    @contextmanager
    def holding_tables(self) -> Iterator[None]:
        """The tables are on the GPU within this block, and back in main memory after it."""
        for device, host in zip(self._device, self._host, strict=True):
            device.copy_to_device(host)
        yield
        for device, host in zip(self._device, self._host, strict=True):
            device.copy_to_host(host)

    def train(self, first: int, last: int) -> tuple[float, float]:
        """Train on a range of walks. Returns a sample's loss and pairs."""
        training, measured = self._training, cuda.to_device(np.zeros(2))
        plan, train = map(
            _compiled, (kernels.plan_walks, kernels.train_walks(training.tables[0].width))
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*under-utilization")  # small graphs get few blocks
            for part in slices(last - first, self._size):
                start, count = first + part.start, part.stop - part.start
                walks = self._routes, self._sampling, training.corpus.seed, start, count
                plan[-(-count // self._threads), self._threads](*walks, self._batch)
                rates = training.rate(start), training.rate(start + count)
                state = self._device[:2], self._gains, self._device[2]
                train[self._blocks, self._threads](self._batch, count, *state, rates, measured)
        loss, pairs = measured.copy_to_host()
        return float(loss), float(pairs)


def concurrent_gains(training: "Training", blocks: int) -> list[np.ndarray]:
    """Per table, each row's factor: below 1 for hubs, which many blocks move at once."""
    counts = update_counts(training.visits, training.sampling, None, None, training.corpus.walk_len)
    at_once = _STIFFNESS * training.lr * blocks / training.visits.sum()
    return [overlap_gain(at_once * each, blocks).astype(np.float32) for each in counts]
