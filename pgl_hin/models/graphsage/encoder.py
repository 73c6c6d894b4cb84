"""Joins GraphSage's network to a graph, as the encoder of a link task."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import paddle
from scipy import sparse

from pgl_hin.features import NodeEncoder
from pgl_hin.graph import HeteroGraph
from pgl_hin.models.graphsage.neighbourhoods import Neighbourhoods
from pgl_hin.models.graphsage.network import GraphSageNetwork
from pgl_hin.nn.messages import Messages
from pgl_hin.training.links import LinkBatch


def feature_matrix(graph: HeteroGraph, encoders: Mapping[str, NodeEncoder]) -> Messages | None:
    """All nodes by all types' feature columns. A type's rows have a mean squared length of 1."""
    if not any(encoder.width for encoder in encoders.values()):
        return None
    blocks = []
    for node_type, nodes in graph.nodes.items():
        block = sparse.csr_array(encoders[node_type].matrix(nodes))
        if described := np.count_nonzero(np.diff(block.indptr)):
            block = block / np.sqrt(np.square(block.data).sum(dtype=np.float64) / described)
        blocks.append(block)
    return Messages(sparse.block_diag(blocks, format="csr"))


@dataclass
class GraphEncoder:
    """The `LinkEncoder` for one of the relations to predict."""

    network: GraphSageNetwork
    neighbourhoods: Neighbourhoods
    features: Messages | None
    sampling: bool
    target: int = 0

    def training_vectors(self, batch: LinkBatch, part: slice) -> paddle.Tensor:
        wanted = batch.nodes[part].ravel()
        if not self.sampling:
            return self.network(self.neighbourhoods.whole(wanted), self.features, self.target)
        neighbourhood = self.neighbourhoods.sampled(wanted, batch.seed)
        features = self.features and Messages(self.features.matrix[neighbourhood.nodes])
        return self.network(neighbourhood, features, self.target)

    def vectors(self, nodes: np.ndarray) -> np.ndarray:
        """From every edge, even where training samples them."""
        with paddle.no_grad():
            vectors = self.network(self.neighbourhoods.whole(nodes), self.features, self.target)
        return np.asarray(vectors.numpy(), np.float32)

    def reached(self) -> np.ndarray:
        """Whether each node has an edge or a feature."""
        if self.features is None:
            return self.neighbourhoods.has_edge
        return self.neighbourhoods.has_edge | (np.diff(self.features.matrix.indptr) > 0)
