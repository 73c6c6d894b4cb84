"""Logits and probabilities: a softmax for one label per node, and sigmoids for several."""

import numpy as np
from scipy import special


def probabilities_of(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    """Nodes by classes, in the precision of the logits."""
    return np.asarray(special.expit(logits) if multi_label else special.softmax(logits, axis=1))


def logits_of(probabilities: np.ndarray, multi_label: bool) -> np.ndarray:
    """The inverse of `probabilities_of`."""
    return np.asarray(special.logit(probabilities) if multi_label else np.log(probabilities))


def losses_of(logits: np.ndarray, labels: np.ndarray, multi_label: bool) -> np.ndarray:
    """Each node's cross-entropy."""
    if multi_label:
        return np.asarray((np.logaddexp(0, logits) - labels * logits).sum(axis=1))
    return np.asarray(-(labels * special.log_softmax(logits, axis=1)).sum(axis=1))
