"""The linear model that the network corrects, so that it starts from a good answer.

It weighs a ridge regression on the propagated inputs, and the votes of the training labels. In
training, each node gets the scores that it would have if its own label were unknown.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pgl_hin.base.labeller import Known
from pgl_hin.core import storage
from pgl_hin.features.paths import Path as Trip
from pgl_hin.features.paths import Propagator
from pgl_hin.linalg.logistic import logits_of, losses_of, probabilities_of
from pgl_hin.models.unimp.ridge import ridge
from pgl_hin.models.unimp.votes import best_round_trips, rounds_for, votes

_WEIGHTS, _VOTES = "linear.npy", "linear.json"
_MOST_CELLS = 1 << 18  # Of nodes by classes. A few gains need no more.
# These are the precisions of Gaussian priors, which keep the gains finite on separable classes.
_RIDGE_PRECISION, _VOTE_PRECISION, _SHIFT_PRECISION = 0.02, 10.0, 1.0
# Full confidence would leave the network hardly any gradient to learn from.
_CONFIDENCE = 0.8


@dataclass(frozen=True)
class LinearModel:
    weights: np.ndarray
    """The propagated columns by the classes, with a last row of biases."""
    trips: list[Trip] = field(default_factory=list)
    rounds: int = 0
    gains: list[float] = field(default_factory=list)
    """The weight of each of the `votes` for those trips and rounds."""

    @classmethod
    def fit(
        cls,
        propagator: Propagator,
        propagated: np.ndarray,
        train: Known,
        multi_label: bool,
        vote: bool,
    ) -> tuple["LinearModel", np.ndarray]:
        """The model, and the training nodes' held-out logits. Labels have a say only if `vote`."""
        rows = propagated[train.rows]
        regression = ridge(rows, train.labels)
        trips = best_round_trips(propagator, train) if vote else []
        rounds = rounds_for(propagator, train) if vote else 0
        cast = (each[train.rows] for each in votes(propagator, train, trips, rounds, held_out=True))
        scores = np.stack([regression.held_out, *cast], axis=2)
        frequencies = (train.labels.sum(axis=0) + 1) / (len(rows) + 2)
        prior = logits_of(frequencies, multi_label)
        every = 1 + train.labels.size // _MOST_CELLS
        gains, shifts = _calibration(scores[::every], train.labels[::every], prior, multi_label)
        gains, biases = (_CONFIDENCE * gains).astype(np.float32), prior + _CONFIDENCE * shifts
        weights = gains[0] * regression.weights
        weights = np.vstack([weights, biases - rows.mean(axis=0) @ weights], dtype=np.float32)
        held_out = (scores @ gains + biases).astype(np.float32)
        return cls(weights, trips, rounds, gains[1:].tolist()), held_out

    def logits(self, propagator: Propagator, propagated: np.ndarray, train: Known) -> np.ndarray:
        """For every node of the labelled type."""
        logits = propagated @ self.weights[:-1]
        logits += self.weights[-1]
        cast = votes(propagator, train, self.trips, self.rounds, held_out=False)
        for gain, each in zip(self.gains, cast, strict=True):
            logits += np.float32(gain) * each
        return np.asarray(logits)

    def write(self, folder: Path) -> None:
        np.save(folder / _WEIGHTS, self.weights)
        described = {"trips": self.trips, "rounds": self.rounds, "gains": self.gains}
        storage.write_json(folder / _VOTES, described)

    @classmethod
    def read(cls, folder: Path) -> "LinearModel":
        described = storage.read_json(folder / _VOTES)
        trips = [tuple(trip) for trip in described["trips"]]
        weights = storage.map_array(folder / _WEIGHTS)
        return cls(weights, trips, described["rounds"], described["gains"])


def _calibration(
    scores: np.ndarray, labels: np.ndarray, prior: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The gains, none below 0, and shifts that make `scores @ gains + prior + shifts` likeliest."""
    from scipy.optimize import minimize

    _, classes, count = scores.shape
    # The floor keeps a vote that holds nothing but rounding errors from being scaled up.
    sizes = np.sqrt(np.square(scores).mean(axis=(0, 1), dtype=np.float64)) + 0.01
    sizes[0] = 1
    columns = (scores / sizes).reshape(-1, count)
    precisions = np.repeat(
        [_RIDGE_PRECISION, _VOTE_PRECISION, _SHIFT_PRECISION], [1, count - 1, classes]
    )

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (columns @ point[:count]).reshape(labels.shape) + prior + point[count:]
        loss = losses_of(logits, labels, multi_label).sum()
        errors = probabilities_of(logits, multi_label) - labels
        gradient = np.append(errors.ravel() @ columns, errors.sum(axis=0))
        return loss + precisions @ point**2 / 2, gradient + precisions * point

    bounds = [(0, None)] * count + [(None, None)] * classes
    start = np.zeros(len(precisions))
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-12).x
    return found[:count] / sizes, found[count:]
