"""Joins GraphSage's network to a graph, as the encoder of a link task."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import paddle
from scipy import sparse

from pgl_hin.features import NodeEncoder
from pgl_hin.features.encoder import NUMBERS
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.graphsage.neighbourhoods import Neighbourhoods
from pgl_hin.models.graphsage.network import GraphSageNetwork
from pgl_hin.models.graphsage.settings import Architecture
from pgl_hin.nn.messages import Messages
from pgl_hin.training.links import LinkBatch


def _feature_matrix(graph: HeteroGraph, encoders: Mapping[str, NodeEncoder]) -> Messages | None:
    """All nodes by all types' feature columns. Rows have about length 1, shared among the kinds."""
    if not any(encoder.width for encoder in encoders.values()):
        return None
    of_types = []
    for node_type, nodes in graph.nodes.items():
        blocks = encoders[node_type].blocks(nodes)
        if NUMBERS in blocks:
            blocks[NUMBERS] = blocks[NUMBERS] / blocks[NUMBERS].shape[1] ** 0.5
        scaled = [sparse.csr_array(block) / len(blocks) ** 0.5 for block in blocks.values()]
        of_types.append(sparse.hstack([sparse.csr_array((len(nodes), 0)), *scaled]))
    return Messages(sparse.block_diag(of_types, format="csr"))


def new_network(
    graph: HeteroGraph,
    architecture: Architecture,
    encoders: Mapping[str, NodeEncoder],
    num_targets: int,
) -> GraphSageNetwork:
    """An untrained network that fits a graph."""
    columns = sum(encoder.width for encoder in encoders.values())
    counts = graph.num_nodes(), columns, len(graph.relations), num_targets
    return GraphSageNetwork(architecture, *counts)


@dataclass
class GraphEncoder:
    """The `LinkEncoder` for one of the relations to predict."""

    network: GraphSageNetwork
    neighbourhoods: Neighbourhoods
    features: Messages | None
    target: int = 0

    @classmethod
    def of(
        cls, network: GraphSageNetwork, graph: HeteroGraph, encoders: Mapping[str, NodeEncoder]
    ) -> "GraphEncoder":
        """The network's view of a graph, for the first target."""
        neighbourhoods = Neighbourhoods(graph, network.architecture)
        return cls(network, neighbourhoods, _feature_matrix(graph, encoders))

    def training_vectors(self, batch: LinkBatch, part: slice) -> paddle.Tensor:
        wanted = batch.nodes[part].ravel()
        if self.network.architecture.samples is None:
            return self.network(self.neighbourhoods.whole(wanted), self.features, self.target)
        neighbourhood = self.neighbourhoods.sampled(wanted, batch.seed)
        features = self.features and Messages(self.features.matrix[neighbourhood.nodes])
        return self.network(neighbourhood, features, self.target)

    def vectors(self, nodes: np.ndarray) -> np.ndarray:
        """From every edge, even where training samples them."""
        with paddle.no_grad():
            vectors = self.network(self.neighbourhoods.whole(nodes), self.features, self.target)
        return np.asarray(vectors.numpy(), np.float32)

    def all_vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """Views by nodes by width, and whether each node has a vector.

        GATNE has a view for each target, and any other network has one. A node without an edge or
        a feature gets zeros.
        """
        reached = self.neighbourhoods.has_edge
        if self.features is not None:
            reached = reached | (np.diff(self.features.matrix.indptr) > 0)
        nodes, views = np.arange(len(reached)), range(max(len(self.network.attention), 1))
        vectors = np.stack([replace(self, target=view).vectors(nodes) for view in views])
        vectors[:, ~reached] = 0
        return vectors, vectors.any(axis=(0, 2))
