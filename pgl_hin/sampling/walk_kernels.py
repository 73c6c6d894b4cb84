"""Compiled walks. Each has its own random stream, so threads cannot change the result.

The graph comes as one CSR over node indices. `alias` is empty when steps are uniform.
"""

import numpy as np
from numpy import uint64

from pgl_hin.core.compiled import helper, kernel
from pgl_hin.core.compiled.rng import advance, alias_draw, fraction, stream
from pgl_hin.core.compiled.stepping import close_gaps, draw_edge, next_edge, restarted

# Walks advance side by side, so that the processor overlaps their cache misses.
_ABREAST = 64


@kernel
def first_order_walks(
    indptr: np.ndarray,
    indices: np.ndarray,
    alias: np.ndarray,
    shifts: np.ndarray,
    restart: float,
    seed: int,
    numbers: np.ndarray,
    starts: np.ndarray,
    walks: np.ndarray,
) -> None:
    """Fill `walks`. At its i-th step, a walk at `node` reads the CSR row `node + shifts[i]`."""
    states = np.empty(_ABREAST, np.uint64)
    edges = np.empty(_ABREAST, np.int64)
    nodes = np.empty(_ABREAST, np.int32)
    for block in range(0, len(walks), _ABREAST):
        size = min(_ABREAST, len(walks) - block)
        rows = walks[block : block + size]
        for i in range(size):
            states[i] = stream(seed, numbers[block + i])
            nodes[i] = rows[i, 0] = starts[block + i]
        for position in range(1, walks.shape[1]):
            shift, column = shifts[(position - 1) % len(shifts)], uint64(position)
            for i in range(size):
                edges[i], states[i] = next_edge(indptr, alias, nodes[i], shift, states[i])
            for i in range(size):
                nodes[i] = rows[i, column] = indices[uint64(edges[i])] if edges[i] >= 0 else -1
            if restart > 0:
                for i in range(size):
                    nodes[i], states[i] = restarted(nodes[i], rows[i, 0], restart, states[i])
                    rows[i, column] = nodes[i]


@helper
def _find_edge(indptr: np.ndarray, indices: np.ndarray, source: int, target: int) -> int:
    """The position of the edge, or -1: a binary search without branches."""
    at = indptr[uint64(source)]
    count = indptr[uint64(source + 1)] - at
    if count == 0:
        return -1
    while count > 1:
        half = count >> 1
        at += half * (indices[uint64(at + half)] <= target)
        count -= half
    return int(at) if indices[uint64(at)] == target else -1


@helper
def _bias(
    indptr: np.ndarray, indices: np.ndarray, previous: int, candidate: int, back: float, away: float
) -> float:
    if candidate == previous:
        return back
    return 1.0 if _find_edge(indptr, indices, previous, candidate) >= 0 else away


@kernel
def node2vec_walks(
    indptr: np.ndarray,
    indices: np.ndarray,
    alias: np.ndarray,
    shares: np.ndarray,
    back: float,
    away: float,
    seed: int,
    numbers: np.ndarray,
    starts: np.ndarray,
    walks: np.ndarray,
) -> None:
    """Second-order walks by rejection sampling; `back` is 1/p and `away` is 1/q.

    `shares` holds each edge's first-order probability, or is empty when steps are uniform.
    """
    floor, ceiling = min(1.0, away), max(1.0, away)
    for i in range(len(walks)):
        state = stream(seed, numbers[i])
        previous, node = -1, np.int64(starts[i])
        walks[i, 0] = node
        for position in range(1, walks.shape[1]):
            first = indptr[uint64(node)]
            degree = indptr[uint64(node + 1)] - first
            if degree == 0:
                walks[i, position:] = -1
                break
            # The way back may tower over the ceiling; its excess gets an area of its own.
            excess = 0.0
            way_back = _find_edge(indptr, indices, node, previous) if back > ceiling else -1
            if way_back >= 0:
                excess = (back - ceiling) * (shares[way_back] if len(shares) else 1 / degree)
            chosen = -1
            for _ in range(degree + 8):
                state, bits = advance(state)
                candidate = indices[draw_edge(alias, first, degree, bits)]
                state, bits = advance(state)
                height = fraction(bits) * (ceiling + excess)
                if height >= ceiling:
                    chosen = previous
                    break
                if (
                    previous < 0
                    or (height < floor and candidate != previous)
                    or height < _bias(indptr, indices, previous, candidate, back, away)
                ):
                    chosen = candidate
                    break
            if chosen < 0:
                # Extreme p or q: one exact pass now costs no more than the tries so far.
                total = 0.0
                for edge in range(first, first + degree):
                    weight = _bias(indptr, indices, previous, indices[edge], back, away)
                    weight *= shares[edge] if len(shares) else 1.0
                    total += weight
                    state, bits = advance(state)
                    if fraction(bits) * total <= weight:
                        chosen = indices[edge]
            previous, node = node, chosen
            walks[i, position] = node


@kernel
def keep_only(walks: np.ndarray, kept: np.ndarray) -> None:
    for walk in walks:
        close_gaps(walk, kept)


@kernel
def count_visits(walks: np.ndarray, counts: np.ndarray) -> None:
    """Add up the nodes of the walks that have at least two."""
    for walk in walks:
        if len(walk) > 1 and walk[1] >= 0:
            for node in walk:
                if node < 0:
                    break
                counts[uint64(node)] += 1


@kernel
def draw_edges(
    pairs: np.ndarray,
    alias: np.ndarray,
    bounds: np.ndarray,
    seed: int,
    numbers: np.ndarray,
    walks: np.ndarray,
) -> None:
    """Draw number n comes from segment `n % segments` of `pairs`."""
    for i, number in enumerate(numbers):
        segment = number % (len(bounds) - 1)
        first = bounds[segment]
        edge = alias_draw(alias, first, bounds[segment + 1] - first, stream(seed, number))
        walks[i, 0], walks[i, 1] = pairs[edge, 0], pairs[edge, 1]


@kernel
def copy_walks(
    nodes: np.ndarray, bounds: np.ndarray, chosen: np.ndarray, walks: np.ndarray
) -> None:
    for i, walk in enumerate(chosen):
        first, length = bounds[walk], bounds[walk + 1] - bounds[walk]
        for position in range(walks.shape[1]):
            walks[i, position] = nodes[first + position] if position < length else -1
