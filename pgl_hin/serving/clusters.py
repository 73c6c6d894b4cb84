"""Scans the clusters of a FAISS inverted file, for all items or for those that a filter allows."""

from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from pgl_hin.base.limits import Allowed
from pgl_hin.core.runtime import slices
from pgl_hin.linalg.panels import Table
from pgl_hin.linalg.top_k import top_k

if TYPE_CHECKING:
    import faiss

# A filter may keep a query from the clusters that suit it. The others differ less in their
# promise, so it scans this many times the usual number of items.
_MORE_WITH_FILTER = 3
# The exact search scores about this many items while a scan visits one. But it must also read
# them, which takes as long as scoring them for this many queries.
_EXACT_PER_VISITED, _QUERIES_PER_READ = 3, 12
_QUERIES_PER_CHOICE, _MOST_INSERTED = 256, 64


def _grouped(keys: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of each key's values, and the values in that order."""
    small = keys.astype(np.min_scalar_type(count))  # NumPy sorts short integers in linear time.
    bounds = np.append(0, np.bincount(keys, minlength=count).cumsum())
    return bounds, values[np.argsort(small, kind="stable")].astype(np.int64)


class Clusters:
    """A query with a filter goes on to further clusters until it has scored enough items."""

    def __init__(self, index: "faiss.IndexIVFFlat", item_count: int) -> None:
        self._index, self._item_count = index, item_count
        self._known: WeakKeyDictionary[Allowed, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()

    @cached_property
    def _homes(self) -> np.ndarray:
        """The cluster of each item. Those that are not indexed have the one past the last."""
        import faiss

        lists, homes = self._index.invlists, np.full(self._item_count, self._index.nlist, np.int32)
        for cluster in range(self._index.nlist):
            if size := lists.list_size(cluster):
                homes[faiss.rev_swig_ptr(lists.get_ids(cluster), size)] = cluster
        return homes

    @cached_property
    def _centres(self) -> np.ndarray:
        return np.asarray(self._index.quantizer.reconstruct_n(0, self._index.nlist))

    @cached_property
    def members(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of each cluster, and the rows of the items in that order."""
        rows = np.flatnonzero(self._homes < self._index.nlist)
        return _grouped(self._homes[rows], rows, self._index.nlist)

    def search_in_bulk(
        self,
        vectors: np.ndarray,
        k: int,
        clusters: int,
        items: np.ndarray,
        left_out: tuple[np.ndarray, np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows and scores of the best items, for thousands of queries on one thread.

        FAISS scores one pair at a time, and this takes all who ask a cluster together. `items` has
        the vectors of `members`, and `left_out` the pairs that may not be answers.
        """
        from pgl_hin.linalg.cluster_kernel import scan_clusters

        count, lists = len(vectors), self._index.nlist
        chosen = self._most_promising(vectors, min(clusters, lists))
        found, scores = np.full((count, k), -1), np.full((count, k), -np.inf, np.float32)
        banned = _grouped(*left_out, count)
        # After a query's best clusters, few items of the others beat its list.
        for asked in np.split(chosen, [2], axis=1):
            askers = _grouped(asked.ravel(), np.arange(count).repeat(asked.shape[1]), lists)
            scan_clusters(vectors, askers, self.members, items, banned, found, scores)
        return found, scores

    def _most_promising(self, vectors: np.ndarray, count: int) -> np.ndarray:
        centres, chosen = Table(self._centres, 1, busy=True), np.empty((len(vectors), count), int)
        ones, nothing = np.ones(self._index.nlist, np.float32), np.empty(0, int)
        for part in slices(len(vectors), _QUERIES_PER_CHOICE):
            if centres.is_packed and count <= _MOST_INSERTED:
                chosen[part] = centres.best(
                    vectors[part], count, ones, 0 * ones, (nothing, nothing)
                )[0]
            else:
                chosen[part] = top_k(centres.products(vectors[part]), count)[0]
        return chosen

    def _enough(self, clusters: int) -> float:
        return float(_MORE_WITH_FILTER * clusters * self._index.ntotal / self._index.nlist)

    def are_worth_scanning(self, allowed: Allowed, clusters: int, queries: int) -> bool:
        """Whether so many items are allowed that scoring all of them would take longer."""
        visited = self._enough(clusters) * self._item_count / max(allowed.count, 1)
        return allowed.count * (1 + _QUERIES_PER_READ / queries) > _EXACT_PER_VISITED * visited

    def search(
        self, vectors: np.ndarray, k: int, clusters: int, allowed: Allowed | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores and rows of each query's best items. Without a filter, it scans `clusters`."""
        import faiss

        if allowed is None:
            usual = faiss.SearchParametersIVF(nprobe=clusters)
            return self._index.search(vectors, k, params=usual)
        if (known := self._known.get(allowed)) is None:
            counts = np.bincount(self._homes[allowed.mask], minlength=self._index.nlist + 1)[:-1]
            known = self._known[allowed] = counts, np.packbits(allowed.mask, bitorder="little")
        counts, bits = known
        filled = np.flatnonzero(counts)
        order = filled[np.argsort(-(vectors @ self._centres.T)[:, filled], axis=1)]
        needed = counts[order].cumsum(axis=1) - counts[order] < self._enough(clusters)
        width = int(needed.sum(axis=1).max())
        chosen = np.ascontiguousarray(np.where(needed, order, -1)[:, :width], np.int64)
        values = np.full((len(vectors), k), -np.inf, np.float32)
        items, unused = np.full(values.shape, -1, np.int64), np.zeros(chosen.shape, np.float32)
        if width:
            selector = faiss.IDSelectorBitmap(bits)
            narrowed = faiss.SearchParametersIVF(nprobe=width, sel=selector)
            arrays = map(faiss.swig_ptr, (chosen, unused, values, items))
            self._index.search_preassigned_c(
                len(vectors), faiss.swig_ptr(vectors), k, *arrays, False, narrowed
            )
        return values, items
