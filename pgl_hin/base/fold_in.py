"""A visitor's query vector, from a regression of the known users' vectors on their histories."""

import numpy as np

from pgl_hin.base.scores import Factors
from pgl_hin.base.visitors import Part, Reasons, Visitors, path_name
from pgl_hin.graph import HeteroGraph


class FoldIn:
    def __init__(
        self, graph: HeteroGraph, relation: tuple[str, ...], scores: Factors, known: np.ndarray
    ) -> None:
        self._graph, self._relation, self._scores, self._known = graph, relation, scores, known

    def scores(self, visitors: Visitors) -> Factors:
        vectors = visitors.main.matrix(None) @ self._scores.items
        return self._scores.asked_by(vectors)

    def reasons(self, visitor: Visitors, item: int) -> Reasons:
        items, history = self._scores.items, visitor.main
        name = path_name(self._graph, self._relation)
        scores = items[history.rows] @ items[item]
        return Reasons(
            [
                Part(name, float(score), history.node_type, int(row))
                for row, score in zip(history.rows, scores, strict=True)
            ],
            False,
        )
