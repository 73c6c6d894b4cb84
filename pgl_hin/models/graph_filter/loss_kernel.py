"""The compiled loop of the loss in `weights`. Each query's arrays stay in the nearest cache."""

import numpy as np
from numpy import float32, int32

from pgl_hin.core.compiled import float_kernel, helper
from pgl_hin.core.compiled.floats import exponential
from pgl_hin.models.graph_filter.scores import MOST_LOG_SCALE

_LOG_2, _ROOT_OF_HALF = float32(np.log(2)), float32(0.5**0.5).view(int32)
_MOST_LOG_SCALE, _LEAST_LOGIT, _MOST_SCORE = float32(MOST_LOG_SCALE), float32(-60), float32(1e15)
_ZERO, _ONE = float32(0), float32(1)


@helper
def _log(x: float32) -> float32:
    """For a positive x, by the series of the inverse hyperbolic tangent."""
    bits = float32(x).view(int32)
    twos = int32(bits - _ROOT_OF_HALF) >> 23
    rest = int32(bits - (twos << 23)).view(float32)
    ratio, series = (rest - _ONE) / (rest + _ONE), float32(2 / 7)
    for term in (2 / 5, 2 / 3, 2.0):
        series = series * ratio * ratio + float32(term)
    return series * ratio + float32(int32(twos)) * _LOG_2


@float_kernel
def evaluate(
    given: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    step_of_part: np.ndarray,
    coefficients: np.ndarray,
    popularity: np.ndarray,
    sharpness: float32,
    root: float32,
    results: tuple[np.ndarray, np.ndarray, np.ndarray],
    derivatives: np.ndarray,
) -> None:
    """Fill the `results`: the scores, each query's gain times `root`, and its loss's gradient.

    `given` holds the parts, the items' counts, the answers' shares, and which candidates are
    present. A gradient is by the query's `coefficients`, then by `popularity`, and last by the
    logarithm of the sharpness. The first queries also fill `derivatives`, as far as it has room:
    times its own transpose, a query's matrix in it is its Fisher information.
    """
    (parts, counts, shares, present), (scores, gains, gradients) = given, results
    (steps, names), (components, length) = popularity.shape, parts.shape[1:]
    factors, step_scores = np.empty((steps, length), float32), np.empty((steps, length), float32)
    logits, slopes = np.empty(length, float32), np.empty(length, float32)
    probabilities, pulls = np.empty(length, float32), np.empty(length, float32)
    for query in range(len(parts)):
        for step in range(steps):
            for c in range(length):
                factors[step, c] = step_scores[step, c] = scores[query, c] = _ZERO
            for name in range(names):
                power = popularity[step, name]
                for c in range(length):
                    factors[step, c] += power * counts[query, name, c]
            for c in range(length):
                bounded = min(max(factors[step, c], -_MOST_LOG_SCALE), _MOST_LOG_SCALE)
                factors[step, c] = exponential(bounded)
        for part in range(components):
            step, coefficient = step_of_part[part], coefficients[query, part]
            for c in range(length):
                step_scores[step, c] += coefficient * parts[query, part, c]
        for step in range(steps):
            for c in range(length):
                step_scores[step, c] *= factors[step, c]
                scores[query, c] += step_scores[step, c]

        for c in range(length):
            size = min(abs(scores[query, c]), _MOST_SCORE)
            hypotenuse = np.sqrt(_ONE + size * size)
            logits[c] = sharpness * np.copysign(_log(size + hypotenuse), scores[query, c])
            slopes[c] = sharpness / hypotenuse
        highest, total, gain = float32(-1e30), _ZERO, _ZERO
        for c in range(length):
            if present[query, c] and logits[c] > highest:
                highest = logits[c]
        for c in range(length):
            shifted = min(max(logits[c] - highest, _LEAST_LOGIT), _ZERO)
            probabilities[c] = exponential(shifted) * float32(present[query, c])
            pulls[c] = shares[query, c] * exponential(root * shifted)
            total += probabilities[c]
            gain += pulls[c]
        # The length makes the gain of a guess 1, however long the shortlist is.
        to_gain = exponential(root * _log(float32(length) / total))
        gains[query] = gain = gain * to_gain

        by_sharpness = _ZERO
        for c in range(length):
            probabilities[c] /= total
            by_logit = probabilities[c] * gain - pulls[c] * to_gain
            by_sharpness += by_logit * logits[c]
            pulls[c] = by_logit * slopes[c]
        gradients[query, -1] = by_sharpness
        for part in range(components):
            step, by_part = step_of_part[part], _ZERO
            for c in range(length):
                by_part += parts[query, part, c] * factors[step, c] * pulls[c]
            gradients[query, part] = by_part
        for step in range(steps):
            for name in range(names):
                by_power = _ZERO
                for c in range(length):
                    by_power += step_scores[step, c] * counts[query, name, c] * pulls[c]
                gradients[query, components + step * names + name] = by_power

        if query >= len(derivatives):
            continue
        rows = derivatives[query]
        for part in range(components):
            step = step_of_part[part]
            for c in range(length):
                rows[part, c] = parts[query, part, c] * factors[step, c] * slopes[c]
        for step in range(steps):
            for name in range(names):
                row = components + step * names + name
                for c in range(length):
                    rows[row, c] = step_scores[step, c] * counts[query, name, c] * slopes[c]
        for c in range(length):
            rows[-1, c] = logits[c]
            pulls[c] = np.sqrt(probabilities[c] * gain)
        for row in range(len(rows)):
            mean = _ZERO
            for c in range(length):
                mean += rows[row, c] * probabilities[c]
            for c in range(length):
                rows[row, c] = (rows[row, c] - mean) * pulls[c]
