"""UniMP's network: features and visible labels in, class scores out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import matmul

import numpy as np
import paddle
from scipy import sparse

from pgl_hin.core.runtime import map_tasks
from pgl_hin.graph.nodes import Matrix
from pgl_hin.nn.cpu import kernels, steps
from pgl_hin.nn.edges import Edges
from pgl_hin.nn.transformer_conv import TransformerConv

_EPSILON = 1e-5


@dataclass(frozen=True)
class Piece:
    """Some of a batch's nodes, all of one type."""

    node_type: int
    positions: np.ndarray
    """Their places in the batch."""
    features: Sequence[Matrix]
    """Their input columns, in a few dense or sparse matrices."""
    label_rows: np.ndarray | None
    """In the labelled type, each node's row among the training labels, or -1."""
    rows: np.ndarray | None = None
    """If given, `features` are those of the whole type, and these rows are taken when read."""

    def columns(self, rate: float, key: int) -> list[tuple[slice, Matrix]]:
        """Each matrix with its place among the columns. Sparse ones get the dropout of `key`."""
        parts, first = [], 0
        for number, given in enumerate(self.features):
            matrix = given if self.rows is None else given[self.rows]
            if rate and not isinstance(matrix, np.ndarray):
                values = kernels.dropped(matrix.data, rate, steps.dropout_key(key, number))
                matrix = sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
            parts.append((slice(first, first + matrix.shape[1]), matrix))
            first += matrix.shape[1]
        return parts

    def labels(self, labels: np.ndarray | None) -> np.ndarray | None:
        """Nodes by classes, with ones where a node has a label among `labels`."""
        if labels is None or self.label_rows is None or not len(labels):
            return None
        return np.asarray(labels[self.label_rows] & (self.label_rows >= 0)[:, None], np.float32)


class InputLayer(paddle.nn.Layer):
    """`LayerNorm(W x + E[y])`, with a `W` for each type, and `E[y]` only for a visible label."""

    def __init__(
        self, feature_sizes: Sequence[int], classes: int, size: int, dropout: float
    ) -> None:
        super().__init__()
        start = paddle.nn.initializer.Normal(std=0.1)  # The bias may be all that a type has.
        self.projections = paddle.nn.LayerList(
            [paddle.nn.Linear(width, size, bias_attr=start) for width in feature_sizes]
        )
        self.label_weight = self.create_parameter([classes, size], default_initializer=start)
        self.norm, self.dropout, self.fused = paddle.nn.LayerNorm(size), dropout, True

    def forward(self, pieces: Sequence[Piece], labels: np.ndarray | None) -> paddle.Tensor:
        """`labels` has a row for each training node, of zeros where its label is hidden."""
        rate = self.dropout if self.training else 0.0
        seed = steps.draw_seed() if rate else 0
        if self.fused and steps.applies_to(self.label_weight):
            return self._fused(pieces, labels, rate, seed)
        sums = []
        for number, piece in enumerate(pieces):
            projection = self.projections[piece.node_type]
            total = projection.bias.expand([len(piece.positions), -1])
            for columns, matrix in piece.columns(rate, seed + number):
                dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
                total = total + paddle.to_tensor(dense) @ projection.weight[columns]
            if (shown := piece.labels(labels)) is not None:
                total = total + paddle.to_tensor(shown) @ self.label_weight
            sums.append(total)
        order = np.argsort(np.concatenate([piece.positions for piece in pieces]))
        return self.norm(paddle.gather(paddle.concat(sums), paddle.to_tensor(order)))

    def _fused(
        self, pieces: Sequence[Piece], labels: np.ndarray | None, rate: float, seed: int
    ) -> paddle.Tensor:
        weights = steps.Weights(dict(self.named_parameters()))
        count = sum(len(piece.positions) for piece in pieces)
        result = np.empty((count, self.label_weight.shape[1]), np.float32)
        norm_gradients: dict[int, steps.Back] = {}

        def forward(number: int) -> None:
            piece, name = pieces[number], f"projections.{pieces[number].node_type}"
            total = np.tile(weights.arrays[f"{name}.bias"], (len(piece.positions), 1))
            for columns, matrix in piece.columns(rate, seed + number):
                total += matrix @ weights.arrays[f"{name}.weight"][columns]
            if (shown := piece.labels(labels)) is not None:
                total += shown @ weights.arrays["label_weight"]
            result[piece.positions], back_norm = weights.layer_norm("norm", total, _EPSILON)
            if weights.learning:
                norm_gradients[number] = back_norm

        def backward(number: int, grad: np.ndarray) -> None:
            piece, name = pieces[number], f"projections.{pieces[number].node_type}"
            own = norm_gradients.pop(number)(grad[piece.positions])
            weights.add(f"{name}.bias", lambda: own.sum(axis=0))
            for columns, matrix in piece.columns(rate, seed + number):
                weights.add(f"{name}.weight", partial(matmul, matrix.T, own), columns)
            if (shown := piece.labels(labels)) is not None:
                weights.add("label_weight", lambda: shown.T @ own)

        def back(grad: np.ndarray) -> list[np.ndarray]:
            map_tasks(partial(backward, grad=grad), range(len(pieces)), steps.threads())
            return []

        map_tasks(forward, range(len(pieces)), steps.threads())
        return steps.recorded(result, back, [], weights)


class UniMPNetwork(paddle.nn.Layer):
    """Gated graph transformer layers. The last one averages its heads and gives class scores."""

    def __init__(
        self,
        feature_sizes: Sequence[int],
        classes: int,
        *,
        num_layers: int,
        hidden_size: int,
        num_heads: int,
        dropout: float,
        attention_dropout: float,
        edge_size: int,
        relation_attention: bool,
    ) -> None:
        super().__init__()
        size = hidden_size * num_heads
        layer = partial(
            TransformerConv,
            size,
            num_heads=num_heads,
            feat_drop=dropout,
            attn_drop=attention_dropout,
            gate=True,
            edge_size=edge_size,
            relation_attention=relation_attention,
        )
        self.input = InputLayer(feature_sizes, classes, size, dropout)
        hidden = [layer(hidden_size) for _ in range(num_layers - 1)]
        last = layer(classes, concat=False, layer_norm=False, activation=None)
        for name, weight in last.named_parameters():
            if name in ("v.weight", "skip_feat.weight"):
                weight.set_value(weight * 0.1)  # The network starts as a small correction.
        self.layers = paddle.nn.LayerList([*hidden, last])

    def forward(
        self, pieces: Sequence[Piece], labels: np.ndarray | None, blocks: Sequence[Edges]
    ) -> paddle.Tensor:
        states = self.input(pieces, labels)
        for layer, edges in zip(self.layers, blocks, strict=True):
            states = layer(edges, states)
        return states
