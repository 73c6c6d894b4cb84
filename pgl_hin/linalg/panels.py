"""Dot products of a few queries with a fixed table of vectors, without BLAS's costs for each call.

BLAS copies the whole table into its own layout for every product, which takes longer than the
arithmetic of a small batch. Older builds of it also leave AVX-512 unused on newer processors.
"""

import numpy as np

from pgl_hin.core.arrays import aligned_zeros
from pgl_hin.core.runtime import map_tasks, slices, thread_count

PANEL = 32
"""So many rows of the table are stored together, column by column."""
_TILE, _PADDED_FROM = 8, 3  # Three queries one by one take as long as a tile of eight.
_PACKED_FROM = 1 << 20  # A smaller table stays in the cache, and is not worth numba's start.


class Table:
    """Vectors to multiply by. Threads may share it.

    >>> Table(np.array([[1, 0], [1, 2]], np.float32)).products(np.ones((1, 2))).tolist()
    [[1.0, 3.0]]
    """

    def __init__(self, vectors: np.ndarray, threads: int | None = None) -> None:
        self._count, self._threads = len(vectors), thread_count(threads)
        self._is_packed = vectors.size >= _PACKED_FROM and len(vectors) >= PANEL and _is_fast()
        self._values = _packed(vectors) if self._is_packed else vectors

    def products(self, queries: np.ndarray) -> np.ndarray:
        """`queries @ vectors.T` in float32."""
        queries = np.ascontiguousarray(queries, np.float32)
        if not self._is_packed:
            return np.asarray(queries @ self._values.T)
        from pgl_hin.linalg.panel_kernel import multiply_panels

        count, panels = len(queries), self._values
        if count % _TILE >= _PADDED_FROM:
            queries = np.vstack([queries, np.zeros((-count % _TILE, queries.shape[1]), np.float32)])
        result = np.empty((len(queries), self._count), np.float32)
        map_tasks(
            lambda some: multiply_panels(queries, panels, some.start, some.stop, result),
            slices(len(panels), -(-len(panels) // self._threads)),
            self._threads,
        )
        return result[:count]


def _is_fast() -> bool:
    """With fewer or narrower registers, the kernel's sums would not fit in them."""
    from pgl_hin.core.compiled.simd import HAS_AVX512

    return HAS_AVX512


def _packed(vectors: np.ndarray) -> np.ndarray:
    """The last panel moves back to end with the table, and so repeats some rows."""
    whole, width = len(vectors) // PANEL, vectors.shape[1]
    panels = aligned_zeros((-(-len(vectors) // PANEL), width, PANEL))
    panels[:whole] = vectors[: whole * PANEL].reshape(whole, PANEL, width).transpose(0, 2, 1)
    panels[-1] = vectors[-PANEL:].T
    return panels
