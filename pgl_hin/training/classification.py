"""The loss and the validation scores of node classification."""

import numpy as np
import paddle
from paddle.nn import functional

from pgl_hin.evaluation.ranking import area_under_roc
from pgl_hin.linalg.logistic import probabilities_of


def loss_of(logits: paddle.Tensor, labels: np.ndarray, multi_label: bool) -> paddle.Tensor:
    """The mean cross-entropy. `labels` is a boolean matrix of nodes by classes."""
    if multi_label:
        truth = paddle.to_tensor(labels.astype(np.float32))
        return functional.binary_cross_entropy_with_logits(logits.astype("float32"), truth)
    return functional.cross_entropy(logits, paddle.to_tensor(labels.argmax(axis=1)))


def score_of(logits: np.ndarray, labels: np.ndarray, multi_label: bool) -> float:
    """ROC-AUC for two classes or several labels per node, else accuracy; the error breaks ties."""
    predicted = probabilities_of(logits, multi_label)
    tie_break = -1e-6 * float(np.abs(predicted - labels).mean())
    varied = labels.any(axis=0) & ~labels.all(axis=0)
    if varied.any() and (multi_label or labels.shape[1] == 2):
        areas = [
            area_under_roc(column[truth], column[~truth])
            for column, truth in zip(predicted.T[varied], labels.T[varied], strict=True)
        ]
        return float(np.mean(areas)) + tie_break
    return float(labels[np.arange(len(labels)), logits.argmax(axis=1)].mean()) + tie_break


def quadratic_score(logits: np.ndarray, labels: np.ndarray, multi_label: bool) -> float:
    """1 less the Brier score. On a few nodes it is far steadier than their accuracy."""
    errors = probabilities_of(logits, multi_label) - labels
    return 1 - float(np.square(errors).sum(axis=1).mean(dtype=np.float64))
