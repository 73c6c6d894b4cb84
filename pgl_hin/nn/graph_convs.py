"""PGL's convolutions over `Messages`, and GATNE's attention over relations.

A convolution has the weights of its namesake in `pgl.nn`, and gives the same outputs. Its receivers
are the first rows of its input, so it serves a sampled block as well as a whole graph.
"""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional, initializer

from pgl_hin.nn.functional import normalize
from pgl_hin.nn.messages import Messages, attend, propagate

_ATTENTION_WIDTH = 20
_ABSENT = -1e4


def first_rows(values: paddle.Tensor, count: int) -> paddle.Tensor:
    """Slicing costs a copy each way, even where it takes all."""
    return values if count == values.shape[0] else values[:count]


def _activation(name: str | None) -> nn.Layer:
    return {None: nn.Identity, "relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "tanh": nn.Tanh}[name]()


class GraphSageConv(nn.Layer):
    """A node's projected vector plus the projected sum of its neighbours', scaled to length 1."""

    def __init__(self, width: int, activation: str | None) -> None:
        super().__init__()
        self.self_linear, self.neigh_linear = nn.Linear(width, width), nn.Linear(width, width)
        self.activation = _activation(activation)

    def forward(self, messages: Messages, values: paddle.Tensor) -> paddle.Tensor:
        own = self.self_linear(first_rows(values, messages.num_receivers))
        return normalize(self.activation(own + self.neigh_linear(propagate(messages, values))))


class GATConv(nn.Layer):
    """The neighbours' projected vectors, weighed by one head of attention."""

    def __init__(self, width: int, activation: str | None) -> None:
        super().__init__()
        self.linear, self.activation = nn.Linear(width, width), _activation(activation)
        self.weight_src = self.create_parameter([1, width])
        self.weight_dst = self.create_parameter([1, width])

    def forward(self, messages: Messages, values: paddle.Tensor) -> paddle.Tensor:
        values = self.linear(values)
        scores = values @ paddle.concat([self.weight_src, self.weight_dst]).T
        return self.activation(attend(messages, values, scores))


class GINConv(nn.Layer):
    """A perceptron of two layers on the sum of a node's vector and its neighbours'."""

    def __init__(self, width: int, activation: str | None) -> None:
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(width, width), nn.Linear(width, width)
        self.layer_norm, self.activation = nn.LayerNorm(width), _activation(activation)

    def forward(self, messages: Messages, values: paddle.Tensor) -> paddle.Tensor:
        total = first_rows(values, messages.num_receivers) + propagate(messages, values)
        return self.linear2(self.activation(self.layer_norm(self.linear1(total))))


class RelationAttention(nn.Layer):
    """GATNE's mixture, for one relation to predict, of what a node hears along each relation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.keys = self.create_parameter([width, _ATTENTION_WIDTH])
        self.query = self.create_parameter([_ATTENTION_WIDTH, 1])
        identity = initializer.Assign(np.eye(width, dtype=np.float32))
        self.projection = self.create_parameter([width, width], default_initializer=identity)

    def forward(self, heard: list[paddle.Tensor], present: np.ndarray) -> paddle.Tensor:
        """`present` is nodes by relations: whether the node has an edge of the relation."""
        logits = paddle.concat([paddle.tanh(each @ self.keys) @ self.query for each in heard], 1)
        absent = paddle.to_tensor(np.where(present, 0, _ABSENT)).astype(logits.dtype)
        weights = functional.softmax(logits + absent).split(len(heard), axis=1)
        mixture = paddle.add_n([each * weight for each, weight in zip(heard, weights, strict=True)])
        return mixture @ self.projection
