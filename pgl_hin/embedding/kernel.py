"""The compiled skip-gram pass over a batch of walks.

At each position, the nodes of the window predict the centre against one shared set of negatives.
Threads update the same tables without locks. A step touches rows that are far away in memory or in
another core's cache, so the next position's rows are prefetched while this one is computed.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from pgl_hin.compiled import helper, kernel
from pgl_hin.compiled.logistic import TARGETS, descend, load_row, score
from pgl_hin.compiled.rng import advance, alias_draw, below, fraction, stream
from pgl_hin.compiled.simd import LANES, splat

_LOSS_EVERY = 64
# A hub may fill a window. With more copies of it in one step, the step would overshoot.
_MOST_INPUTS = 14


class Sampling(NamedTuple):
    """How a corpus turns into training pairs."""

    win_size: int
    neg_num: int
    keep: np.ndarray
    """Each node's chance of surviving subsampling; empty for none."""
    noise: np.ndarray
    """An alias table over node indices, with a segment for each pool of negatives."""
    pools: np.ndarray
    """The segments' bounds. Negatives come from the pool that holds the centre."""


@helper
def _subsample(
    walk: np.ndarray, keep: np.ndarray, state: uint64, nodes: np.ndarray
) -> tuple[int, uint64]:
    length = 0
    for node in walk:
        if node < 0:
            break
        nodes[uint64(length)] = node
        if len(keep):
            state, bits = advance(state)
            length += int(fraction(bits) < keep[uint64(node)])
        else:
            length += 1
    return length, state


@helper
def _draw_targets(
    centre: int,
    sampling: Sampling,
    outputs: np.ndarray,
    state: uint64,
    targets: np.ndarray,
    at: int,
    size: int,
) -> uint64:
    """Write the addresses of the centre and its negatives; unused lanes repeat the centre."""
    base, row_bytes = np.intp(outputs.ctypes.data), outputs.strides[0]
    pool = uint64(1)
    while sampling.pools[pool] <= centre:
        pool += uint64(1)
    first = sampling.pools[pool - uint64(1)]
    for lane in range(size):
        node = centre
        if 0 < lane <= sampling.neg_num:
            state, bits = advance(state)
            node = int(alias_draw(sampling.noise, first, sampling.pools[pool] - first, bits))
        targets[uint64(at + lane)] = base + node * row_bytes
    return state


@helper
def _six(targets: np.ndarray, at: int) -> tuple[int, int, int, int, int, int]:
    return (
        targets[uint64(at)],
        targets[uint64(at + 1)],
        targets[uint64(at + 2)],
        targets[uint64(at + 3)],
        targets[uint64(at + 4)],
        targets[uint64(at + 5)],
    )


@helper
def _loss(scores: np.ndarray, count: int, labels: np.ndarray, used: np.ndarray) -> float:
    total = 0.0
    for i in range(count):
        for lane in range(TARGETS):
            margin = scores[i, lane] * (1.0 - 2.0 * labels[lane])
            total += used[lane] * (max(margin, 0.0) + np.log1p(np.exp(-abs(margin))))
    return total


@kernel
def train_walks(
    walks: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    hubs: np.ndarray,
    hub_slots: np.ndarray,
    trained: np.ndarray,
    sampling: Sampling,
    first_rate: float,
    last_rate: float,
    seed: int,
    batch: int,
) -> tuple[float, int]:
    """Train on `walks` and mark the nodes that took part. Returns a sample's loss and pairs.

    A node whose entry in `hub_slots` is not -1 has its input row in that row of `hubs`.
    """
    win_size = min(sampling.win_size, walks.shape[1])
    tiles = -(-(1 + sampling.neg_num) // TARGETS)
    size = tiles * TARGETS
    labels = np.zeros((tiles, LANES), np.float32)
    labels[0, 0] = 1
    used = np.zeros((tiles, LANES), np.float32)
    for lane in range(1 + sampling.neg_num):
        used[lane // TARGETS, lane % TARGETS] = 1
    nodes = np.empty(walks.shape[1], np.int64)
    sources = np.empty(walks.shape[1], np.intp)
    targets = np.empty(walks.shape[1] * size, np.intp)
    window = np.empty(2 * win_size + 1, np.intp)
    scores = np.zeros((_MOST_INPUTS + 1, LANES), np.float32)
    shared, private = np.intp(inputs.ctypes.data), np.intp(hubs.ctypes.data)
    row_bytes = inputs.strides[0]

    state = stream(~seed, batch)  # apart from the streams of the walks
    loss, pairs, steps = 0.0, 0, 0
    for number in range(len(walks)):
        length, state = _subsample(walks[number], sampling.keep, state, nodes)
        if length < 2:
            continue
        rate = splat(np.float32(first_rate + (last_rate - first_rate) * number / len(walks)))
        for position in range(length):
            centre = nodes[uint64(position)]
            state = _draw_targets(centre, sampling, outputs, state, targets, position * size, size)
            slot = hub_slots[uint64(centre)]
            address = shared + centre * row_bytes if slot < 0 else private + slot * row_bytes
            sources[uint64(position)] = address
            if not trained[uint64(centre)]:  # a needless write would evict other cores' copies
                trained[uint64(centre)] = True
        for position in range(length):
            state, bits = advance(state)
            radius = 1 + np.intp(below(bits, sampling.win_size))
            count = 0
            for other in range(max(position - radius, 0), min(position + radius + 1, length)):
                window[uint64(count)] = sources[uint64(other)]
                count += other != position
            entering = sources[uint64(min(position + win_size + 1, length - 1))]
            measured = steps % _LOSS_EVERY == 0
            steps += 1
            pairs += count * measured
            for first in range(0, count, _MOST_INPUTS):
                part = window[first : min(first + _MOST_INPUTS, count)]
                for tile in range(tiles):
                    at = position * size + tile * TARGETS
                    rows = _six(targets, at)
                    score(part, rows, row_bytes, scores)
                    if measured:
                        loss += _loss(scores, len(part), labels[tile], used[tile])
                    upcoming = (
                        *_six(targets, min(at + TARGETS, length * size - TARGETS)),
                        entering,
                    )
                    wanted, rates = load_row(labels, tile), load_row(used, tile) * rate
                    descend(part, rows, row_bytes, scores, wanted, rates, upcoming)
    return loss, pairs
