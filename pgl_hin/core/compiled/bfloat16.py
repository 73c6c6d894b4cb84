"""bfloat16 numbers, the upper halves of float32 ones. NumPy lacks them, so they are uint16."""

import numpy as np

from pgl_hin.core.compiled import helper, kernel


@helper
def from_float(value: float) -> np.uint16:
    """The nearest number."""
    return np.uint16((np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16))


@helper
def to_float(bits: np.uint16) -> np.float32:
    return np.uint32(np.uint32(bits) << np.uint32(16)).view(np.float32)


@kernel
def rounded(rows: np.ndarray) -> np.ndarray:
    """A matrix of floats in bfloat16."""
    halves = np.empty(rows.shape, np.uint16)
    for i in range(len(rows)):
        for d in range(rows.shape[1]):
            halves[i, d] = from_float(rows[i, d])
    return halves


@kernel
def add_to(total: np.ndarray, halves: np.ndarray) -> None:
    """Add a matrix in bfloat16 to one of floats."""
    for i in range(len(total)):
        for d in range(total.shape[1]):
            total[i, d] += to_float(halves[i, d])
