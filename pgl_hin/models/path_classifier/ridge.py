"""One ridge regression from all weighted views to the labels, solved for every fold at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pgl_hin.base.labeller import Known
from pgl_hin.core.errors import BadInputError
from pgl_hin.features.paths import Blocks, Propagator
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.models.path_classifier import views
from pgl_hin.models.path_classifier.views import View

_SAMPLED_NODES = 1500  # the views are chosen and weighed on so many labelled nodes
_LEAST_WEIGHT_SHARE = 0.005
# Indicators are not Gaussian, and their likelihood takes a part of the noise for signal.
_NOISE_FACTOR = 4.0
# Beyond these sizes the regression reads a sample of the labels. Propagation still reads all.
_MOST_ENTRIES, _MOST_UNKNOWNS = 40_000_000, 8_000_000
_MOST_ITERATIONS, _TOLERANCE = 100, 1e-2

Kernel = Callable[[np.ndarray], np.ndarray]


@dataclass
class Regression:
    """The views that proved useful, and their solution in terms of some training nodes."""

    views: list[View]
    scales: np.ndarray
    """What each view's dot products are multiplied by."""
    rows: np.ndarray
    duals: np.ndarray
    """Those rows by folds by classes."""

    def coefficients(
        self, propagator: Propagator, blocks: Blocks, folds: slice
    ) -> list[np.ndarray]:
        """For each view, a matrix of its columns by these folds' classes."""
        chosen = self.duals[:, folds].reshape(len(self.rows), -1)
        duals = np.zeros((propagator.count, chosen.shape[1]), np.float32)
        duals[self.rows] = chosen
        result = []
        for view, scale in zip(self.views, self.scales, strict=True):
            pushed = propagator.push(view.path, duals)
            if (data := blocks[propagator.end(view.path)].get(view.source)) is not None:
                pushed = data.T @ pushed
            result.append(np.float32(scale) * pushed)
        return result


def regress(
    propagator: Propagator,
    blocks: Blocks,
    train: Known,
    valid: Known,
    visible: np.ndarray,
    seed: int,
) -> Regression:
    """`visible` is training nodes by folds: whether that fold may learn from the node's label."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(train.rows))
    sample = np.append(order, len(order) + random.permutation(len(valid.rows)))[:_SAMPLED_NODES]
    rows = np.append(train.rows, valid.rows)[sample]
    labels = np.vstack([train.labels, valid.labels])[sample]
    found = views.best_views(propagator, blocks, rows, labels)
    if not found:
        raise BadInputError(
            f"Nothing tells the labelled {propagator.target} nodes apart: they have the same data "
            "or none, and their edges are the same, missing or of weight zero. Check the labels' "
            "ids and the weights."
        )
    weights = views.signal_to_noise([each.kernel for each in found], labels) / _NOISE_FACTOR
    useful = [n for n in np.argsort(-weights) if weights[n] >= _LEAST_WEIGHT_SHARE * weights.sum()]
    found, weights = [found[number] for number in useful], weights[useful]
    chosen = [each.view for each in found]
    scales = weights / [each.variance for each in found]

    entries_per_node = 1 + sum(each.entries_per_node for each in found)
    unknowns_per_node = visible.shape[1] * labels.shape[1]
    most = min(_MOST_ENTRIES // entries_per_node, _MOST_UNKNOWNS // unknowns_per_node)
    order = order[: max(int(most), _SAMPLED_NODES)]
    if len(order) <= len(sample):  # the sample starts with these nodes, so their kernel is known
        matrix = views.combined([each.kernel for each in found], weights, len(sample))
        kernel: Kernel = np.ascontiguousarray(matrix[: len(order), : len(order)]).__matmul__
    else:
        order = np.sort(order)
        kernel = _kernel_of_rows(propagator, blocks, chosen, scales, train.rows[order])
    duals = solve_folds(kernel, train.labels[order], visible[order])
    return Regression(chosen, scales, train.rows[order], duals)


def _kernel_of_rows(
    propagator: Propagator,
    blocks: Blocks,
    chosen: Sequence[View],
    scales: np.ndarray,
    rows: np.ndarray,
) -> Kernel:
    """The kernel as products with each view's rows, for more nodes than a square matrix suits."""
    threads, factors = propagator.threads, []
    for view, scale in zip(chosen, scales, strict=True):
        data = blocks[propagator.end(view.path)].get(view.source)
        ends = views.walk_ends(propagator, view.path, rows)
        matrix = views.view_rows(ends, data, threads) * np.float32(scale**0.5)
        factors.append((matrix, matrix.T if isinstance(matrix, np.ndarray) else matrix.T.tocsr()))

    def kernel(vectors: np.ndarray) -> np.ndarray:
        total = np.zeros_like(vectors)
        for matrix, transposed in factors:
            total += multiply(matrix, multiply(transposed, vectors, threads), threads)
        return total

    return kernel


def solve_folds(kernel: Kernel, labels: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """For each fold, solve `(K + I) duals = labels` on its visible nodes, with an intercept.

    These are conjugate gradients in the inner product of K. Each iteration then lowers the error of
    the predictions, and not just of the duals, so stopping early does no harm.
    """
    shape = *visible.shape, labels.shape[1]
    mask = np.repeat(visible, shape[2], axis=1).astype(np.float32)
    counts = mask.sum(axis=0).clip(1)

    def centred(vectors: np.ndarray) -> np.ndarray:
        vectors *= mask
        vectors -= mask * (vectors.sum(axis=0) / counts)
        return vectors

    def dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("ij,ij->j", left, right))

    residual = centred(np.tile(labels.astype(np.float32), shape[1]))
    duals, direction, image = np.zeros((3, *residual.shape), np.float32)
    enough = _TOLERANCE**2 * dots(residual, residual)
    earlier_error = np.ones_like(counts)
    for _ in range(_MOST_ITERATIONS):
        residual_image = centred(kernel(residual))
        error = dots(residual, residual_image)
        if not (active := error > enough).any():
            break
        momentum = error / earlier_error
        direction = residual + momentum * direction
        image = residual_image + momentum * image
        change = image + direction
        step = active * error / dots(image, change).clip(1e-20)
        duals += step * direction
        residual -= step * change
        earlier_error = error.clip(1e-20)
    return duals.reshape(shape)
