"""UniMP as an estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Classifier
from pgl_hin.base.labeller import TRAIN, VALID
from pgl_hin.core.runtime import require_memory
from pgl_hin.core.settings import Count, FanOuts, OneOrMore, Share, settings
from pgl_hin.graph import HeteroGraph, as_graph
from pgl_hin.models.unimp.filling import Filling, without_filled
from pgl_hin.training.model import NeuralModel

if TYPE_CHECKING:
    from pgl_hin.models.unimp.task import MaskedLabels

_TABLES_PER_LAYER = 7


@settings
class UniMP(Filling, NeuralModel, Classifier):
    """A graph transformer that reads features and some labels (Shi et al., IJCAI 2021).

    Each step hides some training labels and predicts them from the rest. Prediction shows all
    training labels, and never a validation or test label.

    >>> from pgl_hin import HeteroGraph
    >>> links = {("page", "page"): ([0, 1, 3, 4], [1, 2, 4, 5])}
    >>> g = HeteroGraph.from_edges(links, nodes={"page": range(6)})
    >>> g.set_features("page", range(6), [[0], [0], [0], [1], [1], [1]])
    >>> labels = {"page": {0: "news", 1: "news", 3: "shop", 4: "shop"}}
    >>> UniMP(epochs=20, verbose=False).fit(g, labels=labels).labels_["page"].tolist()
    ['news', 'news', 'news', 'shop', 'shop', 'shop']
    """

    name: ClassVar[str] = "unimp"
    saved_values: ClassVar[tuple[str, ...]] = (*Classifier.saved_values, "history_", "schema_")

    _: KW_ONLY
    features: OneOrMore[str] | None = None
    """The node features to read, by name. Needed where a type has several, as PGL graphs do."""
    num_layers: Annotated[int, Field(ge=1, le=64)] = 3
    """Graph transformer layers."""
    hidden_size: Annotated[int, Field(ge=1, le=8192)] = 64
    """The width of each head."""
    num_heads: Annotated[int, Field(ge=1, le=256)] = 2
    """Attention heads."""
    dropout: Share = 0.3
    """On each layer's input."""
    attention_dropout: Share = 0.0
    """On the attention weights."""
    label_rate: Share = 0.625
    """The share of the training labels left visible in a step. 0 turns label input off."""
    samples: FanOuts | None = None
    """For each layer, neighbours per relation or `{relation: count}`. By default, all."""
    batch_size: Count = 1024
    """With `samples`, training nodes per step over all ranks together."""

    def __post_init__(self) -> None:
        if self.samples and len(self.samples) not in (1, self.num_layers):
            raise ValueError(
                f"samples needs one entry, or one for each of {self.num_layers} layers"
            )

    def fan_outs(self) -> Sequence[Any]:
        given = self.samples or [-1]
        return given * (self.num_layers // len(given))

    def fit(
        self, graph: Any, checkpoints: Checkpoints | None = None, *, labels: Any = None
    ) -> Self:
        (node_type,) = self._take_labels(graph, labels)
        run = self.identity(self.graph_)
        self._check_room()
        with self._computing():
            import paddle

            from pgl_hin.models.unimp.inputs import schema_of
            from pgl_hin.training.loop import Loop, Stage

            self._fill(self.graph_, node_type, checkpoints, run)
            self.schema_ = schema_of(self.graph_, self.features)
            paddle.seed(self.seed % 2**31)
            task = self._task(network := self._new_network(), node_type)
            loop = Loop(
                task, self, [(network.parameters(), self.lr)], [Stage("Training", self.epochs)]
            )
            self._adopt(network, loop.run(checkpoints, run))
            self.probabilities_ = {node_type: task.predict(self.graph_.num_nodes(node_type))}
        return self

    def applied_to(self, graph: Any) -> Self:
        model, node_type = self._copy(), self.answered_types()[0]
        model._move_to(as_graph(graph))
        with self._computing():
            self._refill(model.graph_, self.graph_)
            task = model._task(self.network, node_type)
            model.probabilities_ = {node_type: task.predict(model.graph_.num_nodes(node_type))}
        return model

    def identity(self, graph: HeteroGraph) -> dict[str, Any]:
        return super().identity(without_filled(graph))

    def _check_room(self) -> None:
        tables = 2 if self.samples else _TABLES_PER_LAYER * (self.num_layers - 1) + 4
        require_memory(
            4 * tables * self.graph_.num_nodes() * self.hidden_size * self.num_heads,
            "The nodes' states",
            "Lower hidden_size." if self.samples else "Train by sampling, with samples: 10.",
        )

    def _new_network(self) -> Any:
        from pgl_hin.models.unimp.network import UniMPNetwork

        nodes, edges = (
            [len(s[0]) for s in self.schema_[part].values()] for part in ("nodes", "edges")
        )
        kinds = len(self.schema_["kinds"])
        return UniMPNetwork(
            nodes,
            len(self.classes_),
            self.num_layers,
            self.hidden_size,
            self.num_heads,
            feat_drop=self.dropout,
            attn_drop=self.attention_dropout,
            edge_size=sum(edges) + kinds * (kinds > 1),
        )

    def _task(self, network: Any, node_type: str) -> "MaskedLabels":
        from pgl_hin.models.unimp.inputs import Inputs
        from pgl_hin.models.unimp.task import MaskedLabels

        inputs = Inputs(self.graph_, self.schema_, node_type, self.known(node_type, TRAIN))
        inputs.sampler.check(self.fan_outs())
        return MaskedLabels(self, network, inputs, self.known(node_type, VALID))
