"""The defaults that follow from the data."""

from collections.abc import Sequence

import numpy as np

from pgl_hin.graph import HeteroGraph
from pgl_hin.training.link_pairs import LinkPairs

_HIGHEST_TEMPERATURE = 0.5
_STEPS_PER_EPOCH = 32
_LEAST_BATCH, _LARGEST_BATCH, _LARGEST_UNFUSED_BATCH = 256, 1 << 17, 1024
_LOWEST_RATE, _HIGHEST_RATE, _LARGEST_BATCH_AT_LOWEST_RATE = 0.02, 0.05, 4096


def has_pairs(graph: HeteroGraph, relation: tuple[str, ...]) -> bool:
    """Whether any edge joins two different nodes, so that the relation can be learnt."""
    rows, columns = graph.adjacency(relation).nonzero()
    return bool((rows != columns).any() if relation[0] == relation[-1] else len(rows))


def default_temperature(graph: HeteroGraph, relation: tuple[str, ...]) -> float:
    """Low enough to single out a node's partners, and the higher the fewer edges a vector has.

    A partner is 1 / density times as likely as any node, so the logits must span the log of that.
    A high temperature smooths the vectors, which keeps a few edges from being learnt by heart.
    """
    edges = graph.adjacency(relation)
    if not (count := edges.count_nonzero()):
        return _HIGHEST_TEMPERATURE
    sources, destinations = (np.count_nonzero(edges.sum(axis=axis)) for axis in (1, 0))
    span, edges_per_node = np.log(sources * destinations / count), count / (sources + destinations)
    return float(1 / max(span * np.cbrt(edges_per_node) / 2, 1 / _HIGHEST_TEMPERATURE))


def default_batch_size(lessons: Sequence[LinkPairs]) -> int:
    """A step reads the whole graph, so an epoch has few steps however many pairs there are."""
    largest = _LARGEST_BATCH if lessons[0].linking.shares_a_softmax else _LARGEST_UNFUSED_BATCH
    total = sum(len(pairs.train) for pairs in lessons)
    return int(np.clip(-(-total // _STEPS_PER_EPOCH), _LEAST_BATCH, largest))


def default_rate(batch_size: int) -> float:
    """It grows with the root of the batch size, as the noise of a gradient shrinks."""
    rate = _LOWEST_RATE * (batch_size / _LARGEST_BATCH_AT_LOWEST_RATE) ** 0.5
    return float(np.clip(rate, _LOWEST_RATE, _HIGHEST_RATE))
