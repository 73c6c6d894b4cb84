"""What the similarity measures share: no training, and recommendation through similar nodes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Ranker
from pgl_hin.base.products import ProductScores, ProductSearch
from pgl_hin.base.scores import Scores, without_zeros
from pgl_hin.base.search import Search
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import available_memory, slices, thread_count
from pgl_hin.core.settings import Count, settings
from pgl_hin.linalg.sweeps import WIDTH

_SCORES_PER_BLOCK = 1 << 18
_PADDED_FROM = 4  # fewer queries are faster in their own columns than in a full sweep's

Measure = Callable[[np.ndarray], np.ndarray]
"""Nodes by queries: from a 1 at each query, to its scores."""


@dataclass
class Swept:
    """Scores that cost a sweep of the graph for every few queries."""

    compute: Callable[[np.ndarray], np.ndarray]
    eligible: np.ndarray

    def block(self, rows: np.ndarray) -> np.ndarray:
        return without_zeros(self.compute(rows) * self.eligible)


class SweptSearch(Search):
    def _blocking(self, count: int) -> tuple[int, bool]:
        many = max(1, _SCORES_PER_BLOCK // WIDTH // max(len(self.scores.eligible), 1))
        return WIDTH * min(many, 1 + count // (4 * WIDTH * thread_count())), True


@settings
class Similarity(Ranker):
    """Scores are computed when they are asked for, so no n x n matrix is built or stored."""

    _: KW_ONLY
    peers: Count = 50
    """To recommend across two types, how many similar nodes vote."""

    def fit(self, graph: Any, checkpoints: Checkpoints | None = None) -> Self:
        self._begin(graph)
        self._derived: dict[str, Any] = {}
        self.reached_ = self._prepare()
        return self

    def _prepare(self) -> dict[str, np.ndarray]:
        """Check the settings against `graph_`, and return `reached_`."""
        raise NotImplementedError

    def _read_more(self, folder: Any) -> None:
        super()._read_more(folder)
        self._derived = {}

    def _once(self, key: str, make: Any) -> Any:
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def _require_types(self, *node_types: str) -> None:
        for node_type in node_types:
            if node_type not in self.answered_types():
                self.graph_.num_nodes(node_type)
                own = " and ".join(self.answered_types())
                raise BadInputError(
                    f"This {self.name} scores {own} nodes, not {node_type}. Change its path."
                )

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """What a node's peers are linked to; or the peers of what it is linked to."""
        src, dst = relation[0], relation[-1]
        if src == dst:
            return self.similarity_scores(src, dst)
        links, count = self.graph_.adjacency(relation), self.graph_.num_nodes(dst)
        if src in self.answered_types():
            search = self.search(self.similarity_scores(src, src), same_type=True)
            return ProductScores.of(partial(self._peers, search), links)
        search = self.search(self.similarity_scores(dst, dst), same_type=True)
        peers = self._peers(search, np.arange(count))
        return ProductScores.of(links.__getitem__, peers)

    def search(self, scores: Scores, seen: Any = None, same_type: bool = False) -> Search:
        kind = ProductSearch if isinstance(scores, ProductScores) else SweptSearch
        return kind(scores, seen, same_type)

    def _peers(self, search: Any, rows: np.ndarray) -> sparse.csr_array:
        found, scores = search.best(rows, self.peers)
        askers, ranks = np.nonzero(found >= 0)
        entries = scores[askers, ranks], (askers, found[askers, ranks])
        return sparse.csr_array(entries, shape=(len(rows), len(search.scores.eligible)))


@settings
class WholeGraphMeasure(Similarity):
    """A measure that follows every relation, and so scores nodes of every type."""

    unreached_problem: ClassVar[str] = "has no edge, so nothing is like it"

    def _prepare(self) -> dict[str, np.ndarray]:
        return {node_type: self.graph_.degrees(node_type) > 0 for node_type in self.graph_.nodes}

    def _measure(self) -> Measure:
        raise NotImplementedError

    def _tables(self) -> int:
        """How many numbers the measure holds for each node and query."""
        return 5

    def similarity_scores(self, src: str, dst: str) -> Scores:
        self._require_types(src, dst)
        graph, measure = self.graph_, self._once("measure", self._measure)
        room = available_memory() // 2 // (4 * self._tables() * graph.num_nodes())
        most = WIDTH if room >= WIDTH * thread_count() else max(1, room // thread_count())

        def compute(rows: np.ndarray) -> np.ndarray:
            scores = np.empty((len(rows), graph.num_nodes(dst)), np.float32)
            padded = most == WIDTH and len(rows) >= _PADDED_FROM
            for part in slices(len(rows), most):
                count = part.stop - part.start
                marks = np.zeros((graph.num_nodes(), WIDTH if padded else count), np.float32)
                marks[rows[part] + graph.offsets[src], np.arange(count)] = 1
                scores[part] = measure(marks)[graph.span(dst), :count].T
            scores[~self.reached_[src][rows]] = 0
            return scores

        return Swept(compute, self.reached_[dst])
