"""Simple classifiers, for a model to be measured against. None of them reads a test label."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from pgl_hin.base.labeller import Known, above_thresholds
from pgl_hin.core.runtime import require_memory, serial_blas
from pgl_hin.evaluation.label_metrics import Answers, f1_scores, top_class
from pgl_hin.evaluation.node_splits import tuning_folds
from pgl_hin.evaluation.propagation import (
    PRIOR_POWERS,
    spreading_matrix,
    with_equal_mass,
    with_prior,
)
from pgl_hin.evaluation.thresholds import choose_thresholds
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Matrix
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.linalg.sparse import inverse, scaled

_INVERSE_STRENGTHS = (1e-3, 1e-2, 1e-1, 1, 10, 100)
_MOST_REGRESSION_NODES = 50_000
_HOPS, _DAMPINGS = 12, (0.3, 0.7, 0.95)
_TINY = 1e-7
_BYTES_PER_NODE_AND_CLASS = 64  # A float32 and a float64 table for each damping, and room to work.

Thresholds: TypeAlias = float | np.ndarray


@dataclass
class LabelProblem:
    """Labels to learn from, and the nodes to answer for."""

    train: Known
    valid: Known
    asked: np.ndarray
    multi_label: bool
    seed: int

    @cached_property
    def folds(self) -> list[tuple[Known, Known]]:
        """Labels to fit on and labels to check on, for choosing a setting."""
        return tuning_folds(self.train, self.valid, self.seed)

    @cached_property
    def checked(self) -> np.ndarray:
        """The labels to check on, of one fold after the other."""
        return np.vstack([self.train.labels[:0], *(held.labels for _, held in self.folds)])

    @cached_property
    def _at_least_one(self) -> bool:
        return bool(self.train.labels.any(axis=1).all())

    def thresholds(self, probabilities: np.ndarray) -> Thresholds:
        """With several labels per node, the thresholds that do best on the `checked` labels."""
        return choose_thresholds(probabilities, self.checked) if self.multi_label else 0.5

    def merit(self, probabilities: np.ndarray, thresholds: Thresholds) -> float:
        """Micro- plus Macro-F1 on the `checked` labels."""
        chosen = self.answers(probabilities, thresholds).chosen
        return sum(f1_scores(self.checked, chosen, self.multi_label).values())

    def answers(self, probabilities: np.ndarray, thresholds: Thresholds = 0.5) -> Answers:
        """The likeliest class or, with several labels per node, those above their threshold."""
        if self.multi_label:
            chosen = above_thresholds(probabilities, thresholds, self._at_least_one)
            return Answers(chosen, probabilities)
        return Answers(top_class(probabilities), probabilities)


def majority(problem: LabelProblem) -> Answers:
    """Every node gets the commonest training class, and any other that most nodes have."""
    shares = problem.train.labels.mean(axis=0)
    return problem.answers(np.tile(shares, (len(problem.asked), 1)))


def logistic_regression(problem: LabelProblem, features: Matrix) -> Answers:
    """Logistic regression, with the regularisation that has the least loss on the folds."""
    with small_problems():
        fits = [_Regression(features, fit, problem) for fit, _ in problem.folds]
        chosen, least_loss = 1.0, np.inf
        on_folds = np.empty(problem.checked.shape)
        # Each fit starts from the one before, and the loss has one minimum along this path.
        for inverse_strength in _INVERSE_STRENGTHS if fits else ():
            probabilities = np.vstack(
                [
                    regression.probabilities(inverse_strength, held.rows)
                    for regression, (_, held) in zip(fits, problem.folds, strict=True)
                ]
            )
            loss = _log_loss(problem.checked, probabilities, problem.multi_label)
            if loss >= least_loss:
                break
            chosen, least_loss, on_folds = inverse_strength, loss, probabilities
        final = _Regression(features, problem.train, problem)
        probabilities = final.probabilities(chosen, problem.asked)
    return problem.answers(probabilities, problem.thresholds(on_folds))


def _log_loss(truth: np.ndarray, probabilities: np.ndarray, multi_label: bool) -> float:
    of_truth = np.where(truth, probabilities, 1 - probabilities if multi_label else 1)
    return float(-np.log(np.maximum(of_truth, _TINY)).sum())


class _Regression:
    """scikit-learn's regressions: one over all classes or, with several labels, one for each."""

    def __init__(self, features: Matrix, known: Known, problem: LabelProblem) -> None:
        from sklearn.linear_model import LogisticRegression

        random = np.random.default_rng(problem.seed)
        kept = np.sort(random.permutation(len(known.rows))[:_MOST_REGRESSION_NODES])
        self._features, self._multi_label = features, problem.multi_label
        self._inputs, self._labels = features[known.rows[kept]], known.labels[kept]
        count = self._labels.shape[1] if self._multi_label else 1
        self._models = [
            LogisticRegression(warm_start=True, max_iter=200, tol=3e-4) for _ in range(count)
        ]

    def probabilities(self, inverse_strength: float, rows: np.ndarray) -> np.ndarray:
        """Fit with this regularisation, and predict for some rows."""
        targets = self._labels.T if self._multi_label else [self._labels.argmax(axis=1)]
        asked = self._features[rows]
        # A class that all or none of the nodes have keeps its share, which is 1 or 0.
        result = np.tile(self._labels.mean(axis=0), (len(rows), 1))
        for column, (model, target) in enumerate(zip(self._models, targets, strict=True)):
            if (target == target[0]).all():
                continue
            predicted = model.set_params(C=inverse_strength).fit(self._inputs, target)
            if self._multi_label:
                result[:, column] = predicted.predict_proba(asked)[:, 1]
            else:
                result[:, model.classes_] = predicted.predict_proba(asked)
        return result


def label_propagation(problem: LabelProblem, graph: HeteroGraph) -> Answers:
    """Label spreading (Zhou et al., 2004) over all relations; the problem's rows are node indices.

    How far labels travel, and how much the sizes of the classes count, are chosen on the folds.
    """
    cells = graph.num_nodes() * problem.train.labels.shape[1]
    require_memory(_BYTES_PER_NODE_AND_CLASS * cells, "Spreading the labels", "Merge rare classes.")
    matrix, totals = spreading_matrix(graph, dict.fromkeys(graph.relations, 1.0))
    step = scaled(matrix, inverse(totals)).astype(np.float32)
    on_folds = [_spread(step, graph, fit, held.rows, problem) for fit, held in problem.folds]
    setting, best_merit = (_DAMPINGS[-1], 0.0), -np.inf
    thresholds: Thresholds = 0.5
    for damping in _DAMPINGS if on_folds else ():
        for power in (0,) if problem.multi_label else PRIOR_POWERS:
            probabilities = np.vstack([predict(damping, power) for predict in on_folds])
            own = problem.thresholds(probabilities)
            if (merit := problem.merit(probabilities, own)) > best_merit:
                setting, thresholds, best_merit = (damping, power), own, merit
    predict = _spread(step, graph, problem.train, problem.asked, problem)
    return problem.answers(predict(*setting), thresholds)


def _spread(
    step: sparse.csr_array,
    graph: HeteroGraph,
    known: Known,
    asked: np.ndarray,
    problem: LabelProblem,
) -> Callable[[float, float], np.ndarray]:
    """Spread labels once. The result gives probabilities for a damping and a prior's power."""
    # The last column spreads a 1 from every labelled node: the mass of all labels that arrive.
    marks = np.zeros((graph.num_nodes(), known.labels.shape[1] + 1), np.float32)
    marks[known.rows] = np.column_stack([known.labels, np.ones(len(known.rows))])
    sums = {damping: marks.copy() for damping in _DAMPINGS}
    for hop in range(1, _HOPS + 1):
        marks = multiply(step, marks)
        for damping, total in sums.items():
            total += np.float32(damping**hop) * marks
    if not problem.multi_label:
        sums = {damping: with_equal_mass(total, graph) for damping, total in sums.items()}
    arrived = {damping: total[asked] for damping, total in sums.items()}

    def predict(damping: float, power: float) -> np.ndarray:
        scores, mass = arrived[damping][:, :-1], arrived[damping][:, -1:]
        if problem.multi_label:
            probabilities = scores * inverse(mass)
        else:
            probabilities = with_prior(scores, known.labels, power)
        return np.where(mass > 0, probabilities, known.labels.mean(axis=0))

    return predict


@contextmanager
def small_problems() -> Iterator[None]:
    """Each fit is too small for BLAS threads to pay, and near convergence is enough for a score."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(), serial_blas():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield
