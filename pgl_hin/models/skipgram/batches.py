"""Skip-gram pairs as arrays, for trainers other than our own kernels."""

from collections.abc import Iterator

import numpy as np

from pgl_hin.core.compiled import kernel
from pgl_hin.core.compiled.logistic import TARGETS
from pgl_hin.core.compiled.pairs import (
    END,
    HIGH,
    LOW,
    NODE,
    USED,
    Sampling,
    plan_negatives,
    plan_windows,
)
from pgl_hin.core.compiled.rng import stream
from pgl_hin.core.distributed import world
from pgl_hin.core.runtime import slices
from pgl_hin.sampling.corpus import Corpus

_BATCHES_SHUFFLED = 16


@kernel
def _pairs(walks: np.ndarray, sampling: Sampling, seed: int, batch: int) -> np.ndarray:
    """A row per pair: the node that predicts, its target, and the negatives."""
    plan = np.empty((walks.size, END + 1), np.int64)
    length, state = 0, stream(~seed, batch)
    for walk in walks:
        length, state = plan_windows(walk, sampling, state, plan, length)
    tiles = np.empty((sampling.neg_num // TARGETS + 1, USED + 1), np.int64)
    count = (plan[:length, HIGH] - plan[:length, LOW] - 1).sum()
    pairs, row = np.empty((count, 2 + sampling.neg_num), np.int64), 0
    for position in range(length):
        for other in range(plan[position, LOW], plan[position, HIGH]):
            if other != position:
                state = plan_negatives(plan[position, NODE], sampling, state, tiles, 0)[1]
                pairs[row, 0] = plan[other, NODE]
                for lane in range(1 + sampling.neg_num):
                    pairs[row, 1 + lane] = tiles[lane // TARGETS, lane % TARGETS]
                row += 1
    return pairs


def pair_batches(
    corpus: Corpus, total: int, sampling: Sampling, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """This rank's share of the pairs of `total` walks, shuffled a few batches at a time."""
    pairs_per_walk = corpus.walk_len * (sampling.win_size + 1)
    walks_at_once = 1 + _BATCHES_SHUFFLED * size // pairs_per_walk
    order, own = corpus.order(), world().share(total)
    for first in range(own.start, own.stop, walks_at_once):
        walks = corpus.shuffled(order, first, min(first + walks_at_once, own.stop))
        pairs = _pairs(walks, sampling, corpus.seed, first)
        pairs = pairs[np.random.default_rng([corpus.seed, first]).permutation(len(pairs))]
        for part in slices(len(pairs), size):
            yield pairs[part, 0].copy(), pairs[part, 1:].copy()
