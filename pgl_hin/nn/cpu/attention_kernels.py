"""Graph attention over CSR rows, and the gated residual. Per edge, only a number per head is kept.

Node arrays are nodes by heads by width. An edge's own term never takes the layer's width: queries
are projected onto the edges' `features` and `kinds` (`asks`), and weights summed there (`heard`).
"""

import numpy as np
from numpy import float32, uint64

from pgl_hin.core.compiled import float_kernel, helper
from pgl_hin.core.compiled.floats import exponential
from pgl_hin.core.compiled.simd import prefetch_to_read

_AHEAD = 4


@helper
def _fetch(table: np.ndarray, rows: np.ndarray, entry: int) -> None:
    if entry + _AHEAD < len(rows):
        address = np.intp(table.ctypes.data) + rows[uint64(entry + _AHEAD)] * table.strides[0]
        for offset in range(0, table.strides[0], 64):
            prefetch_to_read(address + offset)


@float_kernel
def match(
    bounds: np.ndarray, sources: np.ndarray, own: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """out[edge, head] = own[receiver, head] . table[source, head]"""
    heads, width = own.shape[1:]
    for i in range(len(own)):
        for edge in range(bounds[i], bounds[i + 1]):
            _fetch(table, sources, edge)
            j = uint64(sources[uint64(edge)])
            for h in range(heads):
                total = float32(0)
                for d in range(width):
                    total += own[i, h, d] * table[j, h, d]
                out[uint64(edge), h] = total


@float_kernel
def mix(
    bounds: np.ndarray,
    rows: np.ndarray,
    numbers: np.ndarray | None,
    weights: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """For each range of `bounds`, the sum of weights[edge, head] * table[rows[entry], head]."""
    heads, width = table.shape[1:]
    result = np.zeros((len(bounds) - 1, heads, width), float32)
    for i in range(len(result)):
        for entry in range(bounds[i], bounds[i + 1]):
            _fetch(table, rows, entry)
            j, edge = uint64(rows[uint64(entry)]), uint64(entry)
            if numbers is not None:
                edge = uint64(numbers[edge])
            for h in range(heads):
                weight = weights[edge, h]
                for d in range(width):
                    result[i, h, d] += weight * table[j, h, d]
    return result


@float_kernel
def match_edges(
    bounds: np.ndarray, features: np.ndarray, kinds: np.ndarray, asks: np.ndarray, out: np.ndarray
) -> None:
    """Add each edge's own term to `out`. Heads share the features unless each has its own."""
    shared, width = features.shape[1] == 1, features.shape[2]
    for i in range(len(asks)):
        for edge in range(bounds[i], bounds[i + 1]):
            for h in range(asks.shape[1]):
                total = asks[i, h, width + kinds[edge]] if len(kinds) else float32(0)
                for f in range(width):
                    total += asks[i, h, f] * features[edge, 0 if shared else h, f]
                out[edge, h] += total


@float_kernel
def mix_edges(
    bounds: np.ndarray, features: np.ndarray, kinds: np.ndarray, weights: np.ndarray, size: int
) -> np.ndarray:
    """The weighted sums of the edges' features, then of their one-hot kinds."""
    shared, width = features.shape[1] == 1, features.shape[2]
    heard = np.zeros((len(bounds) - 1, weights.shape[1], size), float32)
    for i in range(len(heard)):
        for edge in range(bounds[i], bounds[i + 1]):
            for h in range(weights.shape[1]):
                for f in range(width):
                    heard[i, h, f] += weights[edge, h] * features[edge, 0 if shared else h, f]
                if len(kinds):
                    heard[i, h, width + kinds[edge]] += weights[edge, h]
    return heard


@float_kernel
def softmax(bounds: np.ndarray, scores: np.ndarray) -> None:
    """In place, over each receiver's edges."""
    heads = scores.shape[1]
    for i in range(len(bounds) - 1):
        first, end = uint64(bounds[i]), uint64(bounds[i + 1])
        for h in range(heads):
            most = float32(-3e38)
            for edge in range(first, end):
                most = scores[edge, h] if scores[edge, h] > most else most
            for edge in range(first, end):
                scores[edge, h] -= most
    flat = scores[bounds[0] : bounds[-1]].reshape(-1)
    for entry in range(len(flat)):
        flat[entry] = exponential(flat[entry]) if flat[entry] > float32(-40) else float32(0)
    for i in range(len(bounds) - 1):
        first, end = uint64(bounds[i]), uint64(bounds[i + 1])
        for h in range(heads):
            total = 0.0
            for edge in range(first, end):
                total += scores[edge, h]
            for edge in range(first, end):
                scores[edge, h] *= float32(1 / total)


@float_kernel
def softmax_gradient(bounds: np.ndarray, grad: np.ndarray, probabilities: np.ndarray) -> None:
    for i in range(len(bounds) - 1):
        first, end = uint64(bounds[i]), uint64(bounds[i + 1])
        for h in range(grad.shape[1]):
            along = 0.0
            for edge in range(first, end):
                along += grad[edge, h] * probabilities[edge, h]
            for edge in range(first, end):
                grad[edge, h] = (grad[edge, h] - float32(along)) * probabilities[edge, h]


@float_kernel
def gate(
    own: np.ndarray, heard: np.ndarray, weights: np.ndarray, bias: float
) -> tuple[np.ndarray, np.ndarray]:
    """g * own + (1 - g) * heard, and each g = sigmoid(weights[0] . own + weights[1] . heard)."""
    result, gates = np.empty_like(own), np.empty(len(own), float32)
    for i in range(len(own)):
        total = float32(bias)
        for d in range(own.shape[1]):
            total += weights[0, d] * own[i, d] + weights[1, d] * heard[i, d]
        share = gates[i] = float32(1) / (float32(1) + np.exp(min(max(-float(total), -30.0), 30.0)))
        for d in range(own.shape[1]):
            result[i, d] = heard[i, d] + float32(share) * (own[i, d] - heard[i, d])
    return result, gates


@float_kernel
def gate_gradients(
    grad: np.ndarray, own: np.ndarray, heard: np.ndarray, weights: np.ndarray, gates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those of `own`, `heard` and each gate's argument."""
    of_own, of_heard, slopes = np.empty_like(own), np.empty_like(own), np.empty_like(gates)
    for i in range(len(own)):
        total, share, rest = float32(0), gates[i], float32(1) - gates[i]
        for d in range(own.shape[1]):
            total += grad[i, d] * (own[i, d] - heard[i, d])
        slope = slopes[i] = total * share * rest
        for d in range(own.shape[1]):
            of_own[i, d] = grad[i, d] * share + slope * weights[0, d]
        for d in range(own.shape[1]):
            of_heard[i, d] = grad[i, d] * rest + slope * weights[1, d]
    return of_own, of_heard, slopes
