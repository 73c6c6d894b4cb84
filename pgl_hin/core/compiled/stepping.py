"""The steps of a first-order walk, on the CPU and on a GPU alike."""

import numpy as np
from numpy import uint64

from pgl_hin.core.compiled import helper
from pgl_hin.core.compiled.rng import advance, alias_draw, below, fraction


@helper
def draw_edge(alias: np.ndarray, first: int, degree: int, bits: uint64) -> uint64:
    """`alias` is empty when steps are uniform."""
    if len(alias):
        return alias_draw(alias, first, degree, bits)
    return uint64(first) + below(bits, degree)


@helper
def next_edge(
    indptr: np.ndarray, alias: np.ndarray, node: int, shift: int, state: uint64
) -> tuple[np.int64, uint64]:
    """An edge of the CSR row `node + shift`; -1 at a dead end, or after one."""
    edge = np.int64(-1)
    if node >= 0:
        row = uint64(node + shift)
        first = indptr[row]
        degree = indptr[row + uint64(1)] - first
        state, bits = advance(state)
        if degree:
            edge = np.int64(draw_edge(alias, first, degree, bits))
    return edge, state


@helper
def restarted(node: int, start: int, probability: float, state: uint64) -> tuple[int, uint64]:
    state, bits = advance(state)
    return (start if fraction(bits) < probability and node >= 0 else node), state


@helper
def close_gaps(walk: np.ndarray, kept: np.ndarray) -> None:
    """Drop the nodes that are not `kept`."""
    length = 0
    for position in range(len(walk)):
        node, walk[position] = walk[position], -1
        if node >= 0 and kept[uint64(node)]:
            walk[uint64(length)] = node
            length += 1
