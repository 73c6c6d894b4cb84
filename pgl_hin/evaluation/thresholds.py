"""Chooses how likely a class must be before a node with several labels is given it."""

import numpy as np

from pgl_hin.base.labeller import above_thresholds

_GRID = np.arange(0.02, 0.8, 0.02)
_MOST_NODES = 20_000


def choose_thresholds(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One for each class, for the best sum of Micro- and Macro-F1 on these held-out nodes.

    A free threshold per class would fit the noise. Instead, each is a common one that shrinks with
    a power of the class's frequency, so that only two numbers are chosen.

    >>> probabilities = np.array([[0.9, 0.3], [0.9, 0.1], [0.3, 0.9], [0.1, 0.9]])
    >>> labels = probabilities > 0.2
    >>> thresholds = choose_thresholds(probabilities, labels)
    >>> bool((above_thresholds(probabilities, thresholds) == labels).all())
    True
    """
    if not len(labels):
        return np.full(labels.shape[1], 0.5)
    every = 1 + len(labels) // _MOST_NODES
    probabilities, labels = probabilities[::every], labels[::every]
    at_least_one = bool(labels.any(axis=1).all())
    frequencies = labels.sum(axis=0) + 1
    relative = frequencies / frequencies.mean()
    best, best_score = np.full(labels.shape[1], 0.5), -1.0
    for power in (0, 0.15, 0.3):
        options = np.minimum(_GRID[:, None] * relative**power, 0.9)
        answers = (above_thresholds(probabilities, option, at_least_one) for option in options)
        scores = [_f1_sum(chosen, labels) for chosen in answers]
        # Averaging with its neighbours keeps a lucky threshold from winning.
        steady = np.convolve(np.pad(scores, 2, mode="edge"), [1, 2, 3, 2, 1], "valid")
        if steady.max() > best_score:
            best, best_score = options[steady.argmax()], steady.max()
    return best


def _f1_sum(chosen: np.ndarray, labels: np.ndarray) -> float:
    right = 2 * (chosen & labels).sum(axis=0)
    sizes = chosen.sum(axis=0) + labels.sum(axis=0)
    return float(right.sum() / max(sizes.sum(), 1) + np.mean(right / sizes.clip(1)))
