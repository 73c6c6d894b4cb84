"""CUDA kernels: a thread plans each walk with the CPU's own steps, then a block trains on it."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import cuda, float32, int32

from pgl_hin.core.compiled.logistic import TARGETS
from pgl_hin.core.compiled.pairs import (
    END,
    HIGH,
    LABELS,
    LOSS_EVERY,
    LOW,
    MOST_INPUTS,
    NODE,
    USED,
    Sampling,
    pair_loss,
    plan_negatives,
    plan_windows,
)
from pgl_hin.core.compiled.rng import stream
from pgl_hin.core.compiled.stepping import close_gaps, next_edge, restarted

THREADS = 128


class Routes(NamedTuple):
    """A `Walker` as arrays. Route r has the starts from `bounds[r]` to `bounds[r + 1]`."""

    indptr: np.ndarray
    indices: np.ndarray
    alias: np.ndarray
    starts: np.ndarray
    bounds: np.ndarray
    shifts: np.ndarray
    periods: np.ndarray
    kept: np.ndarray
    order: np.ndarray
    restart: float


class Planned(NamedTuple):
    """A row for each walk of a batch."""

    walks: np.ndarray
    plans: np.ndarray
    tiles: np.ndarray
    lengths: np.ndarray


def draw_walks(routes: Routes, seed: int, first: int, count: int, walks: np.ndarray) -> None:
    i = cuda.grid(1)
    if i >= count:
        return
    per_round = len(routes.order)
    place = routes.order[(first + i) % per_round]
    route = 0
    while routes.bounds[route + 1] <= place:
        route += 1
    walk, state = walks[i], stream(seed, (first + i) // per_round * per_round + place)
    node = walk[0] = routes.starts[place]
    for position in range(1, len(walk)):
        shift = routes.shifts[route, (position - 1) % routes.periods[route]]
        edge, state = next_edge(routes.indptr, routes.alias, node, shift, state)
        node = routes.indices[edge] if edge >= 0 else -1
        if routes.restart > 0:
            node, state = restarted(node, walk[0], routes.restart, state)
        walk[position] = node
    if len(routes.kept):
        close_gaps(walk, routes.kept)


def plan_walks(sampling: Sampling, seed: int, first: int, count: int, out: Planned) -> None:
    i = cuda.grid(1)
    if i >= count:
        return
    walk, plan, planned = out.walks[i], out.plans[i], 0
    length, state = plan_windows(walk, sampling, stream(~seed, first + i), plan, 0)
    for position in range(length):
        if plan[position, HIGH] - plan[position, LOW] > 1:
            planned, state = plan_negatives(
                plan[position, NODE], sampling, state, out.tiles[i], planned
            )
        plan[position, END] = planned
    out.lengths[i] = length


@cache
def train_walks(width: int) -> Callable[..., None]:
    """The kernel for tables of this width, which sets the size of its shared memory."""
    padded = width + 1  # so that threads on different rows read different banks

    def train(
        batch: Planned,
        count: int,
        tables: tuple[np.ndarray, np.ndarray],
        gains: tuple[np.ndarray, np.ndarray],
        trained: np.ndarray,
        rates: tuple[float, float],
        measured: np.ndarray,
    ) -> None:
        """Each block takes walks in turn. Changes are added atomically, times their row's gain."""
        sources = cuda.shared.array((MOST_INPUTS, padded), float32)
        targets = cuda.shared.array((TARGETS, padded), float32)
        errors = cuda.shared.array((MOST_INPUTS, TARGETS), float32)
        nodes = cuda.shared.array(MOST_INPUTS, int32)
        thread, threads = cuda.threadIdx.x, cuda.blockDim.x
        for walk in range(cuda.blockIdx.x, count, cuda.gridDim.x):
            plan, tiles, tile = batch.plans[walk], batch.tiles[walk], 0
            rate = float32(rates[0] + (rates[1] - rates[0]) * walk / count)
            for position in range(batch.lengths[walk]):
                low, window = plan[position, LOW], plan[position, HIGH] - plan[position, LOW] - 1
                sampled = (walk * len(plan) + position) % LOSS_EVERY == 0
                if thread == 0:
                    trained[plan[position, NODE]] = True
                    if sampled:
                        cuda.atomic.add(measured, 1, window)
                while tile < plan[position, END]:
                    labels, used = tiles[tile, LABELS], tiles[tile, USED]
                    for first in range(low, low + window, MOST_INPUTS):
                        size = min(MOST_INPUTS, low + window - first)
                        for i in range(thread, size, threads):
                            nodes[i] = plan[first + i + (first + i >= position), NODE]
                        cuda.syncthreads()
                        for d in range(thread, width, threads):
                            for i in range(size):
                                sources[i, d] = tables[0][nodes[i], d]
                            for lane in range(TARGETS):
                                targets[lane, d] = tables[1][tiles[tile, lane], d]
                        cuda.syncthreads()
                        for pair in range(thread, size * TARGETS, threads):
                            i, lane, score = pair // TARGETS, pair % TARGETS, float32(0)
                            for d in range(width):
                                score += sources[i, d] * targets[lane, d]
                            label, counts = labels >> lane & 1, used >> lane & 1
                            odds_against = math.exp(min(-score, float32(16)))
                            error = float32(label) - float32(1) / (float32(1) + odds_against)
                            errors[i, lane] = error * rate * float32(counts)
                            if sampled and counts:
                                cuda.atomic.add(measured, 0, pair_loss(score, label))
                        cuda.syncthreads()
                        for d in range(thread, width, threads):
                            for i in range(size):
                                change = float32(0)
                                for lane in range(TARGETS):
                                    change += errors[i, lane] * targets[lane, d]
                                cuda.atomic.add(
                                    tables[0], (nodes[i], d), change * gains[0][nodes[i]]
                                )
                            for lane in range(TARGETS):
                                change, row = float32(0), tiles[tile, lane]
                                for i in range(size):
                                    change += errors[i, lane] * sources[i, d]
                                cuda.atomic.add(tables[1], (row, d), change * gains[1][row])
                        cuda.syncthreads()
                    tile += 1

    return train
