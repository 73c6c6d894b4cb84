"""The compiled loop of `top_k`. It selects by counting, so long lists and ties are cheap."""

import numpy as np
from numpy import int32, int64, uint64

from pgl_hin.core.compiled import helper, kernel

_LEAST = int32(-(2**31))


@helper
def _key(bits: int32) -> int32:
    """An integer that sorts like the float32 with these bits."""
    return int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@helper
def _count_from(keys: np.ndarray, count: int, least: int32) -> int32:
    total = int32(0)
    for place in range(count):
        total = int32(total + int32(keys[place] >= least))
    return total


@helper
def _keep_best(keys: np.ndarray, columns: np.ndarray, count: int, k: int) -> int32:
    """Move the `k` highest of the first `count` keys to the front, and return a lower bound."""
    bar, above = int64(_LEAST), 0
    for bit in range(31, -1, -1):
        reaching = _count_from(keys, count, int32(bar + (1 << bit)))
        if reaching < k:
            above = reaching
            continue
        bar += 1 << bit
        if reaching == k:
            above = 0
            break
    kept, ties = 0, k - above
    for place in range(count):
        key = keys[place]
        keys[uint64(kept)], columns[uint64(kept)] = key, columns[place]
        ties -= key == bar
        kept += (key > bar) | ((key == bar) & (ties >= 0))
    return int32(bar)


@kernel
def best_columns(bits: np.ndarray, depth: int, found: np.ndarray) -> None:
    """Fill `found` with the columns of each row's highest scores, which are viewed as int32.

    A row is dealt into stacks of about `depth` columns, as in `top_k`.
    """
    width, k = bits.shape[1], found.shape[1]
    stacks = -(-width // depth)
    maxima, numbers = np.empty(stacks, int32), np.empty(stacks, int32)
    keys, columns = np.empty(k * depth + 1, int32), np.empty(k * depth + 1, int32)
    order = np.empty(k, int64)
    for row in range(len(bits)):
        for stack in range(stacks):
            maxima[stack], numbers[stack] = _LEAST, stack
        for first in range(0, width, stacks):
            layer = bits[row, first : first + stacks]
            for stack in range(len(layer)):
                maxima[stack] = max(maxima[stack], _key(layer[stack]))
        bar, count = _keep_best(maxima, numbers, stacks, k), 0
        for first in range(0, width, stacks):
            for place in range(k):
                column = first + numbers[place]
                if column < width:
                    key = _key(bits[row, uint64(column)])
                    keys[uint64(count)], columns[uint64(count)] = key, column
                    count += key >= bar
        _keep_best(keys, columns, count, k)
        for place in range(k):
            order[place] = (int64(keys[place]) << 32) - columns[place]
        for place in range(k):
            own, rank = order[place], 0
            for other in range(k):
                rank += order[other] > own
            found[row, rank] = columns[place]
