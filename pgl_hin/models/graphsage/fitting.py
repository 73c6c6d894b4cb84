"""Trains GraphSage's network, with the settings that were left open derived from the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import paddle

from pgl_hin.base import Checkpoints
from pgl_hin.core.runtime import require_memory
from pgl_hin.features import NodeEncoder
from pgl_hin.models.graphsage.encoder import GraphEncoder, new_network
from pgl_hin.models.graphsage.settings import Architecture
from pgl_hin.nn.devices import require_gpu_memory
from pgl_hin.training.link_pairs import LinkPairs
from pgl_hin.training.links import JointLinkTask, LinkTask
from pgl_hin.training.loop import Loop, Stage
from pgl_hin.training.network import History
from pgl_hin.training.settings import Training

_INITIAL_DEVIATION = 0.1
_SHARED_NEGATIVES = 1024
_FEATURE_RATE_SHARE, _LAYER_RATE_SHARE = 0.3, 0.1
_AVERAGED_EPOCHS = 2
# The weights, their gradient, two moments, their average, the best ones, and copies in passing.
_COPIES_OF_THE_TABLE = 12


@dataclass
class Fitting:
    """One training of a network.

    Parameters
    ----------
    architecture
        The shape of the network.
    targets
        The pairs of each relation to predict. They share one training graph.
    encoders
        What was learnt about each type's features.
    seed
        Governs the first weights, the batches and the draws.
    """

    architecture: Architecture
    targets: Sequence[LinkPairs]
    encoders: Mapping[str, NodeEncoder]
    seed: int

    def __post_init__(self) -> None:
        graph, architecture = self.targets[0].graph, self.architecture
        columns = sum(encoder.width for encoder in self.encoders.values())
        size = 4 * _COPIES_OF_THE_TABLE * (graph.num_nodes() + columns) * architecture.embed_size
        for require in (require_memory, require_gpu_memory):
            require(size, f"Training vectors for {graph.num_nodes():,} nodes", "Lower embed_size.")
        paddle.seed(self.seed % 2**31)
        self.network = new_network(graph, architecture, self.encoders, len(self.targets))
        self._encoder = GraphEncoder.of(self.network, graph, self.encoders)
        # Training cannot reach the id vector of a node without edges, so noise would stay in it.
        ids = np.random.default_rng(self.seed).standard_normal(self.network.ids.shape, np.float32)
        ids *= _INITIAL_DEVIATION * self._encoder.neighbourhoods.has_edge[:, None]
        self.network.ids.set_value(ids)

    def task(self, lessons: Sequence[tuple[int, LinkPairs]], batch_size: int) -> JointLinkTask:
        """It learns from these pairs, each for its numbered target, and validates the targets."""
        tasks = {}
        for target, pairs in (*enumerate(self.targets), *lessons):
            if pairs not in tasks:
                tasks[pairs] = LinkTask(
                    replace(self._encoder, target=target),
                    pairs,
                    batch_size=batch_size,
                    seed=self.seed,
                    most_negatives=_SHARED_NEGATIVES,
                )
        return JointLinkTask([tasks[p] for _, p in lessons], [tasks[p] for p in self.targets])

    def run(
        self,
        task: JointLinkTask,
        training: Training,
        until_converged: bool,
        checkpoints: Checkpoints | None,
        identity: dict[str, object],
    ) -> History:
        """Leave the network with its best weights."""
        network = self.network
        layers = [*network.layers.parameters(), *network.attention.parameters()]
        groups = [([network.ids], training.lr), (layers, training.lr * _LAYER_RATE_SHARE)]
        if network.features is not None:
            groups.append(([network.features], training.lr * _FEATURE_RATE_SHARE))
        stage = Stage("Training", training.epochs, until_converged=until_converged)
        averaging = 1 - 1 / (_AVERAGED_EPOCHS * task.steps)
        return Loop(task, training, groups, [stage], averaging).run(checkpoints, identity)
