"""Element-wise and row-wise steps of a transformer, with their gradients."""

import numpy as np
from numpy import float32

from pgl_hin.core.compiled import float_kernel, helper
from pgl_hin.core.compiled.floats import dropout_gain, exponential, normal_distribution

_MASKED = float32(-1e30)


@float_kernel
def dropped(x: np.ndarray, rate: float, key: int) -> np.ndarray:
    result = np.empty_like(x)
    source, target = x.reshape(-1), result.reshape(-1)
    for i in range(len(source)):
        target[i] = source[i] * dropout_gain(key, i, rate)
    return result


@float_kernel
def layer_norm(
    x: np.ndarray, gain: np.ndarray, shift: np.ndarray, epsilon: float
) -> tuple[np.ndarray, np.ndarray]:
    """The result and each row's 1 / deviation. `x` is standardised in place."""
    result, scales, width = np.empty_like(x), np.empty(len(x), float32), x.shape[1]
    for i in range(len(x)):
        total = squares = float32(0)
        for j in range(width):
            total += x[i, j]
        mean = total / float32(width)
        for j in range(width):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = scales[i] = float32(1 / np.sqrt(squares / width + epsilon))
        for j in range(width):
            x[i, j] = (x[i, j] - mean) * scale
        for j in range(width):
            result[i, j] = x[i, j] * gain[j] + shift[j]
    return result, scales


@float_kernel
def layer_norm_gradients(
    grad: np.ndarray, standard: np.ndarray, scales: np.ndarray, gain: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those of the input, the gain and the shift."""
    width = grad.shape[1]
    result, of_gain, of_shift = np.empty_like(grad), np.zeros_like(gain), np.zeros_like(gain)
    for i in range(len(grad)):
        along = total = float32(0)
        for j in range(width):
            total += grad[i, j] * gain[j]
            along += grad[i, j] * gain[j] * standard[i, j]
        total, along, scale = total / float32(width), along / float32(width), scales[i]
        for j in range(width):
            of_gain[j] += grad[i, j] * standard[i, j]
            of_shift[j] += grad[i, j]
        for j in range(width):
            result[i, j] = (grad[i, j] * gain[j] - total - along * standard[i, j]) * scale
    return result, of_gain, of_shift


@float_kernel
def gelu(x: np.ndarray, slopes: np.ndarray | None) -> None:
    """In place, on flat arrays. `slopes` gets the derivative."""
    for i in range(len(x)):
        value = x[i]
        below, density = normal_distribution(value)
        x[i] = value * below
        if slopes is not None:
            slope = below + value * density
            slopes[i] = slope if abs(slope) > float32(1e-12) else float32(0)


@helper
def _mask(scores: np.ndarray, parts: np.ndarray, query: int) -> None:
    own = parts[query]
    if own:
        for j in range(len(scores)):
            scores[j] = scores[j] if (parts[j] == 0) | (parts[j] == own) else _MASKED


@float_kernel
def softmax(scores: np.ndarray, scale: float, parts: np.ndarray | None) -> None:
    """In place, over the last axis of sequences by heads by queries by keys.

    `parts` is sequences by keys: part 0 sees every key, another sees part 0 and itself.
    """
    _, heads, queries, keys = scores.shape
    rows, factor = scores.reshape(-1, keys), float32(scale)
    for i in range(len(rows)):
        if parts is not None:
            _mask(rows[i], parts[i // (heads * queries)], i % queries)
        most = _MASKED
        for j in range(keys):
            most = rows[i, j] if rows[i, j] > most else most
        for j in range(keys):
            rows[i, j] -= most
    flat = scores.reshape(-1)  # rows may be shorter than a vector
    for i in range(len(flat)):
        power = flat[i] * factor
        flat[i] = exponential(power) if power > float32(-30) else float32(0)
    for i in range(len(rows)):
        total = float32(0)
        for j in range(keys):
            total += rows[i, j]
        for j in range(keys):
            rows[i, j] /= total


@float_kernel
def softmax_gradient(grad: np.ndarray, probabilities: np.ndarray, scale: float) -> None:
    """In place, row by row."""
    for i in range(len(grad)):
        along = float32(0)
        for j in range(grad.shape[1]):
            along += grad[i, j] * probabilities[i, j]
        for j in range(grad.shape[1]):
            grad[i, j] = (grad[i, j] - along) * probabilities[i, j] * float32(scale)
