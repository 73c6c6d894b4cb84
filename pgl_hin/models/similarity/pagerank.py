"""Personalised PageRank over all relations."""

from dataclasses import KW_ONLY
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from pgl_hin.base.scores import Scores
from pgl_hin.core.settings import settings
from pgl_hin.linalg.sparse import transitions
from pgl_hin.linalg.sweeps import Sweep
from pgl_hin.models.similarity.reach import GraphReach
from pgl_hin.models.similarity.whole_graph import Measure, WholeGraphMeasure

_TOLERANCE = 1e-6


@settings
class PersonalisedPageRank(WholeGraphMeasure):
    """Scores a node by how often a walk that keeps restarting at the query is there.

    The scores solve `x = damping * T'x + (1 - damping) e`, where T holds the transition
    probabilities over all relations and e marks the query. They favour well-connected nodes near
    the query, of any type.

    Parameters
    ----------
    damping : float
        The probability that a walk goes on, rather than back to the query.
    directed : bool
        Whether walks keep to the direction of one-way edges, and end where none leads on. By
        default they follow every edge both ways.

    Example
    -------
    >>> from pgl_hin import HeteroGraph
    >>> bought = ["ann", "ann", "bo", "bo", "cy"], ["tea", "cup", "tea", "saw", "saw"]
    >>> g = HeteroGraph.from_edges({("user", "item"): bought})
    >>> PersonalisedPageRank().fit(g).most_similar(["ann"])[0].tolist()
    [['bo', 'cy']]
    """

    name: ClassVar[str] = "personalised_pagerank"

    _: KW_ONLY
    damping: Annotated[float, Field(gt=0, le=0.999)] = 0.85
    """The probability that a walk goes on, rather than back to the query."""

    def _measure(self, transposed: bool = False) -> Measure:
        """Transposed, it gives the marked node's score in the walk from each node."""
        edges, damping = self._edges(), self.damping
        steps = (damping * transitions(edges)).astype(np.float32)
        spread = Sweep(steps if transposed else steps.T)
        # A walk on symmetric weights has real eigenvalues, which allows a faster iteration.
        symmetric = not self.directed or not (edges != edges.T).nnz

        def from_each(marks: np.ndarray) -> np.ndarray:
            return spread.fixed_point(marks * (1 - damping), damping, _TOLERANCE, real=symmetric)

        return from_each

    def _lets_vote(self, relation: tuple[str, ...]) -> bool:
        return False

    def _reach(self, relation: tuple[str, ...], voting: bool) -> GraphReach:
        """After its first step, a walk scores like one that began where that step led."""
        measure, damping = self._cache.get("measure", self._measure), np.float32(self.damping)

        def backwards(marks: np.ndarray) -> np.ndarray:
            return self._cache.get("transposed", lambda: self._measure(True))(damping * marks)

        own = self.graph_, relation, relation[-1], self._edges()
        return GraphReach(*own, lambda steps: measure(damping * steps), backwards)

    def _require_directions(self, src: str, dst: str) -> None:
        sources, destinations = self._ends()
        if src not in sources:
            raise self._one_way_error(f"none leads away from a {src}")
        if dst not in destinations:
            raise self._one_way_error(f"none leads to a {dst}")

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """The walk's own scores. It follows every relation, whichever one is asked about."""
        src, dst = relation[0], relation[-1]
        scores = self.similarity_scores(src, dst)
        if self.directed and len(self.graph_.relations) == 1 and dst not in self._ends().sources:
            raise self._one_way_error(f"a walk ends at the {dst} nodes that a {src} already has")
        return scores
