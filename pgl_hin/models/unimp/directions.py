"""The ways in which messages travel along a graph's relations."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import RelationKey, ends


class Direction(NamedTuple):
    """A relation, followed from its source to its destination or `backwards`."""

    key: RelationKey
    backwards: bool = False

    @property
    def title(self) -> str:
        return "-".join(self.key) + (" backwards" if self.backwards else "")

    @property
    def sender(self) -> str:
        return ends(self.key, self.backwards)[0]

    @property
    def receiver(self) -> str:
        return ends(self.key, self.backwards)[1]

    def incoming(self, graph: HeteroGraph) -> sparse.csr_array:
        """Receivers by senders. The matrix is shared: do not change it."""
        return graph.follow(self.key, not self.backwards)

    def numbered_incoming(self, graph: HeteroGraph) -> list[sparse.csr_array]:
        """The same edges, parallel ones apart. An entry is its edge's place in the relation."""
        relation = graph.relations[self.key]
        given = relation.matrix
        matrix = sparse.csr_array((np.arange(given.nnz), given.indices, given.indptr), given.shape)
        if self.sender == self.receiver and relation.symmetry:
            return [matrix, matrix.T.tocsr()]
        return [matrix if self.backwards else matrix.T.tocsr()]


def directions_of(graph: HeteroGraph, reverse_directed: bool) -> list[Direction]:
    """Every direction that can be followed and, if asked, the reverse of each directed relation."""
    directions = [Direction(key, backwards) for key, backwards in graph.directions()]
    if reverse_directed:
        directed = [key for key, relation in graph.relations.items() if not relation.symmetry]
        directions += [Direction(key, True) for key in directed]
    return directions
