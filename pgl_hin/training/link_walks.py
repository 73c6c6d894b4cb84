"""Pairs for a link task that come from meta-path walks, as Graph4Rec's do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import require_memory, slices
from pgl_hin.evaluation.hiding import Target
from pgl_hin.graph import MetaPath
from pgl_hin.sampling.walkers import Walker
from pgl_hin.sampling.walks import MetaPathWalks
from pgl_hin.training.link_pairs import LinkPairs

_WALKS_AT_ONCE = 1 << 16
_ROUNDS = 1 << 30
_BYTES_PER_PAIR = 80


class WalkPairs(LinkPairs):
    """Nodes of two types that lie within a window of each other in the walks of one path.

    An epoch has as many pairs as its walks hold. Each is drawn from a new walk, so that a batch's
    pairs are independent and no two epochs are alike.

    Parameters
    ----------
    target
        Gives the training graph and the settings of the loss.
    walker, starts
        The walks, and the places of this path's own among those of a round.
    ends
        The types of the sources and of the destinations.
    places
        A row for each two positions in a walk that make such a pair.
    """

    def __init__(
        self,
        target: LinkPairs,
        walker: Walker,
        starts: np.ndarray,
        ends: tuple[str, str],
        places: np.ndarray,
    ) -> None:
        self.graph, self.relation = target.graph, ends
        self.linking = replace(target.linking, relation=ends, negative_relation=None)
        self.same_type, self.undirected, self._given = ends[0] == ends[1], False, None
        self.valid = np.empty((0, 2), np.int64)
        self._walker, self._places = walker, places
        self._offsets = np.array([self.graph.offsets[end] for end in ends])
        rounds = walker.rounds * len(places)
        count, remedy = rounds * len(starts), "Lower walk_times, walk_len or win_size."
        require_memory(_BYTES_PER_PAIR * count, f"{count:,} pairs from walks", remedy)
        numbers = (np.arange(rounds)[:, None] * walker.per_round + starts).ravel()
        random = np.random.default_rng(walker.seed)
        drawn = [self._walk(numbers[part], random) for part in slices(len(numbers), _WALKS_AT_ONCE)]
        pairs, found = (np.concatenate(parts) for parts in zip(*drawn, strict=True))
        self.train, self._starts = pairs[found], numbers[found] % walker.per_round
        shape = tuple(map(self.graph.num_nodes, ends))
        self.edges = sparse.csr_array((np.ones(len(self.train), bool), self.train.T), shape)
        self._count(self.train[:, 1])

    def _walk(
        self, numbers: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A pair from each of these walks, and whether it is one: two nodes before any dead end."""
        places = self._places[random.integers(len(self._places), size=len(numbers))]
        nodes = np.take_along_axis(self._walker.walks(numbers), places, axis=1)
        return nodes - self._offsets, (nodes >= 0).all(axis=1) & (nodes[:, 0] != nodes[:, 1])

    def _chosen_pairs(self, chosen: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Where a new walk gives no pair, the first epoch's stands in."""
        rounds = random.integers(_ROUNDS, size=len(chosen))
        pairs, found = self._walk(rounds * self._walker.per_round + self._starts[chosen], random)
        return np.where(found[:, None], pairs, self.train[chosen])


def walk_pairs(
    targets: Sequence[LinkPairs], walks: MetaPathWalks, win_size: int
) -> list[tuple[int, LinkPairs]]:
    """The pairs of each path and each two of its types, on the targets' training graph.

    Each comes with the number of the target that its path sets out along, or else with 0.
    """
    graph = targets[0].graph
    walker, lessons = walks.walker(graph), list[tuple[int, LinkPairs]]()
    for route, path in enumerate(MetaPath.parse(walks.meta_path, graph)):
        first_relation = path.hops[0].directions[0][0]
        number = int(np.argmax([first_relation in Target(graph, t.relation).own for t in targets]))
        starts = np.arange(*walker.bounds[route : route + 2])
        for ends, places in _places_by_types(path, walks.walk_len, win_size).items():
            pairs = WalkPairs(targets[number], walker, starts, ends, np.array(places))
            if len(pairs.train):
                lessons.append((number, pairs))
    if not lessons:
        raise BadInputError("No walk reaches a second node. Check meta_path.")
    return lessons


def _places_by_types(
    path: MetaPath, walk_len: int, win_size: int
) -> dict[tuple[str, str], list[tuple[int, int]]]:
    types = [path.hops[place % len(path.hops)].src for place in range(walk_len)]
    places: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for first in range(walk_len):
        for second in range(first + 1, min(first + win_size + 1, walk_len)):
            places.setdefault((types[first], types[second]), []).append((first, second))
    return places
