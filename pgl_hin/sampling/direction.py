"""Whether the walks that train a model keep to the direction of directed relations.

A walk that keeps to it soon ends at a node without out-edges, or is caught in a small cycle, and it
never returns to a node without in-edges. Most nodes of such a graph would then go untrained.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from pgl_hin.core.log import report
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import RelationKey
from pgl_hin.sampling.walkers import Walker

# A node is starved if it gets less than this share of the visits that two-way walks give it.
_STARVED_BELOW = 1 / 4
_MOST_STARVED_SHARE = 1 / 10
_LEAST_PROBE_STEPS = 200_000


def training_walker(
    graph: HeteroGraph,
    walker_of: Callable[[HeteroGraph], Walker],
    directed: bool | None,
    verbose: bool,
    within_types: bool = False,
) -> Walker:
    """A walker that keeps to the edges' direction if `directed`, or else follows them both ways.

    If `directed` is None, a trial of both kinds decides. With `within_types`, that trial leaves
    the relations between two types as they are, since a meta-path names their direction itself.
    """
    one_way = [key for key, relation in graph.relations.items() if not relation.symmetry]
    if directed is None and within_types:
        one_way = [key for key in one_way if key[0] == key[2]]
    if directed or not one_way:
        return walker_of(graph)
    two_way_walker = walker_of(_both_ways(graph, one_way))
    two_way_walker.graph = graph  # The model keeps the user's graph, which has the same nodes.
    if directed is not None:
        return two_way_walker
    one_way_walker = walker_of(graph)
    starved = _starved_share(one_way_walker, two_way_walker)
    if starved <= _MOST_STARVED_SHARE:
        return one_way_walker
    report(
        f"Walks follow {', '.join(key[1] for key in one_way)} both ways, because one-way walks "
        f"would hardly visit {starved:.0%} of the nodes. Set directed: true to keep to one way.",
        verbose,
    )
    return two_way_walker


def _both_ways(graph: HeteroGraph, keys: Collection[RelationKey]) -> HeteroGraph:
    two_way = {key: replace(graph.relations[key], symmetry=True) for key in keys}
    return HeteroGraph(graph.nodes, graph.relations | two_way)


def _starved_share(one_way: Walker, two_way: Walker) -> float:
    walks = max(one_way.per_round, _LEAST_PROBE_STEPS // one_way.walk_len)
    visits, possible = one_way.visits(walks), two_way.visits(walks)
    starved = np.count_nonzero(visits < _STARVED_BELOW * possible)
    return starved / max(np.count_nonzero(possible), 1)
