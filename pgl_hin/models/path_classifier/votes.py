"""Votes for each node and class: from its views, and from the nodes that its paths lead back to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgl_hin.base.labeller import Known
from pgl_hin.features.diffusion import Hop, counted_labels, diffuse, mean_of, z_scores_of
from pgl_hin.features.paths import Blocks, Path, Propagator
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.models.path_classifier.views import View

VIEW = "view"
"""One view's part of the regression."""
REGRESSION = "regression"
DIFFUSED = "diffused"
"""Label propagation over the whole graph."""
SMOOTHED = "smoothed"
"""Along a round trip, the mean of the labels, and of the regression where there is no label."""
LOG_LIFT = "log lift"
"""The logarithm of that mean over the class's share, which suits votes that multiply."""
BY_DEGREE = "by degree"
"""The same mean, in which a node with more edges, and so more evidence, counts more."""
ERRORS = "errors"
"""Along a round trip, the mean of the regression's errors on the labels."""
LABELS = "labels"
"""Along a round trip, the sum of the labels over the root of their count, as in a z-score."""


_LEAST_LIFT = 0.1
_MOST_ROUND_TRIPS, _MOST_TRIP_HOPS, _MOST_OPEN_TRIPS = 16, 4, 1000
_DIFFUSION_ROUNDS, _DIFFUSION_DAMPING = 10, 0.85


class Voter(NamedTuple):
    kind: str
    path: Path = ()
    source: str = ""


def round_trips(propagator: Propagator, useful: Sequence[Path]) -> list[Path]:
    """The shortest paths that lead back, between the pairs of types that `useful` ones join."""
    pairs = [frozenset((step.src, step.dst)) for step in propagator.steps]
    joined = dict.fromkeys(pairs[number] for path in useful for number in path)
    ranks = {pair: rank for rank, pair in enumerate(joined)}
    step_ranks = {number: ranks[pair] for number, pair in enumerate(pairs) if pair in ranks}
    trips: list[Path] = []
    ways: list[Path] = [()]
    for _ in range(_MOST_TRIP_HOPS):
        ways = [way for way in propagator.onward(*ways) if way[-1] in step_ranks]
        ways.sort(key=lambda way: sum(step_ranks[number] for number in way))
        del ways[_MOST_OPEN_TRIPS:]
        trips += [way for way in ways if propagator.end(way) == propagator.target]
    return trips[:_MOST_ROUND_TRIPS]


def voters_of(views: Sequence[View], trips: Sequence[Path]) -> list[Voter]:
    return [
        Voter(REGRESSION),
        Voter(DIFFUSED),
        *(Voter(VIEW, *view) for view in views),
        *(
            Voter(kind, trip)
            for kind in (SMOOTHED, LOG_LIFT, BY_DEGREE, ERRORS, LABELS)
            for trip in trips
        ),
    ]


@dataclass
class Ballot:
    """All that the votes on one graph come from."""

    propagator: Propagator
    blocks: Blocks
    voters: Sequence[Voter]
    train: Known
    class_shares: np.ndarray

    def view_scores(self, coefficients: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """What each view adds to the regression, before its mean is taken off."""
        views = (voter for voter in self.voters if voter.kind == VIEW)
        for view, values in zip(views, coefficients, strict=True):
            data = self.blocks[self.propagator.end(view.path)].get(view.source)
            at_end = values if data is None else multiply(data, values, self.propagator.threads)
            yield self.propagator.pull(view.path, at_end)

    def has_views(self) -> Iterator[np.ndarray]:
        """For each view, the nodes for which its score means something.

        A node from which the path cannot be walked counts as average, unless training has seen
        such nodes and so knows what that says.
        """
        for view in (voter for voter in self.voters if voter.kind == VIEW):
            ends = self.propagator.graph.num_nodes(self.propagator.end(view.path))
            walks = self.propagator.pull(view.path, np.ones((ends, 1), np.float32)) > 0
            yield walks | (not walks[self.train.rows].all())

    def votes(
        self, view_scores: Iterator[np.ndarray], visible: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each voter's position, and its votes as nodes by folds by classes.

        `visible` is training nodes by folds. A fold's votes depend on no label that it hides.
        """
        position = {voter: number for number, voter in enumerate(self.voters)}
        shape = self.propagator.count, visible.shape[1], len(self.class_shares)
        scores = np.zeros(shape, np.float32)
        views = (voter for voter in self.voters if voter.kind == VIEW)
        for view, own in zip(views, view_scores, strict=True):
            scores += own.reshape(shape)
            yield position[view], own.reshape(shape)
        yield position[Voter(REGRESSION)], scores

        rows, shown = self.train.rows, visible[:, :, None]
        labels = np.empty((*shape[:2], shape[2] + 1), np.float32)
        for fold, own in enumerate(visible.T):
            labels[:, fold] = counted_labels(
                shape[0], rows[own], self.train.labels[own], self.class_shares
            )
        spread = self._diffused(labels.reshape(shape[0], -1)).reshape(labels.shape)
        yield position[Voter(DIFFUSED)], mean_of(spread)

        trips = [voter.path for voter in self.voters if voter.kind == SMOOTHED]
        for trip, pulled in self.propagator.pull_each(trips, labels.reshape(shape[0], -1)):
            yield position[Voter(LABELS, trip)], z_scores_of(pulled.reshape(labels.shape))

        errors = np.zeros(shape, np.float32)
        errors[rows] = labels[rows, :, :-1] - shown * scores[rows]
        for trip, pulled in self.propagator.pull_each(trips, errors.reshape(shape[0], -1)):
            yield position[Voter(ERRORS, trip)], pulled.reshape(shape)

        beliefs = (scores + errors).reshape(shape[0], -1)
        for trip, pulled in self.propagator.pull_each(trips, beliefs):
            yield position[Voter(SMOOTHED, trip)], pulled.reshape(shape)
            lift = (1 + pulled.reshape(shape) / self.class_shares).clip(0)
            yield position[Voter(LOG_LIFT, trip)], np.log(lift + _LEAST_LIFT)

        trust = np.sqrt(self._degrees(), dtype=np.float32)[:, None]
        trusted = trust * np.column_stack([beliefs, np.ones_like(trust)])
        for trip, pulled in self.propagator.pull_each(trips, trusted):
            yield position[Voter(BY_DEGREE, trip)], mean_of(pulled).reshape(shape)

    def _diffused(self, values: np.ndarray) -> np.ndarray:
        """Over all relations. Those that leave a type count alike, whatever their size."""
        propagator, hops = self.propagator, []
        for number, step in enumerate(propagator.steps):
            weight = _DIFFUSION_DAMPING / len(propagator.leaving(step.src))
            hops.append(Hop(step.src, step.dst, propagator.matrix(number), weight))
        return diffuse(hops, propagator.target, values, _DIFFUSION_ROUNDS, propagator.threads)

    def _degrees(self) -> np.ndarray:
        """How many edges lead away from each node of the labelled type."""
        degrees = np.zeros(self.propagator.count, np.int64)
        for number in self.propagator.leaving(self.propagator.target):
            degrees += np.diff(self.propagator.matrix(number).indptr)
        return degrees
