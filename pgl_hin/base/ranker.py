"""Models that rank nodes for a query."""

from typing import Any, ClassVar

import numpy as np

from pgl_hin.base.model import Model
from pgl_hin.base.scores import Scores
from pgl_hin.base.search import Search
from pgl_hin.core.errors import BadInputError


class Ranker(Model):
    """After `fit`, `reached_` says per node type which nodes can be asked about or be answers."""

    saved_arrays: ClassVar[tuple[str, ...]] = ("reached_",)
    unreached_problem: ClassVar[str] = "has no edge on the path, so nothing is like it"

    reached_: dict[str, np.ndarray]

    def similarity_scores(self, src: str, dst: str) -> Scores:
        """How alike nodes are."""
        raise NotImplementedError

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """How likely an edge of `(src, name, dst)` is; for `(src, dst)`, an edge of any name."""
        return self.similarity_scores(relation[0], relation[-1])

    def search(self, scores: Scores, seen: Any = None, same_type: bool = False) -> Search:
        """The exact search over these scores. A model that knows a faster one returns it."""
        return Search(scores, seen, same_type)

    def reasons(self, query: int, answer: int) -> str:
        """Why one row is an answer to another, in words."""
        raise BadInputError(f"{self.name} cannot explain its answers. Use pathsim for that.")

    def most_similar(
        self, ids: Any, k: int = 10, node_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each id, the `k` most similar other nodes of its type: `(ids, scores)`.

        `node_type` defaults to the type where the path starts. Unreached nodes are never answers.
        """
        node_type = node_type or self.answered_types()[0]
        search = self.search(self.similarity_scores(node_type, node_type), same_type=True)
        rows = self.reached_rows(node_type, self.graph_.rows(node_type, ids))
        found, scores = search.best(rows, k)
        return self.graph_.nodes[node_type].ids_at(found), scores

    def reached_rows(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        """The rows, if all of them can be asked about."""
        if len(lost := rows[~self.reached_[node_type][rows]]):
            missing = self.graph_.nodes[node_type].ids_at(lost[:1])[0]
            raise BadInputError(f"The {node_type} {missing!r} {self.unreached_problem}.")
        return rows

    def training_summary(self) -> dict[str, Any]:
        return {"unreached": {t: int((~reached).sum()) for t, reached in self.reached_.items()}}
