"""The steps between a frozen backbone's matrix products. Each one passes over its input once.

`sums`, `row_steps`, `column_steps` and `bias` are the fields of a `products.Product`.
"""

import numpy as np
from numpy import float32, int32

from pgl_hin.core.compiled import float_kernel
from pgl_hin.core.compiled.floats import normal_distribution


@float_kernel
def in_bytes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bytes, in which 128 stands for zero, and the size of a step for each row."""
    codes, steps, bits = np.empty(x.shape, np.uint8), np.empty(len(x), float32), x.view(int32)
    for i in range(len(x)):
        # Without their signs, floats are in the order of their bits, and integers' maxima run on
        # vectors. The start is about 1e-19, so that a row of zeros has a step too.
        largest = int32(1 << 29)
        for j in range(x.shape[1]):
            largest = max(largest, int32(bits[i, j] & int32(0x7FFFFFFF)))
        steps[i] = int32(largest).view(float32) / float32(127)
        factor = float32(1) / steps[i]
        for j in range(x.shape[1]):
            codes[i, j] = int32(x[i, j] * factor + float32(128.5))
    return codes, steps


@float_kernel
def activated(
    sums: np.ndarray, row_steps: np.ndarray, column_steps: np.ndarray, bias: np.ndarray, gelu: bool
) -> np.ndarray:
    """The GELU or the ReLU of the result."""
    result = np.empty(sums.shape, float32)
    for i in range(len(sums)):
        step = row_steps[i]
        for j in range(len(bias)):
            value = float32(sums[i, j]) * step * column_steps[j] + bias[j]
            result[i, j] = value * (normal_distribution(value)[0] if gelu else float32(value > 0))
    return result


@float_kernel
def normalised(
    sums: np.ndarray,
    row_steps: np.ndarray,
    column_steps: np.ndarray,
    bias: np.ndarray,
    residual: np.ndarray,
    gain: np.ndarray,
    shift: np.ndarray,
    epsilon: float,
) -> np.ndarray:
    """The layer normalisation of the result plus a residual."""
    result, width = np.empty(sums.shape, float32), len(bias)
    for i in range(len(sums)):
        row, step = result[i], row_steps[i]
        total = squares = float32(0)
        for j in range(width):
            value = float32(sums[i, j]) * step * column_steps[j] + bias[j] + residual[i, j]
            row[j] = value
            total += value
        mean = total / float32(width)
        for j in range(width):
            squares += (row[j] - mean) * (row[j] - mean)
        scale = float32(1 / np.sqrt(squares / width + epsilon))
        for j in range(width):
            row[j] = (row[j] - mean) * scale * gain[j] + shift[j]
    return result


@float_kernel
def pooled(states: np.ndarray, lengths: np.ndarray, by_maximum: bool) -> np.ndarray:
    """The mean or the maximum of each sequence's rows. NumPy's `reduceat` is far slower."""
    result, start = np.empty((len(lengths), states.shape[1]), float32), 0
    for number, length in enumerate(lengths):
        total = result[number]
        for i in range(length):
            row = states[start + i]
            for j in range(len(row)):
                joined = max(total[j], row[j]) if by_maximum else total[j] + row[j]
                total[j] = joined if i else row[j]
        for j in range(len(total)):
            total[j] /= float32(1 if by_maximum else length)
        start += length
    return result
