"""A whole graph transformer layer as one operator, a block of nodes at a time."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import paddle

from pgl_hin.core.runtime import map_tasks, slices
from pgl_hin.nn.cpu import attention_kernels as attention
from pgl_hin.nn.cpu import kernels, steps
from pgl_hin.nn.edges import Edges

NODES_PER_BLOCK = 1024
_EPSILON = 1e-5

T = TypeVar("T")
_Kept = tuple[np.ndarray | None, np.ndarray, np.ndarray]
"""For a block's backward pass: its skip connection, its message, and what it heard of the edges."""
_Residual = tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]]
"""A result, and a function from its gradient to those of the skip connection and the message."""


class LayerPass:
    """One run of a `TransformerConv`, up to and including a ReLU if `relu`.

    `wide` is PGL's `edge_feat`, which has the layer's own width and needs no projection.
    """

    def __init__(
        self,
        layer: paddle.nn.Layer,
        edges: Edges,
        x: paddle.Tensor,
        wide: paddle.Tensor | None,
        relu: bool,
    ) -> None:
        self._layer, self._edges, self._relu = layer, edges, relu
        self._inputs = [x] if wide is None else [x, wide]
        self._x, self._weights = steps.as_array(x), steps.Weights(dict(layer.named_parameters()))
        self._learning = steps.learns(self._inputs, self._weights)
        self._seed = steps.draw_seed() if layer.training else None
        self._shape = heads, width = layer.num_heads, layer.hidden_size
        self._kinds = np.empty(0, np.int32) if edges.kinds is None else edges.kinds
        self._features = np.empty((len(edges.sources), 1, 0), np.float32)
        # Its shape is heads by the edges' columns by width.
        self._projection = np.empty((heads, 0, width), np.float32)
        if wide is not None:
            self._features = steps.as_array(wide).copy()
            self._projection = np.tile(np.eye(width, dtype=np.float32), (heads, 1, 1))
        elif "edge_weight" in self._weights.arrays:
            self._projection = self._weights.arrays["edge_weight"].swapaxes(0, 1)
            if edges.features is not None:
                self._features = edges.features[:, None]

    def run(self) -> paddle.Tensor:
        edges, layer = self._edges, self._layer
        self._keys, self._values = self._table(edges.num_nodes), self._table(edges.num_nodes)
        self._probabilities = np.empty((len(edges.sources), layer.num_heads), np.float32)
        self._thinned = (
            np.empty_like(self._probabilities) if self._rate("attn") else self._probabilities
        )
        self._queries = self._table(edges.num_receivers * self._learning)
        self._result = np.empty((edges.num_receivers, layer.output_size), np.float32)
        self._each(self._send, edges.num_nodes)
        self._kept: dict[int, _Kept] = {}
        self._each(self._receive, edges.num_receivers)
        return steps.recorded(self._result, self._back, self._inputs, self._weights)

    def _table(self, count: int) -> np.ndarray:
        return np.empty((count, *self._shape), np.float32)

    def _each(self, task: Callable[[slice], T], count: int) -> list[T]:
        return map_tasks(task, slices(count, NODES_PER_BLOCK), steps.threads())

    def _rate(self, kind: str) -> float:
        return 0.0 if self._seed is None else float(getattr(self._layer, f"{kind}_drop"))

    def _dropped(self, values: np.ndarray, kind: str, nodes: slice) -> np.ndarray:
        """The same block always gets the same mask, so none is stored."""
        if not (rate := self._rate(kind)):
            return values
        key = steps.dropout_key(self._seed or 0, 2 * nodes.start + (kind == "attn"))
        return np.asarray(kernels.dropped(values, rate, key))

    def _send(self, nodes: slice) -> None:
        x = self._dropped(self._x[nodes], "feat", nodes)
        self._weights.linear("k", x, _flat(self._keys[nodes]))
        self._weights.linear("v", x, _flat(self._values[nodes]))

    def _has_edge_term(self, table: np.ndarray) -> bool:
        return self._projection.size > 0 and (len(self._inputs) == 1 or table is self._keys)

    def _match(self, nodes: slice, own: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
        """`own . (table[source] + edge term)` for each edge of a block."""
        bounds = self._edges.bounds[nodes.start : nodes.stop + 1]
        attention.match(bounds, self._edges.sources, own, table, out)
        if self._has_edge_term(table):
            asks = _per_head(own, self._projection.swapaxes(1, 2))
            attention.match_edges(bounds, self._features, self._kinds, asks, out)

    def _mix(
        self, nodes: slice, weights: np.ndarray, table: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weighted sums of `table[source] + edge term`, and of the edges' own columns."""
        bounds = self._edges.bounds[nodes.start : nodes.stop + 1]
        total = attention.mix(bounds, self._edges.sources, None, weights, table)
        if not self._has_edge_term(table):
            return total, np.empty((*total.shape[:2], 0), np.float32)
        size = self._projection.shape[1]
        heard = attention.mix_edges(bounds, self._features, self._kinds, weights, size)
        return total + _per_head(heard, self._projection), heard

    def _receive(self, nodes: slice) -> None:
        weights, layer = self._weights, self._layer
        bounds = self._edges.bounds[nodes.start : nodes.stop + 1]
        span, x = slice(bounds[0], bounds[-1]), self._dropped(self._x[nodes], "feat", nodes)
        queries = self._queries[nodes] if self._learning else self._table(len(x))
        weights.linear("q", x, _flat(queries))
        queries *= np.float32(layer.hidden_size**-0.5)
        self._match(nodes, queries, self._keys, self._probabilities)
        if layer.relation_attention and self._edges.kinds is not None:
            self._probabilities[span] -= self._edges.log_relation_sizes[span]
        attention.softmax(bounds, self._probabilities)
        if self._thinned is not self._probabilities:
            self._thinned[span] = self._dropped(self._probabilities[span], "attn", nodes)
        message, heard = self._mix(nodes, self._thinned, self._values)
        message = _flat(message) if layer.concat else message.mean(axis=1)
        own = None if layer.skip_feat is None else weights.linear("skip_feat", x)[0]
        result = self._close(own, message)[0]
        np.maximum(result, 0 if self._relu else -np.inf, out=self._result[nodes])
        if self._learning:
            self._kept[nodes.start] = own, message, heard

    def _close(self, own: np.ndarray | None, message: np.ndarray) -> _Residual:
        """The residual and LayerNorm, which the backward pass repeats to save memory."""
        result, back_residual = self._residual(own, message)
        if self._layer.layer_norm is None:
            return result, back_residual
        result, back_norm = self._weights.layer_norm("layer_norm", result, _EPSILON)
        return result, lambda grad: back_residual(back_norm(grad))

    def _residual(self, own: np.ndarray | None, message: np.ndarray) -> _Residual:
        weights = self._weights
        if own is None:
            return message.copy(), lambda grad: (grad, grad)
        if self._layer.gate is None:
            return own + message, lambda grad: (grad, grad)
        of_own, of_message, of_difference = weights.arrays["gate.weight"].reshape(3, -1)
        folded = np.stack([of_own + of_difference, of_message - of_difference])
        result, gates = attention.gate(own, message, folded, float(weights.arrays["gate.bias"][0]))

        def back(grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            for_own, for_message, slopes = attention.gate_gradients(
                grad, own, message, folded, gates
            )
            a, b = slopes @ own, slopes @ message
            weights.add("gate.weight", lambda: np.concatenate([a, b, a - b])[:, None])
            weights.add("gate.bias", slopes.sum)
            return for_own, for_message

        return result, back

    def _back(self, grad: np.ndarray) -> list[np.ndarray]:
        edges = self._edges
        self._grad, self._of_x = grad, np.zeros_like(self._x)
        self._of_message, self._of_scores = (
            self._table(len(grad)),
            np.empty_like(self._probabilities),
        )
        self._each(self._back_to_receivers, edges.num_receivers)
        del self._keys, self._values, self._result
        by_source = edges.by_source
        self._each(lambda nodes: self._back_to_senders(nodes, *by_source), edges.num_nodes)
        if len(self._inputs) == 1:
            return [self._of_x]
        return [self._of_x, self._of_scores[..., None] * self._queries[edges.targets()]]

    def _back_to_receivers(self, nodes: slice) -> None:
        weights, layer = self._weights, self._layer
        own, message, heard = self._kept.pop(nodes.start)
        grad = self._grad[nodes].copy()
        if self._relu:
            grad *= self._result[nodes] > 0
        of_own, grad = self._close(own, message)[1](grad)
        of_message = self._of_message[nodes]
        of_message[:] = (
            grad.reshape(of_message.shape) if layer.concat else grad[:, None] / layer.num_heads
        )
        self._match(nodes, of_message, self._values, self._of_scores)
        bounds = self._edges.bounds[nodes.start : nodes.stop + 1]
        if self._thinned is not self._probabilities:
            span = slice(bounds[0], bounds[-1])
            self._of_scores[span] = self._dropped(self._of_scores[span], "attn", nodes)
        attention.softmax_gradient(bounds, self._of_scores, self._probabilities)
        of_queries, asked = self._mix(nodes, self._of_scores, self._keys)
        weights.add(
            "edge_weight", lambda: _outer(heard, of_message) + _outer(asked, self._queries[nodes])
        )
        of_queries *= np.float32(layer.hidden_size**-0.5)
        x = self._dropped(self._x[nodes], "feat", nodes)
        self._of_x[nodes] = weights.linear_back("q", x, _flat(of_queries))
        if own is not None:
            self._of_x[nodes] += weights.linear_back("skip_feat", x, of_own)

    def _back_to_senders(
        self, nodes: slice, bounds: np.ndarray, receivers: np.ndarray, numbers: np.ndarray
    ) -> None:
        edges = bounds[nodes.start : nodes.stop + 1], receivers, numbers
        x, total = self._dropped(self._x[nodes], "feat", nodes), self._of_x[nodes]
        of_keys = attention.mix(*edges, self._of_scores, self._queries)
        total += self._weights.linear_back("k", x, _flat(of_keys))
        of_values = attention.mix(*edges, self._thinned, self._of_message)
        total += self._weights.linear_back("v", x, _flat(of_values))
        total[:] = self._dropped(total, "feat", nodes)


def _flat(by_head: np.ndarray) -> np.ndarray:
    return by_head.reshape(len(by_head), -1)


def _per_head(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((rows.swapaxes(0, 1) @ matrices).swapaxes(0, 1))


def _outer(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Summed over nodes: the edges' columns by heads by width."""
    return np.asarray(columns.transpose(1, 2, 0) @ rows.swapaxes(0, 1)).swapaxes(0, 1)
