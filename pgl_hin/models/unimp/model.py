"""UniMP as an estimator."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Classifier
from pgl_hin.base.labeller import TRAIN, VALID
from pgl_hin.core.runtime import require_memory
from pgl_hin.core.settings import Count, FanOuts, OneOrMore, Share, group_of, including, settings
from pgl_hin.evaluation.node_splits import split_for
from pgl_hin.graph import HeteroGraph, as_graph
from pgl_hin.models.unimp.filling import Filling, without_filled
from pgl_hin.training.network import TrainedNetwork, computing
from pgl_hin.training.settings import Training

if TYPE_CHECKING:
    from pgl_hin.models.unimp.encoder import GraphEncoder
    from pgl_hin.training.labels import LabelTask

_TABLES_PER_LAYER = 7


@settings
@including(Training, Filling)
class UniMP(Classifier):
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
        (node_type,) = self._take_split(split_for(self, self._begin(graph), labels))
        run = self.identity(self.graph_)
        self._check_room()
        training = group_of(self, Training)
        with computing(training.device, self.threads):
            import paddle

            from pgl_hin.models.unimp.inputs import schema_of
            from pgl_hin.training.loop import Loop, Stage

            group_of(self, Filling).fill(self.graph_, node_type, training, checkpoints, run)
            self.schema_ = schema_of(self.graph_, self.features)
            paddle.seed(self.seed % 2**31)
            network = self._new_network()
            encoder = self._encoder(network, node_type)
            groups = [(network.parameters(), training.lr)]
            stages = [Stage("Training", training.epochs)]
            loop = Loop(self._task(encoder, node_type), training, groups, stages)
            self.history_ = loop.run(checkpoints, run)
            self._trained = TrainedNetwork(self.history_, network)
            self._predict(encoder, node_type)
        return self

    def applied_to(self, graph: Any) -> Self:
        node_type, model = self.answered_types()[0], copy.copy(self)
        model._move_to(as_graph(graph))
        with self._trained.in_use(self.device, self.threads):
            group_of(self, Filling).refill(model.graph_, self.graph_)
            model._predict(model._encoder(self.network, node_type), node_type)
        return model

    def _predict(self, encoder: "GraphEncoder", node_type: str) -> None:
        from pgl_hin.training.classification import probabilities

        logits = encoder.exact_logits(np.arange(self.graph_.num_nodes(node_type)))
        self.probabilities_ = {node_type: probabilities(logits, self.multi_label_)}

    @property
    def network(self) -> Any:
        """The trained `paddle.nn.Layer`."""
        self.require_trained()
        return self._trained.layer(self._new_network)

    @property
    def loss_(self) -> list[float]:
        """The mean loss of each epoch."""
        return list(self.history_["loss"])

    def training_summary(self) -> dict[str, Any]:
        return self._trained.summary()

    def _write_more(self, folder: Path) -> None:
        self._trained.write(folder)

    def _read_more(self, folder: Path) -> None:
        self._trained = TrainedNetwork.read(folder, self.history_)
        self.device = "auto"  # This machine may lack the device that trained the model.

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

    def _encoder(self, network: Any, node_type: str) -> "GraphEncoder":
        from pgl_hin.models.unimp.encoder import GraphEncoder
        from pgl_hin.models.unimp.inputs import Inputs

        inputs = Inputs(self.graph_, self.schema_, node_type, self.known(node_type, TRAIN))
        batch_size = self.batch_size if self.samples else None
        return GraphEncoder(
            network, inputs, self.fan_outs(), batch_size, self.label_rate > 0, self.seed
        )

    def _task(self, encoder: "GraphEncoder", node_type: str) -> "LabelTask":
        from pgl_hin.training.labels import LabelTask

        return LabelTask(
            encoder,
            self.known(node_type, TRAIN),
            self.known(node_type, VALID),
            multi_label=self.multi_label_,
            batch_size=self.batch_size if self.samples else None,
            seed=self.seed,
            label_rate=self.label_rate,
        )
