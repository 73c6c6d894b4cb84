"""Scores vectors against labels that training never saw."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from pgl_hin.base import Embedding, Labeller, Model
from pgl_hin.core.errors import BadInputError
from pgl_hin.evaluation.predictions import agreement, score_predictions

RATIOS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MAX_SCORED_NODES = 50_000
MAX_CLASSES = 1_000
_LEAST_NODES = 4


def classify(
    vectors: np.ndarray, truth: np.ndarray, ratio: float = 0.5, repeats: int = 3, seed: int = 0
) -> dict[str, float]:
    """Mean Micro- and Macro-F1 of one-vs-rest logistic regression over random splits.

    `truth` is boolean, nodes by classes, and `ratio` of the nodes train the classifier. As in the
    DeepWalk paper, a test node is given as many labels as it truly has.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score

    random, results = np.random.default_rng(seed), []
    for _ in range(repeats):
        size = min(max(1, round(ratio * len(truth))), len(truth) - 1)
        train, test = np.split(random.permutation(len(truth)), [size])
        known, asked = vectors[train], vectors[test]
        scores = np.empty((len(test), truth.shape[1]))
        for label, members in enumerate(truth[train].T):
            if members.all() or not members.any():
                scores[:, label] = np.inf if members.all() else -np.inf
            else:
                classifier = LogisticRegression(max_iter=300).fit(known, members)
                scores[:, label] = classifier.decision_function(asked)
        ranks = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
        predicted = ranks < truth[test].sum(axis=1, keepdims=True)
        present = np.flatnonzero((truth[test] | predicted).any(axis=0))
        results.append(
            [
                f1_score(truth[test], predicted, labels=present, average=a)
                for a in ("micro", "macro")
            ]
        )
    return dict(zip(("micro_f1", "macro_f1"), np.mean(results, axis=0).tolist(), strict=True))


def cluster(vectors: np.ndarray, truth: np.ndarray, seed: int = 0) -> dict[str, float]:
    """k-means with a cluster per class, on the nodes that have exactly one label."""
    from sklearn.cluster import KMeans

    single = truth.sum(axis=1) == 1
    classes = truth[single].argmax(axis=1)
    if (count := len(np.unique(classes))) < 2:
        return {}
    k_means = KMeans(count, n_init=10, random_state=seed % 2**32)
    return agreement(classes, k_means.fit_predict(vectors[single]))


def evaluate(
    model: Model, ratios: Sequence[float] = (0.5,), repeats: int = 3, seed: int = 0
) -> dict[str, dict[str, Any]]:
    """Classification and clustering scores for each labelled node type that has vectors.

    `by_ratio` has the F1 scores at each ratio; those nearest to 0.5 also stand beside it.
    Labelled nodes that training never reached are left out, and counted as `unreached`.
    A classifier or a clustering is scored on the labels that it gave.
    """
    if not isinstance(model, Embedding):
        return score_predictions(model) if isinstance(model, Labeller) else {}
    ratios = np.atleast_1d(ratios).tolist()
    if repeats < 1 or not ratios or not all(0 < ratio < 1 for ratio in ratios):
        raise BadInputError("Give ratios between 0 and 1, and at least one repeat.")
    results: dict[str, dict[str, Any]] = {}
    for node_type, vectors in model.embeddings_.items():
        if (labels := model.graph_.labels(node_type)) is None:
            continue
        rows = np.flatnonzero(labels.known & model.reached_[node_type])
        unreached = int(labels.known.sum()) - len(rows)
        rows = np.setdiff1d(rows, model.labels_seen(node_type))
        if len(rows) > MAX_SCORED_NODES:
            rows = np.sort(np.random.default_rng(seed).choice(rows, MAX_SCORED_NODES, False))
        result = results[node_type] = {"nodes": len(rows), "unreached": unreached}
        chosen = labels.matrix[rows]
        classes = np.unique(chosen.indices)
        if len(rows) < _LEAST_NODES or not 2 <= len(classes) <= min(MAX_CLASSES, len(rows) - 1):
            result["skipped"] = f"cannot score {len(classes):,} classes on {len(rows):,} nodes"
            continue
        truth, own = chosen[:, classes].toarray(), vectors[rows]
        with _small_problems():
            curve = [{"ratio": r} | classify(own, truth, r, repeats, seed) for r in ratios]
            result |= min(curve, key=lambda point: abs(point["ratio"] - 0.5))
            result |= cluster(own, truth, seed) | {"by_ratio": curve}
    return results


@contextmanager
def _small_problems() -> Iterator[None]:
    """Each fit is too small for BLAS threads to pay, and near convergence is enough for a score."""
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    with warnings.catch_warnings(), threadpool_limits(1, "blas"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield
