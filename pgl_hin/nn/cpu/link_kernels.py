"""The compiled loops of message passing and of the sampled softmax."""

import numpy as np
from numpy import float32, intp

from pgl_hin.core.compiled import float_kernel
from pgl_hin.core.compiled.floats import exp_below_zero
from pgl_hin.core.compiled.simd import fma, load, prefetch_to_read, splat, store

_TILE = 64  # So many sums fit in eight vector registers.
_LOOK_AHEAD = 12


@float_kernel
def add_messages(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    own: np.ndarray,
    own_weight: float,
    out: np.ndarray,
) -> None:
    """Fill `out` with some CSR rows times `values`, plus `own_weight * own`.

    All three matrices are C-contiguous. `own` may be empty, and then counts as zeros.
    """
    width, last_entry = values.shape[1], len(indices) - 1
    tiled, row_bytes, has_own = width - width % _TILE, 4 * width, len(own) > 0
    for row in range(len(out)):
        for first in range(0, tiled, _TILE):
            tile = intp(values.ctypes.data) + 4 * first
            a = b = c = d = e = f = g = h = splat(float32(0))
            # The turn before the row's first entry adds the node's own vector.
            for entry in range(indptr[row] - has_own, indptr[row + 1]):
                if entry < indptr[row]:
                    at = intp(own.ctypes.data) + 4 * first + row_bytes * row
                    weight = splat(float32(own_weight))
                else:
                    at, weight = tile + row_bytes * indices[entry], splat(weights[entry])
                    soon = tile + row_bytes * indices[min(entry + _LOOK_AHEAD, last_entry)]
                    for line in range(0, 4 * _TILE, 64):
                        prefetch_to_read(soon + line)
                a, b = fma(weight, load(at), a), fma(weight, load(at + 32), b)
                c, d = fma(weight, load(at + 64), c), fma(weight, load(at + 96), d)
                e, f = fma(weight, load(at + 128), e), fma(weight, load(at + 160), f)
                g, h = fma(weight, load(at + 192), g), fma(weight, load(at + 224), h)
            at = intp(out.ctypes.data) + 4 * first + row_bytes * row
            for sums in (a, b, c, d, e, f, g, h):
                store(at, sums)
                at += 32
        if tiled < width:
            rest = out[row, tiled:]
            for column in range(len(rest)):
                rest[column] = own_weight * own[row, tiled + column] if has_own else 0
            for entry in range(indptr[row], indptr[row + 1]):
                sent, factor = values[indices[entry], tiled:], weights[entry]
                for column in range(len(rest)):
                    rest[column] += factor * sent[column]


@float_kernel
def edge_products(
    indptr: np.ndarray, indices: np.ndarray, receivers: np.ndarray, senders: np.ndarray
) -> np.ndarray:
    """For each entry of a CSR matrix, the dot product of its row's and its column's vector."""
    products = np.empty(len(indices), float32)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            total, sender = float32(0), indices[entry]
            for column in range(senders.shape[1]):
                total += receivers[row, column] * senders[sender, column]
            products[entry] = total
    return products


@float_kernel
def exponentiate(logits: np.ndarray, offsets: np.ndarray, ceilings: np.ndarray) -> np.ndarray:
    """Turn `logits` into `exp(logit + its column's offset - its row's ceiling)`; sum each row."""
    totals = np.empty(len(logits), float32)
    for row in range(len(logits)):
        total, ceiling = float32(0), ceilings[row]
        for column in range(logits.shape[1]):
            power = exp_below_zero(logits[row, column] + offsets[column] - ceiling)
            logits[row, column] = power
            total += power
        totals[row] = total
    return totals
