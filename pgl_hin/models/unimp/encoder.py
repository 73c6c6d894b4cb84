"""UniMP's network on a graph: on whole or sampled neighbourhoods, or a layer at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import paddle

from pgl_hin.base.labeller import Known
from pgl_hin.core.distributed import world
from pgl_hin.core.runtime import slices
from pgl_hin.graph import HeteroGraph
from pgl_hin.graph.nodes import Matrix
from pgl_hin.models.unimp.neighbourhoods import Neighbourhoods
from pgl_hin.models.unimp.network import Piece, UniMPNetwork
from pgl_hin.nn.edges import Edges
from pgl_hin.sampling.neighbours import FanOut
from pgl_hin.training.labels import LabelBatch

_NODES_PER_PIECE = 2048
_MOST_COPIED_NODES = 1 << 15  # More would amount to a second copy of a large graph's inputs.


class InputRows:
    """The input matrices of every type, and the training labels, by node index."""

    def __init__(
        self,
        graph: HeteroGraph,
        matrices: Mapping[str, Sequence[Matrix]],
        node_types: Sequence[str],
        target: str,
        train: Known,
    ) -> None:
        self.train, self.offset = train, graph.offsets[target]
        self._graph, self._matrices, self._target = graph, matrices, target
        self._numbers = {node_type: number for number, node_type in enumerate(node_types)}
        self._label_rows = np.full(graph.num_nodes(target), -1)
        self._label_rows[train.rows] = np.arange(len(train.rows))

    def release(self) -> None:
        """Let go of the matrices, which are most of a large graph's memory."""
        del self._matrices

    def pieces(self, nodes: np.ndarray) -> list[Piece]:
        pieces = []
        for node_type, matrices in self._matrices.items():
            span = self._graph.span(node_type)
            positions = np.flatnonzero((nodes >= span.start) & (nodes < span.stop))
            for part in slices(len(positions), _NODES_PER_PIECE):
                rows = nodes[positions[part]] - span.start
                label_rows = self._label_rows[rows] if node_type == self._target else None
                number, places = self._numbers[node_type], positions[part]
                if len(nodes) > _MOST_COPIED_NODES:
                    pieces.append(Piece(number, places, matrices, label_rows, rows))
                else:
                    features = [matrix[rows] for matrix in matrices]
                    pieces.append(Piece(number, places, features, label_rows))
        return pieces


@dataclass(frozen=True)
class _Field:
    """All that the scores of some nodes depend on."""

    pieces: list[Piece]
    blocks: list[Edges]


class GraphEncoder:
    """The `LabelEncoder` of UniMP. A layer computes only the nodes that the next one reads.

    The network's scores are added to `linear`, which has a row for each node of the labelled type.
    Without a `batch_size`, nothing is sampled. Only training labels are ever input.
    """

    held_out: np.ndarray
    """Set before training: each training node's linear scores, made without its own label."""

    def __init__(
        self,
        network: UniMPNetwork,
        inputs: InputRows,
        linear: np.ndarray,
        neighbourhoods: Neighbourhoods,
        fan_outs: Sequence[FanOut],
        batch_size: int | None,
        reads_labels: bool,
        seed: int,
    ) -> None:
        neighbourhoods.sampler.check(fan_outs)
        self.network, self._inputs, self._neighbourhoods = network, inputs, neighbourhoods
        self._fan_outs, self._batch_size, self._seed = fan_outs, batch_size, seed
        self._linear, self._reads_labels = linear, reads_labels
        self._kept_fields: dict[bytes, _Field] = {}

    def training_logits(self, batch: LabelBatch, part: slice) -> paddle.Tensor:
        labels, rows = self._labels(batch.visible), batch.rows[part]
        places = np.searchsorted(self._inputs.train.rows, rows)
        if self._batch_size or world().size > 1:
            field = self._field(rows, batch.seed)
            scores = self.network(field.pieces, labels, field.blocks)
        else:
            # Scoring every training node costs less than cutting out new blocks in each step.
            field = self._kept_field(self._inputs.train.rows)
            scores = self.network(field.pieces, labels, field.blocks)
            scores = paddle.gather(scores, paddle.to_tensor(places))
        return scores.astype("float32") + paddle.to_tensor(self.held_out[places])

    def logits(self, rows: np.ndarray) -> np.ndarray:
        own, labels = rows[world().share(len(rows))], self._labels()
        logits = [np.empty((0, self.network.layers[-1].output_size), np.float32)]
        for part in slices(len(own), self._batch_size or len(rows)):
            if self._batch_size:
                field = self._field(own[part], self._seed)
            else:
                field = self._kept_field(own)
            logits.append(self.network(field.pieces, labels, field.blocks).numpy())
        return np.asarray(world().join(np.concatenate(logits)) + self._linear[rows])

    def exact_logits(self, rows: np.ndarray) -> np.ndarray:
        """From all of the nodes' neighbours, also where training samples them.

        This is the encoder's last use, since it may give up its inputs to make room.
        """
        self._kept_fields.clear()
        with paddle.no_grad():
            if self._batch_size or world().size > 1:
                scores = self._layer_by_layer(rows + self._inputs.offset)
                return np.asarray(scores + self._linear[rows])
            return self.logits(rows)

    def _labels(self, visible: np.ndarray | None = None) -> np.ndarray | None:
        """The training labels, with zeros for the hidden ones."""
        if not self._reads_labels:
            return None
        labels = self._inputs.train.labels
        return labels if visible is None else labels & visible[:, None]

    def _field(self, rows: np.ndarray, seed: int) -> _Field:
        nodes, blocks = self._neighbourhoods.blocks(
            rows + self._inputs.offset, self._fan_outs, seed
        )
        return _Field(self._inputs.pieces(nodes), blocks)

    def _kept_field(self, rows: np.ndarray) -> _Field:
        if (key := rows.tobytes()) not in self._kept_fields:
            self._kept_fields[key] = self._field(rows, self._seed)
        return self._kept_fields[key]

    def _layer_by_layer(self, targets: np.ndarray) -> np.ndarray:
        """Two tables of node states stay in main memory, and a batch of edges on the device."""
        neighbourhoods, layers = self._neighbourhoods, self.network.layers
        states = self._input_states()
        self._inputs.release()
        for layer in layers:
            nodes = targets if layer is layers[-1] else np.arange(neighbourhoods.num_nodes)
            own, done = nodes[world().share(len(nodes))], 0
            result = np.empty((len(own), layer.output_size), np.float32)
            for batch in neighbourhoods.batches(own):
                read, edges = neighbourhoods.block(batch, -1, 0, 0)
                x = paddle.to_tensor(states[read])
                result[done : done + len(batch)] = layer(edges, x).numpy()
                done += len(batch)
            states = world().join(result)
        return states

    def _input_states(self) -> np.ndarray:
        """The input layer's result for every node, so that no batch computes a node again."""
        count, layer = self._neighbourhoods.num_nodes, self.network.input
        own, labels = np.arange(count)[world().share(count)], self._labels()
        states = np.empty((len(own), layer.label_weight.shape[1]), np.float32)
        for part in slices(len(own), _MOST_COPIED_NODES):
            states[part] = layer(self._inputs.pieces(own[part]), labels).numpy()
        return world().join(states)
