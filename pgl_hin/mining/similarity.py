"""What the similarity measures share: no training, and recommendation through similar nodes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from typing_extensions import Self

from pgl_hin.errors import InputError
from pgl_hin.models import Checkpoints, Ranker
from pgl_hin.models.scores import Scores
from pgl_hin.runtime import slices
from pgl_hin.settings import Count, Seeded, settings

_CELLS, _MOST_QUERIES = 1 << 21, 32


@dataclass
class Computed:
    """Scores from a function of the queries' rows."""

    compute: Any
    eligible: np.ndarray
    least: float = -np.inf
    """An answer must score more than this."""

    def block(self, rows: np.ndarray) -> np.ndarray:
        scores = self.compute(rows)
        scores = scores.toarray() if sparse.issparse(scores) else scores
        return np.where(
            self.eligible & (scores > self.least),
            scores.astype(np.float32, copy=False),
            np.float32(-np.inf),
        )


@settings
class Similarity(Ranker, Seeded):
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
                raise InputError(
                    f"This {self.name} scores {own} nodes, not {node_type}. Change its path."
                )

    def link_scores(self, src: str, dst: str) -> Scores:
        """What a node's peers are linked to; or the peers of what it is linked to."""
        if src == dst:
            return self.similarity_scores(src, dst)
        links, everyone = (
            self.graph_.adjacency((src, dst)),
            np.ones(self.graph_.num_nodes(dst), bool),
        )
        if src in self.answered_types():
            search = self.search(self.similarity_scores(src, src), same_type=True)
            return Computed(lambda rows: self._peers(search, rows) @ links, everyone, least=0)
        search = self.search(self.similarity_scores(dst, dst), same_type=True)
        peers = self._peers(search, np.arange(len(everyone)))
        return Computed(lambda rows: links[rows] @ peers, everyone, least=0)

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

    def _from_each(self, marks: np.ndarray) -> np.ndarray:
        """Nodes by queries: from a 1 at each query, to its scores."""
        raise NotImplementedError

    def similarity_scores(self, src: str, dst: str) -> Scores:
        self._require_types(src, dst)
        graph = self.graph_

        def compute(rows: np.ndarray) -> np.ndarray:
            scores = np.empty((len(rows), graph.num_nodes(dst)), np.float32)
            for part in slices(
                len(rows), int(np.clip(_CELLS // graph.num_nodes(), 1, _MOST_QUERIES))
            ):
                marks = np.zeros((graph.num_nodes(), count := part.stop - part.start), np.float32)
                marks[rows[part] + graph.offsets[src], np.arange(count)] = 1
                scores[part] = self._from_each(marks)[graph.span(dst)].T
            return scores

        return Computed(compute, self.reached_[dst])
