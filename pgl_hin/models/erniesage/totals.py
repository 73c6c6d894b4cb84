"""The sum of all of a node's neighbours' vectors, which a frozen backbone lets us take at once."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import sparse

from pgl_hin.linalg.dense_products import multiply
from pgl_hin.sampling.neighbours import FanOut, NeighbourSampler


def takes_all(fan_outs: Sequence[FanOut]) -> bool:
    """Whether there is one hop, which takes either all or none of each relation's neighbours."""
    if len(fan_outs) != 1:
        return False
    counts = fan_outs[0].values() if isinstance(fan_outs[0], Mapping) else fan_outs
    return all(count in (-1, 0) for count in counts)


class NeighbourTotals:
    """Adds up the vectors of whole neighbourhoods.

    Parameters
    ----------
    sampler, fan_out
        The neighbours, and which relations of them count.
    node_count
        The number of nodes in the graph.
    vectors_of
        Gives the vectors of some node indices.
    """

    def __init__(
        self,
        sampler: NeighbourSampler,
        fan_out: FanOut,
        node_count: int,
        vectors_of: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        ends = [np.empty((2, 0), np.int64)]
        for links in sampler.links:
            if fan_out.get(links.name, 0) if isinstance(fan_out, Mapping) else fan_out:
                entries = links.matrix.tocoo()
                rows, columns = entries.row + links.rows.start, entries.col + links.columns.start
                ends.append(np.stack([rows, columns]))
        rows, columns = np.hstack(ends)
        # A pair that several relations join counts once for each of them.
        entries = np.ones(len(rows), np.float32), (rows, columns)
        self._edges = sparse.csr_array(entries, shape=(node_count, node_count))
        self._vectors_of = vectors_of
        self._of_everyone: tuple[np.ndarray, np.ndarray] | None = None

    def of(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum and the number of the neighbours of some node indices."""
        if self._of_everyone is not None:
            return self._of_everyone[0][nodes], self._of_everyone[1][nodes]
        edges = self._edges[nodes]
        needed, columns = np.unique(edges.indices, return_inverse=True)
        among = sparse.csr_array((edges.data, columns, edges.indptr), (len(nodes), len(needed)))
        return multiply(among, self._vectors_of(needed)), edges.sum(axis=1)

    def in_training(
        self, nodes: np.ndarray, partners: np.ndarray | None, alone: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `of`, but without each node's partner, and with nothing for those that are `alone`.

        All sums are kept from the first call on, so a step costs no more for a hub than for a leaf.
        """
        if self._of_everyone is None:
            self._of_everyone = self.of(np.arange(self._edges.shape[0]))
        totals, counts = self.of(nodes)
        if partners is not None and len(nodes):
            times = self._edges[nodes, partners.clip(0)] * (partners >= 0)
            linked = np.flatnonzero(times)
            totals[linked] -= times[linked, None] * self._vectors_of(partners[linked])
            counts -= times
        empty = alone | (counts == 0)
        totals[empty], counts[empty] = 0, 0
        return totals, counts
