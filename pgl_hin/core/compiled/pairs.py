"""How a walk becomes skip-gram pairs and negatives, on the CPU and on a GPU alike."""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from pgl_hin.core.compiled import helper
from pgl_hin.core.compiled.logistic import TARGETS
from pgl_hin.core.compiled.rng import advance, alias_draw, below, fraction

LOSS_EVERY = 61  # a prime, so that the sample keeps no step with a meta-path
# A hub may fill a window. With more copies of it in one step, the step would overshoot.
MOST_INPUTS = 14
# Columns of a planned position, and those of a tile after its six rows.
NODE, SOURCE, LOW, HIGH, END = range(5)
LABELS, USED = TARGETS, TARGETS + 1


class Sampling(NamedTuple):
    """How a corpus turns into training pairs."""

    win_size: int
    one_way: bool
    """Whether only earlier nodes predict later ones."""
    neg_num: int
    keep: np.ndarray
    """Each node's probability of surviving subsampling; empty for none."""
    noise: np.ndarray
    """An alias table over node indices, with a segment for each pool of negatives."""
    pools: np.ndarray
    """The segments' bounds. Negatives come from the pool that holds the centre."""


@helper
def plan_windows(
    walk: np.ndarray, sampling: Sampling, state: uint64, plan: np.ndarray, first: int
) -> tuple[int, uint64]:
    """Append the nodes that survive subsampling, if two or more do, each with its window."""
    end = first
    for node in walk:
        if node < 0:
            break
        plan[uint64(end), NODE] = node
        if len(sampling.keep):
            state, bits = advance(state)
            end += int(fraction(bits) < sampling.keep[uint64(node)])
        else:
            end += 1
    if end - first < 2:
        return first, state
    for position in range(first, end):
        state, bits = advance(state)
        radius = 1 + np.intp(below(bits, sampling.win_size))
        plan[uint64(position), LOW] = max(position - radius, first)
        plan[uint64(position), HIGH] = min(position + 1 + radius * (not sampling.one_way), end)
    return end, state


@helper
def plan_negatives(
    centre: int, sampling: Sampling, state: uint64, tiles: np.ndarray, end: int
) -> tuple[int, uint64]:
    pool = uint64(1)
    while sampling.pools[pool] <= centre:
        pool += uint64(1)
    first = sampling.pools[pool - uint64(1)]
    size, labels, left = sampling.pools[pool] - first, 1, 1 + sampling.neg_num
    while left > 0:
        for lane in range(TARGETS):
            row = centre  # also in unused lanes, whose rate is zero
            if labels <= lane < left:
                state, bits = advance(state)
                row = np.int64(alias_draw(sampling.noise, first, size, bits))
            tiles[uint64(end), lane] = row
        tiles[uint64(end), LABELS] = labels
        tiles[uint64(end), USED] = (1 << min(left, TARGETS)) - 1
        end, labels, left = end + 1, 0, left - TARGETS
    return end, state


@helper
def pair_loss(score: float, label: int) -> float:
    margin = score * (1.0 - 2.0 * label)
    return max(margin, 0.0) + math.log1p(math.exp(-abs(margin)))
