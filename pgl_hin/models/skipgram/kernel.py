"""The compiled skip-gram pass over a batch of walks.

At each position, the nodes of the window predict the centre: against one shared set of negatives,
or along its path in a Huffman tree. A stretch of positions is planned first and trained next, so
each step can prefetch the rows of a later one, which are far away in memory or in another
core's cache. Threads update the same tables without locks.

The output rows that a window predicts are taken six at a time. Such a group is a *tile*: six row
numbers, a bit for each that says whether it is a true target, and a bit for whether it is in use.

An argument that is None is compiled away, so the plain case pays nothing for the others.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from pgl_hin.core.compiled import helper, kernel
from pgl_hin.core.compiled.logistic import (
    TARGETS,
    add_row,
    descend,
    load_row,
    prefetch_row,
    score,
    set_row,
)
from pgl_hin.core.compiled.pairs import (
    END,
    HIGH,
    LABELS,
    LOSS_EVERY,
    LOW,
    MOST_INPUTS,
    NODE,
    SOURCE,
    USED,
    Sampling,
    plan_negatives,
    plan_windows,
)
from pgl_hin.core.compiled.rng import stream
from pgl_hin.core.compiled.simd import LANES, VECTOR_BYTES, splat

_STRETCH = 64
# Rows are prefetched this many steps early, since one step is shorter than a miss may take.
_AHEAD = 2
# Row i holds the bits of i, to turn a tile's labels and used lanes into vectors.
_BITS = (np.arange(1 << TARGETS)[:, None] >> np.arange(LANES) & 1).astype(np.float32)


class Tree(NamedTuple):
    """A Huffman tree, as the step upwards from each leaf and from each inner node.

    A step is twice the output row of the parent, plus the side (0 or 1) that the child is on. It is
    -1 at the root.
    """

    from_leaf: np.ndarray
    from_inner: np.ndarray
    depth: int


class Sums(NamedTuple):
    """Makes a node's vector the sum of some table rows, each of which takes `gain` of its steps."""

    indptr: np.ndarray
    indices: np.ndarray
    input_gains: np.ndarray
    output_gains: np.ndarray


@helper
def _address(table: np.ndarray, row: int) -> np.intp:
    return np.intp(table.ctypes.data) + row * table.strides[0]


@helper
def _plan_path(centre: int, tree: Tree, tiles: np.ndarray, end: int) -> int:
    """Append the tiles of a node's path to the root, and return their new end."""
    step = tree.from_leaf[uint64(centre)]
    while step >= 0:
        labels = used = 0
        for lane in range(TARGETS):
            tiles[uint64(end), lane] = step >> 1 if step >= 0 else tiles[uint64(end), 0]
            if step >= 0:
                labels |= (step & 1) << lane
                used |= 1 << lane
                step = tree.from_inner[uint64(step >> 1)]
        tiles[uint64(end), LABELS], tiles[uint64(end), USED] = labels, used
        end += 1
    return end


@helper
def _six(table: np.ndarray, tiles: np.ndarray, tile: int) -> tuple[int, ...]:
    """The addresses of a tile's six rows."""
    rows = tiles[uint64(tile)]
    return (
        _address(table, rows[0]),
        _address(table, rows[1]),
        _address(table, rows[2]),
        _address(table, rows[3]),
        _address(table, rows[4]),
        _address(table, rows[5]),
    )


@helper
def _gather(table: np.ndarray, sums: Sums, node: int, scratch: np.ndarray, slot: int) -> int:
    """Put a node's sum in row `2 * slot` of `scratch`, and a copy of it in the next."""
    total, size = _address(scratch, 2 * slot), table.strides[0]
    set_row(total, total, 0.0, size)
    for entry in range(sums.indptr[node], sums.indptr[node + 1]):
        add_row(total, _address(table, sums.indices[uint64(entry)]), 1.0, size)
    set_row(total + size, total, 1.0, size)
    return total


@helper
def _scatter(table: np.ndarray, sums: Sums, node: int, gain: float, total: int) -> None:
    """Pass what a step did to a gathered sum on to its rows."""
    size = table.strides[0]
    if gain:
        add_row(total, total + size, -1.0, size)
        for entry in range(sums.indptr[node], sums.indptr[node + 1]):
            add_row(_address(table, sums.indices[uint64(entry)]), total, gain, size)


@helper
def _loss(scores: np.ndarray, count: int, labels: int, used: int) -> float:
    """The sum of log(1 + exp(margin)). One logarithm, of a product, serves for all pairs."""
    total, product = 0.0, 1.0
    for i in range(count):
        for lane in range(TARGETS):
            if used >> lane & 1:
                margin = -scores[i, lane] if labels >> lane & 1 else scores[i, lane]
                total += max(margin, 0.0)
                product *= 1 + math.exp(-abs(margin))
    return total + math.log(product)


@kernel
def train_walks(
    walks: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    hubs: np.ndarray,
    hub_slots: np.ndarray,
    trained: np.ndarray,
    sampling: Sampling,
    tree: Tree | None,
    sums: Sums | None,
    rates: tuple[float, float],
    seed: int,
    batch: int,
) -> tuple[float, int]:
    """Train on `walks` and mark the nodes that took part. Returns a sample's loss and pairs.

    A node whose entry in `hub_slots` is not -1 has its input row in that row of `hubs`.
    """
    most_targets = 1 + sampling.neg_num
    if tree is not None:
        most_targets = tree.depth
    plan = np.empty((_STRETCH + walks.shape[1], 5), np.int64)
    tiles = np.empty((len(plan) * -(-most_targets // TARGETS), TARGETS + 2), np.int64)
    # The sources of all positions but the centre's, which makes any window one slice.
    others = np.empty(len(plan), np.int64)
    scores = np.zeros((MOST_INPUTS + 2, LANES), np.float32)
    # Two rows make a cache line, and are written as one.
    scores = scores[np.intp(scores.ctypes.data) // VECTOR_BYTES % 2 :]
    if sums is not None:
        scratch = np.zeros((2 * (TARGETS + MOST_INPUTS), inputs.shape[1]), np.float32)
        scratch_rows = 2 * np.arange(TARGETS).reshape(1, TARGETS)
        gathered = np.empty(MOST_INPUTS, np.int64)
    row_bytes = inputs.strides[0]
    # An input row is prefetched this many steps before it is the centre.
    lead = sampling.win_size + _AHEAD

    state = stream(~seed, batch)  # apart from the streams of the walks
    loss, pairs, steps, taken = 0.0, 0, 0, 0
    while taken < len(walks):
        rate = splat(np.float32(rates[0] + (rates[1] - rates[0]) * taken / len(walks)))
        length = planned = 0
        while length < _STRETCH and taken < len(walks):
            length, state = plan_windows(walks[taken], sampling, state, plan, length)
            taken += 1
        for position in range(length):
            here = plan[uint64(position)]
            centre = here[NODE]
            if sums is None:
                slot = hub_slots[uint64(centre)]
                here[SOURCE] = _address(inputs, centre) if slot < 0 else _address(hubs, slot)
                if position < lead:
                    prefetch_row(here[SOURCE], row_bytes)
            else:
                here[SOURCE] = centre
            others[uint64(max(position - 1, 0))] = here[SOURCE]
            if not trained[uint64(centre)]:  # a needless write would evict other cores' copies
                trained[uint64(centre)] = True
            if here[HIGH] - here[LOW] > 1:
                if tree is None:
                    planned, state = plan_negatives(centre, sampling, state, tiles, planned)
                else:
                    planned = _plan_path(centre, tree, tiles, planned)
            here[END] = planned

        tile = 0
        for position in range(length):
            here = plan[uint64(position)]
            low, high = here[LOW], here[HIGH] - 1
            entering = plan[uint64(min(position + lead, length - 1)), SOURCE]
            measured = steps % LOSS_EVERY == 0
            steps += 1
            pairs += (high - low) * measured
            while tile < here[END]:
                labels, used = tiles[uint64(tile), LABELS], tiles[uint64(tile), USED]
                for first in range(low, high, MOST_INPUTS):
                    window = others[first : min(first + MOST_INPUTS, high)]
                    if sums is None:
                        part, targets = window, _six(outputs, tiles, tile)
                        upcoming = _six(outputs, tiles, min(tile + _AHEAD, planned - 1))
                    else:
                        part = gathered[: len(window)]
                        for i, node in enumerate(window):
                            part[i] = _gather(inputs, sums, node, scratch, TARGETS + i)
                        for lane in range(TARGETS):
                            _gather(outputs, sums, tiles[tile, lane], scratch, lane)
                        targets = _six(scratch, scratch_rows, 0)
                        upcoming = targets
                    score(part, targets, row_bytes, scores)
                    if sums is None:
                        prefetch_row(entering, row_bytes)
                    if measured:
                        loss += _loss(scores, len(part), labels, used)
                    wanted, lane_rates = load_row(_BITS, labels), load_row(_BITS, used) * rate
                    descend(part, targets, row_bytes, scores, wanted, lane_rates, upcoming)
                    if sums is not None:
                        for i, node in enumerate(window):
                            _scatter(inputs, sums, node, sums.input_gains[node], part[i])
                        for lane in range(TARGETS):
                            node = tiles[tile, lane]
                            _scatter(outputs, sums, node, sums.output_gains[node], targets[lane])
                tile += 1
            others[uint64(position)] = here[SOURCE]
    return loss, pairs
