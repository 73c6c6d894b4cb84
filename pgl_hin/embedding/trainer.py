"""Streams a walker's corpus through the skip-gram kernel."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from tqdm import tqdm

from pgl_hin.compiled.simd import LANES
from pgl_hin.embedding.kernel import Sampling, train_walks
from pgl_hin.errors import InputError
from pgl_hin.runtime import require_memory, run_tasks, thread_count
from pgl_hin.sampling.alias import alias_table
from pgl_hin.sampling.walkers import Walker

_NOISE_POWER = 0.75
_FINAL_RATE_SHARE = 0.004
_LOSS_POINTS = 100
_WORST_LOSS = 5.0  # per target; it starts at ln 2
# Multiply-adds per task, about 20 ms: it bounds the wait after Ctrl-C.
_WORK_PER_TASK = 200_000_000
# With fewer tasks each, threads would see too little of each other's work on hubs.
_LEAST_TASKS_PER_THREAD = 16
_HUB_SHARE = 1 / 256
_HUB_VISITS_PER_TASK = 64
_ROWS_PER_BLOCK = 1 << 14
_OTHER_BYTES_PER_NODE = 48


class Options(Protocol):
    embed_size: int
    win_size: int
    neg_num: int
    subsample: float
    epochs: int
    lr: float
    typed_negatives: bool
    verbose: bool


@dataclass
class Tables:
    """Rows follow node indices. Those of untrained nodes are zero."""

    inputs: np.ndarray
    outputs: np.ndarray
    trained: np.ndarray
    visits: np.ndarray
    losses: list[float]


def new_table(rows: int, width: int, used: Sequence[slice] = (slice(None),)) -> np.ndarray:
    """Rows padded to whole vectors, the first on a cache line. Those that are `used` are zero."""
    padded = width + -width % LANES
    buffer = np.empty(rows * padded + 16, np.float32)  # unlike `zeros`, always on huge pages
    start = -buffer.ctypes.data % 64 // 4
    table = buffer[start : start + rows * padded].reshape(rows, padded)
    for span in used:
        table[span] = 0
    return table


def sampling_for(visits: np.ndarray, pools: np.ndarray, options: Options) -> Sampling:
    keep = np.empty(0, np.float32)
    if options.subsample:
        rarity = options.subsample * visits.sum() / np.maximum(visits, 1)
        keep = np.minimum(np.sqrt(rarity) + rarity, 1).astype(np.float32)
    noise = alias_table(pools, visits**_NOISE_POWER)
    return Sampling(options.win_size, options.neg_num, keep, noise, pools)


def train(walker: Walker, options: Options) -> Tables:
    graph, width = walker.graph, options.embed_size
    count = graph.num_nodes()
    # Rows of types outside the corpus are never touched, so they take no memory.
    rows = sum(map(graph.num_nodes, walker.node_types))
    require_memory(
        2 * 4 * rows * (width + -width % LANES) + count * _OTHER_BYTES_PER_NODE,
        f"Two tables of {rows:,} x {width:,} numbers",
        "Lower embed_size, or leave node types out with skip_types.",
    )
    total = walker.num_walks * options.epochs  # every epoch has new walks
    with _progress("Counting", total, options.verbose, delay=1) as bar:
        visits = walker.visits(total, bar.update)
    if not visits.any():
        raise InputError(
            "No walk has two nodes, so there is nothing to train on. "
            "Check walk_len, skip_types and the direction of the edges."
        )
    pools = np.array([*graph.offsets.values(), count] if options.typed_negatives else [0, count])
    spans = [graph.span(node_type) for node_type in walker.node_types]
    inputs, outputs = new_table(count, width, spans), new_table(count, width, spans)
    tables = Tables(inputs, outputs, np.zeros(count, bool), visits, [])
    random = np.random.default_rng(walker.seed)
    for block in _blocks(np.flatnonzero(visits)):
        start = random.random((len(block), width), np.float32)
        tables.inputs[block, :width] = (start - 0.5) * width**-0.5
    order = random.permutation(walker.per_round)
    _descend(walker, order, total, tables, sampling_for(visits, pools, options), options)

    # Subsampling can leave a visited node without a pair.
    left_out = np.flatnonzero((visits > 0) & ~tables.trained)
    tables.inputs[left_out] = tables.outputs[left_out] = 0
    if not tables.trained.any():
        raise InputError("Subsampling left no pair of nodes. Raise subsample, or set it to 0.")
    for block in _blocks(np.flatnonzero(tables.trained)):
        _check_converging(np.isfinite(tables.inputs[block]).all(), options)
    return tables


def _descend(
    walker: Walker,
    order: np.ndarray,
    total: int,
    tables: Tables,
    sampling: Sampling,
    options: Options,
) -> None:
    """Train on `total` walks, taking the starts of each round in `order`."""
    window = min(options.win_size, walker.walk_len) + 1
    work = walker.walk_len * window * (options.neg_num + 1) * max(options.embed_size, 32)
    size = max(1, min(_WORK_PER_TASK // work, total // _LOSS_POINTS))
    tasks = -(-total // size)
    threads = min(thread_count(walker.threads), max(1, tasks // _LEAST_TASKS_PER_THREAD))
    hubs, hub_slots = _hubs(tables.visits, tasks, threads)
    sums, lock = np.zeros((_LOSS_POINTS, 2)), threading.Lock()

    def rate(done: int) -> float:
        return options.lr * (1 - (1 - _FINAL_RATE_SHARE) * done / total)

    def task(batch: int) -> None:
        first, last = batch * size, min(total, (batch + 1) * size)
        rounds, starts = np.divmod(np.arange(first, last), walker.per_round)
        walks = walker.walks(rounds * walker.per_round + order[starts])
        before = tables.inputs[hubs]
        copies = new_table(*before.shape)
        copies[:] = before
        rows = tables.inputs, tables.outputs, copies, hub_slots, tables.trained
        loss, pairs = train_walks(
            walks, *rows, sampling, rate(first), rate(last), walker.seed, batch
        )
        _check_converging(loss / max(pairs, 64) / (options.neg_num + 1) < _WORST_LOSS, options)
        with lock:
            tables.inputs[hubs] += (copies - before) / threads
            point = sums[batch * _LOSS_POINTS // tasks]
            point += loss, pairs
            bar.set_postfix_str(f"loss {point[0] / max(point[1], 1):.3f}", refresh=False)
            bar.update(last - first)

    with _progress("Training", total, options.verbose) as bar:
        run_tasks(task, tasks, threads)
    tables.losses = [float(loss / pairs) for loss, pairs in sums if pairs]


def _hubs(visits: np.ndarray, tasks: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes whose input rows each task copies, and each node's place among them or -1.

    Cores would fight over these rows. They occur so often that each copy settles within a task,
    so the threads' changes are averaged: their sum would overshoot.
    """
    least = max(visits.sum() * _HUB_SHARE, tasks * _HUB_VISITS_PER_TASK) if threads > 1 else np.inf
    hubs = np.flatnonzero(visits >= least)
    slots = np.full(len(visits), -1, np.int16)
    slots[hubs] = np.arange(len(hubs))
    return hubs, slots


def _check_converging(sound: object, options: Options) -> None:
    if not sound:
        raise InputError(f"Training diverged at lr={options.lr:g}. Lower lr.")


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_ROWS_PER_BLOCK, len(rows), _ROWS_PER_BLOCK))


def _progress(title: str, walks: int, verbose: bool, delay: float = 0) -> tqdm:
    return tqdm(
        desc=title,
        total=walks,
        unit=" walks",
        unit_scale=True,
        disable=not verbose,
        delay=delay,
        mininterval=0.5,
    )
