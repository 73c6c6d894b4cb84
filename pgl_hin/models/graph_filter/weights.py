"""Fits the weights and exponents of some paths to the held-out edges on the shortlists.

A candidate with the score s is drawn with a probability in proportion to exp(t * asinh(s)). That is
a power of s where s is large, which suits the heavy tails of path scores, and it allows negative
ones. The fit maximises a root of the answers' probabilities, not their logarithm, so that an answer
that is far from the top of its list has little say.

The paths' scores are nearly collinear, which stalls a method that only knows gradients. So the
steps come from the Fisher information, damped as in Levenberg and Marquardt's method.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pgl_hin.core.deadline import current_deadline
from pgl_hin.core.runtime import map_tasks, serial_blas, slices
from pgl_hin.models.graph_filter.families import USUAL_ACTIVITY, USUAL_POPULARITY
from pgl_hin.models.graph_filter.paths import MOST_EXPONENT, FilterPath, count_names
from pgl_hin.models.graph_filter.routes import POPULARITY
from pgl_hin.models.graph_filter.validation import Shortlists

_ROOT = 0.3
_PRIOR = 0.5  # the penalty on each squared parameter, against a gain of about 1 for each user
_EXPONENT_UNIT = 0.2  # a change of an exponent that is as likely as a change of 1 in a weight
USUAL_SHARPNESS = 2.5
_LEAST_POPULARITY_WEIGHT = 1e-3  # It must stay positive to rank for a user without a history.
_MOST_WEIGHT = 1e3
_MOST_ITERATIONS, _TOLERANCE = 25, 4e-4
_FIRST_DAMPING, _MOST_DAMPING = 3e-3, 1e3
_RENEWALS = (2, 5, 12)  # The information is dear, so BFGS updates it between these iterations.
_QUERIES_PER_TASK, _QUERIES_FOR_INFORMATION = 256, 512


@dataclass(frozen=True)
class Fit:
    paths: list[FilterPath]
    sharpness: float
    """The t of the probabilities. It has no bearing on a ranking."""
    gains: np.ndarray
    """How well each query's answers are predicted."""
    scores: np.ndarray
    """Queries by candidates."""


class Evaluation(NamedTuple):
    scores: np.ndarray
    gains: np.ndarray
    """For each query."""
    gradient: np.ndarray
    information: np.ndarray
    """Fisher's, which stands in for the second derivatives of the loss."""


def _least_weights(path: FilterPath) -> list[float]:
    """Few items are held out whole, so their likeness to a history may never count against them."""
    if path.step == POPULARITY:
        return [_LEAST_POPULARITY_WEIGHT] * len(path.weights)
    first = 0.0 if path.items == "new" else -_MOST_WEIGHT
    return [first] + [-_MOST_WEIGHT] * (len(path.weights) - 1)


class Objective:
    """The loss and its gradient, over parameters that are all of about size 1.

    They are a weight for each component, an activity exponent for each path, an exponent for each
    step and item count, and the logarithm of the sharpness. Paths that share a step share their
    popularity exponents, so that serving needs one pass for each step.
    """

    def __init__(
        self, lists: Shortlists, paths: Sequence[FilterPath], counted: np.ndarray | None = None
    ) -> None:
        self.lists, self.paths, self.names = lists, paths, count_names(paths)
        self.steps = list(dict.fromkeys(path.step for path in paths))
        self.step_of_path = np.array([self.steps.index(path.step) for path in paths])
        self.path_of_part = np.repeat(np.arange(len(paths)), [len(p.weights) for p in paths])
        self.step_of_part = self.step_of_path[self.path_of_part]
        self.threads = lists.folds[0].routes.threads

        self.counts = np.stack([lists.log_counts(name) for name in self.names], axis=1)
        self.mean_counts = self.counts.mean(axis=(0, 2), dtype=float)
        self.counts -= self.mean_counts[:, None].astype(np.float32)
        self.activity = np.column_stack([lists.log_activity(path.source) for path in paths])
        self.mean_activity = self.activity.mean(axis=0, dtype=float)
        self.activity -= self.mean_activity.astype(np.float32)
        sizes = np.concatenate([lists.sizes(path) for path in paths])
        self.units = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 1e-12)
        self.tasks, parts = (
            slices(len(lists.users), _QUERIES_PER_TASK),
            list(map(lists.parts, paths)),
        )
        self.parts = map_tasks(
            lambda some: np.concatenate([own[some] for own in parts], axis=1),
            self.tasks,
            self.threads,
        )

        self.usual_popularity = np.zeros((len(self.steps), len(self.names)))
        self.usual_popularity[:, 0] = USUAL_POPULARITY
        self.counted = np.ones(len(lists.users), bool) if counted is None else counted
        self.shares = (lists.hits * (self.counted / lists.answers)[:, None]).astype(np.float32)
        self.shares /= self.shares.sum()
        # Answers that share a user, or an item, are not independent evidence.
        answers = np.concatenate(lists.candidates)[self.shares > 0]
        witnesses = min(len(np.unique(each)) for each in (lists.users[self.counted], answers))
        self.penalty = _PRIOR / witnesses

    def _unpacked(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        weights, activity, popularity = np.split(
            x[:-1], np.cumsum([len(self.units), len(self.paths)])
        )
        activity = USUAL_ACTIVITY + _EXPONENT_UNIT * activity
        popularity = self.usual_popularity + _EXPONENT_UNIT * popularity.reshape(
            len(self.steps), -1
        )
        return weights, activity, popularity, USUAL_SHARPNESS * float(np.exp(x[-1]))

    def _path_units(self, activity: np.ndarray, popularity: np.ndarray) -> np.ndarray:
        """What turns a parameter into a path's weight, which applies to uncentred counts."""
        shifts = activity * self.mean_activity + (popularity @ self.mean_counts)[self.step_of_path]
        return np.asarray(self.units * np.exp(-shifts)[self.path_of_part])

    def start(self, sharpness: float | None) -> np.ndarray:
        """The parameters of the paths as they are. Without a sharpness, their size is free."""
        activity = np.array([path.activity for path in self.paths])
        first_paths = {path.step: path for path in reversed(self.paths)}
        popularity = np.array(
            [[first_paths[s].popularity.get(name, 0) for name in self.names] for s in self.steps]
        )
        units = self._path_units(activity, popularity)
        weights = np.concatenate([path.weights for path in self.paths])
        weights = np.divide(weights, units, out=np.zeros_like(units), where=units > 0)
        if sharpness is None:
            weights *= 2 / max(float(np.linalg.norm(weights)), 1e-30)
        exponents = np.append(activity - USUAL_ACTIVITY, popularity - self.usual_popularity)
        log_sharpness = np.log((sharpness or USUAL_SHARPNESS) / USUAL_SHARPNESS)
        return np.concatenate([weights, exponents / _EXPONENT_UNIT, [log_sharpness]])

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each parameter."""
        limit = (MOST_EXPONENT - max(USUAL_POPULARITY, -USUAL_ACTIVITY) - 0.01) / _EXPONENT_UNIT
        bounds = [(least, _MOST_WEIGHT) for path in self.paths for least in _least_weights(path)]
        bounds += [(-limit, limit)] * (len(self.paths) + self.usual_popularity.size)
        least, greatest = np.array([*bounds, (-2, 3)]).T
        return least, greatest

    def _evaluate(self, x: np.ndarray, task: int, sampled: int) -> Evaluation:
        """Of one task's queries, with the information of the first `sampled`."""
        from pgl_hin.models.graph_filter.loss_kernel import evaluate

        weights, activity, popularity, sharpness = self._unpacked(x)
        some, parts, width = self.tasks[task], self.parts[task], len(x) - len(self.paths)
        count, components, length = parts.shape
        log_activity = self.activity[some]
        user_factors = np.exp(log_activity * activity)[:, self.path_of_part] * self.units
        scores, gains = np.empty((count, length), np.float32), np.empty(count, np.float32)
        gradients = np.empty((count, width), np.float32)
        derivatives = np.empty((min(sampled, count), width, length), np.float32)
        evaluate(
            (parts, self.counts[some], self.shares[some], self.lists.present[some]),
            self.step_of_part,
            (user_factors * weights).astype(np.float32),
            popularity.astype(np.float32),
            np.float32(sharpness),
            np.float32(_ROOT),
            (scores, gains, gradients),
            derivatives,
        )
        in_path = np.eye(len(self.paths))[self.path_of_part] * weights[:, None] * _EXPONENT_UNIT
        by_weight = gradients[:, :components] * user_factors
        others = np.append(np.full(popularity.size, _EXPONENT_UNIT), 1)
        gradient = [
            by_weight.sum(axis=0),
            (by_weight @ in_path * log_activity).sum(axis=0),
            gradients[:, components:].sum(axis=0, dtype=float) * others,
        ]
        information = np.zeros((len(x), len(x)), np.float32)
        if sampled:
            rows = np.empty((len(x), len(derivatives), length), np.float32)
            of_weights, of_activity, of_others = np.split(rows, [components, -len(others)])
            derivatives = derivatives.transpose(1, 0, 2)
            factors = user_factors[:sampled].T.astype(np.float32)
            np.multiply(derivatives[:components], factors[:, :, None], out=of_weights)
            summed = in_path.T.astype(np.float32) @ of_weights.reshape(components, -1)
            factors = log_activity[:sampled].T[:, :, None]
            np.multiply(summed.reshape(of_activity.shape), factors, out=of_activity)
            factors = others.astype(np.float32)[:, None, None]
            np.multiply(derivatives[components:], factors, out=of_others)
            flat = rows.reshape(len(x), -1)
            information = flat @ flat.T
        return Evaluation(
            scores, gains.astype(float) / _ROOT, np.concatenate(gradient), information
        )

    def __call__(self, x: np.ndarray, with_information: bool = False) -> tuple[float, Evaluation]:
        """The loss and its derivatives, with the penalty. A sample gives the information."""
        sampled = with_information * -(-_QUERIES_FOR_INFORMATION // len(self.tasks))
        evaluations = map_tasks(
            lambda task: self._evaluate(x, task, sampled), range(len(self.tasks)), self.threads
        )
        scores, gains, gradients, informations = zip(*evaluations, strict=True)
        share = sum(min(sampled, len(own)) for own in gains) / len(self.shares)
        information = np.sum(informations, axis=0, dtype=float) / (share or 1)
        whole = Evaluation(
            np.concatenate(scores),
            np.concatenate(gains),
            np.sum(gradients, axis=0) + 2 * self.penalty * x,
            (1 - _ROOT) * information + 2 * self.penalty * np.eye(len(x)),
        )
        return float(self.penalty * x @ x - whole.gains.sum()), whole

    def result(self, x: np.ndarray, at: Evaluation) -> Fit:
        weights, activity, popularity, sharpness = self._unpacked(x)
        weights = weights * self._path_units(activity, popularity)
        paths = [
            replace(
                path,
                weights=weights[self.path_of_part == number].clip(-1e20, 1e20).tolist(),
                activity=float(activity[number]),
                popularity=dict(zip(self.names, popularity[step].tolist(), strict=True)),
            )
            for number, (path, step) in enumerate(zip(self.paths, self.step_of_path, strict=True))
        ]
        return Fit(paths, sharpness, at.gains, np.where(self.lists.present, at.scores, -np.inf))


def fit_weights(
    lists: Shortlists,
    paths: Sequence[FilterPath],
    sharpness: float | None = None,
    counted: np.ndarray | None = None,
    iterations: int = _MOST_ITERATIONS,
    keep_exponents: bool = False,
) -> Fit:
    """Improve the paths from where they are. Only the `counted` queries have a say, if given."""
    current_deadline().check()
    objective = Objective(lists, paths, counted)
    least, greatest = objective.bounds()
    x, damping = objective.start(sharpness).clip(least, greatest), _FIRST_DAMPING
    if keep_exponents:
        exponents = slice(len(objective.units), -1)
        least[exponents] = greatest[exponents] = x[exponents]
    with serial_blas():
        loss, at = objective(x, with_information=iterations > 0)
        curvature = at.information
        for iteration in range(1, iterations + 1):
            free = np.where(at.gradient > 0, x > least, x < greatest)
            damped = curvature[np.ix_(free, free)] + damping * np.eye(free.sum())
            step = np.zeros_like(x)
            step[free] = np.linalg.solve(damped, -at.gradient[free])
            if -at.gradient @ step < _TOLERANCE or damping > _MOST_DAMPING:
                break
            moved, renews = (x + step).clip(least, greatest), iteration in _RENEWALS
            new_loss, there = objective(moved, with_information=renews)
            curvature = _bfgs_update(curvature, moved - x, there.gradient - at.gradient)
            if new_loss < loss:
                x, loss, at, damping = moved, new_loss, there, damping / 3
                curvature = there.information if renews else curvature
            else:
                damping *= 4
    return objective.result(x, at)


def _bfgs_update(curvature: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The curvature that explains the change of the gradient over a step, if one can."""
    expected = curvature @ step
    if step @ change <= 0.05 * (step @ expected):
        return curvature
    seen = np.outer(change, change) / (step @ change)
    return np.asarray(curvature + seen - np.outer(expected, expected) / (step @ expected))
