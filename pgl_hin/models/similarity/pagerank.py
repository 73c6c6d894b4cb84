"""Personalised PageRank over all relations."""

from dataclasses import KW_ONLY
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from pgl_hin.base.scores import Scores
from pgl_hin.core.settings import settings
from pgl_hin.linalg.sparse import transitions
from pgl_hin.linalg.sweeps import Sweep
from pgl_hin.models.similarity.base import Measure, WholeGraphMeasure

_TOLERANCE = 1e-6


@settings
class PersonalisedPageRank(WholeGraphMeasure):
    """The solution of `x = damping * T'x + (1 - damping) e`, where e marks the query.

    It favours well-connected nodes near the query, of any type.
    """

    name: ClassVar[str] = "personalised_pagerank"

    _: KW_ONLY
    damping: Annotated[float, Field(gt=0, le=0.999)] = 0.85
    """The chance that a walk goes on, rather than back to the query."""

    def _measure(self) -> Measure:
        matrix, damping = self.graph_.square_matrix(), self.damping
        spread = Sweep((damping * transitions(matrix)).T.astype(np.float32))
        real = not (matrix != matrix.T).nnz
        return lambda marks: spread.fixed_point(marks * (1 - damping), damping, _TOLERANCE, real)

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        return self.similarity_scores(relation[0], relation[-1])
