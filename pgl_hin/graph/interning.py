"""A hash table that numbers millions of strings.

Such a table is bound by cache misses. This one works in blocks and prefetches each level of a
look-up for the whole block, which makes it several times faster than Arrow's or pandas'.
"""

import numpy as np
import pyarrow as pa
from numpy import uint64

from pgl_hin.core.compiled import helper, kernel
from pgl_hin.core.compiled.rng import mix
from pgl_hin.core.compiled.simd import load_word, prefetch
from pgl_hin.core.errors import BadInputError

_BLOCK = 64
_BATCH = 1 << 18
_HALF = uint64(32)
_LOW = uint64(0xFFFFFFFF)


@helper
def _hash(data: np.ndarray, start: int, stop: int) -> uint64:
    state = uint64(stop - start)
    if stop - start < 8:
        for at in range(start, stop):
            state = state << uint64(8) | uint64(data[at])
        return mix(state) >> _HALF
    base = np.intp(data.ctypes.data)
    while start + 8 < stop:
        state = mix(state ^ load_word(base + start))
        start += 8
    return mix(state ^ load_word(base + stop - 8)) >> _HALF


@helper
def _equal(a: np.ndarray, a_start: int, b: np.ndarray, b_start: int, length: int) -> bool:
    difference = uint64(0)
    if length < 8:
        for at in range(length):
            difference |= uint64(a[a_start + at] ^ b[b_start + at])
    else:
        left, right = np.intp(a.ctypes.data) + a_start, np.intp(b.ctypes.data) + b_start
        at = 0
        while at + 8 < length:
            difference |= load_word(left + at) ^ load_word(right + at)
            at += 8
        difference |= load_word(left + length - 8) ^ load_word(right + length - 8)
    return bool(difference == 0)


@helper
def _home(hashed: uint64, slots: np.ndarray) -> uint64:
    """Slots follow the order of hashes, so that growing the table reads and writes in sequence."""
    return hashed * uint64(len(slots)) >> _HALF


@kernel
def _rehash(old: np.ndarray, slots: np.ndarray) -> None:
    mask = uint64(len(slots) - 1)
    for entry in old:
        if entry:
            slot = _home(entry >> _HALF, slots)
            while slots[slot]:
                slot = (slot + uint64(1)) & mask
            slots[slot] = entry


@kernel
def _insert(
    offsets: np.ndarray,
    data: np.ndarray,
    slots: np.ndarray,
    bounds: np.ndarray,
    pool: np.ndarray,
    count: int,
    rows: np.ndarray,
) -> int:
    """Number a batch of strings. A slot holds a hash above its row + 1; 0 means empty."""
    mask = uint64(len(slots) - 1)
    hashes = np.empty(_BLOCK, np.uint64)
    likely = np.empty(_BLOCK, np.int64)
    for first in range(0, len(rows), _BLOCK):
        size = min(_BLOCK, len(rows) - first)
        for i in range(size):
            hashes[i] = _hash(data, offsets[first + i], offsets[first + i + 1])
            prefetch(np.intp(slots.ctypes.data) + 8 * np.intp(_home(hashes[i], slots)))
        for i in range(size):
            slot = _home(hashes[i], slots)
            while slots[slot] and slots[slot] >> _HALF != hashes[i]:
                slot = (slot + uint64(1)) & mask
            likely[i] = max(np.int64(slots[slot] & _LOW) - 1, 0)
            prefetch(np.intp(bounds.ctypes.data) + 8 * likely[i])
        for i in range(size):
            prefetch(np.intp(pool.ctypes.data) + bounds[likely[i]])
        for i in range(size):
            start = offsets[first + i]
            length = offsets[first + i + 1] - start
            slot = _home(hashes[i], slots)
            while True:
                row = np.int64(slots[slot] & _LOW) - 1
                if row < 0:
                    row, end = count, bounds[count]
                    for at in range(length):
                        pool[uint64(end + at)] = data[uint64(start + at)]
                    count += 1
                    bounds[count] = end + length
                    slots[slot] = hashes[i] << _HALF | uint64(count)
                    break
                if (
                    slots[slot] >> _HALF == hashes[i]
                    and bounds[row + 1] - bounds[row] == length
                    and _equal(pool, bounds[row], data, start, length)
                ):
                    break
                slot = (slot + uint64(1)) & mask
            rows[first + i] = row
    return count


def _view(buffer: pa.Buffer, dtype: type) -> np.ndarray:
    array: np.ndarray = np.frombuffer(buffer, dtype, len(buffer) // np.dtype(dtype).itemsize)
    array.flags.writeable = False  # one compiled signature, whatever the buffer
    return array


def intern_chunks(text: pa.ChunkedArray, limit: int) -> tuple[pa.Array, np.ndarray]:
    """The distinct values of a large-string column without nulls, and each value's row."""
    rows = np.empty(len(text), np.int32)
    # Room for the worst case costs nothing, since untouched pages are never mapped. Unlike
    # `zeros`, `empty` and `full` get huge pages from every NumPy, which random access needs.
    bounds = np.empty(len(text) + 1, np.int64)
    bounds[0] = 0
    pool = np.empty(text.nbytes, np.uint8)
    slots = np.full(4 * _BATCH, 0, np.uint64)
    count = done = 0
    for chunk in text.chunks:
        for first in range(0, len(chunk), _BATCH):
            batch = chunk.slice(first, _BATCH)
            if count + len(batch) > limit:
                raise BadInputError(f"A graph holds at most {limit:,} nodes. Split the data.")
            if 2 * (count + len(batch)) > len(slots):
                old, slots = slots, np.full(2 * len(slots), 0, np.uint64)
                _rehash(old, slots)
            _, offsets, data = batch.buffers()
            count = _insert(
                _view(offsets, np.int64)[batch.offset :],
                _view(data, np.uint8),
                slots,
                bounds,
                pool,
                count,
                rows[done : done + len(batch)],
            )
            done += len(batch)
    buffers = pa.py_buffer(bounds[: count + 1]), pa.py_buffer(pool[: bounds[count]])
    return pa.LargeStringArray.from_buffers(count, *buffers), rows
