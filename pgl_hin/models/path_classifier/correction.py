"""A small network that corrects the weighed votes, where held-out nodes show that it can.

It learns what a weighted sum cannot: classes that attract other classes, thresholds in a number,
and how far to trust a node's neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pgl_hin.core.runtime import map_tasks, slices
from pgl_hin.linalg.logistic import losses_of, probabilities_of

_LEAST_NODES, _MOST_NODES = 200, 50_000
_MEMBERS = 4
_HIDDEN = 64
_BATCH, _RATE, _DECAY, _DROPOUT = 128, 0.01, 0.05, 0.2
_SPARSITY = 0.25  # shrinks each input's weights as a group, so that useless inputs drop out
_MOST_EPOCHS, _PATIENCE, _LEAST_STEPS = 200, 8, 150
_AVERAGING = 0.05  # the share by which the averaged weights follow each step
_FARTHEST = 6.0
_NODES_PER_BLOCK = 1 << 14


@dataclass
class Correction:
    """One hidden layer. The members of an ensemble stand side by side in it."""

    means: np.ndarray
    deviations: np.ndarray
    hidden: np.ndarray
    """Inputs, and a last row of biases, by hidden units."""
    output: np.ndarray

    def __call__(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """What to add to the logits. The inputs are these matrices side by side."""
        result = np.empty((len(columns[0]), self.output.shape[1]), np.float32)
        for part in slices(len(result), _NODES_PER_BLOCK):
            inputs = np.hstack([matrix[part] for matrix in columns])
            standard = _standardised(inputs, self.means, self.deviations)
            result[part] = _forward(standard, [self.hidden, self.output])
        return result


def _standardised(inputs: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    standard = np.ones((len(inputs), len(means) + 1), np.float32)
    standard[:, :-1] = ((inputs - means) / deviations).clip(-_FARTHEST, _FARTHEST)
    return standard


def _forward(inputs: np.ndarray, layers: list[np.ndarray]) -> np.ndarray:
    return np.asarray(np.maximum(inputs @ layers[0], 0) @ layers[1])


def fit_correction(
    columns: Sequence[np.ndarray],
    logits: np.ndarray,
    labels: np.ndarray,
    multi_label: bool,
    seed: int,
    threads: int | None,
) -> tuple[Correction | None, np.ndarray]:
    """The correction if it helps, and each node's own from a member that never learnt from it."""
    nothing = None, np.zeros_like(logits)
    if len(labels) < _LEAST_NODES:
        return nothing
    inputs = np.hstack(columns)
    means, deviations = inputs.mean(axis=0), inputs.std(axis=0)
    deviations[deviations < 1e-12] = 1
    standard = _standardised(inputs, means, deviations)
    order = np.random.default_rng(seed).permutation(len(labels))
    held_out = np.empty_like(logits)

    def member(number: int) -> list[np.ndarray]:
        own = order[number::_MEMBERS]
        others = np.delete(order, np.s_[number::_MEMBERS])[:_MOST_NODES]
        learning, judging = (
            (standard[r], logits[r], labels[r]) for r in (others, own[:_MOST_NODES])
        )
        layers = _train(learning, judging, multi_label, np.random.default_rng([seed, number]))
        held_out[own] = _forward(standard[own], layers)
        return layers

    members = map_tasks(member, range(_MEMBERS), threads)
    gains = losses_of(logits, labels, multi_label) - losses_of(
        logits + held_out, labels, multi_label
    )
    # Stopping at the best epoch always gains a little, so the gain must stand out from the noise.
    if gains.mean() <= 2 * gains.std() / np.sqrt(len(gains)):
        return nothing
    hidden, output = zip(*members, strict=True)
    return Correction(means, deviations, np.hstack(hidden), np.vstack(output) / _MEMBERS), held_out


Examples = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Standardised inputs, the logits to correct, and the labels."""


def gradients(
    layers: list[np.ndarray], examples: Examples, multi_label: bool, kept: np.ndarray
) -> list[np.ndarray]:
    """Of the mean loss. `kept` is the dropout mask of the hidden units."""
    inputs, logits, labels = examples
    sums = inputs @ layers[0]
    slopes = kept * (sums > 0)
    hidden = sums * slopes
    errors = (probabilities_of(logits + hidden @ layers[1], multi_label) - labels) / len(labels)
    return [inputs.T @ (errors @ layers[1].T * slopes), hidden.T @ errors]


def _train(
    learning: Examples, judging: Examples, multi_label: bool, random: np.random.Generator
) -> list[np.ndarray]:
    """AdamW from a correction of zero. Returns the averaged weights of the best epoch."""
    (count, width), classes = learning[0].shape, learning[1].shape[1]
    layers = [
        random.standard_normal((width, _HIDDEN), np.float32) / np.float32(width**0.5),
        np.zeros((_HIDDEN, classes), np.float32),
    ]
    averaged, best = [layer.copy() for layer in layers], [layer.copy() for layer in layers]
    moments = [np.zeros((2, *layer.shape), np.float32) for layer in layers]
    least_loss, best_epoch, steps = losses_of(*judging[1:], multi_label).mean(), 0, 0
    for epoch in range(1, _MOST_EPOCHS + 1):
        for rows in np.array_split(random.permutation(count), 1 + count // _BATCH):
            kept = random.random((len(rows), _HIDDEN), np.float32) >= _DROPOUT
            batch = learning[0][rows], learning[1][rows], learning[2][rows]
            slopes = gradients(layers, batch, multi_label, kept / np.float32(1 - _DROPOUT))
            steps += 1
            rate = _RATE * (1 - 0.99**steps) ** 0.5 / (1 - 0.9**steps)
            for layer, slope, (first, second), mean in zip(
                layers, slopes, moments, averaged, strict=True
            ):
                first += 0.1 * (slope - first)
                second += 0.01 * (slope * slope + 1e-20 - second)
                layer -= rate * (first / (np.sqrt(second) + 1e-8) + _DECAY * layer)
                mean += _AVERAGING * (layer - mean)
            sizes = np.sqrt(np.square(layers[0][:-1]).mean(axis=1, keepdims=True))
            layers[0][:-1] *= np.maximum(1 - rate * _SPARSITY / (sizes + 1e-12), 0)
        corrected = judging[1] + _forward(judging[0], averaged)
        if (loss := losses_of(corrected, judging[2], multi_label).mean()) < least_loss:
            least_loss, best_epoch, best = loss, epoch, [layer.copy() for layer in averaged]
        elif epoch - best_epoch >= _PATIENCE and steps >= _LEAST_STEPS:
            break
    return best
