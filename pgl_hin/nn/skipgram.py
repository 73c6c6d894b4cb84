"""Skip-gram as a Paddle layer, for any device that Paddle supports and for models of your own."""

import numpy as np
import paddle
from paddle.nn import functional


class SkipGramLayer(paddle.nn.Layer):
    """Two tables over node indices, with sparse gradients. Feed it a walk model's `pairs`."""

    def __init__(self, num_nodes: int, embed_size: int = 128) -> None:
        super().__init__()
        bound, starts = 0.5 * embed_size**-0.5, paddle.nn.initializer
        self.inputs, self.outputs = (
            paddle.nn.Embedding(num_nodes, embed_size, sparse=True, weight_attr=start)
            for start in (starts.Uniform(-bound, bound), starts.Constant(0))
        )

    def forward(
        self, nodes: np.ndarray | paddle.Tensor, targets: np.ndarray | paddle.Tensor
    ) -> paddle.Tensor:
        """The mean loss per pair. Column 0 of `targets` is the true one."""
        nodes, targets = paddle.to_tensor(nodes), paddle.to_tensor(targets)
        scores = paddle.bmm(self.outputs(targets), self.inputs(nodes).unsqueeze(2)).squeeze(2)
        signs = paddle.to_tensor([-1.0] + [1.0] * (targets.shape[1] - 1))
        return functional.softplus(scores * signs).sum(axis=1).mean()

    def vectors(self, nodes: np.ndarray | paddle.Tensor) -> paddle.Tensor:
        """Input plus output rows, as in `embeddings_`."""
        nodes = paddle.to_tensor(nodes)
        return self.inputs(nodes) + self.outputs(nodes)
