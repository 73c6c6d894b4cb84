"""Logistic regression that gives each voter one weight, shared by all classes."""

from collections.abc import Sequence

import numpy as np

from pgl_hin.linalg.logistic import logits_of, losses_of, probabilities_of
from pgl_hin.models.path_classifier.votes import DIFFUSED, REGRESSION, SMOOTHED, Voter

_MOST_CELLS = 200_000  # of nodes by classes; a few dozen weights need no more
_ROUNDS = 12
_WEIGHT_DEVIATION, _SCALING_DEVIATION = 0.3, 0.05
_MOST_SCALED_CLASSES = 12


def weigh(
    votes: np.ndarray,
    labels: np.ndarray,
    voters: Sequence[Voter],
    class_shares: np.ndarray,
    multi_label: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The voters' weights and the classes' biases. `votes` is nodes by classes by voters.

    With very few labels the prior stands, which is the regression plus the propagated labels.
    """
    every = 1 + labels.size // _MOST_CELLS
    votes, labels = votes[::every], labels[::every]
    sizes = np.sqrt(np.einsum("ncv,ncv->v", votes, votes) / max(labels.size, 1))
    sizes = np.where(sizes > 1e-12, sizes, 1).astype(np.float32)
    kinds = np.array([voter.kind for voter in voters])
    groups = np.unique(kinds, return_inverse=True)[1]
    trusted = np.isin(kinds, [REGRESSION, DIFFUSED, SMOOTHED])
    shares = class_shares.clip(1e-4, 1 - 1e-4)
    base_rates = logits_of(shares, multi_label)
    prior = np.append(0.5 * trusted / np.bincount(groups)[groups], base_rates)
    weights, biases = _bayesian_logistic(
        votes / sizes, labels, groups, prior, _WEIGHT_DEVIATION, multi_label
    )
    return weights / sizes, biases


def calibrate(
    logits: np.ndarray, labels: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Matrix scaling (Guo et al., ICML 2017): `logits @ matrix + offsets` is better calibrated.

    It learns which classes are mistaken for which. Many classes are left as they are.
    """
    classes = labels.shape[1]
    identity = np.eye(classes, dtype=np.float32)
    if classes > _MOST_SCALED_CLASSES:
        return identity, np.zeros(classes, np.float32)
    every = 1 + labels.size // _MOST_CELLS
    logits, labels = logits[::every], labels[::every]
    # Entry (a, b) of the matrix is a voter that gives the logit of a to the class b.
    votes = np.einsum("na,cb->ncab", logits, identity).reshape(len(logits), classes, classes**2)
    groups, prior = identity.ravel().astype(int), np.append(identity, np.zeros(classes))
    entries, offsets = _bayesian_logistic(
        votes, labels, groups, prior, _SCALING_DEVIATION, multi_label
    )
    return entries.reshape(classes, classes), offsets


def _bayesian_logistic(
    votes: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    prior: np.ndarray,
    deviation: float,
    multi_label: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method for the weights and the biases, which have Gaussian priors around `prior`.

    The width of each group of weights, and that of the biases, starts at `deviation` and is learnt
    from Laplace's approximation of the evidence. A group that only adds noise stays near its prior.
    """
    count = len(groups)
    groups = np.append(groups, [groups.max() + 1] * labels.shape[1])
    precisions = np.full(len(groups), deviation**-2)

    def logits_at(point: np.ndarray) -> np.ndarray:
        weighed = votes.reshape(-1, count) @ point[:count].astype(np.float32)
        return np.asarray(weighed.reshape(labels.shape) + point[count:])

    def cost_at(point: np.ndarray) -> float:
        penalty = precisions @ (point - prior) ** 2 / 2
        return float(losses_of(logits_at(point), labels, multi_label).sum() + penalty)

    point = prior
    for _ in range(_ROUNDS if len(labels) else 0):
        gradient, hessian = _derivatives(votes, logits_at(point), labels, multi_label)
        covariance = np.linalg.inv(hessian + np.diag(precisions))
        step, cost = covariance @ (gradient + precisions * (point - prior)), cost_at(point)
        while cost_at(point - step) > cost and np.abs(step).max() > 1e-4:
            step /= 2
        point = point - step
        # MacKay's update, with one imagined weight of the first width to steady it.
        determined = np.bincount(groups, 1 - precisions * covariance.diagonal())
        moved = np.bincount(groups, (point - prior) ** 2)
        precisions = ((determined + 1) / (moved + deviation**2))[groups]
    return point[:count].astype(np.float32), point[count:].astype(np.float32)


def _derivatives(
    votes: np.ndarray, logits: np.ndarray, labels: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Hessian of the summed loss, by the weights and then the biases."""
    probabilities = probabilities_of(logits, multi_label)
    errors, flat = probabilities - labels, votes.reshape(-1, votes.shape[2])
    gradient = np.append(errors.ravel().astype(np.float32) @ flat, errors.sum(axis=0))
    curvature = probabilities * (1 - probabilities) if multi_label else probabilities
    by_biases = np.diag(curvature.sum(axis=0))
    if not multi_label:  # only a vote's distance from its expected value moves a softmax
        votes = votes - probabilities.astype(np.float32)[:, None, :] @ votes
        flat = votes.reshape(flat.shape)
        by_biases -= probabilities.T @ probabilities
    weighted = votes * curvature.astype(np.float32)[:, :, None]
    by_weights, mixed = weighted.reshape(flat.shape).T @ flat, weighted.sum(axis=0)
    return gradient, np.block([[by_weights, mixed.T], [mixed, by_biases]])
