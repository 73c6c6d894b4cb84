"""Approximate search with a FAISS inverted file."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pgl_hin.base.limits import Limits, by_allowed
from pgl_hin.base.scores import Factors
from pgl_hin.base.search import Probes, Search
from pgl_hin.core import storage
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report
from pgl_hin.core.runtime import run_parts, serial_blas, slices, thread_count
from pgl_hin.serving.clusters import Clusters

if TYPE_CHECKING:
    import faiss

_ITEMS_PER_BLOCK = 1 << 16
_TRAINING_ITEMS_PER_LIST = 40
_TRIAL_QUERIES, _TRIAL_K = 1000, 10
_QUERIES_PER_BATCH = 1024
# With so many queries, clusters are scored by matrix products. That repays starting numba.
BULK_FROM, _QUERIES_PER_TASK = 20_000, 16_384
# The index serves a query that has seen at most this many items, or one item in so many.
_MOST_SEEN, _ITEMS_PER_SEEN = 256, 200


class IndexedSearch(Search):
    """Items are clustered, and a query scans its most promising clusters with exact scores.

    How many it scans is found by trial: the fewest that reach `recall` on a sample of `askers`.
    The index never changes after that, so threads may share it.
    """

    scores: Factors

    def __init__(
        self, exact: Search, askers: np.ndarray, recall: float, cache: Path | None
    ) -> None:
        try:
            import faiss
        except ImportError as error:
            raise BadInputError("The index needs FAISS. Run: pip install faiss-cpu") from error
        if not isinstance(exact.scores, Factors):
            raise BadInputError(
                "This model's score is no dot product. Use the exact search, or train graph_filter "
                "with dot_product: true, or graphsage with use_other_links: false."
            )
        if not 0 < recall <= 1:
            raise BadInputError(f"recall must be above 0 and at most 1, not {recall}.")
        super().__init__(exact.scores, exact.seen, exact.same_type)
        self._rows = np.flatnonzero(exact.scores.eligible)
        random = np.random.default_rng(0)
        trial = np.sort(random.choice(askers, min(len(askers), _TRIAL_QUERIES), replace=False))
        path = cache / f"index-{self._signature(trial, recall):08x}.faiss" if cache else None
        if path and path.exists():
            with suppress(RuntimeError):  # a save of the run folder may delete it at any moment
                self._index = faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)
                self._clusters = Clusters(self._index, len(exact.scores.eligible))
                return
        self._index = self._build(random)
        self._clusters = Clusters(self._index, len(exact.scores.eligible))
        self._calibrate(trial, exact.best(trial, _TRIAL_K)[0], recall)
        if path:
            # In a read-only folder the index is not kept, which only costs time.
            # Nor may it bring back a folder that a save has deleted, with erased items' vectors.
            with suppress(OSError, RuntimeError), storage.replacing(path, False) as temporary:
                faiss.write_index(self._index, str(temporary))

    def _signature(self, trial: np.ndarray, recall: float) -> int:
        """A checksum of a sample of what the index depends on, which names its file."""
        spread = self._rows[:: max(1, len(self._rows) // 1000)]
        facts = np.array([len(self._rows), recall, len(self.left_out(trial)[0])])
        parts = self._items(spread), self._queries(trial), facts
        return zlib.crc32(b"".join(part.tobytes() for part in parts))

    def _items(self, rows: np.ndarray) -> np.ndarray:
        """The scaled vectors of some items. Their last coordinate is the bias; a query's is 1."""
        factors = self.scores
        items = factors.items[rows] * (1 if factors.scale is None else factors.scale[rows, None])
        bias = np.zeros(len(rows)) if factors.bias is None else factors.bias[rows]
        return np.column_stack([items, bias]).astype(np.float32)

    def _queries(self, rows: np.ndarray) -> np.ndarray:
        vectors = np.column_stack([self.scores.queries(rows), np.ones(len(rows), np.float32)])
        return np.ascontiguousarray(vectors, np.float32)

    def _build(self, random: np.random.Generator) -> "faiss.IndexIVFFlat":
        """Items join the nearest centre by distance, but queries rank centres by their score.

        The score of a centre is then the mean score of its items, whatever their lengths and bias.
        """
        import faiss

        count = len(self._rows)
        lists = max(1, min(int(4 * count**0.5), count // _TRAINING_ITEMS_PER_LIST))
        report(f"Indexing {count:,} vectors", count > _ITEMS_PER_BLOCK)
        sample = self._items(random.permutation(self._rows)[: lists * _TRAINING_ITEMS_PER_LIST])
        width = sample.shape[1]
        k_means = faiss.Kmeans(width, lists, niter=8, min_points_per_centroid=1)
        k_means.train(sample)
        centres = faiss.IndexFlatIP(width)
        centres.add(k_means.centroids)
        index = faiss.IndexIVFFlat(centres, width, lists, faiss.METRIC_INNER_PRODUCT)
        for rows in np.split(self._rows, range(_ITEMS_PER_BLOCK, count, _ITEMS_PER_BLOCK)):
            items = self._items(rows)
            homes = np.ascontiguousarray(k_means.assign(items)[1], np.int64)
            index.add_core(len(rows), *map(faiss.swig_ptr, (items, rows, homes)))
        return index

    def _calibrate(self, trial: np.ndarray, truth: np.ndarray, recall: float) -> None:
        """Scan more and more clusters, until the trial queries find enough of the truth."""
        index = self._index
        while index.nprobe < index.nlist:
            found = self.best(trial, _TRIAL_K)[0]
            shares = (found[:, :, None] == truth[:, None, :]).any(axis=1).mean(axis=1)
            # The trial is only a sample, so it must pass by two standard errors.
            if shares.mean() - 2 * shares.std() / len(shares) ** 0.5 >= recall:
                break
            index.nprobe = min(index.nlist, int(index.nprobe * 1.2) + 1)

    def _batches(self, rows: np.ndarray, seen: np.ndarray) -> Iterator[np.ndarray]:
        """Group the positions of queries that have seen about equally many items.

        A batch asks the index for as many extra answers as it may have to drop. Queries that have
        seen very many items are in no batch, because the exact search is faster for them.
        """
        light = np.flatnonzero(seen <= max(_MOST_SEEN, len(self._rows) // _ITEMS_PER_SEEN))
        sizes = np.log2(np.maximum(seen[light] // 8, 1)).astype(int)
        for size in np.unique(sizes):
            alike = light[sizes == size]
            # Queries of one cluster scan the same items, which then stay in the cache.
            if len(alike) > _QUERIES_PER_BATCH:
                homes = self._index.quantizer.assign(self._queries(rows[alike]), 1)
                alike = alike[np.argsort(homes[:, 0])]
            yield from (alike[part] for part in slices(len(alike), _QUERIES_PER_BATCH))

    def _fill(
        self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray, probes: Probes
    ) -> None:
        if len(probes.candidates):
            super()._fill(rows, found, scores, probes)
        else:
            self._fill_within(rows, found, scores, [Limits()] * len(rows))

    def _fill_within(
        self, rows: np.ndarray, found: np.ndarray, scores: np.ndarray, limits: Sequence[Limits]
    ) -> None:
        k, width = found.shape[1], len(self.scores.eligible)
        banned = np.array([len(own.excluded) for own in limits], int)
        if self.seen is not None:
            banned += self.seen.indptr[rows + 1] - self.seen.indptr[rows]
        # A longer list than that of the trial reaches into further clusters.
        clusters = round(self._index.nprobe * max(1, k / _TRIAL_K) ** 0.5)
        found[:] = -1
        for allowed, positions in by_allowed(limits):
            if allowed and not self._clusters.are_worth_scanning(allowed, clusters, len(positions)):
                continue
            if allowed is None and len(positions) >= BULK_FROM and k:
                own = [limits[at] for at in positions]
                found[positions], scores[positions] = self._bulk(rows[positions], k, clusters, own)
                continue
            for batch in self._batches(rows[positions], banned[positions]):
                batch = positions[batch]
                vectors, asked = self._queries(rows[batch]), k + int(banned[batch].max()) + 1
                values, items = self._clusters.search(vectors, asked, clusters, allowed)
                items[self.scores.is_blank(vectors[:, :-1])] = -1
                # Each pair of a query and an item becomes one number, so that `isin` matches pairs.
                askers, left_out = self.left_out(rows[batch], [limits[at] for at in batch])
                pairs = np.arange(len(batch))[:, None] * width + items
                dropped = (items < 0) | np.isin(pairs, askers * width + left_out)
                kept = np.argsort(dropped, axis=1, kind="stable")[:, :k]
                found[batch] = np.take_along_axis(np.where(dropped, -1, items), kept, axis=1)
                scores[batch] = np.take_along_axis(values, kept, axis=1)
        # The exact search takes the queries of no batch, and those whose clusters held too few.
        if len(short := np.flatnonzero((found < 0).any(axis=1))):
            exact = Search(self.scores, self.seen, self.same_type)
            found[short], scores[short] = exact.best(
                rows[short], k, None, [limits[at] for at in short]
            )

    def _bulk(
        self, rows: np.ndarray, k: int, clusters: int, limits: Sequence[Limits]
    ) -> tuple[np.ndarray, np.ndarray]:
        import pgl_hin.linalg.cluster_kernel  # noqa: F401  (its BLAS must be there to be limited)

        items = self._items(self._clusters.members[1])
        found, scores = np.empty((len(rows), k), np.int64), np.empty((len(rows), k), np.float32)

        def task(part: slice) -> None:
            vectors, left_out = self._queries(rows[part]), self.left_out(rows[part], limits[part])
            best = self._clusters.search_in_bulk(vectors, k, clusters, items, left_out)
            found[part], scores[part] = best
            found[part][self.scores.is_blank(vectors[:, :-1])] = -1

        size = min(_QUERIES_PER_TASK, len(rows) // (4 * thread_count()) + 1)
        with serial_blas():
            run_parts(task, len(rows), size)
        return found, scores
