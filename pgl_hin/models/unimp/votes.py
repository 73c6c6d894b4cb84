"""What the training labels say about each node, without that node's own label."""

from collections.abc import Iterator, Sequence

import numpy as np

from pgl_hin.base.labeller import Known
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.linalg.sparse import transitions
from pgl_hin.models.unimp.propagation import Averager, MetaPath

_MOST_TRIPS = 12
_FOLDS = 5
_DAMPING = 0.9
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 30
_MOST_WORK = 1 << 29  # Of edges by classes by rounds.


def best_round_trips(averager: Averager, train: Known) -> list[MetaPath]:
    """The round trips whose votes agree best with the training labels."""
    trips = averager.round_trips()
    if len(trips) <= _MOST_TRIPS:
        return trips
    truth, agreements = train.labels - train.labels.mean(axis=0), []
    for cast in votes(averager, train, trips, rounds=0, held_out=True):
        own = cast[train.rows]
        agreements.append(np.vdot(own, truth) / (np.linalg.norm(own) + 0.01))
    return [trips[number] for number in np.argsort(agreements, kind="stable")[-_MOST_TRIPS:]]


def rounds_for(averager: Averager, train: Known) -> int:
    """How long labels must spread. The fewer they are, the farther away is the nearest one."""
    wanted = round(4 * (averager.count / len(train.rows)) ** 0.5)
    affordable = _MOST_WORK // max(averager.graph.num_edges() * train.labels.shape[1], 1)
    return max(min(wanted, affordable, _MOST_ROUNDS), _LEAST_ROUNDS)


def votes(
    averager: Averager, train: Known, trips: Sequence[MetaPath], rounds: int, held_out: bool
) -> Iterator[np.ndarray]:
    """Nodes by classes: for each round trip, and then for label propagation if there are `rounds`.

    Label propagation leaves a training node's own label out only with `held_out`.
    """
    # The last column counts the labels that reach a node.
    labels = np.zeros((averager.count, train.labels.shape[1] + 1), np.float32)
    labels[train.rows, :-1] = train.labels - train.labels.sum(axis=0) / max(len(train.rows), 1)
    labels[train.rows, -1] = 1
    for trip in trips:
        heard = averager.without_returns(trip, labels)
        # More labels give a stronger vote, as the root of their share.
        yield heard[:, :-1] / np.sqrt(heard[:, -1:].clip(0) + 1e-4)
    if rounds:
        yield _propagated(averager, labels, train.rows if held_out else train.rows[:0], rounds)


def _propagated(
    averager: Averager, labels: np.ndarray, held_out: np.ndarray, rounds: int
) -> np.ndarray:
    """Each node's mean label under personalised PageRank. `held_out` rows are hidden by folds."""
    links, span = averager.graph.square_matrix(), averager.graph.span(averager.target)
    walk = (_DAMPING * transitions(links.maximum(links.T))).astype(np.float32)

    def spread(start: np.ndarray) -> np.ndarray:
        state = averager.graph.by_index({averager.target: start})
        for _ in range(rounds):
            state = multiply(walk, state, averager.threads)
            state[span] += start
        return np.asarray(state[span, :-1] / state[span, -1:].clip(1e-30))

    result = spread(labels)
    for fold in range(min(_FOLDS, len(held_out))):
        hidden, others = held_out[fold::_FOLDS], labels.copy()
        others[hidden] = 0
        result[hidden] = spread(others)[hidden]
    return result
