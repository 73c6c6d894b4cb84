"""PageRank over all relations: global, and personalised."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from pgl_hin.graph import HeteroGraph
from pgl_hin.mining.algebra import fixed_point, transitions
from pgl_hin.mining.similarity import WholeGraphMeasure
from pgl_hin.models.scores import Scores
from pgl_hin.settings import settings

_TOLERANCE = 1e-6


def pagerank(graph: HeteroGraph, damping: float = 0.85) -> np.ndarray:
    """The solution of `x = damping * T'x + (1 - damping) / n` by node index; dead ends teleport."""
    spread = damping * transitions(graph.square_matrix()).T
    ranks = fixed_point(spread.dot, np.ones(graph.num_nodes()), damping, 1e-9, real=False)
    return np.asarray(ranks / ranks.sum())


@settings
class PersonalisedPageRank(WholeGraphMeasure):
    """The solution of `x = damping * T'x + (1 - damping) e`, where e marks the query.

    It favours well-connected nodes near the query, of any type.
    """

    name: ClassVar[str] = "personalised_pagerank"

    _: KW_ONLY
    damping: Annotated[float, Field(gt=0, le=0.999)] = 0.85
    """The chance that a walk goes on, rather than back to the query."""

    def _spread(self) -> tuple[Any, bool]:
        matrix = self.graph_.square_matrix()
        spread = (self.damping * transitions(matrix)).T.tocsr().astype(np.float32)
        return spread, not (matrix != matrix.T).nnz

    def _from_each(self, marks: np.ndarray) -> np.ndarray:
        spread, undirected = self._once("spread", self._spread)
        return fixed_point(
            spread.dot, marks * (1 - self.damping), self.damping, _TOLERANCE, undirected
        )

    def link_scores(self, src: str, dst: str) -> Scores:
        return self.similarity_scores(src, dst)
