"""The loss and the score of node classification."""

from typing import Any

import numpy as np
import paddle
from paddle.nn import functional


def loss_of(logits: Any, labels: np.ndarray, multi_label: bool) -> Any:
    if multi_label:
        truth = paddle.to_tensor(labels.astype(np.float32))
        return functional.binary_cross_entropy_with_logits(logits.astype("float32"), truth)
    return functional.cross_entropy(logits, paddle.to_tensor(labels.argmax(axis=1)))


def probabilities(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    from scipy.special import expit, softmax

    return np.asarray(expit(logits) if multi_label else softmax(logits, axis=1), np.float32)


def score_of(logits: np.ndarray, labels: np.ndarray, multi_label: bool) -> float:
    """ROC-AUC for two classes or several labels per node, else accuracy; the loss breaks ties."""
    chances = probabilities(logits, multi_label)
    tie_break = -1e-6 * float(np.abs(chances - labels).mean())
    varied = labels.any(axis=0) & ~labels.all(axis=0)
    if varied.any() and (multi_label or labels.shape[1] == 2):
        from scipy.stats import rankdata

        truth = labels[:, varied]  # the rank formula: scikit-learn's checks would outlast an epoch
        positives, ranks = truth.sum(axis=0), rankdata(chances[:, varied], axis=0)
        wins = (ranks * truth).sum(axis=0) - positives * (positives + 1) / 2
        return float(np.mean(wins / (positives * (len(truth) - positives)))) + tie_break
    return float(labels[np.arange(len(labels)), logits.argmax(axis=1)].mean()) + tie_break
