"""Arrays that start on a cache line, and the check of a stored weight."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from pgl_hin.core.errors import BadInputError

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


def checked_weight(
    arrays: Mapping[str, np.ndarray], name: str, shape: Sequence[int], source: str
) -> np.ndarray:
    """A weight in float32. One that is missing, misshapen or not finite is an error."""
    if name not in arrays:
        raise BadInputError(f"{source} lacks the weight {name}. Give a complete checkpoint.")
    values = np.ascontiguousarray(arrays[name], np.float32)
    if list(values.shape) != list(shape) or not np.isfinite(values.sum()):
        raise BadInputError(
            f"{source}: the weight {name} has shape {list(values.shape)}, and must be finite "
            f"with shape {list(shape)}. Check that the config belongs to the weights."
        )
    return values
