"""GraphSage's network: id vectors and features, convolutions, and the join of the relations."""

from collections.abc import Sequence

import paddle
from paddle import nn
from paddle.nn import initializer

from pgl_hin.models.graphsage.neighbourhoods import Neighbourhood
from pgl_hin.models.graphsage.settings import Architecture
from pgl_hin.nn.functional import normalize
from pgl_hin.nn.graph_convs import GATConv, GINConv, GraphSageConv, RelationAttention, first_rows
from pgl_hin.nn.messages import Messages, pick, propagate, smooth

_CONVOLUTIONS = {"sage": GraphSageConv, "gat": GATConv, "gin": GINConv}
# A node's own vector can learn its edges by heart, so it counts for less than a hop. It cannot be
# left out, since it is all that a node without edges has.
_INPUT_WEIGHT_IN_LIGHTGCN = 0.1


class GraphSageNetwork(nn.Layer):
    """Gives vectors of length 1 to the wanted nodes of a `Neighbourhood`.

    Parameters
    ----------
    architecture
        The layers and their width.
    num_nodes, num_features
        The numbers of id vectors, and of feature columns over all node types.
    num_relations, num_targets
        How many relations the graph has, and how many are predicted.
    """

    def __init__(
        self,
        architecture: Architecture,
        num_nodes: int,
        num_features: int,
        num_relations: int,
        num_targets: int,
    ) -> None:
        super().__init__()
        self.architecture, width = architecture, architecture.embed_size
        zeros = initializer.Constant(0)
        self.ids = self.create_parameter([num_nodes, width], default_initializer=zeros)
        self.features = None
        if num_features:
            self.features = self.create_parameter([num_features, width], default_initializer=zeros)
        self.layers = nn.LayerList()
        if convolution := _CONVOLUTIONS.get(architecture.layer):
            for _ in range(architecture.hops):
                per_relation = [
                    convolution(width, architecture.activation) for _ in range(num_relations)
                ]
                self.layers.append(nn.LayerList(per_relation))
        attending = num_targets if architecture.combine == "gatne" and architecture.hops else 0
        self.attention = nn.LayerList([RelationAttention(width) for _ in range(attending)])

    def forward(
        self, neighbourhood: Neighbourhood, features: Messages | None, target: int
    ) -> paddle.Tensor:
        """`features` has a row for each of `neighbourhood.nodes`. Only GATNE reads `target`."""
        inputs = self.ids if neighbourhood.nodes is None else pick(self.ids, neighbourhood.nodes)
        if features is not None:
            inputs = inputs + propagate(features, self.features)
        if not neighbourhood.layers:
            return normalize(pick(inputs, neighbourhood.rows))
        relations = range(len(neighbourhood.layers[0]))
        if not len(self.attention):
            return normalize(self._convolve(inputs, neighbourhood, relations))
        heard = [self._convolve(inputs, neighbourhood, [relation]) for relation in relations]
        mixture = self.attention[target](heard, neighbourhood.present)
        return normalize(self._input_share() * pick(inputs, neighbourhood.rows) + mixture)

    def _input_share(self) -> float:
        """The weight of a node's own input in its result."""
        return _hop_shares(self.architecture)[0]

    def _convolve(
        self, inputs: paddle.Tensor, neighbourhood: Neighbourhood, relations: Sequence[int]
    ) -> paddle.Tensor:
        """The wanted nodes' vectors after all layers, along these relations."""
        alpha, rows = self.architecture.res_alpha, neighbourhood.rows
        if not len(self.layers) and neighbourhood.nodes is None:
            messages = neighbourhood.layers[0][relations[0]]
            return smooth(messages, inputs, _hop_shares(self.architecture), rows)
        hidden, hops = inputs, [inputs]
        for depth, layer in enumerate(neighbourhood.layers):
            convolutions = self.layers[depth] if len(self.layers) else [propagate] * len(layer)
            parts = [convolutions[relation](layer[relation], hidden) for relation in relations]
            hidden = sum(parts[1:], parts[0])
            if alpha is not None:
                hidden = alpha * first_rows(inputs, hidden.shape[0]) + (1 - alpha) * hidden
            hops.append(hidden)
        if alpha is not None:
            return pick(hidden, rows)
        shares = _hop_shares(self.architecture)
        return paddle.add_n([w * pick(hop, rows) for w, hop in zip(shares, hops, strict=True)])


def _hop_shares(architecture: Architecture) -> list[float]:
    """With linear layers, the weight that the input has in the result after 0, 1, ... hops."""
    hops, alpha = architecture.hops, architecture.res_alpha
    if alpha is None:
        is_plain_lightgcn = architecture.layer == "lightgcn" and architecture.combine == "sum"
        own = architecture.input_weight or (_INPUT_WEIGHT_IN_LIGHTGCN if is_plain_lightgcn else 1)
        return [weight / (own + hops) for weight in [own] + [1] * hops]
    return [*(alpha * (1 - alpha) ** hop for hop in range(hops)), (1 - alpha) ** hops]
