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

from pgl_hin.core.runtime import map_tasks, serial_blas, slices
from pgl_hin.models.graph_filter.families import USUAL_ACTIVITY, USUAL_POPULARITY
from pgl_hin.models.graph_filter.paths import MOST_EXPONENT, FilterPath, count_names
from pgl_hin.models.graph_filter.routes import POPULARITY
from pgl_hin.models.graph_filter.scores import MOST_LOG_SCALE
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
_QUERIES_PER_TASK, _TASKS_FOR_INFORMATION = 96, 8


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
        self.membership = np.eye(len(self.steps), dtype=np.float32)[:, self.step_of_part]

        self.counts = np.stack([lists.log_counts(name) for name in self.names], axis=1)
        self.mean_counts = self.counts.mean(axis=(0, 2), dtype=float)
        self.counts -= self.mean_counts[:, None].astype(np.float32)
        self.activity = np.column_stack([lists.log_activity(path.source) for path in paths])
        self.mean_activity = self.activity.mean(axis=0, dtype=float)
        self.activity -= self.mean_activity.astype(np.float32)
        self.parts = np.concatenate([lists.parts(path) for path in paths], axis=1)
        squares = np.einsum("qpc,qpc->qp", self.parts, self.parts).mean(axis=0, dtype=float)
        sizes = np.sqrt(squares / self.parts.shape[2])
        self.units = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 1e-12)
        self.parts *= self.units[:, None].astype(np.float32)

        self.usual_popularity = np.zeros((len(self.steps), len(self.names)))
        self.usual_popularity[:, 0] = USUAL_POPULARITY
        self.counted = np.ones(len(lists.users), bool) if counted is None else counted
        self.shares = (lists.hits * (self.counted / lists.answers)[:, None]).astype(np.float32)
        self.shares /= self.shares.sum()
        # Answers that share a user, or an item, are not independent evidence.
        answers = np.concatenate(lists.candidates)[self.shares > 0]
        witnesses = min(len(np.unique(each)) for each in (lists.users[self.counted], answers))
        self.penalty = _PRIOR / witnesses
        self.threads = lists.folds[0].routes.threads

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

    def _evaluate(self, x: np.ndarray, some: slice, with_information: bool) -> Evaluation:
        weights, activity, popularity, sharpness = self._unpacked(x)
        parts, counts, shares = self.parts[some], self.counts[some], self.shares[some]
        user_factors = np.exp(self.activity[some] * activity.astype(np.float32))
        coefficients = user_factors[:, self.path_of_part] * weights.astype(np.float32)
        item_factors = popularity.astype(np.float32) @ counts
        np.exp(item_factors.clip(-MOST_LOG_SCALE, MOST_LOG_SCALE), out=item_factors)
        step_scores = (coefficients[:, None] * self.membership) @ parts * item_factors
        scores = step_scores.sum(axis=1)

        compressed = np.arcsinh(scores)
        logits = np.where(self.lists.present[some], np.float32(sharpness) * compressed, -np.inf)
        logits -= logits.max(axis=1, keepdims=True)
        probabilities = np.exp(np.maximum(logits, -60))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        # The factor makes the gain of a guess 1, however long the shortlist is.
        gains = shares * np.exp(_ROOT * np.log(probabilities * scores.shape[1]))

        by_logit = probabilities * gains.sum(axis=1, keepdims=True) - gains
        slopes = np.float32(sharpness) / np.sqrt(1 + scores.clip(-1e15, 1e15) ** 2)
        by_score = by_logit * slopes
        by_step = (item_factors * by_score[:, None]) @ parts.transpose(0, 2, 1)
        by_part = by_step[:, self.step_of_part, np.arange(len(weights))]
        by_activity = (by_part * coefficients * self.activity[some][:, self.path_of_part]).sum(0)
        by_popularity = step_scores @ (counts * by_score[:, None]).transpose(0, 2, 1)
        gradient = [
            (by_part * user_factors[:, self.path_of_part]).sum(axis=0),
            _EXPONENT_UNIT * np.bincount(self.path_of_part, by_activity),
            _EXPONENT_UNIT * by_popularity.sum(axis=0).ravel(),
            [sharpness * np.vdot(by_logit, compressed)],
        ]
        information = np.zeros((len(x), len(x)), np.float32)
        if with_information:
            # These are the derivatives of each candidate's logit by each parameter.
            of_weights = parts * (item_factors * slopes[:, None])[:, self.step_of_part]
            of_weights *= user_factors[:, self.path_of_part, None]
            in_path = np.eye(len(self.paths))[:, self.path_of_part] * weights * _EXPONENT_UNIT
            of_activity = in_path.astype(np.float32) @ of_weights * self.activity[some, :, None]
            of_counts = _EXPONENT_UNIT * slopes[:, None] * counts
            of_popularity = step_scores[:, :, None] * of_counts[:, None]
            of_popularity = of_popularity.reshape(len(scores), -1, scores.shape[1])
            of_sharpness = np.float32(sharpness) * compressed[:, None]
            derivatives = np.concatenate([of_weights, of_activity, of_popularity, of_sharpness], 1)
            derivatives -= derivatives @ probabilities[:, :, None]
            derivatives *= np.sqrt(probabilities * gains.sum(axis=1, keepdims=True))[:, None]
            flat = derivatives.transpose(1, 0, 2).reshape(len(x), -1)
            information = flat @ flat.T
        query_gains = gains.sum(axis=1, dtype=float) / _ROOT
        return Evaluation(scores, query_gains, np.concatenate(gradient), information)

    def __call__(self, x: np.ndarray, with_information: bool = False) -> tuple[float, Evaluation]:
        """The loss and its derivatives, with the penalty. A sample gives the information."""
        tasks = slices(len(self.parts), _QUERIES_PER_TASK)
        sampled = tasks[:: -(-len(tasks) // _TASKS_FOR_INFORMATION)]

        def task(some: slice) -> Evaluation:
            return self._evaluate(x, some, with_information and some in sampled)

        scores, gains, gradients, informations = zip(
            *map_tasks(task, tasks, self.threads), strict=True
        )
        information = np.sum(informations, axis=0, dtype=float) * len(tasks) / len(sampled)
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
) -> Fit:
    """Improve the paths from where they are. Only the `counted` queries have a say, if given."""
    objective = Objective(lists, paths, counted)
    least, greatest = objective.bounds()
    x, damping = objective.start(sharpness).clip(least, greatest), _FIRST_DAMPING
    with serial_blas():
        loss, at = objective(x, with_information=True)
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
