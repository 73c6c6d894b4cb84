"""A visitor's query vector, from a regression of the known users' vectors on their histories.

The mean of a history's item vectors is a poor query: it lacks the length and the direction that
the model gave its users. The regression learns both, whatever the model's objective was.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.base.cache import Cache
from pgl_hin.base.scores import Factors
from pgl_hin.base.visitors import History, Part, Reasons, Visitors, path_name, usual_weight
from pgl_hin.graph import HeteroGraph
from pgl_hin.linalg.sparse import inverse, transitions

_MOST_USERS = 20_000
_RIDGE = 0.1
# One item says less of a taste than many do, so a history of n items gets this much more over n.
_RIDGE_OF_ONE_ITEM = 6.0


class _Events(NamedTuple):
    """Histories in which a node comes once."""

    owners: np.ndarray
    rows: np.ndarray
    shares: np.ndarray
    """Each visitor's add up to 1."""
    gains: np.ndarray
    """For each visitor, how far each principal direction of their history is followed."""
    trust: np.ndarray
    """For each visitor, the variance of the users' vectors that such a history explains."""


class _Regression:
    """Ridge regression from the mean vector of the nodes in one relation to the query vector."""

    def __init__(
        self,
        edges: sparse.csr_array,
        queries: np.ndarray,
        features: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._features, self._usual = features, usual_weight(edges)
        edges = sparse.csr_array(
            (self._damped(edges.data), edges.indices, edges.indptr), edges.shape
        )
        active = np.flatnonzero(edges.sum(axis=1) > 0)
        edges, queries = transitions(edges[active]), queries[active].astype(float)
        used, count = np.unique(edges.indices), max(len(active), 1)
        means = edges[:, used] @ features(used)
        self._centre = means.sum(axis=0) / count
        means -= self._centre
        variances, self._directions = np.linalg.eigh(means.T @ means / count)
        self._variances = variances.clip(0)
        self._level = max(self._variances.mean(), 1e-12 * (self._centre**2).mean(), 1e-30)
        self._covariances = self._directions.T @ (means.T @ queries) / count
        self._strengths = (self._covariances**2).sum(axis=1)

    def _damped(self, weights: np.ndarray) -> np.ndarray:
        """A thousand plays of one song must not drown the rest of a history."""
        return np.asarray(np.log1p(weights / self._usual))

    def events(self, history: History) -> _Events:
        (owners, rows, weights), count = history.entries(self._usual), history.shape[0]
        weights = self._damped(weights)
        shares = weights * inverse(np.bincount(owners, weights, count))[owners]
        one_over_size = np.bincount(owners, shares**2, count)
        ridge = self._level * (_RIDGE + _RIDGE_OF_ONE_ITEM * one_over_size)
        gains = (one_over_size > 0)[:, None] / (self._variances + ridge[:, None])
        return _Events(owners, rows, shares, gains, gains @ self._strengths)

    def shifts(self, events: _Events) -> np.ndarray:
        """How far each visitor's vector lies from that of the mean user."""
        means = np.zeros_like(events.gains)
        if len(events.rows):
            present, starts = np.unique(events.owners, return_index=True)
            weighted = self._features(events.rows) * events.shares[:, None]
            means[present] = np.add.reduceat(weighted, starts) - self._centre
        return np.asarray((means @ self._directions * events.gains) @ self._covariances)

    def parts(self, events: _Events, item: np.ndarray) -> np.ndarray:
        """What each event of a single visitor adds to the product with an item's vector."""
        slope = self._directions @ (events.gains[0] * (self._covariances @ item))
        return np.asarray((self._features(events.rows) - self._centre) @ slope * events.shares)


class FoldIn:
    """Each relation in a history makes its own estimate, and the more telling ones count more."""

    def __init__(
        self, graph: HeteroGraph, relation: tuple[str, ...], scores: Factors, known: np.ndarray
    ) -> None:
        self._graph, self._relation, self._scores, self._known = graph, relation, scores, known
        users = np.flatnonzero(known)
        self._users = users[:: 1 + len(users) // _MOST_USERS]
        self._mean_user = scores.queries(self._users).sum(axis=0) / max(len(self._users), 1)
        self._path, self._cache = path_name(graph, relation), Cache()

    def _item_vectors(self, rows: np.ndarray) -> np.ndarray:
        items, scale = self._scores.items[rows], self._scores.scale
        return np.asarray(items if scale is None else items * scale[rows, None])

    def _regression(self, relation: tuple[str, ...]) -> _Regression:
        def build() -> _Regression:
            edges, features = self._graph.adjacency(relation), self._item_vectors
            if relation[-1] != self._relation[-1]:
                # A node that is no item stands for the mean of the users who have it.
                users = np.flatnonzero(self._known)
                holders = transitions(edges[users].T.tocsr()).astype(np.float32)
                shifts = holders @ (self._scores.queries(users) - self._mean_user)
                features = shifts.__getitem__
            return _Regression(edges[self._users], self._scores.queries(self._users), features)

        return self._cache.get(relation, build)

    def _estimates(
        self, visitors: Visitors
    ) -> list[tuple[str, str, _Regression, _Events, np.ndarray]]:
        """For each relation: its name, node type, regression, events, and share of each visitor."""
        histories = [(self._path, self._relation, visitors.main)]
        for name, history in visitors.others.items():
            histories.append((name, (self._relation[0], name, history.node_type), history))
        found = []
        for name, relation, history in histories:
            if len(rows := history.rows):
                if history.node_type == self._relation[-1]:
                    history = history.only(
                        self._scores.eligible[rows]
                    )  # The others have no vector.
                regression = self._regression(relation)
                found.append((name, history.node_type, regression, regression.events(history)))
        scale = inverse(sum((events.trust for *_, events in found), np.zeros(len(visitors))))
        return [(*each, each[-1].trust * scale) for each in found]

    def scores(self, visitors: Visitors) -> Factors:
        vectors = np.tile(self._mean_user, (len(visitors), 1)).astype(np.float32)
        for _, _, regression, events, share in self._estimates(visitors):
            vectors += share[:, None] * regression.shifts(events)
        return self._scores.asked_by(vectors)

    def _usual_score(self) -> float:
        """The mean user's mean score over all edges. It is alike for all items, so no reason."""
        scores = self._scores.asked_by(self._mean_user[None]).block(np.array([0]))[0]
        scores = scores[self._graph.adjacency(self._relation).indices]
        return float(scores[scores > -np.inf].sum() / max(np.isfinite(scores).sum(), 1))

    def reasons(self, visitor: Visitors, item: int) -> Reasons:
        """Popularity is how much more the mean user likes the item than a usual one."""
        (vector,), bias = self._item_vectors(np.array([item])), self._scores.bias
        general = self._mean_user @ vector + (0 if bias is None else bias[item])
        level = self._cache.get("level", self._usual_score)
        parts = [Part("", level), Part("popularity", general - level)]
        for name, node_type, regression, events, share in self._estimates(visitor):
            scores = share[0] * regression.parts(events, vector)
            parts += [
                Part(name, score, node_type, row)
                for row, score in zip(events.rows.tolist(), scores.tolist(), strict=True)
            ]
        return Reasons(parts, True)
