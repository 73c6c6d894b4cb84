"""UniMP's graph transformer layer."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import paddle
from paddle.nn import functional

from pgl_hin.core.errors import BadInputError
from pgl_hin.nn.cpu import steps
from pgl_hin.nn.cpu.graph_transformer import LayerPass
from pgl_hin.nn.edge_attention import (
    DeviceEdges,
    edge_products,
    softmax_by_receiver,
    sum_by_receiver,
    weighted_sums,
)
from pgl_hin.nn.edges import Edges

_SORTED: WeakKeyDictionary[Any, tuple[Edges, np.ndarray]] = WeakKeyDictionary()


def _edges_of(graph: Any) -> tuple[Edges, np.ndarray]:
    """A PGL graph's edges by receiver, and the order that sorts them so."""
    if graph not in _SORTED:
        sources, targets = np.asarray(graph.edges).reshape(-1, 2).T
        order, count = np.argsort(targets, kind="stable"), int(np.asarray(graph.num_nodes).item())
        _SORTED[graph] = Edges.of(targets[order], sources[order], (count, count)), order
    return _SORTED[graph]


class TransformerConv(paddle.nn.Layer):
    """`pgl.nn.TransformerConv`, with the same arguments, weight names and results.

        a_ij = softmax_j(q_i . (k_j + e_ij) / sqrt(d)),   m_i = sum_j a_ij (v_j + e_ij)

    On the CPU it is one fused operator that keeps a number per edge and head. Set `fused` to False
    for the same computation in plain Paddle operators, which is what a GPU runs.

    Parameters
    ----------
    input_size, hidden_size, num_heads
        The width of the input, the width of each head, and the number of heads.
    feat_drop, attn_drop
        The dropout rates of the input and of the attention weights.
    concat
        Whether to concatenate the heads. Otherwise they are averaged.
    skip_feat, gate
        Whether to add a projection of the node's own input, and whether a gate weighs it.
    layer_norm, activation
        What follows. The activation is a function or its name in `paddle.nn.functional`.
    edge_size
        Above 0, e_ij is a projection of that many columns: the `features` of an `Edges`, and then
        its `kinds`, one-hot.
    relation_attention
        Whether attention has two levels. A softmax within each kind of edge gives one message per
        relation, and a softmax across the relations weighs those. A relation's score is the log
        of its edges' mean of exp(score), so the number of its edges has no say.

    Examples
    --------
    >>> edges = Edges.of(np.array([0, 0, 1]), np.array([1, 2, 2]), (2, 3))
    >>> list(TransformerConv(5, 8, num_heads=2)(edges, paddle.ones([3, 5])).shape)
    [2, 16]
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_heads: int = 4,
        feat_drop: float = 0.6,
        attn_drop: float = 0.6,
        concat: bool = True,
        skip_feat: bool = True,
        gate: bool = False,
        layer_norm: bool = True,
        activation: str | Callable[[paddle.Tensor], paddle.Tensor] | None = "relu",
        edge_size: int = 0,
        relation_attention: bool = False,
    ) -> None:
        super().__init__()
        self.hidden_size, self.num_heads, self.concat = hidden_size, num_heads, concat
        self.feat_drop, self.attn_drop, self.fused = feat_drop, attn_drop, True
        self.relation_attention = relation_attention
        self.output_size = size = hidden_size * (num_heads if concat else 1)
        self.q, self.k, self.v = (
            paddle.nn.Linear(input_size, num_heads * hidden_size) for _ in "qkv"
        )
        self.skip_feat = paddle.nn.Linear(input_size, size) if skip_feat else None
        self.gate = paddle.nn.Linear(3 * size, 1) if gate else None
        self.layer_norm = paddle.nn.LayerNorm(size) if layer_norm else None
        self.activation = (
            getattr(functional, activation) if isinstance(activation, str) else activation
        )
        shape, start = [edge_size, num_heads, hidden_size], paddle.nn.initializer.Normal(std=0.1)
        self.edge_weight = (
            self.create_parameter(shape, default_initializer=start) if edge_size else None
        )

    def forward(
        self, graph: Any, feature: paddle.Tensor, edge_feat: paddle.Tensor | None = None
    ) -> paddle.Tensor:
        """Pass messages once.

        Parameters
        ----------
        graph
            A `pgl.Graph`, or `Edges`.
        feature
            A row for each node.
        edge_feat
            Edges by `num_heads * hidden_size`. It is added to the keys only, because that is all
            that PGL 2.2.6 does with it.

        Returns
        -------
        paddle.Tensor
            A row of `output_size` for each node that receives.
        """
        edges, order = (graph, None) if isinstance(graph, Edges) else _edges_of(graph)
        self._check(edges, feature, edge_feat)
        if not len(edges.sources):
            edge_feat = None
        if edge_feat is not None:
            if order is not None:
                edge_feat = paddle.gather(edge_feat, paddle.to_tensor(order))
            edge_feat = functional.dropout(edge_feat, self.feat_drop, training=self.training)
            edge_feat = edge_feat.reshape([len(edges.sources), self.num_heads, self.hidden_size])
        relu = self.activation is functional.relu
        if self.fused and steps.applies_to(feature):
            result = LayerPass(self, edges, feature, edge_feat, relu).run()
            return result if relu or self.activation is None else self.activation(result)
        result = self._plain(edges, feature, edge_feat)
        return result if self.activation is None else self.activation(result)

    def _check(self, edges: Edges, feature: paddle.Tensor, edge_feat: paddle.Tensor | None) -> None:
        """The kernels do not check their indices."""
        if len(feature) != edges.num_nodes:
            raise BadInputError(
                f"{len(feature):,} feature rows for {edges.num_nodes:,} nodes. Give one each."
            )
        for rows in (edge_feat, edges.features, edges.kinds):
            if rows is not None and len(rows) != len(edges.sources):
                raise BadInputError(
                    f"{len(rows):,} feature rows for {len(edges.sources):,} edges. Give one each."
                )
        size = 0 if self.edge_weight is None else self.edge_weight.shape[0]
        columns = 0 if edges.features is None else edges.features.shape[1]
        kinds = np.zeros(0, int) if edges.kinds is None else edges.kinds
        too_many = columns + kinds.max(initial=-1) >= size or kinds.min(initial=0) < 0
        if too_many or (size and edge_feat is not None):
            raise BadInputError(
                f"The edges' columns do not fit edge_size={size}. Change one of them."
            )

    def _plain(
        self, edges: Edges, feature: paddle.Tensor, edge_feat: paddle.Tensor | None
    ) -> paddle.Tensor:
        x = functional.dropout(feature, self.feat_drop, training=self.training)
        own, shape = x[: edges.num_receivers], [-1, self.num_heads, self.hidden_size]
        queries = self.q(own).reshape(shape) * self.hidden_size**-0.5
        message = paddle.zeros_like(queries)
        if len(edges.sources):
            keys, values = (project(x).reshape(shape) for project in (self.k, self.v))
            # Under mixed precision, the softmax and the long sums still need float32.
            with paddle.amp.auto_cast(enable=False):
                queries, keys, values = (each.astype("float32") for each in (queries, keys, values))
                message = self._attend(DeviceEdges.of(edges), queries, keys, values, edge_feat)
        result = message.flatten(1) if self.concat else message.mean(axis=1)
        if self.skip_feat is not None:
            skip = self.skip_feat(own)
            if self.gate is None:
                result = skip + result
            else:
                share = functional.sigmoid(
                    self.gate(paddle.concat([skip, result, skip - result], 1))
                )
                result = share * skip + (1 - share) * result
        return result if self.layer_norm is None else self.layer_norm(result)

    def _attend(
        self,
        edges: DeviceEdges,
        queries: paddle.Tensor,
        keys: paddle.Tensor,
        values: paddle.Tensor,
        edge_feat: paddle.Tensor | None,
    ) -> paddle.Tensor:
        """Each receiver's message. e_ij is linear in the edge's columns, so it is never built."""
        targets, count, columns = edges.targets, len(queries), edges.columns
        scores = edge_products(queries, keys, edges)
        if edge_feat is not None:
            scores = scores + (queries.gather(targets) * edge_feat).sum(axis=2)
        if columns is not None:
            assert self.edge_weight is not None
            projection = self.edge_weight[: columns.shape[1]]
            of_columns = paddle.einsum("nhw,chw->nhc", queries, projection)
            scores = scores + (of_columns.gather(targets) * columns.unsqueeze(1)).sum(axis=2)
        if self.relation_attention and edges.log_relation_sizes is not None:
            # The product of the two softmaxes is one softmax of these shifted scores.
            scores = scores - edges.log_relation_sizes
        probabilities = functional.dropout(
            softmax_by_receiver(scores, targets), self.attn_drop, training=self.training
        )
        message = weighted_sums(values, probabilities, edges.sources, targets, count)
        if columns is None:
            return message
        heard = sum_by_receiver(probabilities.unsqueeze(2) * columns.unsqueeze(1), targets, count)
        return message + paddle.einsum("nhc,chw->nhw", heard, projection)
