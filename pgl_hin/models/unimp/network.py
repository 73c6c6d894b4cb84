"""UniMP's network: features and visible labels in, class scores out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from scipy import sparse

from pgl_hin.core.runtime import map_tasks
from pgl_hin.nn.cpu import steps
from pgl_hin.nn.edges import Edges
from pgl_hin.nn.transformer_conv import TransformerConv


@dataclass(frozen=True)
class Piece:
    """Some of a batch's nodes, all of one type."""

    node_type: int
    positions: np.ndarray
    features: Callable[[], Any]
    """Makes their dense or sparse rows, which need not be kept."""
    labels: np.ndarray | None
    """Nodes by classes: true where a label is visible."""


class InputLayer(paddle.nn.Layer):
    """LayerNorm(W_type x + [visible] E[y])"""

    def __init__(self, feature_sizes: Sequence[int], classes: int, size: int) -> None:
        super().__init__()
        start = paddle.nn.initializer.Normal(std=0.1)  # the bias is all that a bare type has
        self.projections = paddle.nn.LayerList(
            [paddle.nn.Linear(n, size, bias_attr=start) for n in feature_sizes]
        )
        self.label_weight = self.create_parameter([classes, size], default_initializer=start)
        self.norm, self.fused = paddle.nn.LayerNorm(size), True

    def forward(self, pieces: Sequence[Piece]) -> Any:
        if self.fused and steps.applies_to(self.label_weight):
            return self._fused(pieces)
        sums = []
        for piece in pieces:
            x = x.toarray() if sparse.issparse(x := piece.features()) else x
            sums.append(self.projections[piece.node_type](paddle.to_tensor(x)))
            if piece.labels is not None:
                sums[-1] += paddle.to_tensor(piece.labels.astype(np.float32)) @ self.label_weight
        order = np.argsort(np.concatenate([piece.positions for piece in pieces]))
        return self.norm(paddle.gather(paddle.concat(sums), paddle.to_tensor(order)))

    def _fused(self, pieces: Sequence[Piece]) -> Any:
        weights = steps.Weights(dict(self.named_parameters()))
        count = sum(len(piece.positions) for piece in pieces)
        result = np.empty((count, self.label_weight.shape[1]), np.float32)

        def forward(piece: Piece) -> Any:
            total = weights.linear(f"projections.{piece.node_type}", piece.features())[0]
            if piece.labels is not None:
                total += piece.labels.astype(np.float32) @ weights.arrays["label_weight"]
            result[piece.positions], back_norm = weights.layer_norm("norm", total, 1e-5)
            return (piece, back_norm) if weights.learning else None

        kept = map_tasks(forward, pieces, steps.threads())

        def back(grad: np.ndarray) -> list[np.ndarray]:
            def task(entry: tuple[Any, steps.Back]) -> None:
                piece, own = entry[0], entry[1](grad[entry[0].positions])
                weights.add_linear(f"projections.{piece.node_type}", piece.features(), own)
                if piece.labels is not None:
                    weights.add("label_weight", lambda: piece.labels.T.astype(np.float32) @ own)

            map_tasks(task, kept, steps.threads())
            return []

        return steps.recorded(result, back, [], weights)


class UniMPNetwork(paddle.nn.Layer):
    """Gated graph transformer layers; the last averages its heads and gives the logits."""

    def __init__(
        self,
        feature_sizes: Sequence[int],
        classes: int,
        num_layers: int,
        hidden_size: int,
        num_heads: int,
        **layer_options: Any,
    ) -> None:
        super().__init__()
        size, options = hidden_size * num_heads, {"gate": True, **layer_options}
        self.input = InputLayer(feature_sizes, classes, size)
        hidden = [
            TransformerConv(size, hidden_size, num_heads, **options) for _ in range(num_layers - 1)
        ]
        options |= {"concat": False, "layer_norm": False, "activation": None}
        self.layers = paddle.nn.LayerList(
            [*hidden, TransformerConv(size, classes, num_heads, **options)]
        )

    def forward(self, pieces: Sequence[Piece], blocks: Sequence[Edges]) -> Any:
        states = self.input(pieces)
        for layer, edges in zip(self.layers, blocks, strict=True):
            states = layer(edges, states)
        return states
