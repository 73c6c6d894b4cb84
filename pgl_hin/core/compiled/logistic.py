"""One SGD step on the logistic loss between some input rows and six target rows.

All inputs meet the same targets, which turns the step into three small matrix products. Six
targets are what sixteen vector registers hold: 2 x 6 sums when scoring, and six targets beside
their six gradients when updating. Rows are named by address and padded to eight floats.

AVX-512 has twice as many registers, each twice as wide. There, columns go 32 at a time, and those
that are left over eight at a time. The 32 are multiplied in bfloat16 where that is faster, for the
scores and for the inputs' steps. Sums and rows stay in float32, so no small step is lost.
"""

import numpy as np

from pgl_hin.core.compiled import helper
from pgl_hin.core.compiled.simd import (
    HAS_AVX512,
    LANES,
    VECTOR_BYTES,
    Vector,
    add_products,
    bytes_of,
    fma,
    join,
    load,
    load_like,
    load_splat,
    prefetch,
    repeat_like,
    sigmoid,
    splat,
    store,
    store_lane_sums,
    zeros_of,
)

TARGETS = 6
_LINE = 64

_narrow = zeros_of(LANES)
_wide = zeros_of(16 if HAS_AVX512 else LANES)
_widest = zeros_of(32)

Six = tuple[int, int, int, int, int, int]
"""The addresses of six rows."""


@helper
def load_row(matrix: np.ndarray, row: int) -> Vector:
    """A row of a float32 matrix that is one vector wide."""
    return load(np.intp(matrix.ctypes.data) + row * VECTOR_BYTES)


@helper
def _load_six(like: Vector, rows: Six, at: int) -> tuple[Vector, ...]:
    return (
        load_like(like, rows[0] + at),
        load_like(like, rows[1] + at),
        load_like(like, rows[2] + at),
        load_like(like, rows[3] + at),
        load_like(like, rows[4] + at),
        load_like(like, rows[5] + at),
    )


@helper
def _score_columns(
    like: Vector, first: int, second: int, targets: Six, at: int, sums: tuple[Vector, ...]
) -> tuple[Vector, ...]:
    """Add as many columns as `like` has lanes to the six sums of each of two inputs."""
    a0, a1, a2, a3, a4, a5, b0, b1, b2, b3, b4, b5 = sums
    a, b = load_like(like, first + at), load_like(like, second + at)
    y = load_like(like, targets[0] + at)
    a0, b0 = add_products(a, y, a0), add_products(b, y, b0)
    y = load_like(like, targets[1] + at)
    a1, b1 = add_products(a, y, a1), add_products(b, y, b1)
    y = load_like(like, targets[2] + at)
    a2, b2 = add_products(a, y, a2), add_products(b, y, b2)
    y = load_like(like, targets[3] + at)
    a3, b3 = add_products(a, y, a3), add_products(b, y, b3)
    y = load_like(like, targets[4] + at)
    a4, b4 = add_products(a, y, a4), add_products(b, y, b4)
    y = load_like(like, targets[5] + at)
    a5, b5 = add_products(a, y, a5), add_products(b, y, b5)
    return a0, a1, a2, a3, a4, a5, b0, b1, b2, b3, b4, b5


@helper
def score(inputs: np.ndarray, targets: Six, row_bytes: int, scores: np.ndarray) -> None:
    """Write a row of dot products per input to `scores`, which has room for one more."""
    base, count, i = np.intp(scores.ctypes.data), len(inputs), 0
    zero = _wide()
    zeros = zero, zero, zero, zero, zero, zero
    while i < count:
        first, second = inputs[np.uint64(i)], inputs[np.uint64(min(i + 1, count - 1))]
        at, sums = 0, zeros + zeros
        while HAS_AVX512 and at + bytes_of(_widest()) <= row_bytes:
            sums = _score_columns(_widest(), first, second, targets, at, sums)
            at += bytes_of(_widest())
        while at < row_bytes:
            sums = _score_columns(_narrow(), first, second, targets, at, sums)
            at += VECTOR_BYTES
        store_lane_sums(base + i * VECTOR_BYTES, sums[:6] + zeros[:2] + sums[6:] + zeros[:2])
        i += 2


@helper
def _move_columns(zero: Vector, inputs: np.ndarray, targets: Six, at: int, base: int) -> None:
    """Step as many columns as `zero` has lanes. The inputs' rows of errors start at `base`."""
    y0, y1, y2, y3, y4, y5 = _load_six(zero, targets, at)
    y01, y23, y45 = join(y0, y1), join(y2, y3), join(y4, y5)
    d0 = d1 = d2 = d3 = d4 = d5 = zero
    for i in range(len(inputs)):
        address, errors = inputs[np.uint64(i)] + at, base + i * VECTOR_BYTES
        x = load_like(zero, address)
        e0, e1 = load_splat(zero, errors), load_splat(zero, errors + 4)
        d0, d1, moved = fma(e0, x, d0), fma(e1, x, d1), add_products(join(e0, e1), y01, x)
        e2, e3 = load_splat(zero, errors + 8), load_splat(zero, errors + 12)
        d2, d3, moved = fma(e2, x, d2), fma(e3, x, d3), add_products(join(e2, e3), y23, moved)
        e4, e5 = load_splat(zero, errors + 16), load_splat(zero, errors + 20)
        d4, d5, moved = fma(e4, x, d4), fma(e5, x, d5), add_products(join(e4, e5), y45, moved)
        store(address, moved)
    # Added to memory one by one, since two targets may be the same row.
    _add(targets[0] + at, d0)
    _add(targets[1] + at, d1)
    _add(targets[2] + at, d2)
    _add(targets[3] + at, d3)
    _add(targets[4] + at, d4)
    _add(targets[5] + at, d5)


@helper
def _prefetch_columns(like: Vector, upcoming: Six, at: int) -> None:
    for line in range(0, bytes_of(like), _LINE):
        for row in upcoming:
            prefetch(row + at + line)


@helper
def prefetch_row(row: int, row_bytes: int) -> None:
    for at in range(0, row_bytes, _LINE):
        prefetch(row + at)


@helper
def descend(
    inputs: np.ndarray,
    targets: Six,
    row_bytes: int,
    scores: np.ndarray,
    labels: Vector,
    rates: Vector,
    upcoming: Six,
) -> None:
    """Move inputs and targets down the gradient. `labels` and `rates` have a lane per target.

    The rows `upcoming` are prefetched a piece at a time: all at once, they would overflow the
    processor's queue of misses.
    """
    base, wide = np.intp(scores.ctypes.data), _wide()
    wide_labels, wide_rates = repeat_like(wide, labels), repeat_like(wide, rates)
    address = base
    while address < base + len(inputs) * VECTOR_BYTES:
        store(address, (wide_labels - sigmoid(load_like(wide, address))) * wide_rates)
        address += bytes_of(wide)
    at = 0
    while HAS_AVX512 and at + bytes_of(_widest()) <= row_bytes:
        _prefetch_columns(_widest(), upcoming, at)
        _move_columns(_widest(), inputs, targets, at, base)
        at += bytes_of(_widest())
    while at < row_bytes:
        _prefetch_columns(_narrow(), upcoming, at)
        _move_columns(_narrow(), inputs, targets, at, base)
        at += VECTOR_BYTES


@helper
def _add(address: int, value: Vector) -> None:
    store(address, load_like(value, address) + value)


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
