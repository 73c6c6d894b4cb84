"""UniMP's network on a graph: whole, on sampled neighbourhoods, or a layer at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from pgl_hin.core.distributed import world
from pgl_hin.core.runtime import slices
from pgl_hin.models.unimp.inputs import Inputs
from pgl_hin.models.unimp.network import Piece
from pgl_hin.sampling.neighbours import FanOut
from pgl_hin.training.labels import LabelBatch


class GraphEncoder:
    """Only training labels are ever input. Without a `batch_size`, nothing is sampled."""

    def __init__(
        self,
        network: Any,
        inputs: Inputs,
        fan_outs: Sequence[FanOut],
        batch_size: int | None,
        reads_labels: bool,
        seed: int,
    ) -> None:
        inputs.sampler.check(fan_outs)
        self.network, self._inputs, self._fan_outs = network, inputs, fan_outs
        self._batch_size, self._reads_labels, self._seed = batch_size, reads_labels, seed
        self._all_visible = np.ones(len(inputs.train.rows), bool)
        self._whole = batch_size is None and world().size == 1

    def _pieces(self, nodes: np.ndarray, visible: np.ndarray) -> list[Piece]:
        return self._inputs.pieces(nodes, visible if self._reads_labels else None)

    def _forward(self, rows: np.ndarray, visible: np.ndarray, seed: int) -> Any:
        inputs = self._inputs
        if self._whole:
            pieces = self._pieces(np.arange(inputs.graph.num_nodes()), visible)
            scores = self.network(pieces, [inputs.whole] * len(self._fan_outs))
            return paddle.gather(scores, paddle.to_tensor(rows + inputs.offset))
        nodes, blocks = inputs.blocks(rows + inputs.offset, self._fan_outs, seed)
        return self.network(self._pieces(nodes, visible), blocks)

    def training_logits(self, batch: LabelBatch, part: slice) -> Any:
        return self._forward(batch.rows[part], batch.visible, batch.seed)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        own = rows[world().share(len(rows))]
        logits = [np.empty((0, self.network.layers[-1].output_size), np.float32)]
        for part in slices(len(own), self._batch_size or len(rows)):
            logits.append(self._forward(own[part], self._all_visible, self._seed).numpy())
        return world().join(np.concatenate(logits))

    @paddle.no_grad()
    def exact_logits(self, rows: np.ndarray) -> np.ndarray:
        """From all of the nodes' neighbours, also where training samples them."""
        if self._whole:
            return self.logits(rows)
        return self._layer_by_layer(rows + self._inputs.offset)

    def _layer_by_layer(self, targets: np.ndarray) -> np.ndarray:
        """Two tables of node states stay in main memory, and a batch of edges on the device."""
        inputs, states = self._inputs, None
        for layer in self.network.layers:
            nodes = (
                targets if layer is self.network.layers[-1] else np.arange(inputs.graph.num_nodes())
            )
            own, done = nodes[world().share(len(nodes))], 0
            result = np.empty((len(own), layer.output_size), np.float32)
            for batch in inputs.batches(own):
                read, edges = inputs.block(batch, -1, 0, 0)
                if states is None:
                    x = self.network.input(self._pieces(read, self._all_visible))
                else:
                    x = paddle.to_tensor(states[read])
                result[done : done + len(batch)] = layer(edges, x).numpy()
                done += len(batch)
            states = world().join(result)
        return np.asarray(states)
