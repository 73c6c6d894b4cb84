"""Scores a model against node labels that its training never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from pgl_hin.base import Classifier, Embedding, Labeller, Model
from pgl_hin.base.chooser import answering
from pgl_hin.base.labeller import TRAIN, VALID, Known
from pgl_hin.core import mapped
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.storage import JsonObject
from pgl_hin.evaluation.label_baselines import LabelProblem, logistic_regression, small_problems
from pgl_hin.evaluation.label_metrics import (
    Answers,
    agreement,
    classification_scores,
    f1_scores,
)
from pgl_hin.evaluation.node_splits import given_roles, scored_rows
from pgl_hin.evaluation.predictions import (
    MAX_CLASSES,
    score_classifier,
    score_clustering,
    truth_over,
)
from pgl_hin.graph.nodes import Categories

RATIOS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MAX_SCORED_NODES = 50_000
_LEAST_NODES = 4


def evaluate(
    model: Model,
    ratios: Sequence[float] = (0.5,),
    repeats: int = 3,
    seed: int = 0,
    *,
    baselines: bool = True,
) -> dict[str, JsonObject]:
    """Score a model on the labels of its graph.

    A classifier or a clustering is scored on the labels that it gave. Vectors are scored by
    logistic regression and by k-means. Where a type has a `split`, every model is scored on its
    test nodes. A node that the model cannot answer for counts as wrong.

    Parameters
    ----------
    model
        A trained model.
    ratios
        For vectors without a given split, the shares of the labels that train the regression.
    repeats
        How many random splits to average over at each ratio.
    seed
        Draws those splits, and the folds on which the baselines are tuned.
    baselines
        Whether to score the majority class, logistic regression on the nodes' own features and
        label propagation beside a classifier.

    Returns
    -------
    dict
        The scores of each labelled node type, or the reason why it was `skipped`. `by_ratio` has
        the F1 scores at each ratio, and those nearest to 0.5 also stand beside it.

    Examples
    --------
    >>> import pgl_hin as hin
    >>> graph = hin.read_graph(layout="generated_academic", verbose=False)
    >>> scores = evaluate(hin.GNetMine(test_ratio=0.5).fit(graph))["author"]
    >>> scores["micro_f1"] > scores["baselines"]["majority"]["micro_f1"]
    True
    """
    model = answering(model)
    if not isinstance(model, Embedding | Labeller):
        return {}
    ratios = np.atleast_1d(ratios).tolist()
    if repeats < 1 or not ratios or not all(0 < ratio < 1 for ratio in ratios):
        raise BadInputError("Give ratios between 0 and 1, and at least one repeat.")
    results = {}
    for node_type in model.answered_types():
        if (labels := model.graph_.labels(node_type)) is None:
            continue
        if isinstance(model, Classifier):
            result = score_classifier(model, node_type, labels, baselines, seed)
        elif isinstance(model, Labeller):
            result = score_clustering(model, node_type, labels)
        elif (roles := given_roles(model.graph_, node_type)) is not None:
            result = _on_given_split(model, node_type, labels, roles, seed)
        else:
            result = _on_random_splits(model, node_type, labels, ratios, repeats, seed)
        if result:
            results[node_type] = result
    return results


def _on_given_split(
    model: Embedding, node_type: str, labels: Categories, roles: np.ndarray, seed: int
) -> JsonObject:
    """A regression on the vectors is a classifier like any other, and is scored as one."""
    vectors, reached = model.embeddings_[node_type], model.reached_[node_type]
    rows, part = scored_rows(roles, labels)
    result: JsonObject = {"nodes": len(rows), "unreached": int((~reached[rows]).sum())}
    if not len(rows):
        return result | {"skipped": "the split has no labelled test node"}
    train, valid = (np.flatnonzero((roles == r) & labels.known & reached) for r in (TRAIN, VALID))
    columns = np.unique(labels.matrix[train].indices)
    if not 2 <= len(columns) <= MAX_CLASSES:
        return result | {"skipped": f"the reached training nodes have {len(columns):,} class(es)"}

    def known(own: np.ndarray) -> Known:
        return Known(own, labels.matrix[own][:, columns].toarray())

    multi_label = labels.take(roles == TRAIN).is_multi
    problem = LabelProblem(known(train), known(valid), rows, multi_label, seed)
    spread = float(mapped.take(vectors, _sample(train, seed)).std()) or 1.0
    chosen, scores = logistic_regression(problem, cast(np.ndarray, _Scaled(vectors, spread)))
    answers = Answers(chosen & reached[rows, None], scores * reached[rows, None])
    truth = truth_over(labels, rows, [labels.values[column] for column in columns])
    result |= {"part": part} | classification_scores(truth, answers, multi_label)
    sample = _sample(np.arange(len(rows)), seed)
    sampled = mapped.take(vectors, rows[sample])
    return result | cluster(sampled, truth[sample], seed, reached[rows[sample]])


@dataclass
class _Scaled:
    """`vectors / spread`, a few rows at a time, because a copy of them all might not fit."""

    vectors: np.ndarray
    spread: float

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return mapped.take(self.vectors, rows) / self.spread


def _on_random_splits(
    model: Embedding,
    node_type: str,
    labels: Categories,
    ratios: Sequence[float],
    repeats: int,
    seed: int,
) -> JsonObject:
    """The protocol of the DeepWalk paper."""
    rows = _sample(np.setdiff1d(np.flatnonzero(labels.known), model.labels_seen(node_type)), seed)
    vectors, reached = (
        mapped.take(model.embeddings_[node_type], rows),
        model.reached_[node_type][rows],
    )
    result: JsonObject = {"nodes": len(rows), "unreached": int((~reached).sum())}
    own = labels.matrix[rows]
    classes = np.unique(own.indices)
    if len(rows) < _LEAST_NODES or not 2 <= len(classes) <= min(MAX_CLASSES, len(rows) - 1):
        return result | {"skipped": f"cannot score {len(classes):,} classes on {len(rows):,} nodes"}
    truth = own[:, classes].toarray()
    curve = [{"ratio": r} | classify(vectors, truth, r, repeats, seed, reached) for r in ratios]
    result |= min(curve, key=lambda point: abs(point["ratio"] - 0.5))
    return result | cluster(vectors, truth, seed, reached) | {"by_ratio": curve}


def _sample(rows: np.ndarray, seed: int) -> np.ndarray:
    if len(rows) <= MAX_SCORED_NODES:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, MAX_SCORED_NODES, replace=False))


def classify(
    vectors: np.ndarray,
    truth: np.ndarray,
    ratio: float = 0.5,
    repeats: int = 3,
    seed: int = 0,
    reached: np.ndarray | None = None,
) -> dict[str, float]:
    """Mean Micro- and Macro-F1 of one-vs-rest logistic regression over random splits.

    `truth` is boolean, nodes by classes, and `ratio` of the nodes train the classifier. As in the
    DeepWalk paper, a test node is given as many labels as it truly has. A node that is not
    `reached` trains nothing, and all its labels count as wrong.
    """
    reached = np.ones(len(truth), bool) if reached is None else reached
    size = min(max(1, round(ratio * len(truth))), len(truth) - 1)
    random, results = np.random.default_rng(seed), []
    for _ in range(repeats):
        train, test = np.split(random.permutation(len(truth)), [size])
        train = train[reached[train]]
        scores = _one_against_rest(vectors[train], truth[train], vectors[test])
        ranks = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
        chosen = (ranks < truth[test].sum(axis=1, keepdims=True)) & reached[test, None]
        # With as many answers as labels, Micro-F1 is the share of the labels that were found.
        micro = (chosen & truth[test]).sum() / max(truth[test].sum(), 1)
        results.append([micro, f1_scores(truth[test], chosen, multi_label=True)["macro_f1"]])
    return dict(zip(("micro_f1", "macro_f1"), np.mean(results, axis=0).tolist(), strict=True))


def _one_against_rest(known: np.ndarray, labels: np.ndarray, asked: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    scores = np.empty((len(asked), labels.shape[1]))
    with small_problems():
        for column, members in enumerate(labels.T):
            if members.all() or not members.any():
                scores[:, column] = np.inf if members.any() else -np.inf
            else:
                regression = LogisticRegression(max_iter=300).fit(known, members)
                scores[:, column] = regression.decision_function(asked)
    return scores


def cluster(
    vectors: np.ndarray, truth: np.ndarray, seed: int = 0, reached: np.ndarray | None = None
) -> dict[str, float]:
    """k-means with a cluster per class, on the nodes that have exactly one label.

    Those that are not `reached` form one more cluster.
    """
    from sklearn.cluster import KMeans

    single = truth.sum(axis=1) == 1
    placed = single if reached is None else single & reached
    classes = truth[single].argmax(axis=1)
    if not 2 <= (count := len(np.unique(classes))) <= placed.sum():
        return {}
    clusters = np.full(len(truth), -1)
    with small_problems():
        k_means = KMeans(count, n_init=10, random_state=seed % 2**32)
        clusters[placed] = k_means.fit_predict(vectors[placed])
    return agreement(classes, clusters[single])
