"""A graph as the layers read it: a normalised matrix per relation, whole or sampled."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pgl_hin.core.errors import unknown
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.relation import RelationKey
from pgl_hin.models.graphsage.settings import Architecture
from pgl_hin.nn.messages import Messages
from pgl_hin.sampling.neighbours import FanOut, Links, NeighbourSampler


@dataclass(frozen=True)
class Neighbourhood:
    """All that the network reads to give vectors to some nodes."""

    nodes: np.ndarray | None
    """The node indices whose inputs are needed, or None for the whole graph."""
    layers: list[list[Messages]]
    """For each layer, the edges of each relation. A layer's receivers are its first senders."""
    rows: np.ndarray
    """Where the wanted nodes stand among the last layer's receivers."""
    present: np.ndarray
    """The wanted nodes by relations: whether the node has an edge of the relation."""


class Neighbourhoods:
    """Messages flow both ways along every edge, so that a one-way relation informs both its ends.

    Parameters
    ----------
    graph
        The edges to read.
    architecture
        Its layer decides how the edges are normalised.
    """

    def __init__(self, graph: HeteroGraph, architecture: Architecture) -> None:
        self._architecture, self._count = architecture, graph.num_nodes()
        self._names = [key[1] for key in graph.relations]
        for fan_out in architecture.samples or ():
            for name in fan_out if isinstance(fan_out, Mapping) else ():
                if name not in self._names:
                    raise unknown("relation", name, self._names, "samples")
        matrices = [_both_ways(graph, key, architecture.weighted) for key in graph.relations]
        self._present = np.column_stack([np.diff(matrix.indptr) > 0 for matrix in matrices])
        self.has_edge = self._present.any(axis=1)
        self._matrices = _normalised(matrices, architecture)

    @cached_property
    def _whole(self) -> list[Messages]:
        return self._as_layer(self._matrices, symmetric=self._architecture.layer == "lightgcn")

    def _as_layer(self, matrices: list[sparse.csr_array], symmetric: bool) -> list[Messages]:
        """LightGCN has no weights per relation, so the sum over relations is one product."""
        if self._architecture.layer == "lightgcn" and self._architecture.combine == "sum":
            matrices = [sum(matrices[1:], matrices[0])]
        return [Messages(matrix, symmetric) for matrix in matrices]

    def whole(self, wanted: np.ndarray) -> Neighbourhood:
        """Every edge, at every hop."""
        layers = [self._whole] * self._architecture.hops
        return Neighbourhood(None, layers, wanted, self._present[wanted])

    def sampled(self, wanted: np.ndarray, seed: int) -> Neighbourhood:
        """A node's draw follows from the seed and the hop, whichever batch or rank it is in."""
        nodes, rows = np.unique(wanted, return_inverse=True)
        layers: list[list[Messages]] = []
        for hop, fan_out in enumerate(self._architecture.samples or ()):
            drawn = self._draw(nodes, fan_out, seed, hop)
            is_new = np.zeros(self._count, bool)
            for matrix in drawn:
                is_new[matrix.indices] = True
            is_new[nodes] = False
            senders = np.concatenate([nodes, np.flatnonzero(is_new)])
            places = np.empty(self._count, np.int32)
            places[senders] = np.arange(len(senders))
            shape = len(nodes), len(senders)
            blocks = [sparse.csr_array((m.data, places[m.indices], m.indptr), shape) for m in drawn]
            layers.insert(0, self._as_layer(blocks, symmetric=False))
            nodes = senders
        return Neighbourhood(nodes, layers, rows, self._present[wanted])

    def _draw(
        self, nodes: np.ndarray, fan_out: FanOut, seed: int, hop: int
    ) -> list[sparse.csr_array]:
        """For each relation, some entries of these rows, scaled up to stand for the whole row."""
        everyone, drawn = slice(0, self._count), []
        for number, (name, matrix) in enumerate(zip(self._names, self._matrices, strict=True)):
            sampler = NeighbourSampler([Links(name, matrix, everyone, everyone, weighted=False)])
            sample = sampler.sample(nodes, fan_out, seed, hop * len(self._names) + number)
            taken = np.bincount(sample.owners, minlength=len(nodes))
            degrees = matrix.indptr[nodes + 1] - matrix.indptr[nodes]
            weights = matrix.data[sample.entries] * (degrees / taken.clip(1))[sample.owners]
            parts = weights, sample.neighbours, np.append(0, np.cumsum(taken))
            drawn.append(sparse.csr_array(parts, (len(nodes), self._count)))
        return drawn


def _both_ways(graph: HeteroGraph, key: RelationKey, weighted: bool) -> sparse.csr_array:
    """A relation as a symmetric matrix over node indices."""
    entries = graph.relations[key].forward.tocoo()
    kept = entries.data > 0
    weights = np.ones(kept.sum(), np.float32)
    if weighted and kept.any():
        # The median edge weighs 1 in any unit, and one huge count cannot drown all the others.
        given = entries.data[kept].astype(np.float64)
        weights = np.log2(1 + given / np.median(given)).astype(np.float32)
    ends = entries.row[kept] + graph.offsets[key[0]], entries.col[kept] + graph.offsets[key[2]]
    matrix = sparse.csr_array((weights, ends), (graph.num_nodes(),) * 2)
    return matrix.maximum(matrix.T.tocsr()).sorted_indices()


def _normalised(
    matrices: list[sparse.csr_array], architecture: Architecture
) -> list[sparse.csr_array]:
    """LightGCN divides by the roots of both ends' degrees, and a mean by the receiver's degree."""
    degrees = [matrix.sum(axis=1) for matrix in matrices]
    if architecture.layer == "lightgcn":
        powers = 0.5, 0.5
        if architecture.combine == "sum":
            degrees = [sum(degrees)] * len(matrices)
    elif architecture.layer == "sage" and architecture.aggregator == "mean":
        powers = 1, 0
    else:
        return matrices
    scaled = []
    for matrix, degree in zip(matrices, degrees, strict=True):
        of_receivers = np.repeat(degree, np.diff(matrix.indptr))
        divisors = of_receivers ** powers[0] * degree[matrix.indices] ** powers[1]
        parts = matrix.data / divisors, matrix.indices.astype(np.int32), matrix.indptr
        scaled.append(sparse.csr_array(parts, matrix.shape))
    return scaled
