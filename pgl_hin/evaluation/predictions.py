"""Scores the labels that a classifier or a clustering gave, against true ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from pgl_hin.base import Classifier, Labeller
from pgl_hin.base.labeller import TRAIN, VALID, likeliest
from pgl_hin.core.errors import InputError
from pgl_hin.core.log import report
from pgl_hin.core.storage import JsonObject
from pgl_hin.evaluation import label_baselines
from pgl_hin.evaluation.label_baselines import LabelProblem
from pgl_hin.evaluation.label_metrics import (
    Answers,
    agreement,
    classification_scores,
    matched_accuracy,
)
from pgl_hin.evaluation.node_splits import given_roles, scored_rows
from pgl_hin.evaluation.propagation import known_by_index
from pgl_hin.features import NodeEncoder
from pgl_hin.graph.nodes import Categories, Matrix

MAX_CLASSES = 1_000
"""With more, fitting a regression for the sake of a score would take too long."""


def score_clustering(model: Labeller, node_type: str, labels: Categories) -> JsonObject:
    """NMI, purity and accuracy on the nodes with one label that had no say in the model."""
    rows, part = np.flatnonzero(labels.known), "labelled"
    if (roles := given_roles(model.graph_, node_type)) is not None:
        rows, part = scored_rows(roles, labels)
    has_one_label = np.diff(labels.matrix.indptr)[rows] == 1
    rows = np.setdiff1d(rows[has_one_label], model.labels_seen(node_type))
    if not len(rows):
        return {}
    probabilities, classes = model.probabilities_[node_type][rows], labels.matrix[rows].indices
    clusters = likeliest(probabilities)
    if set(labels.values) & set(getattr(model, "classes_", ())):
        # Seeds have named the clusters, so the names must be right too.
        names = np.array(labels.values, object)[classes]
        accuracy = float(np.mean(model.labels_for(probabilities) == names))
    else:
        accuracy = matched_accuracy(classes, clusters)
    return {"nodes": len(rows), "part": part, **agreement(classes, clusters), "accuracy": accuracy}


def score_classifier(
    model: Classifier, node_type: str, labels: Categories, baselines: bool, seed: int
) -> JsonObject:
    """Scores on nodes that neither trained the model nor chose its epoch or its settings."""
    roles = model.roles_[node_type]
    if not roles.any() and (given := given_roles(model.graph_, node_type)) is not None:
        roles = given
    rows, part = scored_rows(roles, labels)
    if not len(rows):
        return {
            "skipped": "every label was used for training or validation; set model.test_ratio "
            "for a score"
        }
    truth = truth_over(labels, rows, model.classes_)
    answers = answers_of(model, node_type, rows)
    result: JsonObject = {"nodes": len(rows), "part": part}
    result |= classification_scores(truth, answers, model.multi_label_)
    if baselines:
        result["baselines"] = {
            name: classification_scores(truth, own, model.multi_label_)
            for name, own in baseline_answers(model, node_type, rows, seed)
        }
    return result


def truth_over(labels: Categories, rows: np.ndarray, classes: list[str]) -> np.ndarray:
    """The labels of some rows over `classes`, and then over those of theirs that are not listed."""
    entries = labels.matrix[rows].tocoo()
    names = dict.fromkeys([*classes, *(labels.values[c] for c in np.unique(entries.col))])
    column_of = {name: column for column, name in enumerate(names)}
    columns = np.array([column_of.get(value, -1) for value in labels.values])
    truth = np.zeros((len(rows), len(names)), bool)
    truth[entries.row, columns[entries.col]] = True
    return truth


def answers_of(model: Classifier, node_type: str, rows: np.ndarray) -> Answers:
    """What a classifier says about some nodes, over its `classes_`."""
    probabilities = model.probabilities_[node_type][rows]
    return Answers(_as_matrix(model, model.labels_for(probabilities)), probabilities)


def _as_matrix(model: Classifier, given: np.ndarray) -> np.ndarray:
    """The result of `labels_for` as a boolean matrix over `classes_`."""
    column_of = {name: column for column, name in enumerate(model.classes_)}
    chosen = np.zeros((len(given), len(column_of)), bool)
    for row, answer in enumerate(given):
        for name in answer if model.multi_label_ else [answer]:
            if name is not None:
                chosen[row, column_of[name]] = True
    return chosen


def baseline_answers(
    model: Classifier, node_type: str, rows: np.ndarray, seed: int
) -> Iterator[tuple[str, Answers]]:
    """Each baseline learns from the labels that the model learnt from."""
    graph, multi_label = model.graph_, model.multi_label_
    train, valid = known_by_index(model, TRAIN), known_by_index(model, VALID)
    whole = LabelProblem(train, valid, rows + graph.offsets[node_type], multi_label, seed)
    train, valid = model.known(node_type, TRAIN), model.known(node_type, VALID)
    own = LabelProblem(train, valid, rows, multi_label, seed)

    yield "majority", label_baselines.majority(own if len(train.rows) else whole)
    if len(model.classes_) > MAX_CLASSES:
        return
    with _left_out_if_refused("logistic_regression"):
        if len(train.rows) and (features := _own_features(model, node_type)) is not None:
            yield "logistic_regression", label_baselines.logistic_regression(own, features)
    with _left_out_if_refused("label_propagation"):
        yield "label_propagation", label_baselines.label_propagation(whole, graph)


@contextmanager
def _left_out_if_refused(baseline: str) -> Iterator[None]:
    """A baseline that cannot run must not cost the model its score."""
    try:
        yield
    except InputError as error:
        report(f"The baseline {baseline} is left out. {error}")


def _own_features(model: Classifier, node_type: str) -> Matrix | None:
    """The numbers, attributes and text that the user gave for a type, if there are any."""
    nodes = model.graph_.nodes[node_type]
    given = {name: m for name, m in nodes.features.items() if name not in model.derived_features}
    nodes = replace(nodes, features=given)
    encoder = NodeEncoder.fit(node_type, nodes, getattr(model, "features", None))
    return encoder.matrix(nodes) if encoder.width else None
