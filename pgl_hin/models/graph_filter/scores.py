"""The weighted sum of a filter's paths, for all items at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import Factors, Scores
from pgl_hin.linalg.sparse import scaled
from pgl_hin.models.graph_filter.paths import FilterPath
from pgl_hin.models.graph_filter.routes import Routes
from pgl_hin.models.graph_filter.sources import Edges
from pgl_hin.models.graph_filter.steps import Chain, Direct, LowRank

MOST_LOG_SCALE = 30.0
"""A bound on the logarithm of an item's popularity factor, which keeps scores finite."""


def item_scale(routes: Routes, path: FilterPath) -> np.ndarray:
    """What a path's score of each item is multiplied by."""
    logarithm = np.zeros(routes.seen.shape[1], np.float32)
    for name, power in path.popularity.items():
        logarithm += np.float32(power) * routes.log_count(name)
    return np.exp(logarithm.clip(-MOST_LOG_SCALE, MOST_LOG_SCALE))


def start_of(routes: Routes, path: FilterPath, edges: Edges) -> sparse.csr_array:
    """The rows that a path starts from, with its emphasis and its factor for each user."""
    history = routes.sources[path.source].history(edges, path.emphasis)
    return scaled(history, (np.maximum(edges.counts, 1) ** path.activity).astype(np.float32))


class Filter:
    """Paths that share a step and its item scale cost one pass over that step together.

    Nothing changes after construction, so threads may share a filter.
    """

    def __init__(self, routes: Routes, paths: Sequence[FilterPath]) -> None:
        self.routes, self.paths = routes, paths
        self.sources = {path.source: routes.sources[path.source].edges for path in paths}
        groups: dict[tuple[object, ...], list[FilterPath]] = {}
        for path in paths:
            groups.setdefault((path.step, *sorted(path.popularity.items())), []).append(path)
        self._sparse: list[tuple[Direct | Chain, list[FilterPath], np.ndarray]] = []
        self._low_rank: list[tuple[LowRank, list[FilterPath]]] = []
        self.eligible = np.zeros(routes.seen.shape[1], bool)
        for members in groups.values():
            step = routes.step(members[0].step)
            self.eligible |= step.reach
            if isinstance(step, LowRank):
                self._low_rank.append((step, members))
            else:
                self._sparse.append((step, members, item_scale(routes, members[0])))
        self._bounds = np.cumsum([0, *(step.right.shape[1] for step, _ in self._low_rank)])
        self.items = np.empty((len(self.eligible), self._bounds[-1]), np.float32)
        """The item side of every low-rank step, side by side, for one matrix product."""
        for number, (step, members) in enumerate(self._low_rank):
            columns = self.items[:, self._bounds[number] : self._bounds[number + 1]]
            np.multiply(step.right, item_scale(routes, members[0])[:, None], out=columns)

    def scores(self, sources: Mapping[str, Edges] | None = None) -> Scores:
        """Scores whose queries are the rows of `sources`; by default, the graph's users."""
        chosen = self.sources if sources is None else sources

        def asked(rows: np.ndarray) -> dict[str, Edges]:
            return {name: chosen[name].take(rows) for name in self.sources}

        if self._sparse:
            return _FilterScores(lambda rows: self.block(asked(rows)), self.eligible)
        return Factors(lambda rows: self.queries(asked(rows)), self.items, self.eligible)

    def queries(self, asked: Mapping[str, Edges]) -> np.ndarray:
        """The counterpart of `items`."""
        count = next(iter(asked.values())).matrix.shape[0]
        queries = np.zeros((count, self.items.shape[1]), np.float32)
        for number, (step, members) in enumerate(self._low_rank):
            columns = queries[:, self._bounds[number] : self._bounds[number + 1]]
            for path in members:
                start = start_of(self.routes, path, asked[path.source])
                columns += (start @ step.left) * step.gains(path.weights)
        return queries

    def block(self, asked: Mapping[str, Edges]) -> np.ndarray:
        total: np.ndarray = self.queries(asked) @ self.items.T
        for step, members, scale in self._sparse:
            starts: dict[int, sparse.csr_array] = {}
            for path in members:
                start = start_of(self.routes, path, asked[path.source])
                for power, weight in enumerate(path.weights):
                    weighted = start * np.float32(weight)
                    starts[power] = starts[power] + weighted if power in starts else weighted
            step.add_to(total, list(starts.values()), scale)
        total[:, np.flatnonzero(~self.eligible)] = -np.inf
        return total

    def contributions(self, user: int, item: int) -> dict[tuple[str, str, int], float]:
        """What each source, step and column of the user's row adds to the score of one item."""
        found: dict[tuple[str, str, int], float] = {}
        for path in self.paths:
            start = start_of(self.routes, path, self.sources[path.source].take(np.array([user])))
            if not start.nnz:
                continue
            # The score is linear in the row, so each of its entries can be a query of its own.
            apart = sparse.csr_array(
                (start.data, start.indices, np.arange(start.nnz + 1)), (start.nnz, start.shape[1])
            )
            candidates = np.full((start.nnz, 1), item)
            parts = self.routes.step(path.step).parts(apart, candidates, len(path.weights))
            shares = parts[:, :, 0] @ path.weights * item_scale(self.routes, path)[item]
            for column, share in zip(start.indices.tolist(), shares.tolist(), strict=True):
                key = path.source, path.step, column
                found[key] = found.get(key, 0) + share
        return found


@dataclass
class _FilterScores:
    compute: Callable[[np.ndarray], np.ndarray]
    eligible: np.ndarray

    def block(self, rows: np.ndarray) -> np.ndarray:
        return self.compute(rows)
