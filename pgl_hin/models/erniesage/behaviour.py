"""What the edges of a relation say about its destinations, beyond their texts."""

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import unit_rows
from pgl_hin.core.runtime import run_parts, serial_blas
from pgl_hin.linalg.sparse import scaled
from pgl_hin.linalg.svd import truncated_svd
from pgl_hin.linalg.top_k import top_k

DEGREE_POWER = 0.3
"""An edge is divided by this power of the degrees of its two ends."""

_LEAST_RANK, _MOST_RANK, _MOST_ENTRIES = 64, 768, 1 << 27
_NODES_PER_RANK = 3  # Near full rank, a node's vector would say nothing of any other node.
_LENDERS, _MOST_CANDIDATE_LENDERS, _LENDER_SHARPNESS = 50, 50_000, 8.0
_BORROWERS_PER_TASK = 256


def rank_for(edges: sparse.csr_array) -> int:
    """As many singular vectors as the linked nodes can support, and as memory allows."""
    linked = min(np.count_nonzero(np.diff(edges.indptr)), len(np.unique(edges.indices)))
    affordable = np.clip(_MOST_ENTRIES // sum(edges.shape), _LEAST_RANK, _MOST_RANK)
    return int(max(min(affordable, linked // _NODES_PER_RANK), 1))


def behaviour_vectors(
    edges: sparse.csr_array, texts: np.ndarray, rank: int, seed: int, threads: int | None
) -> np.ndarray:
    """For each destination, its row of the relation's leading right singular vectors.

    One without any edge borrows the rows of the destinations whose `texts` are most like its own.
    The rows have a mean squared length of 1.
    """
    counts = np.bincount(edges.indices, minlength=edges.shape[1])
    linked = np.flatnonzero(counts)
    vectors = np.zeros((len(counts), rank), np.float32)
    if not len(linked):
        return vectors
    degrees = np.maximum(np.diff(edges.indptr), 1), np.maximum(counts, 1)
    damped = scaled(edges, *((each**-DEGREE_POWER).astype(np.float32) for each in degrees))
    right = truncated_svd(damped[:, linked], rank, 2, seed, threads)[2]
    vectors[linked, : right.shape[1]] = right * np.float32(np.sqrt(len(linked) / right.shape[1]))

    has_text = texts.any(axis=1)
    lenders, borrowers = linked[has_text[linked]], np.flatnonzero(has_text & (counts == 0))
    lenders = lenders[np.argsort(-counts[lenders], kind="stable")[:_MOST_CANDIDATE_LENDERS]]
    if len(lenders) and len(borrowers):
        lent = unit_rows(vectors[lenders])
        vectors[borrowers] = _borrowed(texts[borrowers], texts[lenders], lent, threads)
    return vectors


def _borrowed(
    texts: np.ndarray, lender_texts: np.ndarray, lent: np.ndarray, threads: int | None
) -> np.ndarray:
    result = np.empty((len(texts), lent.shape[1]), np.float32)
    count = min(_LENDERS, len(lent))

    def task(part: slice) -> None:
        nearest, cosines = top_k(texts[part] @ lender_texts.T, count)
        shares = np.exp(_LENDER_SHARPNESS * (cosines - 1)).ravel()
        bounds = count * np.arange(len(nearest) + 1)
        lending = sparse.csr_array((shares, nearest.ravel(), bounds), (len(nearest), len(lent)))
        result[part] = unit_rows(lending @ lent)

    with serial_blas():
        run_parts(task, len(texts), _BORROWERS_PER_TASK, threads)
    return result
