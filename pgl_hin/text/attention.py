"""A frozen backbone's attention, on sequences that are packed end to end.

A title's matrices are so small that a library spends most of its time around their products. Here
the queries of a sequence lie side by side in the lanes of a vector, so the softmax needs no sums
across lanes. The loops run on whole tiles, and what they compute past a sequence's end is ignored.
"""

import numpy as np
from numpy import float32

from pgl_hin.core.compiled import float_kernel, helper
from pgl_hin.core.compiled.floats import exponential
from pgl_hin.core.compiled.simd import HAS_AVX512, fma, load_like, load_splat, store, zeros_of

_LANES = 16 if HAS_AVX512 else 8
_TILE_ROWS = 8
_FLOAT = 4  # bytes
_zeros = zeros_of(_LANES)


@helper
def _multiply_tile(
    left: tuple[int, int, int], right: tuple[int, int], result: tuple[int, int], depth: int
) -> None:
    """Eight rows of `left` times one vector's width of the columns of `right`.

    Each matrix is an address and the bytes to its next row. `left` adds those to its next column.
    """
    at, row, column = left
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = _zeros()
    for step in range(depth):
        x = load_like(s0, right[0] + step * right[1])
        s0 = fma(load_splat(x, at), x, s0)
        s1 = fma(load_splat(x, at + row), x, s1)
        s2 = fma(load_splat(x, at + 2 * row), x, s2)
        s3 = fma(load_splat(x, at + 3 * row), x, s3)
        s4 = fma(load_splat(x, at + 4 * row), x, s4)
        s5 = fma(load_splat(x, at + 5 * row), x, s5)
        s6 = fma(load_splat(x, at + 6 * row), x, s6)
        s7 = fma(load_splat(x, at + 7 * row), x, s7)
        at += column
    for number, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        store(result[0] + number * result[1], sums)


@helper
def _place(matrix: np.ndarray, row: int, column: int) -> tuple[int, int]:
    """The address of an entry, and the bytes to the next row."""
    stride = matrix.strides[0]
    return int(np.intp(matrix.ctypes.data)) + row * stride + column * _FLOAT, stride


@helper
def _score(tokens: np.ndarray, length: int, queries: np.ndarray, scores: np.ndarray) -> None:
    """Fill `scores`, which has a row for each key, and a vector of queries for each head."""
    width, heads = len(queries), scores.shape[1] // _LANES
    size = width // heads
    for head in range(heads):
        for key in range(0, length, _TILE_ROWS):
            at, stride = _place(tokens, key, width + head * size)
            right, result = _place(queries, head * size, 0), _place(scores, key, head * _LANES)
            _multiply_tile((at, stride, _FLOAT), right, result, size)


@helper
def _add_bias(scores: np.ndarray, length: int, first: int, table: np.ndarray) -> None:
    reach = len(table) // 2
    for key in range(length):
        for lane in range(_LANES):
            distance = min(max(key - first - lane, -reach), reach)
            for head in range(table.shape[1]):
                scores[key, head * _LANES + lane] += table[distance + reach, head]


@helper
def _softmax(scores: np.ndarray, length: int, largest: np.ndarray, totals: np.ndarray) -> None:
    """Down each column, in place. `largest` and `totals` are room to work in."""
    columns = scores.shape[1]
    for j in range(columns):
        largest[j], totals[j] = scores[0, j], 0
    for key in range(1, length):
        for j in range(columns):
            largest[j] = scores[key, j] if scores[key, j] > largest[j] else largest[j]
    for key in range(length):
        for j in range(columns):
            power = exponential(scores[key, j] - largest[j])
            scores[key, j] = power
            totals[j] += power
    for j in range(columns):
        totals[j] = float32(1) / totals[j]
    for key in range(length):
        for j in range(columns):
            scores[key, j] *= totals[j]


@helper
def _mix(tokens: np.ndarray, length: int, scores: np.ndarray, mixed: np.ndarray) -> None:
    """Fill `mixed` with each query's mean of the values. The next head overwrites any excess."""
    width, heads = mixed.shape[1] - _LANES, scores.shape[1] // _LANES
    size = width // heads
    for head in range(heads):
        for query in range(0, min(_LANES, length), _TILE_ROWS):
            at, stride = _place(scores, 0, head * _LANES + query)
            for column in range(head * size, (head + 1) * size, _LANES):
                values, result = _place(tokens, 0, 2 * width + column), _place(mixed, query, column)
                _multiply_tile((at, _FLOAT, stride), values, result, length)


@float_kernel
def attend(
    sums: np.ndarray,
    row_steps: np.ndarray,
    column_steps: np.ndarray,
    bias: np.ndarray,
    lengths: np.ndarray,
    heads: int,
    table: np.ndarray,
) -> np.ndarray:
    """Mix each sequence's values, given the `Product` of the queries, keys and values side by side.

    `table` is the bias by distance and head, as in `sequences.relative_bias`, or has no rows.
    """
    width, room = len(bias) // 3, lengths.max() + _LANES
    scale = float32((width / heads) ** -0.5)
    result = np.empty((len(sums), width), float32)
    tokens = np.zeros((room, 3 * width + _LANES), float32)
    queries, mixed = np.empty((width, _LANES), float32), np.empty((_LANES, width + _LANES), float32)
    scores = np.empty((room, heads * _LANES), float32)
    largest, totals = np.empty_like(scores[0]), np.empty_like(scores[0])
    start = 0
    for length in lengths:
        for i in range(length):
            source, step = sums[start + i], row_steps[start + i]
            for j in range(3 * width):
                tokens[i, j] = float32(source[j]) * step * column_steps[j] + bias[j]
        for first in range(0, length, _LANES):
            block = tokens[first:]
            for j in range(width):
                for lane in range(_LANES):
                    queries[j, lane] = block[lane, j] * scale
            _score(tokens, length, queries, scores)
            if len(table):
                _add_bias(scores, length, first, table)
            _softmax(scores, length, largest, totals)
            _mix(tokens, length, scores, mixed)
            for lane in range(min(_LANES, length - first)):
                target = result[start + first + lane]
                for j in range(width):
                    target[j] = mixed[lane, j]
        start += length
    return result
