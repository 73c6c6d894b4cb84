"""A measure's link scores for visitors, by the same rules as for the nodes of its graph."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.base.products import Term
from pgl_hin.base.scores import ComputedScores, Scores, without_zeros
from pgl_hin.base.visitors import Part, Reasons, Visitors, path_name, usual_weight
from pgl_hin.graph import HeteroGraph
from pgl_hin.linalg.top_k import top_k
from pgl_hin.models.similarity.reach import Reach


@dataclass
class ByReach:
    """The measure scores the items itself, or else the users, of whom the nearest then vote."""

    reach: Reach
    eligible: np.ndarray
    votes: Term | None
    """It starts from a known user's peers, and its right side holds every user's votes."""
    peers: int

    def _peers(self, likeness: np.ndarray, users: np.ndarray) -> sparse.csr_array:
        known = np.flatnonzero(users >= 0)
        likeness[known, users[known]] = 0
        found, scores = top_k(without_zeros(likeness), min(self.peers, likeness.shape[1]))
        askers, ranks = np.nonzero(found >= 0)
        entries = scores[askers, ranks], (askers, found[askers, ranks])
        return sparse.csr_array(entries, shape=likeness.shape)

    def scores(self, visitors: Visitors, otherwise: Callable[[], Scores]) -> Scores:
        """`otherwise` serves the visitors whose history holds nothing that the measure follows."""
        block, started = self.reach.scores(visitors)
        others = None if started.all() else otherwise()

        def compute(rows: np.ndarray) -> np.ndarray:
            scores = block(rows)
            if self.votes:
                scores = (self._peers(scores, visitors.users[rows]) @ self.votes.right).toarray()
            scores = without_zeros(scores * self.eligible).astype(np.float32, copy=False)
            if others:
                scores[~started[rows]] = others.block(rows[~started[rows]])
            return scores

        return ComputedScores(compute, self.eligible)

    def reasons(self, visitor: Visitors, item: int) -> Reasons | None:
        block, started = self.reach.scores(visitor)
        if not started[0]:
            return None
        targets = (np.arange(len(self.eligible)) == item).astype(np.float32)
        if self.votes:
            if visitor.has_events:
                peers = self._peers(block(np.array([0])), visitor.users)
            else:
                peers = self.votes.starts(visitor.users)
            targets = (peers.toarray()[0] > 0) * (self.votes.right @ targets)
        return Reasons(self.reach.parts(visitor, targets), True)


class ByItems:
    """Each of the asker's items votes for its own peers."""

    def __init__(self, graph: HeteroGraph, relation: tuple[str, ...], peers: sparse.csr_array):
        self._graph, self._relation, self._peers = graph, relation, peers
        self._usual = usual_weight(graph.adjacency(relation))

    def _items(self, visitors: Visitors) -> sparse.csr_array:
        """The items of the relation itself. A visitor who has none takes those of any other."""
        strangers = visitors.with_own_edges(self._graph, self._relation)
        items = strangers.main.matrix(self._usual)
        lacking = sparse.diags_array((np.diff(items.indptr) == 0).astype(np.float32))
        for history in strangers.others.values():
            if history.node_type == self._relation[-1]:
                items = items + lacking @ history.matrix(None)
        return sparse.csr_array(items)

    def scores(self, visitors: Visitors, otherwise: Callable[[], Scores]) -> Scores:
        items, eligible = self._items(visitors), np.ones(self._peers.shape[1], bool)
        return ComputedScores(
            lambda rows: without_zeros((items[rows] @ self._peers).toarray()), eligible
        )

    def reasons(self, visitor: Visitors, item: int) -> Reasons | None:
        items, path = self._items(visitor), path_name(self._graph, self._relation)
        scores = items.data * self._peers[items.indices][:, [item]].toarray()[:, 0]
        own = zip(items.indices.tolist(), scores.tolist(), strict=True)
        return Reasons([Part(path, score, self._relation[-1], row) for row, score in own], True)
