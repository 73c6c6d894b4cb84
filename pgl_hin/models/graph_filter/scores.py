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
from pgl_hin.models.graph_filter.steps import LowRank, Step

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


def history_lengths(routes: Routes, asked: Asked) -> np.ndarray:
    """How many items each asker has, in the behaviour where it has the most."""
    lengths = np.zeros(next(iter(asked.values())).matrix.shape[0], int)
    for name in asked.keys() & routes.behaviours:
        lengths = np.maximum(lengths, asked[name].counts)
    return lengths


def _taken(sources: Asked, rows: np.ndarray) -> Asked:
    return {name: edges.take(rows) for name, edges in sources.items()}


@dataclass(frozen=True)
class _Group:
    """Paths that share a step and its item scale, and so cost one pass over that step together."""

    paths: list[FilterPath]
    scale: np.ndarray

    @property
    def powers(self) -> int:
        return max(len(path.weights) for path in self.paths)


class _LowRankSum:
    """The item sides of some low-rank steps, side by side, for one matrix product."""

    def __init__(
        self, routes: Routes, groups: Sequence[tuple[LowRank, _Group]], rows: np.ndarray | slice
    ) -> None:
        self._routes, self._groups, self.rows = routes, groups, rows
        bounds = np.cumsum([0, *(step.right.shape[1] for step, _ in groups)])
        self.width, self._columns = int(bounds[-1]), [slice(*pair) for pair in pairwise(bounds)]
        self._paths = [
            (path, step.left, step.bands(len(path.weights)), columns)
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
        lengths = history_lengths(self._routes, asked)
        count = len(lengths)
        queries = np.zeros((count, self.width), np.float32)
        for path, left, bands, columns in self._paths:
            edges, gains = asked[path.source], path.weights_for(lengths)[:, bands]
            values = start_values(self._routes, path, edges).astype(np.float32)
            if count == 1:  # A sparse matrix would take longer to make than to multiply.
                queries[:, columns] += values @ left[edges.matrix.indices] * gains
            else:
                queries[:, columns] += with_values(edges.matrix, values) @ left * gains
        return queries


class _Sum:
    """The sum of some groups of paths, for all items or for those in `rows`."""

    def __init__(
        self, routes: Routes, groups: Sequence[tuple[Step, _Group]], rows: np.ndarray | None = None
    ) -> None:
        self._routes, self._rows = routes, slice(None) if rows is None else rows
        low_rank = [(step, group) for step, group in groups if isinstance(step, LowRank)]
        self._low_rank = _LowRankSum(routes, low_rank, self._rows)
        self._table = Table(self._low_rank.items(), routes.threads)
        self._sparse = [
            (step if rows is None else step.to(rows, group.powers), group)
            for step, group in groups
            if not isinstance(step, LowRank)
        ]

    def block(self, asked: Asked) -> np.ndarray:
        total = self._table.products(self._low_rank.queries(asked))
        for step, group in self._sparse:
            step.add_to(total, self._starts(group, asked), group.scale[self._rows])
        return total

    def _starts(self, group: _Group, asked: Asked) -> list[sparse.csr_array]:
        """For each power of a step, the weighted sum of the rows that its paths start from."""
        values: dict[tuple[int, str], np.ndarray] = {}
        lengths = history_lengths(self._routes, asked)
        for path in group.paths:
            edges = asked[path.source]
            own = start_values(self._routes, path, edges)
            for power, weight in enumerate(path.weights_for(lengths).T.repeat(edges.counts, 1)):
                values[power, path.source] = values.get((power, path.source), 0) + weight * own
        starts: dict[int, sparse.csr_array] = {}
        for (power, source), summed in values.items():
            start = with_values(asked[source].matrix, summed)
            starts[power] = starts[power] + start if power in starts else start
        return list(starts.values())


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
        steps = [(routes.step(group.paths[0].step), group) for group in self._groups]
        self.eligible = np.zeros(routes.seen.shape[1], bool)
        for step, group in steps:
            self.eligible |= step.reach & (group.scale > 0)
        self._ineligible, self._new = np.flatnonzero(~self.eligible), np.flatnonzero(routes.is_new)

        low_rank = [(step, group) for step, group in steps if isinstance(step, LowRank)]
        self._factors: Factors | None = None
        if len(low_rank) == len(steps):  # An index needs one product for all items.
            dense = self._dense = _LowRankSum(routes, low_rank, slice(None))
            self._factors = Factors(
                lambda rows: dense.queries(_taken(self.sources, rows)), dense.items(), self.eligible
            )
            return
        of_new = [each for each in steps if each[1].paths[0].items == "new"]
        self._of_all = _Sum(routes, [each for each in steps if each[1].paths[0].items != "new"])
        self._of_new = _Sum(routes, of_new, self._new) if of_new else None

    def scores(self, sources: Asked | None = None) -> Scores:
        """Scores whose queries are the rows of `sources`; by default, the graph's users."""
        if self._factors is None:
            chosen = self.sources if sources is None else sources
            return ComputedScores(lambda rows: self._block(_taken(chosen, rows)), self.eligible)
        if sources is None:
            return self._factors
        return self._factors.asked_by(self._dense.queries(sources))

    def _block(self, asked: Asked) -> np.ndarray:
        total = self._of_all.block(asked)
        if self._of_new:
            total[:, self._new] += self._of_new.block(asked)
        total[:, self._ineligible] = -np.inf
        return total

    def scores_of_new(self) -> Scores:
        """`scores` with a column for each new item only, where all paths are for those."""
        if self._factors is not None:
            return self._factors.among(self._new)
        of_new, eligible = self._of_new, self.eligible[self._new]
        assert of_new is not None

        def block(rows: np.ndarray) -> np.ndarray:
            total = of_new.block(_taken(self.sources, rows))
            total[:, ~eligible] = -np.inf
            return total

        return ComputedScores(block, eligible)

    def parts(self, asked: Asked, item: int) -> list[Part]:
        """What each source, step and entry of one asker's rows adds to the score of one item."""
        routes, lengths = self.routes, history_lengths(self.routes, asked)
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
                scores = own[:, :, 0] @ path.weights_for(lengths)[0] * group.scale[item]
                name = path.step if path.source in (routes.target, EVERYONE) else path.label
                space = routes.spaces[path.source]
                for column, score in zip(
                    edges.matrix.indices.tolist(), scores.tolist(), strict=True
                ):
                    key = (name, space, column) if space in routes.graph.nodes else (name, None, -1)
                    shares[key] = shares.get(key, 0) + score
        return [Part(key[0], score, *key[1:]) for key, score in shares.items() if score]
