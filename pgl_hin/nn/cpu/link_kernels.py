"""The compiled loops of attention's gradient and of the sampled softmax."""

import numpy as np
from numpy import float32

from pgl_hin.core.compiled import float_kernel
from pgl_hin.core.compiled.floats import exponential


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
            power = exponential(logits[row, column] + offsets[column] - ceiling)
            logits[row, column] = power
            total += power
        totals[row] = total
    return totals
