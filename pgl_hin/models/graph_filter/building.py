"""Makes the steps of a filter out of matrices."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pgl_hin.base.scores import Factors, unit_rows
from pgl_hin.base.search import Search
from pgl_hin.core.runtime import slices
from pgl_hin.linalg.dense_products import multiply
from pgl_hin.linalg.sparse import inverse, scaled
from pgl_hin.models.graph_filter.steps import Chain, LowRank, normalised

COSINE_BANDS = (0, 4, 32, 128)
_AGREEMENT_SHARPNESS, _PAIRS_PER_TASK = 2, 4096
_NEIGHBOURS = 128
_SKETCHES, _SKETCH_WIDTH = 4, 64


def link(matrix: sparse.csr_array) -> Chain:
    return Chain([normalised(matrix, 0.5, 0.5)])


def shared(matrix: sparse.csr_array) -> Chain:
    """From items to what they have, and on to the other items that have it."""
    matrix = normalised(matrix, 0.5, 0.5)
    return Chain([matrix, matrix.T.tocsr()])


def directions(
    pattern: sparse.csr_array,
    matrix: sparse.csr_array,
    spectrum: tuple[np.ndarray, np.ndarray],
    threads: int | None,
) -> np.ndarray:
    """Each item as the mean direction of its users in the spectrum of the normalised `matrix`.

    With few edges, the length of a singular vector's row is mostly noise, and its direction is not.
    """
    values, vectors = (part[..., : COSINE_BANDS[-1]] for part in spectrum)
    users = unit_rows(multiply(matrix, vectors * values**2, threads))
    return unit_rows(multiply(pattern.T.tocsr(), users, threads))


def cosines(items: np.ndarray) -> LowRank:
    width = items.shape[1]
    return LowRank(items, items, [*(edge for edge in COSINE_BANDS if edge < width), width])


def agreement(matrix: sparse.csr_array, items: np.ndarray) -> Chain:
    """The co-occurrences of different items, weighted by how well their directions agree.

    One user is weak evidence that two items belong together, unless the rest of the graph concurs.
    """
    pairs = sparse.csr_array(matrix.T @ matrix)
    rows = np.repeat(np.arange(pairs.shape[0]), np.diff(pairs.indptr))
    for some in slices(pairs.nnz, _PAIRS_PER_TASK):
        likeness = np.einsum("ij,ij->i", items[rows[some]], items[pairs.indices[some]])
        pairs.data[some] *= np.exp(_AGREEMENT_SHARPNESS * (likeness - 1))
    pairs.data[rows == pairs.indices] = 0
    pairs.eliminate_zeros()
    return Chain([pairs])


def nearest(vectors: np.ndarray, asking: np.ndarray, among: np.ndarray) -> sparse.csr_array:
    """Items by items: for each that is `asking`, weights for its nearest ones `among` some."""
    has_vector = vectors.any(axis=1)
    rows = np.flatnonzero(asking & has_vector)
    search = Search(Factors(vectors.__getitem__, vectors, among & has_vector))
    found, likeness = search.best(rows, _NEIGHBOURS)
    owners, places = np.nonzero(likeness > 0)
    entries = likeness[owners, places] ** 2, (rows[owners], found[owners, places])
    return sparse.csr_array(entries, (len(vectors), len(vectors)))


def borrowed(
    matrix: sparse.csr_array,
    onward: Sequence[sparse.csr_array],
    is_new: np.ndarray,
    threads: int | None,
) -> Chain:
    """Co-occurrence with the columns of `matrix` that the hops `onward` lend to the new items.

    Each borrowed column has length 1, or an item that is like a best seller would top every list.
    """
    transposed, random = matrix.T.tocsr(), np.random.default_rng(0)
    squares = np.zeros(len(is_new))
    # Random projections give the lengths within a few percent, without forming the columns.
    for _ in range(_SKETCHES):
        columns = random.standard_normal((matrix.shape[0], _SKETCH_WIDTH), np.float32)
        for hop in (matrix, *onward):
            columns = multiply(hop.T.tocsr(), columns, threads)
        squares += np.einsum("ij,ij->i", columns, columns)
    lengths = np.sqrt(squares / (_SKETCHES * _SKETCH_WIDTH))
    last = scaled(onward[-1], np.ones(onward[-1].shape[0]), is_new * inverse(lengths)).copy()
    last.eliminate_zeros()
    return Chain([transposed, matrix], [*onward[:-1], last])
