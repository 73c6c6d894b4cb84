"""The three ERNIESage encoders. They differ in what ERNIE reads at once."""

import inspect
from collections.abc import Sequence

import numpy as np
import paddle
from paddle.nn import functional

from pgl_hin.core.errors import BadInputError, unknown
from pgl_hin.linalg.whitening import half_whitening
from pgl_hin.nn.functional import normalize
from pgl_hin.nn.text_encoder import TextEncoder
from pgl_hin.sampling.neighbours import Forest
from pgl_hin.text.sequences import Texts

REDUCTIONS = ("sqrt", "sum", "mean", "max")
CONVOLUTIONS = ("GraphSageConv", "GCNConv", "GATConv", "GATv2Conv", "GINConv", "TransformerConv")
_COUNT_POWERS = {"sum": 0.0, "sqrt": 0.5, "mean": 1.0}
# Vectors of length 1 would need many steps to give confident logits.
_LOGIT_SCALE = 30.0


def _assign(linear: paddle.nn.Linear, matrix: np.ndarray) -> None:
    linear.weight.set_value(np.ascontiguousarray(matrix, np.float32))


def _both_signs(matrix: np.ndarray, axis: int) -> np.ndarray:
    return np.concatenate([matrix, -matrix], axis=axis)


class SageLayer(paddle.nn.Layer):
    """Projects a node and its neighbours' aggregate (leaky ReLU), joins them and normalises."""

    def __init__(self, input_size: int, size: int, reduction: str) -> None:
        super().__init__()
        self.reduction, self.output_size = reduction, 4 * size
        self.own = paddle.nn.Linear(input_size, 2 * size)
        self.around = paddle.nn.Linear(input_size, 2 * size)

    def start_from(self, projection: np.ndarray) -> np.ndarray:
        """Start as `projection` of node + neighbours; returns what reads that off the output.

        Each direction gets a unit of either sign, whose difference is linear despite the ReLU.
        """
        _assign(self.own, _both_signs(projection, 1))
        _assign(self.around, _both_signs(projection, 1))
        return np.tile(_both_signs(np.eye(projection.shape[1]), 0), (2, 1))

    def forward(
        self, nodes: paddle.Tensor, neighbours: paddle.Tensor, parents: paddle.Tensor
    ) -> paddle.Tensor:
        reduce = getattr(paddle.geometric, f"segment_{self.reduction.replace('sqrt', 'sum')}")
        total = reduce(neighbours, parents)
        if self.reduction == "sqrt":
            counts = reduce(paddle.ones_like(parents, total.dtype), parents)
            total = total * paddle.rsqrt(counts.clip(min=1)).unsqueeze(1)
        return self.join(nodes, total)

    def join(self, nodes: paddle.Tensor, aggregates: paddle.Tensor) -> paddle.Tensor:
        joined = paddle.concat([self.own(nodes), self.around(aggregates)], axis=1)
        return normalize(functional.leaky_relu(joined))


class ConvolutionLayer(paddle.nn.Layer):
    """A `pgl.nn` convolution over each node's star of sampled neighbours, with a self-loop."""

    def __init__(self, input_size: int, size: int, name: str) -> None:
        super().__init__()
        try:
            import pgl
        except ImportError as error:
            raise BadInputError(
                f"The aggregator {name} needs PGL. Run: pgl-hin install-pgl"
            ) from error
        kind = getattr(pgl.nn, name)
        plain = {"num_heads": 1, "feat_drop": 0.0, "attn_drop": 0.0}
        options = {k: v for k, v in plain.items() if k in inspect.signature(kind).parameters}
        self._graph, self.output_size = pgl.Graph, size
        self.convolution = kind(input_size, size, **options)

    def forward(
        self, nodes: paddle.Tensor, neighbours: paddle.Tensor, parents: paddle.Tensor
    ) -> paddle.Tensor:
        count, everyone = len(nodes), paddle.arange(len(nodes) + len(neighbours))
        targets = paddle.concat([paddle.arange(count), parents])
        graph = self._graph(paddle.stack([everyone, targets], axis=1), num_nodes=len(everyone))
        return normalize(self.convolution(graph, paddle.concat([nodes, neighbours]))[:count])


class NoEncoder(paddle.nn.Layer):
    """Takes the place of the `TextEncoder` where the nodes bring their own vectors."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width


class ERNIESageNode(paddle.nn.Layer):
    """ERNIE reads each node alone, and `hops` layers aggregate those into vectors of length 1.

    `encode` takes a `Forest` of text numbers. `forward` takes what `inputs` makes of one, and
    uses only Paddle's operators, so that it can be exported.

    Parameters
    ----------
    encoder
        Gives each token sequence a vector.
    hidden_size
        The width of the output.
    hops
        The levels of neighbours. With 0, the graph is ignored.
    aggregator
        `sqrt`, `sum`, `mean`, `max`, or the name of a `pgl.nn` convolution.

    Example
    -------
    >>> encoder = TextEncoder.from_pretrained("ernie-3.0-nano-zh")  # doctest: +SKIP
    >>> texts = encoder.backbone.tokenize(["centre", "neighbour"], 16)  # doctest: +SKIP
    >>> forest = Forest(nodes=[np.array([0]), np.array([1])], parents=[np.array([0])])
    >>> ERNIESageNode(encoder, 64).encode(texts, forest).shape  # doctest: +SKIP
    [1, 64]
    """

    def __init__(
        self,
        encoder: TextEncoder | NoEncoder,
        hidden_size: int = 256,
        hops: int = 1,
        aggregator: str = "sqrt",
    ) -> None:
        super().__init__()
        if aggregator not in (*REDUCTIONS, *CONVOLUTIONS):
            raise unknown("aggregator", aggregator, (*REDUCTIONS, *CONVOLUTIONS))
        self.encoder, self.layers, width = encoder, paddle.nn.LayerList(), encoder.width
        self.register_buffer("centre", paddle.zeros([width]))
        for _ in range(hops):
            kind = SageLayer if aggregator in REDUCTIONS else ConvolutionLayer
            self.layers.append(kind(width, hidden_size, aggregator))
            width = self.layers[-1].output_size
        self.output = paddle.nn.Linear(width, hidden_size)

    def start_from(self, vectors: np.ndarray) -> None:
        """Centre ERNIE's vectors on a sample of them, and start from its principal directions.

        Training then begins at the backbone's own similarity, which few pairs could not relearn.

        Parameters
        ----------
        vectors : numpy.ndarray
            The backbone's vectors of a sample of the texts.
        """
        centre, directions = half_whitening(vectors)
        self.centre.set_value(centre)
        # The directions repeat if the output is wider than ERNIE.
        reader = directions[:, np.arange(self.output.weight.shape[1]) % len(centre)]
        for layer in self.layers:
            if not isinstance(layer, SageLayer):
                return
            reader = layer.start_from(reader)
        _assign(self.output, reader)

    def add_classifier(self, classes: int) -> None:
        """Add the linear layer of `logits`.

        Parameters
        ----------
        classes : int
            The number of classes.
        """
        zeros = paddle.nn.initializer.Constant(0)
        self.classifier = paddle.nn.Linear(self.output.weight.shape[1], classes, zeros)

    def logits(self, vectors: paddle.Tensor) -> paddle.Tensor:
        """The class scores of this network's output vectors.

        Parameters
        ----------
        vectors : paddle.Tensor
            What `encode` returned.

        Returns
        -------
        paddle.Tensor
            A matrix of nodes by classes.
        """
        return self.classifier(vectors * _LOGIT_SCALE)

    def readings(self, forest: Forest) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Per level, a row of text numbers for each sequence; and the parents of those rows.

        Parameters
        ----------
        forest : Forest
            The nodes to encode and their sampled neighbours, as text numbers.

        Returns
        -------
        members : list of numpy.ndarray
            For each level, the texts that each of its sequences joins.
        parents : list of numpy.ndarray
            For each lower level, where the parent of each sequence is in the level above.
        """
        return [level[:, None] for level in forest.nodes], forest.parents

    def plan(self, forest: Forest) -> tuple[np.ndarray, list[np.ndarray]]:
        """The distinct sequences; then each level's rows of them, and each lower level's parents.

        Paddle crashes on empty tensors, so every level gets one extra entry at its end. That
        entry's parent is the extra entry of the level above, and the extra root has no output.

        Parameters
        ----------
        forest : Forest
            The nodes to encode and their sampled neighbours, as text numbers.

        Returns
        -------
        sequences : numpy.ndarray
            A row of text numbers for each distinct sequence.
        structure : list of numpy.ndarray
            The `rows` and then the `parents` inputs of the static model.
        """
        levels, parents = self.readings(forest)
        width = max(level.shape[1] for level in levels)
        padded = [np.pad(v, ((0, 0), (0, width - v.shape[1])), constant_values=-1) for v in levels]
        rows = np.ascontiguousarray(np.vstack(padded), np.int64)
        # Seen as one value each, rows sort far faster than `np.unique(axis=0)` sorts them.
        keys = rows.view(f"V{8 * width}") if width > 1 else rows
        _, firsts, numbers = np.unique(keys.ravel(), return_index=True, return_inverse=True)
        own = np.split(numbers, np.cumsum([len(level) for level in levels])[:-1])
        above = [np.append(each, len(level)) for each, level in zip(parents, levels, strict=False)]
        return rows[firsts], [*(np.append(each, 0) for each in own), *above]

    def inputs(self, texts: Texts, forest: Forest) -> list[np.ndarray]:
        """The arrays that `forward` takes for a forest of text numbers.

        Parameters
        ----------
        texts : Texts
            The tokenised texts.
        forest : Forest
            The nodes to encode and their sampled neighbours, as text numbers.

        Returns
        -------
        list of numpy.ndarray
            `tokens`, `positions` and `parts`, and then the lists of `plan`.
        """
        members, indices = self.plan(forest)
        return [*texts.sequences(members).padded(), *indices]

    def forward(
        self,
        tokens: paddle.Tensor,
        positions: paddle.Tensor,
        parts: paddle.Tensor,
        *indices: paddle.Tensor,
    ) -> paddle.Tensor:
        return self._combine(self.encoder(tokens, positions, parts), indices)

    def encode(self, texts: Texts, forest: Forest) -> paddle.Tensor:
        """A vector for each root of a forest of text numbers, through the cache and fused code.

        Parameters
        ----------
        texts : Texts
            The tokenised texts.
        forest : Forest
            The nodes to encode and their sampled neighbours, as text numbers.

        Returns
        -------
        paddle.Tensor
            A matrix with a row for each root.
        """
        members, indices = self.plan(forest)
        return self.combine(self.encoder.encode(texts, members), indices)

    def combine(self, vectors: paddle.Tensor, indices: Sequence[np.ndarray]) -> paddle.Tensor:
        """What `encode` does after the backbone.

        Parameters
        ----------
        vectors : paddle.Tensor
            The backbone's vector of each sequence of `plan`.
        indices : list of numpy.ndarray
            The structure that `plan` returned with them.

        Returns
        -------
        paddle.Tensor
            A matrix with a row for each root.
        """
        return self._combine(vectors, [paddle.to_tensor(each, "int64") for each in indices])

    def from_totals(
        self, nodes: np.ndarray, totals: np.ndarray, counts: np.ndarray
    ) -> paddle.Tensor:
        """The same for one hop of `sqrt`, `sum` or `mean`, where the sums are already known.

        Parameters
        ----------
        nodes : numpy.ndarray
            The backbone's vector of each root, less `centre`, with length 1.
        totals, counts : numpy.ndarray
            The sum of such vectors over each root's neighbours, and their number.

        Returns
        -------
        paddle.Tensor
            A matrix with a row for each root.
        """
        (layer,) = self.layers
        aggregates = totals / np.maximum(counts, 1)[:, None] ** _COUNT_POWERS[layer.reduction]
        joined = layer.join(paddle.to_tensor(nodes), paddle.to_tensor(aggregates, "float32"))
        return normalize(self.output(joined))

    def _combine(self, vectors: paddle.Tensor, indices: Sequence[paddle.Tensor]) -> paddle.Tensor:
        depth = len(self.layers) + 1
        vectors = normalize(vectors - self.centre)
        levels = [paddle.gather(vectors, rows) for rows in indices[:depth]]
        parents = indices[depth:]
        for layer in self.layers:
            levels = [layer(levels[i], levels[i + 1], parents[i]) for i in range(len(levels) - 1)]
        return normalize(self.output(levels[0][:-1]))


class ERNIESageEdge(ERNIESageNode):
    """ERNIE reads each neighbour together with the centre, and the centre alone.

    The parameters and methods are those of `ERNIESageNode`, with one hop.
    """

    def __init__(
        self, encoder: TextEncoder, hidden_size: int = 256, aggregator: str = "sqrt"
    ) -> None:
        super().__init__(encoder, hidden_size, 1, aggregator)

    def readings(self, forest: Forest) -> tuple[list[np.ndarray], list[np.ndarray]]:
        (centres, neighbours), (parents,) = forest.nodes, forest.parents
        return [centres[:, None], np.column_stack([neighbours, centres[parents]])], [parents]


class ERNIESageNeighbour(ERNIESageNode):
    """ERNIE reads the centre and all its neighbours at once; those do not see each other.

    The parameters and methods are those of `ERNIESageNode`, with one hop and no aggregator.
    """

    def __init__(self, encoder: TextEncoder, hidden_size: int = 256) -> None:
        super().__init__(encoder, hidden_size, 0)

    def readings(self, forest: Forest) -> tuple[list[np.ndarray], list[np.ndarray]]:
        (centres, neighbours), (parents,) = forest.nodes, forest.parents
        # Each neighbour's place among its siblings. Sorting makes equal sets into equal rows.
        places = np.arange(len(parents)) - np.searchsorted(parents, parents)
        members = np.full((len(centres), 2 + places.max(initial=-1)), -1)
        members[:, 0] = centres
        members[parents, 1 + places] = neighbours[np.lexsort((neighbours, parents))]
        return [members], []
