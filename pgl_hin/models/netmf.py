"""NetMF: DeepWalk in closed form, for small graphs."""

from dataclasses import KW_ONLY
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy import sparse
from typing_extensions import Self

from pgl_hin.base import Embedding
from pgl_hin.base.checkpoints import Checkpoints
from pgl_hin.base.scores import Factors, Scores
from pgl_hin.base.zero_weights import zero_weights_note
from pgl_hin.core.arrays import aligned_zeros
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import require_memory, run_parts
from pgl_hin.core.settings import Count, Positive, settings
from pgl_hin.graph import GraphLike, as_graph
from pgl_hin.linalg.sparse import inverse, transitions
from pgl_hin.linalg.sweeps import WIDTH, Sweep

MAX_NODES = 30_000


def deepwalk_matrix(
    adjacency: sparse.csr_array, window: int, negatives: float, threads: int | None
) -> np.ndarray:
    """log max(1, vol / (negatives * window) * sum_r (D^-1 A)^r D^-1), which is symmetric."""
    adjacency = adjacency.astype(np.float64)
    degrees = adjacency.sum(axis=1)
    step, count = Sweep(transitions(adjacency).astype(np.float32)), len(degrees)
    scale = np.minimum(inverse(degrees) * degrees.sum() / (negatives * window), 1e34)
    matrix = np.empty((count, count), np.float32)

    def fill(part: slice) -> None:
        """The matrix is symmetric, so these rows are found as columns, by repeated products."""
        chosen = np.arange(part.start, part.stop)
        power, following, total = aligned_zeros((3, count, WIDTH))
        power[chosen, np.arange(len(chosen))] = scale[chosen]
        for _ in range(window):
            power, following = step(power, following), power
            total += power
        matrix[chosen] = np.log(np.maximum(total[:, : len(chosen)], 1)).T

    run_parts(fill, count, WIDTH, threads)
    return matrix


@settings
class NetMF(Embedding):
    """The truncated SVD of the matrix that DeepWalk factorises (Qiu et al., WSDM 2018).

    That matrix is dense, so the graph may have at most 30,000 nodes. Edges count both ways.

    Parameters
    ----------
    embed_size : int
        The width of the vectors.
    win_size : int
        The longest walk that counts.
    neg_num : float
        The number of negatives that the matrix is shifted by.
    popularity : float
        The weight of a node's log degree in recommendations.

    Attributes
    ----------
    embeddings_, context_ : dict of str to ndarray
        For each node type, the left and the right singular vectors, times the root of their values.

    Examples
    --------
    >>> from pgl_hin import HeteroGraph
    >>> g = HeteroGraph.from_edges({("page", "page"): ([1, 2, 3, 4], [2, 3, 1, 5])})
    >>> NetMF(embed_size=2).fit(g).most_similar([4], k=1)[0].tolist()
    [['5']]
    """

    name: ClassVar[str] = "netmf"
    saved_arrays: ClassVar[tuple[str, ...]] = (*Embedding.saved_arrays, "context_", "degrees_")

    _: KW_ONLY
    embed_size: Count = 128
    """The width of the vectors."""
    win_size: Annotated[int, Field(ge=1, le=1000)] = 10
    """The longest walk that counts."""
    neg_num: Positive = 1.0
    """The number of negatives that the matrix is shifted by."""
    popularity: Annotated[float, Field(ge=0, le=10)] = 0.3
    """The weight of the log degree in recommendations."""
    verbose: bool = True
    """Show progress and unreached nodes on standard error."""

    def fit(self, graph: GraphLike, checkpoints: Checkpoints | None = None) -> Self:
        """Factorise the matrix of a `HeteroGraph`, a PGL graph or a NetworkX graph.

        This is a single step, so `checkpoints` is not used.
        """
        from sklearn.utils.extmath import randomized_svd

        graph = as_graph(graph).copy()
        if (count := graph.num_nodes()) > MAX_NODES:
            raise BadInputError(
                f"NetMF takes at most {MAX_NODES:,} nodes, not {count:,}. Use deepwalk."
            )
        size = 4 * count * (count + 8 * self.embed_size)
        require_memory(size, f"NetMF on {count:,} nodes", "Use deepwalk.")
        adjacency = graph.square_matrix().astype(np.float64)
        adjacency = adjacency.maximum(adjacency.T)
        matrix = deepwalk_matrix(adjacency, self.win_size, self.neg_num, self.threads)
        if not (reached := matrix.any(axis=1)).any():
            zero_weights = zero_weights_note(graph, graph.relations)
            cause = zero_weights or "Give the graph edges, or lower neg_num."
            raise BadInputError(f"NetMF's matrix is all zero. {cause}")
        left, values, right = randomized_svd(
            matrix, min(self.embed_size, count), n_iter=7, random_state=self.seed % 2**32
        )

        def scaled(vectors: np.ndarray) -> dict[str, np.ndarray]:
            padding = ((0, 0), (0, self.embed_size - len(values)))
            return graph.by_type(np.pad(vectors * np.sqrt(values) * reached[:, None], padding))

        self.graph_, self.reached_ = graph, graph.by_type(reached)
        self.embeddings_, self.context_ = scaled(left), scaled(right.T)
        self.degrees_ = graph.by_type(adjacency.sum(axis=1))
        self._report_unreached(self.verbose)
        return self

    def link_scores(self, relation: tuple[str, ...]) -> Scores:
        """The factors give pointwise mutual information; the degree is the prior to add back.

        Clipping and truncation shrink that information, so the whole prior would swamp it. The
        weakest direction is taken for the level of noise, which every direction is shrunk by.
        """
        src, dst = relation[0], relation[-1]
        sources = self.vectors(src)
        self.vectors(dst)  # This says why, if the type has no vectors.
        # A column's squared length, over all types, is its singular value.
        values = np.sum([np.einsum("ij,ij->j", v, v) for v in self.embeddings_.values()], axis=0)
        trust = (1 - (np.min(values) * inverse(values)) ** 2).clip(0.01).astype(np.float32)
        prior = self.popularity * np.log(np.maximum(self.degrees_[dst], 1e-30))
        return Factors(
            lambda rows: sources[rows] * trust, self.context_[dst], self.reached_[dst], bias=prior
        )
