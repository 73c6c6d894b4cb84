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
            sources, targets = (
                paddle.to_tensor(e, "int64") for e in (edges.sources, edges.targets())
            )
            keys, values = (paddle.gather(f(x).reshape(shape), sources) for f in (self.k, self.v))
            if edge_feat is not None:
                keys = keys + edge_feat
            elif (term := self._edge_term(edges)) is not None:
                keys, values = keys + term, values + term
            scores = (paddle.gather(queries, targets) * keys).sum(axis=2).astype("float32")
            if self.relation_attention and edges.kinds is not None:
                # The product of the two softmaxes is one softmax of these shifted scores.
                scores = scores - paddle.to_tensor(edges.log_relation_sizes)
            most = paddle.geometric.segment_max(scores.detach(), targets)
            powers = paddle.exp(scores - paddle.gather(most, targets))
            probabilities = powers / paddle.gather(
                paddle.geometric.segment_sum(powers, targets), targets
            )
            probabilities = functional.dropout(
                probabilities, self.attn_drop, training=self.training
            )
            weighted, everyone = values * probabilities.unsqueeze(2), paddle.arange(len(targets))
            message = paddle.geometric.send_u_recv(weighted, everyone, targets, out_size=len(own))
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

    def _edge_term(self, edges: Edges) -> paddle.Tensor | None:
        if self.edge_weight is None:
            return None
        matrix, width, term = self.edge_weight.flatten(1), 0, paddle.zeros([1, 1])
        if edges.features is not None:
            width = edges.features.shape[1]
            term = paddle.to_tensor(edges.features) @ matrix[:width]
        if edges.kinds is not None:
            term = term + paddle.gather(matrix, paddle.to_tensor(edges.kinds + width))
        return term.reshape([-1, self.num_heads, self.hidden_size])
