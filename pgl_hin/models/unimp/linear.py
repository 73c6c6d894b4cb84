"""The linear scores that the network corrects, so that it starts from a good answer.

They come from ridge regression on the propagated inputs. In training, a node's score is the one
that it would get if its own label were left out, which a closed form gives for all nodes at once.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logit

_PENALTIES = np.geomspace(0.03, 30, 7)  # In mean squared lengths of a row.
_CALIBRATED_CELLS = 1 << 19
# Full confidence would leave the network hardly any gradient to learn from.
_CONFIDENCE = 0.7


class Ridge(NamedTuple):
    weights: np.ndarray
    """Columns by classes, for rows and labels less their means."""
    held_out: np.ndarray
    """Each row's prediction from the other rows, less the labels' mean."""
    explained: float
    """The share of the labels' variance that those predictions explain."""


def ridge(rows: np.ndarray, labels: np.ndarray) -> Ridge:
    """Ridge regression with an intercept, at the penalty with the least leave-one-out error."""
    count, centred = len(rows), rows - rows.mean(axis=0)
    truth = (labels - labels.mean(axis=0)).astype(np.float32)
    best = Ridge(np.zeros((rows.shape[1], labels.shape[1]), np.float32), np.zeros_like(truth), 0.0)
    squares, axes = np.linalg.eigh(centred.T @ centred)
    if squares.sum() < 1e-8 * count or not truth.any():
        return best
    components = centred @ axes
    correlations, powers = components.T @ truth, np.square(components)
    # A useless input amounts to predicting the mean of the other rows.
    useless_error = np.square(truth).sum() / (1 - 1 / count) ** 2
    for penalty in _PENALTIES * squares.sum() / count:
        shrinkage = 1 / (squares + np.float32(penalty))
        weights = correlations * shrinkage[:, None]
        leverages = powers @ shrinkage + np.float32(1 / count)
        residuals = (truth - components @ weights) / (1 - leverages)[:, None]
        if (explained := float(1 - np.square(residuals).sum() / useless_error)) > best.explained:
            best = Ridge(axes @ weights, truth - residuals, explained)
    return best


def fit_linear(
    rows: np.ndarray, labels: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The weights of `linear_logits`, and the leave-one-out logits of these rows."""
    fitted = ridge(rows, labels)
    frequencies = (labels.sum(axis=0) + 1) / (len(labels) + 2)
    prior = logit(frequencies) if multi_label else np.log(frequencies)
    every = 1 + labels.size // _CALIBRATED_CELLS
    gain, shift = _calibration(fitted.held_out[::every], labels[::every], prior, multi_label)
    gain, bias = _CONFIDENCE * gain, prior + _CONFIDENCE * shift
    weights = gain * fitted.weights
    table = np.vstack([weights, bias - rows.mean(axis=0) @ weights], dtype=np.float32)
    return table, (gain * fitted.held_out + bias).astype(np.float32)


def linear_logits(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The last row of `weights` holds the biases."""
    return np.asarray(rows @ weights[:-1] + weights[-1])


def _calibration(
    scores: np.ndarray, labels: np.ndarray, prior: np.ndarray, multi_label: bool
) -> tuple[float, np.ndarray]:
    """The gain and shifts at which `gain * scores + prior + shifts` are the likeliest logits."""
    from scipy.optimize import minimize

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = parameters[0] * scores + prior + parameters[1:]
        if multi_label:
            loss = -log_expit(np.where(labels, logits, -logits)).sum()
            errors = expit(logits) - labels
        else:
            logs = log_softmax(logits, axis=1)
            loss, errors = -logs[labels].sum(), np.exp(logs) - labels
        gradient = np.append((errors * scores).sum(), errors.sum(axis=0))
        return loss + precisions @ parameters**2 / 2, gradient + precisions * parameters

    # These weak priors keep the answer finite where the scores separate the classes.
    precisions = np.append(0.02, np.ones(len(prior)))
    bounds = [(0, None)] + [(None, None)] * len(prior)
    start = np.zeros(len(precisions))
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-12).x
    return float(found[0]), found[1:]
