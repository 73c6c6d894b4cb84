"""What the training labels say about each node, without that node's own label."""

from collections.abc import Iterator, Sequence

import numpy as np

from pgl_hin.base.labeller import Known
from pgl_hin.features.diffusion import Hop, counted_labels, diffuse, mean_of, z_scores_of
from pgl_hin.features.paths import Path, Propagator, float32_transitions
from pgl_hin.models.unimp.propagation import MOST_LONGER_PATHS

_MOST_TRIPS = 12
_FOLDS = 5
_LEAST_SHARE = 1e-4  # It keeps a vote that rests on hardly any label weak.
_DAMPING = 0.9
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 30
_MOST_WORK = 1 << 29  # Of edges by classes by rounds.


def round_trips(propagator: Propagator) -> list[Path]:
    """The meta-paths of one or two hops that lead back to the labelled type."""
    first = propagator.onward(())
    paths = [*first, *propagator.onward(*first)]
    trips = [path for path in paths if propagator.end(path) == propagator.target]
    # Those that return along the relation that they left by stand first.
    trips.sort(key=lambda trip: len({propagator.steps[number].key for number in trip}))
    return trips[: len(first) + MOST_LONGER_PATHS]


def best_round_trips(propagator: Propagator, train: Known) -> list[Path]:
    """The round trips whose votes agree best with the training labels."""
    trips = round_trips(propagator)
    if len(trips) <= _MOST_TRIPS:
        return trips
    truth, agreements = train.labels - train.labels.mean(axis=0), []
    for cast in votes(propagator, train, trips, rounds=0, held_out=True):
        own = cast[train.rows]
        agreements.append(np.vdot(own, truth) / (np.linalg.norm(own) + 0.01))
    return [trips[number] for number in np.argsort(agreements, kind="stable")[-_MOST_TRIPS:]]


def rounds_for(propagator: Propagator, train: Known) -> int:
    """How long labels must spread. The fewer they are, the farther away is the nearest one."""
    wanted = round(4 * (propagator.count / len(train.rows)) ** 0.5)
    affordable = _MOST_WORK // max(propagator.graph.num_edges() * train.labels.shape[1], 1)
    return max(min(wanted, affordable, _MOST_ROUNDS), _LEAST_ROUNDS)


def votes(
    propagator: Propagator, train: Known, trips: Sequence[Path], rounds: int, held_out: bool
) -> Iterator[np.ndarray]:
    """Nodes by classes: for each round trip, and then for label propagation if there are `rounds`.

    Label propagation leaves a training node's own label out only with `held_out`.
    """
    class_shares = train.labels.sum(axis=0) / max(len(train.rows), 1)
    labels = counted_labels(propagator.count, train.rows, train.labels, class_shares)
    for trip in trips:
        yield z_scores_of(_without_returns(propagator, trip, labels), _LEAST_SHARE)
    if rounds:
        yield _propagated(propagator, labels, train.rows if held_out else train.rows[:0], rounds)


def _without_returns(propagator: Propagator, trip: Path, values: np.ndarray) -> np.ndarray:
    """The average along one or two hops, less the walks that end where they began."""
    if not propagator.can_follow(trip):
        return np.zeros_like(values)
    hops = [propagator.matrix(number) for number in trip]
    returns = hops[0].diagonal() if len(hops) == 1 else hops[0].multiply(hops[1].T).sum(axis=1)
    result = propagator.pull(trip, values)
    result -= returns[:, None] * values
    return result


def _propagated(
    propagator: Propagator, labels: np.ndarray, held_out: np.ndarray, rounds: int
) -> np.ndarray:
    """Each node's mean label under personalised PageRank. `held_out` rows are hidden by folds."""
    graph, span = propagator.graph, propagator.graph.span(propagator.target)
    links = graph.square_matrix()
    # All nodes are one group, in which every edge counts alike and leads both ways.
    walk = [Hop("all", "all", float32_transitions(links.maximum(links.T), _DAMPING))]
    del links

    def spread(hidden: np.ndarray) -> np.ndarray:
        start = graph.by_index({propagator.target: labels})
        start[span][hidden] = 0
        return diffuse(walk, "all", start, rounds, propagator.threads)[span]

    result = mean_of(spread(held_out[:0]))
    for fold in range(min(_FOLDS, len(held_out))):
        hidden = held_out[fold::_FOLDS]
        result[hidden] = mean_of(spread(hidden)[hidden])
    return result
