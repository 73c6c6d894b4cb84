"""The weighted sum of a filter's paths, for all items at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import ComputedScores, Factors, Scores
from pgl_hin.base.visitors import Part
from pgl_hin.linalg.panels import Table
from pgl_hin.models.graph_filter.paths import FilterPath
from pgl_hin.models.graph_filter.routes import EVERYONE, Routes
from pgl_hin.models.graph_filter.sources import Edges, with_values
from pgl_hin.models.graph_filter.steps import Chain, Direct, LowRank

MOST_LOG_SCALE = 30.0
"""A bound on the logarithm of an item's popularity factor, which keeps scores finite."""

Asked = Mapping[str, Edges]
"""The rows of some users or visitors, for each source."""


def item_scale(routes: Routes, path: FilterPath) -> np.ndarray:
    """What a path's score of each item is multiplied by."""
    logarithm = np.zeros(routes.seen.shape[1], np.float32)
    for name, power in path.popularity.items():
        logarithm += np.float32(power) * routes.log_count(name)
    scale: np.ndarray = np.exp(logarithm.clip(-MOST_LOG_SCALE, MOST_LOG_SCALE))
    return scale if path.items == "all" else scale * (routes.is_new == (path.items == "new"))


def start_values(routes: Routes, path: FilterPath, edges: Edges) -> np.ndarray:
    """The entries that a path starts from, with its emphasis and its factor for each user."""
    factors = np.repeat(np.maximum(edges.counts, 1) ** path.activity, edges.counts)
    return np.asarray(routes.sources[path.source].emphasised(edges, path.emphasis) * factors)


def _taken(sources: Asked, rows: np.ndarray) -> Asked:
    return {name: edges.take(rows) for name, edges in sources.items()}


@dataclass(frozen=True)
class _Group:
    """Paths that share a step and its item scale, and so cost one pass over that step together."""

    paths: list[FilterPath]
    scale: np.ndarray


class _LowRankSum:
    """The item sides of some low-rank steps, side by side, for one matrix product."""

    def __init__(
        self, routes: Routes, groups: Sequence[tuple[LowRank, _Group]], rows: np.ndarray | slice
    ) -> None:
        self._routes, self._groups, self.rows = routes, groups, rows
        bounds = np.cumsum([0, *(step.right.shape[1] for step, _ in groups)])
        self.width, self._columns = int(bounds[-1]), [slice(*pair) for pair in pairwise(bounds)]
        self._paths = [
            (path, step.left, step.gains(path.weights), columns)
            for (step, group), columns in zip(groups, self._columns, strict=True)
            for path in group.paths
        ]

    def items(self) -> np.ndarray:
        items = np.empty((len(self._routes.is_new[self.rows]), self.width), np.float32)
        for (step, group), columns in zip(self._groups, self._columns, strict=True):
            np.multiply(step.right[self.rows], group.scale[self.rows, None], out=items[:, columns])
        return items

    def queries(self, asked: Asked) -> np.ndarray:
        """The counterpart of `items`."""
        count = next(iter(asked.values())).matrix.shape[0]
        queries = np.zeros((count, self.width), np.float32)
        for path, left, gains, columns in self._paths:
            edges = asked[path.source]
            values = start_values(self._routes, path, edges).astype(np.float32)
            if count == 1:  # A sparse matrix would take longer to make than to multiply.
                queries[0, columns] += values @ left[edges.matrix.indices] * gains
            else:
                queries[:, columns] += with_values(edges.matrix, values) @ left * gains
        return queries


class Filter:
    """Nothing changes after construction, so threads may share a filter."""

    def __init__(self, routes: Routes, paths: Sequence[FilterPath]) -> None:
        self.routes, self.paths = routes, paths
        self.sources = {path.source: routes.sources[path.source].edges for path in paths}
        alike: dict[tuple[object, ...], list[FilterPath]] = {}
        for path in paths:
            alike.setdefault((path.step, path.items, *sorted(path.popularity.items())), []).append(
                path
            )
        groups = [_Group(members, item_scale(routes, members[0])) for members in alike.values()]
        # Without a new item, the steps to new items need not even be built.
        self._groups = [group for group in groups if group.scale.any()]
        self._sparse: list[tuple[Direct | Chain, _Group]] = []
        low_rank: list[tuple[LowRank, _Group]] = []
        self.eligible = np.zeros(routes.seen.shape[1], bool)
        for group in self._groups:
            step = routes.step(group.paths[0].step)
            self.eligible |= step.reach & (group.scale > 0)
            if isinstance(step, LowRank):
                low_rank.append((step, group))
            else:
                self._sparse.append((step, group))
        self._ineligible = np.flatnonzero(~self.eligible)
        # A product of their own spares the known items a side of zeros. An index needs one product.
        of_all: list[tuple[LowRank, _Group]] = []
        of_new: list[tuple[LowRank, _Group]] = []
        for step, group in low_rank:
            is_apart = self._sparse and group.paths[0].items == "new"
            (of_new if is_apart else of_all).append((step, group))
        self._of_all = _LowRankSum(routes, of_all, slice(None))
        self._of_new = _LowRankSum(routes, of_new, np.flatnonzero(routes.is_new))
        if self._sparse:
            self._all_items = Table(self._of_all.items(), routes.threads)
            self._new_items = Table(self._of_new.items(), routes.threads)
        else:
            dense = self._of_all
            self._factors = Factors(
                lambda rows: dense.queries(_taken(self.sources, rows)), dense.items(), self.eligible
            )

    def scores(self, sources: Asked | None = None) -> Scores:
        """Scores whose queries are the rows of `sources`; by default, the graph's users."""
        if self._sparse:
            chosen = self.sources if sources is None else sources
            return ComputedScores(lambda rows: self.block(_taken(chosen, rows)), self.eligible)
        if sources is None:
            return self._factors
        return self._factors.asked_by(self._of_all.queries(sources))

    def _starts(self, group: _Group, asked: Asked) -> list[sparse.csr_array]:
        """For each power of a step, the weighted sum of the rows that its paths start from."""
        values: dict[tuple[int, str], np.ndarray] = {}
        for path in group.paths:
            own = start_values(self.routes, path, asked[path.source])
            for power, weight in enumerate(path.weights):
                values[power, path.source] = values.get((power, path.source), 0) + weight * own
        starts: dict[int, sparse.csr_array] = {}
        for (power, source), summed in values.items():
            start = with_values(asked[source].matrix, summed)
            starts[power] = starts[power] + start if power in starts else start
        return list(starts.values())

    def block(self, asked: Asked) -> np.ndarray:
        total = self._all_items.products(self._of_all.queries(asked))
        if self._of_new.width:
            total[:, self._of_new.rows] += self._new_items.products(self._of_new.queries(asked))
        for step, group in self._sparse:
            step.add_to(total, self._starts(group, asked), group.scale)
        total[:, self._ineligible] = -np.inf
        return total

    def parts(self, asked: Asked, item: int) -> list[Part]:
        """What each source, step and entry of one asker's rows adds to the score of one item."""
        routes = self.routes
        shares: dict[tuple[str, str | None, int], float] = {}
        for group in self._groups:
            for path in group.paths:
                edges = asked[path.source]
                if not (count := edges.matrix.nnz) or not group.scale[item]:
                    continue
                # The score is linear in the row, so each of its entries can be a query of its own.
                values = start_values(routes, path, edges).astype(np.float32)
                entries = values, edges.matrix.indices, np.arange(count + 1, dtype=np.int32)
                apart = sparse.csr_array(entries, (count, edges.matrix.shape[1]))
                candidates = np.full((count, 1), item)
                own = routes.step(path.step).parts(apart, candidates, len(path.weights))
                scores = own[:, :, 0] @ path.weights * group.scale[item]
                name = path.step if path.source in (routes.target, EVERYONE) else path.label
                space = routes.spaces[path.source]
                for column, score in zip(
                    edges.matrix.indices.tolist(), scores.tolist(), strict=True
                ):
                    key = (name, space, column) if space in routes.graph.nodes else (name, None, -1)
                    shares[key] = shares.get(key, 0) + score
        return [Part(key[0], score, *key[1:]) for key, score in shares.items() if score]
