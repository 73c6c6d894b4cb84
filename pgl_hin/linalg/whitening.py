"""Evens out the directions of text vectors, so that their cosines tell texts apart better."""

import numpy as np


def half_whitening(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre of some vectors, and their principal directions as columns, strongest first.

    The directions are scaled halfway to equal variance. Unscaled, the first few would drown out
    the rest, and fully whitened, the last ones would add noise.

    >>> centre, directions = half_whitening(np.array([[9.0, 1], [-7, 1], [1, 2], [1, 0]]))
    >>> centre.tolist(), np.abs(directions).astype(float).round(2).tolist()
    ([1.0, 1.0], [[0.83, 0.0], [0.0, 1.66]])
    """
    centre = vectors.mean(axis=0) if len(vectors) > 1 else np.zeros(vectors.shape[1])
    centred = (vectors - centre).astype(np.float64)
    variances, directions = np.linalg.eigh(centred.T @ centred)
    directions /= (variances.clip(0) / (variances.mean() + 1e-30) + 0.1) ** 0.25
    return centre.astype(np.float32), np.ascontiguousarray(directions[:, ::-1], np.float32)


def whiten(vectors: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Vectors of length 1. `whitening` has the results of `half_whitening`, stacked."""
    whitened = (vectors - whitening[0]) @ whitening[1:]
    return np.asarray(whitened / np.linalg.norm(whitened, axis=1, keepdims=True).clip(1e-12))
