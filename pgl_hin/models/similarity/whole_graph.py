"""What PageRank and SimRank share: each query sweeps over every edge of the graph."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.base.run_folder import StoredModel
from pgl_hin.base.scores import Scores, without_zeros
from pgl_hin.base.search import Search
from pgl_hin.base.zero_weights import has_positive_edge, zero_weights_note
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import available_memory, slices, thread_count
from pgl_hin.core.settings import settings
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import ends
from pgl_hin.linalg.sweeps import WIDTH
from pgl_hin.models.similarity.base import Similarity

_SCORES_PER_BLOCK = 1 << 18
_PADDED_FROM = 4  # Fewer queries are faster in their own columns than padded to a full sweep.

Measure = Callable[[np.ndarray], np.ndarray]
"""Takes a matrix of nodes by queries that has a 1 at each query, and gives the scores."""


@dataclass
class SweptScores:
    """Scores that cost a sweep of the graph for every few queries."""

    compute: Callable[[np.ndarray], np.ndarray]
    eligible: np.ndarray

    def block(self, rows: np.ndarray) -> np.ndarray:
        return without_zeros(self.compute(rows) * self.eligible)


class SweptSearch(Search):
    """Makes each block a whole number of sweeps, and keeps several blocks for each thread."""

    def _blocking(self, count: int) -> tuple[int, bool]:
        candidates = max(len(self.scores.eligible), 1)
        sweeps_that_fit = max(1, _SCORES_PER_BLOCK // WIDTH // candidates)
        sweeps_per_share = 1 + count // (4 * WIDTH * thread_count())
        return WIDTH * min(sweeps_that_fit, sweeps_per_share), True


class Ends(NamedTuple):
    """The node types that edges lead from, and those that they lead to."""

    sources: set[str]
    destinations: set[str]


@settings
class WholeGraphMeasure(Similarity):
    """A measure that follows every relation, and so scores nodes of every type."""

    unreached_problem: ClassVar[str] = "has no edge, so nothing is like it"

    _: KW_ONLY
    directed: bool = False
    """Whether to keep to the direction of one-way edges. By default they count both ways."""

    @classmethod
    def _migrate(cls, stored: StoredModel) -> None:
        super()._migrate(stored)
        # Format 1 had no such setting, and always kept to the direction of one-way edges.
        one_way = not all(relation.symmetry for relation in stored.graph.relations.values())
        stored.settings.setdefault("directed", one_way)

    def _measure(self) -> Measure:
        raise NotImplementedError

    def _numbers_per_score(self) -> int:
        """How many numbers the measure holds for each node and query while it runs."""
        return 5

    def _require_directions(self, src: str, dst: str) -> None:
        """Refuse types between which the measure finds nothing if it keeps to the directions."""
        raise NotImplementedError

    def _prepare(self) -> dict[str, np.ndarray]:
        graph = self.graph_
        reached = {node_type: has_positive_edge(graph, node_type) for node_type in graph.nodes}
        if not any(nodes.any() for nodes in reached.values()):
            remedy = zero_weights_note(graph, graph.relations) or "Check the edge tables."
            raise BadInputError(f"{self.name} has no edge to follow. {remedy}")
        return reached

    def _edges(self) -> sparse.csr_array:
        """The edges that the measure follows, as one matrix over the node indices."""
        if self.directed:
            return self.graph_.square_matrix()
        two_way = {
            key: relation if relation.symmetry else replace(relation, symmetry=True)
            for key, relation in self.graph_.relations.items()
        }
        return HeteroGraph(self.graph_.nodes, two_way).square_matrix()

    def _ends(self) -> Ends:
        pairs = [ends(key, backwards) for key, backwards in self.graph_.directions()]
        return Ends({src for src, _ in pairs}, {dst for _, dst in pairs})

    def _one_way_error(self, problem: str) -> BadInputError:
        return BadInputError(
            f"This {self.name} keeps to the direction of edges, and {problem}. "
            "Train it with directed: false, which follows them both ways."
        )

    def similarity_scores(self, src: str, dst: str) -> Scores:
        self._require_types(src, dst)
        if self.directed:
            self._require_directions(src, dst)
        graph, measure = self.graph_, self._cache.get("measure", self._measure)
        width = self._queries_per_sweep()

        def compute(rows: np.ndarray) -> np.ndarray:
            scores = np.empty((len(rows), graph.num_nodes(dst)), np.float32)
            padded = width == WIDTH and len(rows) >= _PADDED_FROM
            for part in slices(len(rows), width):
                count = part.stop - part.start
                marks = np.zeros((graph.num_nodes(), WIDTH if padded else count), np.float32)
                marks[rows[part] + graph.offsets[src], np.arange(count)] = 1
                scores[part] = measure(marks)[graph.span(dst), :count].T
            scores[~self.reached_[src][rows]] = 0
            return scores

        return SweptScores(compute, self.reached_[dst])

    def _queries_per_sweep(self) -> int:
        """A full sweep's, unless that would take over half the free memory on all threads."""
        bytes_per_query = 4 * self._numbers_per_score() * self.graph_.num_nodes()
        queries_per_thread = available_memory() // 2 // bytes_per_query // thread_count()
        return max(1, min(WIDTH, queries_per_thread))

    def search(
        self, scores: Scores, seen: sparse.csr_array | None = None, same_type: bool = False
    ) -> Search:
        if isinstance(scores, SweptScores):
            return SweptSearch(scores, seen, same_type)
        return super().search(scores, seen, same_type)
