"""Scores for a visitor from any model at all: those of the users with the most similar history."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgl_hin.base.cache import Cache
from pgl_hin.base.scores import Scores
from pgl_hin.base.visitors import History, Part, Reasons, Visitors, path_name
from pgl_hin.graph import HeteroGraph
from pgl_hin.linalg.sparse import inverse, scaled, shares
from pgl_hin.linalg.top_k import top_k

_PEERS = 20


@dataclass
class _Lent:
    """Each query's scores are a weighted mean of some users' scores."""

    scores: Scores
    peers: sparse.csr_array
    eligible: np.ndarray

    def of_peers(self, query: int) -> tuple[np.ndarray, np.ndarray]:
        """The query's peers, and their scores. One who has none for an item gives their lowest."""
        own = self.peers.indices[self.peers.indptr[query] : self.peers.indptr[query + 1]]
        block = self.scores.block(own)
        answered = block > -np.inf
        lowest = block.min(axis=1, where=answered, initial=0, keepdims=True)
        return own, np.where(answered.any(axis=0), np.maximum(block, lowest), block)

    def block(self, rows: np.ndarray) -> np.ndarray:
        total = np.full((len(rows), len(self.eligible)), -np.inf, np.float32)
        for position, query in enumerate(rows):
            weights = self.peers.data[self.peers.indptr[query] : self.peers.indptr[query + 1]]
            if len(weights):
                total[position] = (weights[:, None] * self.of_peers(query)[1]).sum(axis=0)
        return total


class LikeUsers:
    """Finds a visitor's peers by the cosine of their histories, in which rare nodes count more."""

    def __init__(
        self, graph: HeteroGraph, relation: tuple[str, ...], scores: Scores, known: np.ndarray
    ) -> None:
        self._graph, self._relation, self._scores, self._known = graph, relation, scores, known
        self._cache = Cache()

    def _holders(self, relation: tuple[str, ...]) -> sparse.csr_array:
        """Nodes by users: what a node in a visitor's history adds to their likeness to a user."""

        def build() -> sparse.csr_array:
            edges = (self._graph.adjacency(relation) > 0).astype(np.float32)
            rarity = np.log1p(edges.shape[0] * inverse(edges.sum(axis=0)))
            lengths = np.sqrt(edges @ rarity**2)
            return scaled(edges, inverse(lengths) * self._known, rarity**2).T.tocsr()

        return self._cache.get(relation, build)

    def _behaviours(self, visitors: Visitors) -> list[tuple[str, History, sparse.csr_array]]:
        src, main = self._relation[0], path_name(self._graph, self._relation)
        found = [(main, visitors.main, self._holders(self._relation))]
        for name, history in visitors.others.items():
            found.append((name, history, self._holders((src, name, history.node_type))))
        return found

    def _likeness(self, visitors: Visitors) -> sparse.csr_array:
        first, *rest = (
            own.matrix(None) @ holders for _, own, holders in self._behaviours(visitors)
        )
        return sum(rest, first)

    def peers(self, visitors: Visitors, count: int = _PEERS) -> sparse.csr_array:
        """Visitors by users: the weights of each visitor's peers, which add up to 1."""
        likeness, peers = (
            self._likeness(visitors),
            sparse.lil_array((len(visitors), len(self._known))),
        )
        for row in range(len(visitors)):
            own = slice(likeness.indptr[row], likeness.indptr[row + 1])
            if values := min(count, np.count_nonzero(likeness.data[own])):
                (places,), (best,) = top_k(likeness.data[None, own], values)
                peers[row, likeness.indices[own][places]] = shares(best, 0)
        return peers.tocsr().astype(np.float32)

    def scores(self, visitors: Visitors) -> _Lent:
        return _Lent(self._scores, self.peers(visitors), self._scores.eligible)

    def reasons(self, visitor: Visitors, item: int) -> Reasons:
        """Each peer's part of the score is shared among the nodes that made them a peer.

        A peer counts for as much as they like the item more than their usual one. The parts are
        evidence, since the peers would be others without one of those nodes.
        """
        lent = self.scores(visitor)
        if not lent.peers.nnz:
            return Reasons([], False)
        peers, block = lent.of_peers(0)
        if block[0, item] == -np.inf:
            return Reasons([], False)
        usual = np.median(block[:, block[0] > -np.inf], axis=1)
        lifts = lent.peers.data * (block[:, item] - usual)
        lifts = lifts * inverse(self._likeness(visitor)[:, peers].toarray()[0])
        parts = []
        for name, history, holders in self._behaviours(visitor):
            rows = history.matrix(None).indices
            own = holders[rows][:, peers] @ lifts
            parts += [
                Part(name, float(score), history.node_type, int(row))
                for row, score in zip(rows, own, strict=True)
            ]
        return Reasons(parts, False)
