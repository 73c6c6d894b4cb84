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
_LEAST_NOISE = 0.002
# A regression pulls its estimate towards the mean user, and so gives popularity too much say.
# This power of the lost length is given back, up to a limit.
_STRETCH, _MOST_STRETCH = 0.75, 10.0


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
    """Regression from the mean vector of a user's nodes in one relation to their query vector.

    The mean of n nodes measures a taste with an error of 1/n times the variance within histories.
    That error is the ridge, so a short history is trusted as far as the data warrants.
    """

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
        edges, vectors = edges[:, used], features(used).astype(float)
        self._centre = edges.sum(axis=0) @ vectors / count
        vectors -= self._centre
        means = edges @ vectors
        between = means.T @ means / count
        total = (vectors.T * edges.sum(axis=0)) @ vectors / count
        # Along `_directions`, the nodes within one history vary by 1, and whole histories by
        # `_variances`.
        floor = max(_LEAST_NOISE * total.diagonal().mean(), 1e-12 * (self._centre**2).mean(), 1e-30)
        within, axes = np.linalg.eigh(total - between)
        whitening = axes / np.sqrt(within.clip(0) + floor)
        variances, axes = np.linalg.eigh(whitening.T @ between @ whitening)
        self._variances, self._directions = variances.clip(0), whitening @ axes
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
        ridge = _LEAST_NOISE + one_over_size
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


class _Estimate(NamedTuple):
    """What one relation says of some visitors."""

    path: str
    node_type: str
    regression: _Regression
    events: _Events
    share: np.ndarray
    """How much it counts for each visitor."""


class FoldIn:
    """Each relation in a history makes its own estimate, and the more telling ones count more."""

    def __init__(
        self, graph: HeteroGraph, relation: tuple[str, ...], scores: Factors, known: np.ndarray
    ) -> None:
        self._graph, self._relation, self._scores, self._known = graph, relation, scores, known
        users = np.flatnonzero(known)
        self._users = users[:: 1 + len(users) // _MOST_USERS]
        queries, count = scores.queries(self._users), max(len(self._users), 1)
        self._mean_user = queries.sum(axis=0) / count
        self._usual_shift = np.linalg.norm(queries - self._mean_user, axis=1).sum() / count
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

    def _estimates(self, visitors: Visitors) -> list[_Estimate]:
        histories = [(self._path, self._relation, visitors.main)]
        for name, history in visitors.others.items():
            histories.append((name, (self._relation[0], name, history.node_type), history))
        found = []
        for name, relation, history in histories:
            if len(rows := history.rows):
                if history.node_type == self._relation[-1]:
                    # An item that the model never reached has no vector.
                    history = history.only(self._scores.eligible[rows])
                regression = self._regression(relation)
                found.append((name, history.node_type, regression, regression.events(history)))
        scale = inverse(sum((events.trust for *_, events in found), np.zeros(len(visitors))))
        return [_Estimate(*each, each[-1].trust * scale) for each in found]

    def _shifts(self, estimates: list[_Estimate], count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each visitor's distance from the mean user, and the factor that it is stretched by."""
        shifts = np.zeros((count, len(self._mean_user)))
        for _, _, regression, events, share in estimates:
            shifts += share[:, None] * regression.shifts(events)
        lost = self._usual_shift * inverse(np.linalg.norm(shifts, axis=1))
        return shifts, (lost**_STRETCH).clip(1, _MOST_STRETCH)

    def scores(self, visitors: Visitors) -> Factors:
        shifts, stretch = self._shifts(self._estimates(visitors), len(visitors))
        vectors = self._mean_user + shifts * stretch[:, None]
        return self._scores.asked_by(vectors.astype(np.float32))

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
        estimates = self._estimates(visitor)
        (stretch,) = self._shifts(estimates, 1)[1]
        for name, node_type, regression, events, share in estimates:
            scores = stretch * share[0] * regression.parts(events, vector)
            parts += [
                Part(name, score, node_type, row)
                for row, score in zip(events.rows.tolist(), scores.tolist(), strict=True)
            ]
        return Reasons(parts, True)
