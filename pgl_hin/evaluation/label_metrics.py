"""How well given labels or clusters agree with the true labels."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.evaluation.ranking import area_under_roc


class Answers(NamedTuple):
    """What a method says about some nodes. Both matrices are nodes by classes."""

    chosen: np.ndarray
    """Boolean. A row without a class is no answer, which counts as wrong."""
    scores: np.ndarray
    """Higher for a likelier class; ROC-AUC ranks by these."""


def top_class(scores: np.ndarray) -> np.ndarray:
    """A boolean matrix that marks the highest score of each row."""
    return np.asarray(np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None])


def f1_scores(truth: np.ndarray, chosen: np.ndarray, multi_label: bool) -> dict[str, float]:
    """Micro- and Macro-F1 of boolean matrices of nodes by classes.

    With one label per node, Micro-F1 is the accuracy, and Macro-F1 averages over the classes that
    the nodes have. With several, it also averages over those that were wrongly given.

    Examples
    --------
    >>> f1_scores(np.eye(2, dtype=bool), np.array([[True, False], [False, False]]), False)
    {'micro_f1': 0.5, 'macro_f1': 0.5}
    """
    right = (truth & chosen).sum(axis=0)
    true, given = truth.sum(axis=0), chosen.sum(axis=0)
    if multi_label:
        micro, counted = 2 * right.sum() / max((true + given).sum(), 1), true + given > 0
    else:
        micro, counted = right.sum() / len(truth), true > 0
    macro = np.mean(2 * right[counted] / (true + given)[counted]) if counted.any() else 0
    return {"micro_f1": float(micro), "macro_f1": float(macro)}


def classification_scores(
    truth: np.ndarray, answers: Answers, multi_label: bool
) -> dict[str, float]:
    """`f1_scores` and, for two classes or several labels per node, the mean ROC-AUC.

    `truth` may have further columns, for classes that the method does not know.
    """
    classes = answers.chosen.shape[1]
    chosen = np.pad(answers.chosen, ((0, 0), (0, truth.shape[1] - classes)))
    result = f1_scores(truth, chosen, multi_label)
    if multi_label or classes == 2:
        areas = [
            area_under_roc(scores[members], scores[~members])
            for members, scores in zip(truth.T[:classes], answers.scores.T, strict=True)
            if members.any() and not members.all()
        ]
        if areas:
            result["auc"] = float(np.mean(areas))
    return result


def _contingency(classes: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """How many nodes each class shares with each cluster, both in ascending order."""
    places = tuple(np.unique(values, return_inverse=True)[1] for values in (classes, clusters))
    return sparse.coo_array((np.ones(len(classes)), places)).toarray()


def agreement(classes: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    """NMI (arithmetic mean) and purity of a clustering."""
    from scipy.special import entr

    counts = _contingency(classes, clusters)
    parts = counts.sum(axis=1), counts.sum(axis=0), counts
    of_classes, of_clusters, joint = (entr(part / len(classes)).sum() for part in parts)
    # One class in one cluster has no entropy, and agrees fully.
    nmi = 2 - 2 * joint / (of_classes + of_clusters) if joint else 1
    purity = counts.max(axis=0).sum() / len(classes)
    return {"nmi": float(np.clip(nmi, 0, 1)), "purity": float(purity)}


def matched_accuracy(classes: np.ndarray, clusters: np.ndarray) -> float:
    """Accuracy under the best one-to-one pairing of clusters with classes. Cluster -1 is wrong."""
    from scipy.optimize import linear_sum_assignment

    counts = _contingency(classes, clusters)
    if (clusters < 0).any():
        counts = counts[:, 1:]
    return float(counts[linear_sum_assignment(-counts)].sum() / len(classes))
