"""Views of a node: the mean, along one path, of one kind of data or of the nodes' identities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from pgl_hin.core.runtime import map_tasks
from pgl_hin.features.paths import Blocks, Path, Propagator
from pgl_hin.graph.nodes import Matrix
from pgl_hin.linalg.dense_products import multiply

IDENTITY = "identity"
MAX_VIEWS = 24
_HOPS = 2
_HOPS_TO_A_NEW_TYPE = 4
_MOST_LONGER_PATHS = 32  # tried at each length beyond one hop
# Multiplications per node. A costlier path runs through hubs, and averages over nearly everything.
_MOST_WORK = 1500
_MOST_WORK_IN_ONE_HOP = 50_000
_COMMON_COLUMN_SHARE = 1 / 30
_LIKELIHOOD_ROUNDS = 2  # more would fit the indicators too closely, and validate worse
_LEAST_NOISE_SHARE = 0.02


class View(NamedTuple):
    path: Path
    source: str
    """The kind of data at the path's end, or IDENTITY."""


@dataclass
class Candidate:
    """A view, as the sampled nodes have it."""

    view: View
    kernel: np.ndarray
    """The dot products of their centred rows, divided by `variance`."""
    variance: float
    entries_per_node: float
    alignment: float
    """How much more alike the nodes of one class are than others, in deviations."""


def walk_ends(propagator: Propagator, path: Path, rows: np.ndarray) -> sparse.csr_array:
    """For each of these nodes, the probability that its walk ends at each node of the last type."""
    ends = sparse.eye_array(propagator.count, format="csr", dtype=np.float32)[rows]
    for number in path:
        ends = ends @ propagator.matrix(number)
    return ends


def view_rows(ends: sparse.csr_array, data: Matrix | None, threads: int | None) -> Matrix:
    """The mean of `data` over `walk_ends`. Without data, the identities: those ends themselves."""
    if data is None:
        return ends
    return multiply(ends, data, threads) if isinstance(data, np.ndarray) else ends @ data


def best_views(
    propagator: Propagator, blocks: Blocks, rows: np.ndarray, labels: np.ndarray
) -> list[Candidate]:
    """Search the paths breadth first, for the views that best tell these nodes' labels apart.

    Every relation of the labelled type is tried. From there on only the most promising paths grow,
    so the work does not multiply with the number of types.
    """
    centred = (labels - labels.mean(axis=0)).astype(np.float32)
    kept: list[Candidate] = []
    level: dict[Path, sparse.csr_array] = {(): walk_ends(propagator, (), rows)}
    reached = {propagator.target}
    for length in range(_HOPS_TO_A_NEW_TYPE + 1):
        promise = dict.fromkeys(level, 0.0)
        wanted = [
            (View(path, source), ends, data)
            for path, ends in level.items()
            for source, data in {IDENTITY: None, **blocks[propagator.end(path)]}.items()
            if (path if data is None else _affordable(ends, data, length))
        ]
        for first in range(0, len(wanted), MAX_VIEWS):
            batch = wanted[first : first + MAX_VIEWS]
            found = map_tasks(lambda each: _candidate(*each, centred), batch, propagator.threads)
            for candidate in filter(None, found):
                path = candidate.view.path
                promise[path] = max(promise[path], candidate.alignment)
                kept.append(candidate)
            kept = sorted(kept, key=lambda candidate: -candidate.alignment)[:MAX_VIEWS]
        longer = [
            onward
            for path in sorted(level, key=lambda path: -promise[path])
            for onward in propagator.onward(path)
            if (length < _HOPS or propagator.end(onward) not in reached)
            and _affordable(level[path], propagator.matrix(onward[-1]), length + 1)
        ]
        if length:
            # A type that no shorter path reaches has the most to add.
            longer.sort(key=lambda path: propagator.end(path) in reached)
            del longer[_MOST_LONGER_PATHS:]
        level = {path: level[path[:-1]] @ propagator.matrix(path[-1]) for path in longer}
        reached |= set(map(propagator.end, level))
    return kept


def _affordable(ends: sparse.csr_array, right: Matrix, hops: int) -> bool:
    if isinstance(right, np.ndarray):
        return True
    work = np.diff(right.indptr)[ends.indices].sum() / ends.shape[0]
    return bool(work <= (_MOST_WORK if hops > 1 else _MOST_WORK_IN_ONE_HOP))


def _candidate(
    view: View, ends: sparse.csr_array, data: Matrix | None, centred_labels: np.ndarray
) -> Candidate | None:
    """None if the view is the same for all nodes."""
    rows = view_rows(ends, data, threads=1)
    kernel = _gram(rows)
    size = np.trace(kernel)
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    if (spread := np.trace(kernel)) <= 1e-4 * size:
        return None
    variance = float(spread / len(kernel))
    kernel /= np.float32(variance)
    own = kernel.diagonal()
    agreement = np.vdot(kernel @ centred_labels, centred_labels)
    agreement -= (own - 1) @ (centred_labels**2).sum(axis=1) + np.vdot(
        centred_labels, centred_labels
    )
    deviation = np.sqrt(max(np.vdot(kernel, kernel) - own @ own, 1e-6))
    return Candidate(view, kernel, variance, rows.size / len(kernel), float(agreement / deviation))


def _gram(rows: Matrix) -> np.ndarray:
    """`rows @ rows.T`. The columns that many rows share are far quicker as a dense matrix."""
    if isinstance(rows, np.ndarray):
        return np.asarray(rows @ rows.T)
    common = (
        np.bincount(rows.indices, minlength=rows.shape[1]) > _COMMON_COLUMN_SHARE * rows.shape[0]
    )
    dense, rare = rows[:, np.flatnonzero(common)].toarray(), rows[:, np.flatnonzero(~common)]
    gram: np.ndarray = (rare @ rare.T).toarray()
    gram += dense @ dense.T
    return gram


def combined(kernels: Sequence[np.ndarray], weights: np.ndarray, size: int) -> np.ndarray:
    total = np.zeros((size, size), np.float32)
    for kernel, weight in zip(kernels, weights, strict=True):
        linalg.blas.saxpy(kernel.ravel(), total.ravel(), a=weight)
    return total


def signal_to_noise(kernels: Sequence[np.ndarray], labels: np.ndarray) -> np.ndarray:
    """The weight of each kernel, relative to the noise, under which the labels are likeliest.

    This is a Gaussian process on the labels' indicators. Two of MacKay's fixed-point updates
    raise its marginal likelihood, which shrinks a useless view and shares out a repeated one.
    """
    centred = (labels - labels.mean(axis=0)).astype(np.float32)
    (count, classes), variance = centred.shape, float(centred.var(axis=0).mean())
    weights, noise = np.full(len(kernels), 0.7 * variance / len(kernels)), 0.3 * variance
    for _ in range(_LIKELIHOOD_ROUNDS if variance else 0):
        covariance = combined(kernels, weights, count)
        covariance.flat[:: count + 1] += noise
        precision = _inverse_of_positive(covariance)
        duals = precision @ centred
        outer = duals @ duals.T
        explained = np.array([np.vdot(kernel, outer) for kernel in kernels])
        expected = np.array([np.vdot(kernel, precision) for kernel in kernels])
        weights *= np.clip(explained / (classes * expected.clip(1e-12)), 1e-3, 1e3)
        noise *= np.vdot(duals, duals) / (classes * np.trace(precision))
        noise = max(noise, _LEAST_NOISE_SHARE * variance)
    return weights / noise if variance else np.ones(len(kernels))


def _inverse_of_positive(matrix: np.ndarray) -> np.ndarray:
    """By Cholesky's factor, which takes a third of the work of a general inverse."""
    factor = linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False)
    upper = linalg.lapack.spotri(factor, overwrite_c=True)[0]
    inverse: np.ndarray = upper + upper.T
    inverse.flat[:: len(inverse) + 1] /= 2
    return np.ascontiguousarray(inverse)
