"""ERNIESage trained on node labels."""

import copy
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from typing_extensions import Self

from pgl_hin.base import Checkpoints, Classifier
from pgl_hin.base.labeller import TRAIN, VALID, GivenLabels
from pgl_hin.core.settings import Count, group_of, settings
from pgl_hin.evaluation.node_splits import split_for
from pgl_hin.graph import GraphLike, as_graph
from pgl_hin.linalg.logistic import probabilities_of
from pgl_hin.models.erniesage.base import TextModel
from pgl_hin.training.settings import Training

if TYPE_CHECKING:
    from paddle.nn import Layer

    from pgl_hin.models.erniesage.node_texts import Neighbours
    from pgl_hin.models.erniesage.text_graph import TextGraph
    from pgl_hin.nn.erniesage import ERNIESageNode
    from pgl_hin.text.backbone import Backbone


@settings
class ERNIESageClassifier(TextModel, Classifier):
    """Node labels from each node's text and its neighbours'.

    Example
    -------
    >>> model = ERNIESageClassifier(ernie_name="sentence-transformers/all-MiniLM-L6-v2")
    >>> model.fit(graph, labels={"item": {"1": "kitchen", "2": "office"}})  # doctest: +SKIP
    >>> model.labels_for(model.classify_text("a red mug")).tolist()  # doctest: +SKIP
    ['kitchen']
    """

    name: ClassVar[str] = "erniesage_classifier"
    saved_values: ClassVar[tuple[str, ...]] = (*Classifier.saved_values, "history_")

    _: KW_ONLY
    batch_size: Count = 64

    def fit(
        self,
        graph: GraphLike,
        checkpoints: Checkpoints | None = None,
        *,
        labels: GivenLabels | None = None,
    ) -> Self:
        """Train on the labels of one node type.

        Parameters
        ----------
        graph
            A `HeteroGraph` or a PGL graph, some of whose nodes have text.
        checkpoints
            Where to keep snapshots, and whether to resume from one.
        labels
            `{node type: {id: label or list of labels}}`. By default, the graph's own.

        Returns
        -------
        The model itself, with `probabilities_` for every node of that type.
        """
        (node_type,) = self._take_split(split_for(self, self._begin(graph), labels))
        with self._fitting():
            from pgl_hin.models.erniesage.text_graph import TextLabelEncoder
            from pgl_hin.training.labels import LabelTask

            text_graph = self._start(self.graph_)
            task = LabelTask(
                TextLabelEncoder(text_graph, node_type),
                self.known(node_type, TRAIN),
                self.known(node_type, VALID),
                multi_label=self.multi_label_,
                batch_size=self.batch_size,
                seed=self.seed,
            )
            self._train(text_graph, task, checkpoints, self.identity(self.graph_))
            self._label(text_graph, node_type)
        return self

    def classify_text(
        self, texts: str | Iterable[str], neighbours: "Neighbours | None" = None
    ) -> np.ndarray:
        """Classify texts that are not in the graph.

        Parameters
        ----------
        texts, neighbours
            As for `embed_text`.

        Returns
        -------
        A matrix of texts by `classes_`, with probabilities. `labels_for` turns it into labels.

        Examples
        --------
        >>> model = ERNIESageClassifier.load("output/mine")  # doctest: +SKIP
        >>> model.labels_for(model.classify_text(["a red mug", "a desk"]))  # doctest: +SKIP
        """
        with self._in_use():
            return self._probabilities(self.network, self.embed_text(texts, neighbours))

    def applied_to(self, graph: GraphLike) -> Self:
        """Label the nodes of an updated graph, without training again.

        Parameters
        ----------
        graph
            The graph with its new nodes, texts and edges.

        Returns
        -------
        A copy of the model with that graph's probabilities. This model stays as it is.
        """
        with self._in_use():
            model = copy.copy(self)
            model._move_to(as_graph(graph))
            model._label(self._text_graph(model.graph_), self.answered_types()[0])
        return model

    def _assemble(self, backbone: "Backbone", ernie: "Layer") -> "ERNIESageNode":
        network = super()._assemble(backbone, ernie)
        network.add_classifier(len(self.classes_))
        return network

    def _label(self, text_graph: "TextGraph", node_type: str) -> None:
        vectors = text_graph.embed_all([node_type], group_of(self, Training).verbose)[node_type]
        self.probabilities_ = {node_type: self._probabilities(text_graph.network, vectors)}

    def _probabilities(self, network: "ERNIESageNode", vectors: np.ndarray) -> np.ndarray:
        import paddle

        with paddle.no_grad():
            logits = network.logits(paddle.to_tensor(vectors)).numpy()
        return probabilities_of(logits, self.multi_label_)
