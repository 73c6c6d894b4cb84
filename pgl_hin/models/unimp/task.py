"""Masked label prediction, and inference a layer at a time."""

from typing import TYPE_CHECKING, Any

import numpy as np
import paddle

from pgl_hin.base.labeller import Known
from pgl_hin.core.distributed import world
from pgl_hin.core.runtime import slices
from pgl_hin.models.unimp.inputs import Inputs
from pgl_hin.training import classification
from pgl_hin.training.loop import Batches, step_seed
from pgl_hin.training.ranks import shared_out

if TYPE_CHECKING:
    from pgl_hin.models.unimp.model import UniMP


class MaskedLabels:
    """Only training labels are ever input, and never that of a node in the step's loss."""

    def __init__(self, model: "UniMP", network: Any, inputs: Inputs, valid: Known) -> None:
        self._model, self.network, self._inputs, self._valid = model, network, inputs, valid
        count = len(inputs.train.rows)
        self._batches = Batches(count, model.batch_size if model.samples else count, model.seed)
        self.steps, self._all_visible = self._batches.steps, np.ones(count, bool)
        self._whole = not model.samples and world().size == 1

    def mask(self, epoch: int, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The training nodes to predict, and whether each training label is visible."""
        chosen, rate = self._batches.at(epoch, step), self._model.label_rate
        visible = self._all_visible.copy()
        if self._model.samples:
            random = np.random.default_rng([self._model.seed, epoch, step])
            visible = random.random(len(visible), np.float32) < rate
        else:
            chosen = chosen[: max(1, round(len(chosen) * (1 - rate)))]
        visible[chosen] = False
        return chosen, visible

    def loss(self, epoch: int, step: int) -> Any:
        train, (chosen, visible) = self._inputs.train, self.mask(epoch, step)
        rows, seed = train.rows[chosen], step_seed(self._model.seed, epoch, step)
        logits = shared_out(lambda part: self.logits(rows[part], visible, seed), len(rows))
        return classification.loss_of(logits, train.labels[chosen], self._model.multi_label_)

    def _pieces(self, nodes: np.ndarray, visible: np.ndarray) -> Any:
        return self._inputs.pieces(nodes, visible if self._model.label_rate else None)

    def logits(self, rows: np.ndarray, visible: np.ndarray, seed: int) -> Any:
        inputs, layers = self._inputs, self._model.num_layers
        if self._whole:
            pieces = self._pieces(np.arange(inputs.graph.num_nodes()), visible)
            scores = self.network(pieces, [inputs.whole] * layers)
            return paddle.gather(scores, paddle.to_tensor(rows + inputs.offset))
        nodes, blocks = inputs.blocks(rows + inputs.offset, self._model.fan_outs(), seed)
        return self.network(self._pieces(nodes, visible), blocks)

    def validate(self) -> float | None:
        model, rows = self._model, self._valid.rows
        if not len(rows):
            return None
        own, logits = (
            rows[world().share(len(rows))],
            [np.empty((0, len(model.classes_)), np.float32)],
        )
        for part in slices(len(own), model.batch_size if model.samples else len(rows)):
            logits.append(self.logits(own[part], self._all_visible, model.seed).numpy())
        joined = world().join(np.concatenate(logits))
        return classification.score_of(joined, self._valid.labels, model.multi_label_)

    @paddle.no_grad()
    def predict(self, count: int) -> np.ndarray:
        """Every target node's probabilities, from all of its neighbours and all training labels."""
        self.network.eval()
        if self._whole:
            logits = self.logits(np.arange(count), self._all_visible, 0).numpy()
        else:
            logits = self._layer_by_layer(np.arange(count) + self._inputs.offset)
        return classification.probabilities(logits, self._model.multi_label_)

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
