"""Arrays that start on a cache line, so that a row touches as few lines as it can."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

_LINE = 64


def aligned_zeros(
    shape: tuple[int, ...], dtype: DTypeLike = np.float32, used: Sequence[slice] = (slice(None),)
) -> np.ndarray:
    """Only the `used` rows are set to zero. The others take no memory until they are written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # NumPy asks for huge pages in `empty`, but not always in `zeros`.
    buffer = np.empty(size + _LINE, np.uint8)
    start = -buffer.ctypes.data % _LINE
    array: np.ndarray = buffer[start : start + size].view(dtype).reshape(shape)
    for span in used:
        array[span] = 0
    return array
