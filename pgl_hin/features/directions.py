"""The ways in which a graph's relations can be followed."""

from collections.abc import Iterable
from typing import NamedTuple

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
    def src(self) -> str:
        """The node type where this direction starts."""
        return ends(self.key, self.backwards)[0]

    @property
    def dst(self) -> str:
        """The node type to which it leads."""
        return ends(self.key, self.backwards)[1]

    @property
    def opposite(self) -> "Direction":
        return Direction(self.key, not self.backwards)

    def edges(self, graph: HeteroGraph) -> sparse.csr_array:
        """The nodes of `src` by those of `dst`. The matrix is shared: do not change it."""
        return graph.follow(self.key, self.backwards)


def directions_from_json(stored: Iterable[tuple[RelationKey, bool]]) -> list[Direction]:
    """JSON has turned their tuples into lists."""
    return [Direction((src, name, dst), backwards) for (src, name, dst), backwards in stored]


def directions_of(graph: HeteroGraph, reverse_directed: bool) -> list[Direction]:
    """Every direction that can be followed and, if asked, the reverse of each directed relation."""
    directions = [Direction(key, backwards) for key, backwards in graph.directions()]
    if reverse_directed:
        directed = [key for key, relation in graph.relations.items() if not relation.symmetry]
        directions += [Direction(key, True) for key in directed]
    return directions


def distinct_directions(graph: HeteroGraph) -> list[Direction]:
    """Both directions of every relation, less those that are empty or repeat another's edges."""
    directions: list[Direction] = []
    seen: dict[tuple[str, str, int], list[sparse.csr_array]] = {}
    for key in graph.relations:
        for direction in (Direction(key, False), Direction(key, True)):
            matrix = direction.edges(graph)
            alike = seen.setdefault((direction.src, direction.dst, matrix.nnz), [])
            if matrix.nnz and all((matrix != other).nnz for other in alike):
                alike.append(matrix)
                directions.append(direction)
    return directions
