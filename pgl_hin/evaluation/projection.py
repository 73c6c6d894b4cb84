"""Vectors as points in the plane."""

import numpy as np

from pgl_hin.base.scores import unit_rows
from pgl_hin.core.errors import BadInputError


def project(vectors: np.ndarray, method: str, seed: int = 0) -> np.ndarray:
    """Two coordinates for the direction of each vector, by "pca" or by "tsne"."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    if min(vectors.shape) < 2 or len(vectors) < 4:
        raise BadInputError("A plot needs four nodes or more, with vectors of two numbers or more.")
    unit = unit_rows(vectors)
    if not np.ptp(unit, axis=0).any():
        return np.zeros((len(unit), 2), np.float32)  # t-SNE crashes on points that all coincide.
    reduced = PCA(min(50, *unit.shape), random_state=seed).fit_transform(unit)
    if method == "pca":
        return np.asarray(reduced[:, :2])
    perplexity = min(30, (len(unit) - 1) / 3)
    return np.asarray(
        TSNE(perplexity=perplexity, max_iter=500, random_state=seed).fit_transform(reduced)
    )
