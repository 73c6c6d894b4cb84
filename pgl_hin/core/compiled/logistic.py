"""One SGD step on the logistic loss between some input rows and six target rows.

All inputs meet the same targets, which turns the step into three small matrix products. Six
targets are what sixteen vector registers hold: 2 x 6 sums when scoring, and six targets beside
their six gradients when updating. Rows are named by address and padded to whole vectors.
"""

import numpy as np

from pgl_hin.core.compiled import helper
from pgl_hin.core.compiled.simd import (
    VECTOR_BYTES,
    Vector,
    fma,
    lane_sums,
    load,
    load_splat,
    prefetch,
    sigmoid,
    splat,
    store,
)

TARGETS = 6

Six = tuple[int, int, int, int, int, int]
"""The addresses of six rows."""


@helper
def load_row(matrix: np.ndarray, row: int) -> Vector:
    """A row of a float32 matrix that is one vector wide."""
    return load(np.intp(matrix.ctypes.data) + row * VECTOR_BYTES)


@helper
def _load_six(rows: Six, at: int) -> tuple[Vector, ...]:
    a, b, c, d, e, f = rows
    return load(a + at), load(b + at), load(c + at), load(d + at), load(e + at), load(f + at)


@helper
def _score_two(first: int, second: int, targets: Six, row_bytes: int, scores: int) -> None:
    zero = splat(np.float32(0))
    a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = zero
    at = 0
    while at < row_bytes:
        a, b = load(first + at), load(second + at)
        y = load(targets[0] + at)
        a0, b0 = fma(a, y, a0), fma(b, y, b0)
        y = load(targets[1] + at)
        a1, b1 = fma(a, y, a1), fma(b, y, b1)
        y = load(targets[2] + at)
        a2, b2 = fma(a, y, a2), fma(b, y, b2)
        y = load(targets[3] + at)
        a3, b3 = fma(a, y, a3), fma(b, y, b3)
        y = load(targets[4] + at)
        a4, b4 = fma(a, y, a4), fma(b, y, b4)
        y = load(targets[5] + at)
        a5, b5 = fma(a, y, a5), fma(b, y, b5)
        at += VECTOR_BYTES
    store(scores, lane_sums((a0, a1, a2, a3, a4, a5, zero, zero)))
    store(scores + VECTOR_BYTES, lane_sums((b0, b1, b2, b3, b4, b5, zero, zero)))


@helper
def score(inputs: np.ndarray, targets: Six, row_bytes: int, scores: np.ndarray) -> None:
    """Write a row of dot products per input to `scores`, which has room for one more."""
    base, count, i = np.intp(scores.ctypes.data), len(inputs), 0
    while i < count:
        second = inputs[np.uint64(min(i + 1, count - 1))]
        _score_two(inputs[np.uint64(i)], second, targets, row_bytes, base + i * VECTOR_BYTES)
        i += 2


@helper
def descend(
    inputs: np.ndarray,
    targets: Six,
    row_bytes: int,
    scores: np.ndarray,
    labels: Vector,
    rates: Vector,
    upcoming: Six,
    entering: int,
) -> None:
    """Move inputs and targets down the gradient. `labels` and `rates` have a lane per target.

    The rows `upcoming` and `entering` are prefetched a piece at a time: all at once, they would
    overflow the processor's queue of misses.
    """
    base, count = np.intp(scores.ctypes.data), len(inputs)
    for i in range(count):
        address = base + i * VECTOR_BYTES
        store(address, (labels - sigmoid(load(address))) * rates)
    at = 0
    while at < row_bytes:
        for row in upcoming:
            prefetch(row + at)
        prefetch(entering + at)
        y0, y1, y2, y3, y4, y5 = _load_six(targets, at)
        d0 = d1 = d2 = d3 = d4 = d5 = splat(np.float32(0))
        for i in range(count):
            address, errors = inputs[np.uint64(i)] + at, base + i * VECTOR_BYTES
            x = load(address)
            error = load_splat(errors)
            d0, moved = fma(error, x, d0), fma(error, y0, x)
            error = load_splat(errors + 4)
            d1, moved = fma(error, x, d1), fma(error, y1, moved)
            error = load_splat(errors + 8)
            d2, moved = fma(error, x, d2), fma(error, y2, moved)
            error = load_splat(errors + 12)
            d3, moved = fma(error, x, d3), fma(error, y3, moved)
            error = load_splat(errors + 16)
            d4, moved = fma(error, x, d4), fma(error, y4, moved)
            error = load_splat(errors + 20)
            d5, moved = fma(error, x, d5), fma(error, y5, moved)
            store(address, moved)
        # Added to memory one by one, since two targets may be the same row.
        _add(targets[0] + at, d0)
        _add(targets[1] + at, d1)
        _add(targets[2] + at, d2)
        _add(targets[3] + at, d3)
        _add(targets[4] + at, d4)
        _add(targets[5] + at, d5)
        at += VECTOR_BYTES


@helper
def _add(address: int, value: Vector) -> None:
    store(address, load(address) + value)


@helper
def add_row(target: int, source: int, factor: float, row_bytes: int) -> None:
    scale = splat(np.float32(factor))
    for vector in range(row_bytes // VECTOR_BYTES):
        at = vector * VECTOR_BYTES
        store(target + at, fma(load(source + at), scale, load(target + at)))


@helper
def set_row(target: int, source: int, factor: float, row_bytes: int) -> None:
    scale = splat(np.float32(factor))
    for vector in range(row_bytes // VECTOR_BYTES):
        at = vector * VECTOR_BYTES
        store(target + at, load(source + at) * scale)
