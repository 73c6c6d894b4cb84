"""Dot products of a few queries with a fixed table of vectors, without BLAS's costs for each call.

BLAS copies the whole table into its own layout for every product, which takes longer than the
arithmetic of a small batch. Older builds of it also leave AVX-512 unused on newer processors.
"""

import numpy as np

from pgl_hin.core.arrays import aligned_zeros
from pgl_hin.core.runtime import map_tasks, slices, thread_count
from pgl_hin.linalg.top_k import top_k

PANEL = 32
"""So many rows of the table are stored together, column by column."""
_TILE, _PADDED_FROM = 8, 3  # Three queries one by one take as long as a tile of eight.
_PRODUCTS_PER_THREAD = 1 << 27  # About a millisecond; less does not repay waking a thread.
_PACKED_FROM = 1 << 20  # A smaller table stays in the cache, and is not worth numba's start.


class Table:
    """Vectors to multiply by. Threads may share it.

    >>> Table(np.array([[1, 0], [1, 2]], np.float32)).products(np.ones((1, 2))).tolist()
    [[1.0, 3.0]]
    """

    def __init__(self, vectors: np.ndarray, threads: int | None = None, busy: bool = False) -> None:
        """A `busy` table gets so many queries that it is packed even if it is small."""
        self._count, self._threads = len(vectors), thread_count(threads)
        repays = busy or vectors.size >= _PACKED_FROM
        self.is_packed = repays and len(vectors) >= PANEL and _is_fast()
        self._values = _packed(vectors) if self.is_packed else vectors

    def products(self, queries: np.ndarray) -> np.ndarray:
        """`queries @ vectors.T` in float32."""
        queries = np.ascontiguousarray(queries, np.float32)
        if not self.is_packed:
            return np.asarray(queries @ self._values.T)
        from pgl_hin.linalg.panel_kernel import multiply_panels

        count, panels = len(queries), self._values
        queries = _padded(queries)
        result = np.empty((len(queries), self._count), np.float32)
        map_tasks(
            lambda some: multiply_panels(queries, panels, some.start, some.stop, result),
            slices(len(panels), -(-len(panels) // self._threads)),
            self._threads,
        )
        return result[:count]

    def best(
        self,
        queries: np.ndarray,
        k: int,
        scale: np.ndarray,
        offsets: np.ndarray,
        banned: tuple[np.ndarray, np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        """`top_k` of `products * scale + offsets` without the `banned` entries, for a small k.

        The table must be packed. This is about twice as fast, since the products are not stored.
        """
        from pgl_hin.linalg.panel_kernel import best_of_panels

        panels, count = self._values, len(queries)
        queries = _padded(np.ascontiguousarray(queries, np.float32))
        keys = np.sort(banned[0].astype(np.int64) * self._count + banned[1])

        def best_of(some: slice) -> tuple[np.ndarray, np.ndarray]:
            found, values = np.full((count, k), -1), np.full((count, k), -np.inf, np.float32)
            ends = some.start, some.stop
            best_of_panels(queries, panels, *ends, scale, offsets, keys, found, values)
            return found, values

        threads = min(self._threads, panels.size * max(count, _TILE) // _PRODUCTS_PER_THREAD)
        if threads < 2:
            return best_of(slice(0, len(panels)))
        parts = map_tasks(best_of, slices(len(panels), -(-len(panels) // threads)), self._threads)
        found, values = map(np.hstack, zip(*parts, strict=True))
        places, values = top_k(values, k)
        return np.where(places < 0, -1, np.take_along_axis(found, places, axis=1)), values


def _padded(queries: np.ndarray) -> np.ndarray:
    if len(queries) % _TILE < _PADDED_FROM:
        return queries
    return np.vstack([queries, np.zeros((-len(queries) % _TILE, queries.shape[1]), np.float32)])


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
