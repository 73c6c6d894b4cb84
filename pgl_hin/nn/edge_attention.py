"""Attention along edges in plain Paddle operators, without a tensor of edges by width."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import paddle
from paddle import geometric
from paddle.autograd import PyLayerContext

from pgl_hin.core.runtime import slices
from pgl_hin.nn.edges import Edges

_NUMBERS_PER_PIECE = 1 << 24
_UPLOADED: WeakKeyDictionary[Edges, dict[str, "DeviceEdges"]] = WeakKeyDictionary()


@dataclass(frozen=True)
class DeviceEdges:
    """`Edges` as tensors on the current device."""

    sources: paddle.Tensor
    targets: paddle.Tensor
    columns: paddle.Tensor | None
    """Each edge's features, and then its kind, one-hot."""
    log_relation_sizes: paddle.Tensor | None

    @classmethod
    def of(cls, edges: Edges) -> "DeviceEdges":
        """They are uploaded once, and serve every layer and step for as long as `edges` lives."""
        by_device = _UPLOADED.setdefault(edges, {})
        if (device := paddle.get_device()) not in by_device:
            columns = [] if edges.features is None else [edges.features]
            sizes = None
            if edges.kinds is not None:
                columns.append(edges.kinds[:, None] == np.arange(edges.kinds.max() + 1))
                sizes = paddle.to_tensor(edges.log_relation_sizes)
            by_device[device] = cls(
                paddle.to_tensor(edges.sources, "int64"),
                paddle.to_tensor(edges.targets(), "int64"),
                paddle.to_tensor(np.hstack(columns).astype(np.float32)) if columns else None,
                sizes,
            )
        return by_device[device]


class _EdgeProducts(paddle.autograd.PyLayer):
    @staticmethod
    def forward(
        context: PyLayerContext, queries: paddle.Tensor, keys: paddle.Tensor, edges: DeviceEdges
    ) -> paddle.Tensor:
        context.save_for_backward(queries, keys)
        context.edges = edges
        context.wanted = not queries.stop_gradient, not keys.stop_gradient
        edges_per_piece = max(_NUMBERS_PER_PIECE // (keys.shape[1] * keys.shape[2]), 1)
        products = [
            (queries.gather(edges.targets[piece]) * keys.gather(edges.sources[piece])).sum(axis=2)
            for piece in slices(len(edges.sources), edges_per_piece)
        ]
        return paddle.concat(products)

    @staticmethod
    def backward(context: PyLayerContext, grad: paddle.Tensor) -> tuple[paddle.Tensor | None, ...]:
        queries, keys = context.saved_tensor()
        sources, targets = context.edges.sources, context.edges.targets
        of_queries = weighted_sums(keys, grad, sources, targets, len(queries))
        of_keys = weighted_sums(queries, grad, targets, sources, len(keys))
        return of_queries if context.wanted[0] else None, of_keys if context.wanted[1] else None


def edge_products(queries: paddle.Tensor, keys: paddle.Tensor, edges: DeviceEdges) -> paddle.Tensor:
    """Edges by heads: the receiver's query times the sender's key. Both are nodes, heads, width."""
    return _EdgeProducts.apply(queries, keys, edges)


def weighted_sums(
    values: paddle.Tensor,
    weights: paddle.Tensor,
    senders: paddle.Tensor,
    receivers: paddle.Tensor,
    count: int,
) -> paddle.Tensor:
    """For each of `count` receivers, its senders' values times a weight per edge and head."""
    values, weights = values + 0, weights.unsqueeze(2)
    if paddle.is_grad_enabled() and not (values.stop_gradient and weights.stop_gradient):
        values.stop_gradient = weights.stop_gradient = False  # Paddle's backward pass needs both.
    return geometric.send_ue_recv(values, weights, senders, receivers, "mul", "sum", count)


def softmax_by_receiver(scores: paddle.Tensor, receivers: paddle.Tensor) -> paddle.Tensor:
    """The softmax over the edges of each receiver. `receivers` ascends."""
    odds = paddle.exp(scores - geometric.segment_max(scores.detach(), receivers).gather(receivers))
    return odds / geometric.segment_sum(odds, receivers).gather(receivers)


def sum_by_receiver(of_edges: paddle.Tensor, receivers: paddle.Tensor, count: int) -> paddle.Tensor:
    return geometric.send_u_recv(of_edges, paddle.arange(len(receivers)), receivers, out_size=count)
