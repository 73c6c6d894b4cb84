"""Scores the labels that a classifier or a clustering gave, against true ones."""

from typing import Any

import numpy as np

from pgl_hin.base import Classifier, Labeller
from pgl_hin.base.labeller import TEST, TRAIN, VALID, likeliest


def agreement(classes: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    """NMI (arithmetic mean) and purity of a clustering."""
    from sklearn.metrics.cluster import contingency_matrix, normalized_mutual_info_score

    return {
        "nmi": float(normalized_mutual_info_score(classes, clusters)),
        "purity": float(contingency_matrix(classes, clusters).max(axis=0).sum() / len(classes)),
    }


def matched_accuracy(classes: np.ndarray, clusters: np.ndarray) -> float:
    """Accuracy under the best one-to-one pairing of clusters with classes. Cluster -1 is wrong."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    counts = contingency_matrix(classes, clusters)[:, int((clusters < 0).any()) :]
    return float(counts[linear_sum_assignment(-counts)].sum() / len(classes))


def score_predictions(model: Labeller) -> dict[str, dict[str, Any]]:
    """Per labelled node type. A classifier is never scored on the nodes that it trained on."""
    results = {}
    for node_type in model.answered_types():
        if (labels := model.graph_.labels(node_type)) is None:
            continue
        if isinstance(model, Classifier):
            results[node_type] = _classification(model, node_type, labels.known)
            continue
        single = np.flatnonzero(np.diff(labels.matrix.indptr) == 1)
        if len(rows := np.setdiff1d(single, model.labels_seen(node_type))):
            chances = model.probabilities_[node_type][rows]
            pair = labels.matrix[rows].indices, likeliest(chances)
            accuracy = matched_accuracy(*pair)
            if set(labels.values) & set(getattr(model, "classes_", ())):  # the seeds named them
                accuracy = np.mean(
                    model.labels_for(chances) == np.array(labels.values, object)[pair[0]]
                ).item()
            results[node_type] = {
                "nodes": len(rows),
                "part": "labelled",
                **agreement(*pair),
                "accuracy": accuracy,
            }
    return results


def _classification(model: Classifier, node_type: str, labelled: np.ndarray) -> dict[str, Any]:
    from sklearn.metrics import f1_score, roc_auc_score

    roles = model.roles_[node_type]
    parts = {"test": roles == TEST, "unseen": roles < TRAIN, "validation": roles == VALID}
    if (part := next((p for p, chosen in parts.items() if (chosen & labelled).any()), "")) == "":
        return {"skipped": "every label was used for training; set model.test_ratio for a score"}
    rows = np.flatnonzero(parts[part] & labelled)
    truth, chances = model.labels_of(node_type, rows), model.probabilities_[node_type][rows]
    if model.multi_label_:
        pair = truth, model.chosen_classes(chances)
    else:  # a class that training never saw matches no answer
        pair = np.where(truth.any(1), truth.argmax(1), -2), likeliest(chances)
    result: dict[str, Any] = {"nodes": len(rows), "part": part}
    result["micro_f1"] = float(f1_score(*pair, average="micro", zero_division=0))
    present = None if model.multi_label_ else np.unique(pair[0])
    result["macro_f1"] = float(f1_score(*pair, labels=present, average="macro", zero_division=0))
    varied = truth.any(axis=0) & ~truth.all(axis=0)
    if varied.any() and (model.multi_label_ or truth.shape[1] == 2):
        result["auc"] = float(roc_auc_score(truth[:, varied], chances[:, varied]))
    return result
