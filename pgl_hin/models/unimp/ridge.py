"""Ridge regression, with the leave-one-out predictions of all rows in closed form."""

from typing import NamedTuple

import numpy as np

_PENALTIES = np.geomspace(0.03, 30, 7)  # In mean squared lengths of a row.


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
