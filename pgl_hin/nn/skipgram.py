"""Skip-gram as a Paddle layer, for any device that Paddle supports and for models of your own."""

import numpy as np
import paddle
from paddle.nn import functional


class SkipGramLayer(paddle.nn.Layer):
    """Two tables over node indices, with sparse gradients. Feed it a walk model's `pairs`.

    Examples
    --------
    >>> layer = SkipGramLayer(num_nodes=4, embed_size=8)
    >>> layer(np.array([0]), np.array([[1, 2, 3]])).backward()
    >>> list(layer.vectors(np.array([0, 1])).shape)
    [2, 8]
    """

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
        """The mean loss per pair. Column 0 of `targets` is the true one.

        Parameters
        ----------
        nodes : numpy.ndarray or paddle.Tensor
            The index of the predicting node of each pair.
        targets : numpy.ndarray or paddle.Tensor
            For each pair, the index of the predicted node and then those of its negatives.

        Returns
        -------
        paddle.Tensor
            One number.
        """
        nodes, targets = paddle.to_tensor(nodes), paddle.to_tensor(targets)
        scores = paddle.bmm(self.outputs(targets), self.inputs(nodes).unsqueeze(2)).squeeze(2)
        signs = paddle.to_tensor([-1.0] + [1.0] * (targets.shape[1] - 1))
        return functional.softplus(scores * signs).sum(axis=1).mean()

    def vectors(self, nodes: np.ndarray | paddle.Tensor) -> paddle.Tensor:
        """Input plus output rows, as in `embeddings_`.

        Parameters
        ----------
        nodes : numpy.ndarray or paddle.Tensor
            Node indices.

        Returns
        -------
        paddle.Tensor
            A vector for each of them.
        """
        nodes = paddle.to_tensor(nodes)
        return self.inputs(nodes) + self.outputs(nodes)
